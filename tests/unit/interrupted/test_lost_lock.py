"""A run loses its lock or Lease while the API is down. Another run may have taken over by the time the API is back."""

import pytest

from bootstrap.errors import Failed
from bootstrap.host.api import node_edits
from tests.unit.interrupted import commands
from tests.unit.interrupted.repair_scenes import faulty, gpu_cluster
from tests.unit.interrupted.test_reimage import BY_COMMAND
from tests.unit.interrupted.test_upgrade import due_for_containerd


@pytest.mark.parametrize(
    ("command", "make_cluster"),
    [
        (commands.upgrade, due_for_containerd),
        (commands.reimage, lambda: gpu_cluster(**BY_COMMAND)),
        (commands.reboot, gpu_cluster),
        (commands.remove, gpu_cluster),
        (commands.park, gpu_cluster),
        (commands.repair, lambda: faulty("reset")),
    ],
    ids=["upgrade", "reimage", "reboot", "remove", "park", "repair"],
)
def test_a_cordon_that_failed_is_not_retried(command, make_cluster):
    cluster, changes_at_attempt = make_cluster(), []

    def fail_once_and_lose_the_lock(call):
        changes_at_attempt.append(list(cluster.changes))
        if len(changes_at_attempt) == 1:
            call.run.stop.set()
            commands.fail(call)

    with pytest.raises(Failed, match="could not renew its lock"):
        command(cluster, "w1", on={node_edits.set_cordon: fail_once_and_lose_the_lock})
    assert changes_at_attempt == [cluster.changes]
