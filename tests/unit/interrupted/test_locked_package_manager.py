"""`cluster` with a new worker whose package manager stays locked."""

from dataclasses import replace

import pytest

from bootstrap.cluster import command, stragglers
from bootstrap.cluster.plan.types import PlanOptions
from bootstrap.cluster.planning import as_outcome, plan_for
from bootstrap.errors import Exit
from bootstrap.host.packages import dpkg
from bootstrap.state.share import Share
from tests.unit.interrupted import commands
from tests.unit.interrupted.mock_cluster import MockCluster
from tests.unit.interrupted.mock_roles import StillAtWork


@pytest.mark.parametrize("is_slow", [False, True], ids=["at once", "after the run has gone on without it"])
def test_the_worker_is_set_aside(monkeypatch, is_slow):
    cluster, applied = MockCluster(1, 2), []
    for name in ("w1", "w2"):
        cluster.wipe(name)
        del cluster.nodes[name]

    def skip_the_phases(run, survey, plan, behind):
        applied.append(set(behind.names))
        return as_outcome(plan)

    def wait_for_the_lock(call):
        if is_slow and not applied:
            raise StillAtWork
        dpkg.wait_for_locks(0)

    monkeypatch.setattr(stragglers, "PATIENCE_SECONDS", 0.05 if is_slow else 600)
    monkeypatch.setattr(dpkg, "lock_holder", lambda: "apt-get (pid 7) holds its lock")
    monkeypatch.setattr(command, "apply_plan", skip_the_phases)
    monkeypatch.setattr(
        command,
        "plan_for",
        lambda run, survey, options: plan_for(run, survey, replace(options, addons=False)),
    )

    outcome = commands.build(
        cluster, PlanOptions(Share(1)), {"packages": commands.only_on("w2", wait_for_the_lock)}
    )

    assert applied[0] == ({"w2"} if is_slow else set())
    assert outcome.exit_code is Exit.SET_ASIDE and list(commands.errors(outcome)) == ["w2"]
    assert "apt-get (pid 7)" in outcome.hosts["w2"].error
