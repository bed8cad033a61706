"""`upgrade` with hosts that are slow, or hang, while they download and compile."""

import pytest

from bootstrap.cluster import stragglers
from bootstrap.errors import Exit, Refused
from bootstrap.host.kubernetes import etcd
from bootstrap.host.os import activity
from bootstrap.host.packages import dpkg
from bootstrap.host.shell import HostError
from tests.unit.interrupted import commands
from tests.unit.interrupted.commands import assert_in_order, errors, fail, only_on
from tests.unit.interrupted.mock_cluster import MockCluster
from tests.unit.interrupted.mock_roles import InEarlyTask, StillAtWork
from tests.unit.interrupted.test_upgrade import NEW, OLD, due_for_containerd, upgraded


@pytest.fixture(autouse=True)
def little_patience(monkeypatch):
    monkeypatch.setattr(stragglers, "PATIENCE_SECONDS", 0.05)


def hanging(*names):
    def download(call):
        if call.host.name in names:
            raise StillAtWork

    return {"packages": download}


def compiling(name, error="", others=()):
    """The host makes progress for many more looks than a hung host gets. The `others` wait for its fork."""
    looks = []

    def look(call):
        if call.host.name == name:
            looks.append(call)
            return str(len(looks))
        return None

    def build(call):
        if call.host.name in (name, *others) and len(looks) < 12:
            raise StillAtWork
        if call.host.name == name and error:
            raise HostError(error)

    return {"packages": build, activity.snapshot: look}


@pytest.mark.parametrize("hung", [{"w1"}, {"w1", "w2", "w4"}, {"w1", "w2", "w3", "w4"}], ids=len)
@pytest.mark.parametrize("answers", [{}, {activity.snapshot: fail}], ids=["idle", "no answer"])
def test_hung_hosts_are_set_aside_unchanged_and_the_others_are_upgraded(hung, answers):
    cluster = due_for_containerd(4)
    outcome = commands.upgrade(cluster, on=hanging(*hung) | answers)
    assert outcome.exit_code is Exit.SET_ASIDE and errors(outcome).keys() == hung
    assert "no progress" in errors(outcome)["w1"] and "containerd" in outcome.hosts["w1"].pending[0]
    assert upgraded(cluster) == {"w1", "w2", "w3", "w4"} - hung and cluster.hosts["w1"].restarts == 0
    assert_in_order(cluster)


def test_a_host_that_dies_in_its_download_is_set_aside():
    cluster = due_for_containerd()
    outcome = commands.upgrade(cluster, on={"packages": only_on("w1", lambda call: cluster.switch_off("w1"))})
    assert outcome.exit_code is Exit.SET_ASIDE and "once it answers" in errors(outcome)["w1"]
    assert upgraded(cluster) == {"w2"}


def test_a_host_whose_hung_apt_still_holds_its_lock_is_set_aside(monkeypatch):
    monkeypatch.setattr(dpkg, "lock_holder", lambda: "apt-get (pid 7) holds its lock")
    cluster = due_for_containerd()
    outcome = commands.upgrade(cluster, on={"packages": only_on("w1", lambda call: dpkg.wait_for_locks(0))})
    assert outcome.exit_code is Exit.SET_ASIDE and "apt-get (pid 7)" in errors(outcome)["w1"]
    assert upgraded(cluster) == {"w2"}


@pytest.mark.parametrize(
    "said",
    ["E: You don't have enough free space in /var/cache/apt/archives/.", "(28: No space left on device)"],
)
def test_a_host_with_no_room_for_its_download_is_set_aside(said):
    def download(call):
        raise HostError(said)

    cluster = due_for_containerd()
    outcome = commands.upgrade(cluster, on={"packages": only_on("w1", download)})
    assert outcome.exit_code is Exit.SET_ASIDE and "Free some space" in errors(outcome)["w1"]
    assert upgraded(cluster) == {"w2"} and cluster.hosts["w1"].restarts == 0


def test_a_slow_build_is_waited_for_and_so_is_a_host_that_waits_for_its_fork():
    cluster = due_for_containerd(3)
    assert commands.upgrade(cluster, on=compiling("w2", others=["w3"])).exit_code is Exit.DONE
    assert upgraded(cluster) == {"w1", "w2", "w3"}


def test_hosts_are_waited_for_while_ansible_is_still_busy_with_their_first_tasks():
    cluster, looks = due_for_containerd(), []

    def prepare(call):
        if len(looks) < 20:
            raise InEarlyTask

    outcome = commands.upgrade(cluster, on={"packages": prepare, activity.snapshot: looks.append})
    assert outcome.exit_code is Exit.DONE and upgraded(cluster) == {"w1", "w2"}


def test_a_slow_build_that_fails_stops_the_rollout_before_any_drain():
    cluster = due_for_containerd()
    with pytest.raises(Refused, match="w2: It does not compile"):
        commands.upgrade(cluster, on=compiling("w2", "It does not compile."))
    assert cluster.changes == []


def test_no_node_gets_a_new_kubernetes_while_a_control_plane_hangs():
    cluster = MockCluster(3, 1)
    cluster.site.set(kubernetes_version="1.34.4")
    with pytest.raises(Refused, match=r"(?s)every control plane.*cp2: It made no progress"):
        commands.upgrade(cluster, on=hanging("cp2"))
    assert cluster.changes == []


def test_a_hung_control_plane_holds_up_no_other_change():
    cluster = MockCluster(3, 1, containerd_version=OLD)
    cluster.site.set(containerd_version=NEW)
    assert list(errors(commands.upgrade(cluster, on=hanging("cp2")))) == ["cp2"]
    assert upgraded(cluster) == {"cp1", "cp3", "w1"}


def test_the_etcd_snapshot_is_not_taken_on_a_hung_control_plane():
    cluster, asked = MockCluster(2, 1, containerd_version=OLD), []
    cluster.site.set(containerd_version=NEW)
    # With two members, etcd has no quorum while either restarts. That is why `upgrade` takes the snapshot.
    cluster.may_lose_quorum = True
    commands.upgrade(cluster, on=hanging("cp1") | {etcd.snapshot: lambda call: asked.append(call.host.name)})
    assert asked == ["cp2"]


def test_a_hung_node_that_a_killed_run_was_draining_ends_as_stuck_and_a_later_run_finishes_it():
    cluster = commands.killed_at(due_for_containerd(), commands.upgrade, "after workloads.evict")
    assert list(errors(commands.upgrade(cluster, on=hanging("w1")))) == ["w1"]
    assert upgraded(cluster) == {"w2"} and cluster.data["rollout"]["w1"]["step"] == "stuck"
    assert commands.upgrade(cluster).exit_code is Exit.DONE
    assert_in_order(cluster)
