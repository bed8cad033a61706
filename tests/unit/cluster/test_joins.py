"""A join that hangs holds up no other worker. The planner, the phases and `Stragglers` are real."""

import contextlib
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import MagicMock, Mock

import pytest

from bootstrap.cluster import phases, stragglers, verify
from bootstrap.observation import RoleEffect
from bootstrap.state.survey import UNVERIFIED
from tests.unit.builders import CA, Site

# Only a test that fails waits this long.
GIVE_UP = 20


class StandInAnsible:
    """Finishes each host at once, except for the join of the host that hangs."""

    def __init__(self, hangs):
        self.hangs = hangs
        self.released = threading.Event()
        self.roles = defaultdict(list)

    def play(self, playbook, work, on_done):
        for host, variables in sorted(work, key=lambda item: item[0].name == self.hangs):
            self.roles[host.name] += variables["bootstrap_roles"]
            if host.name == self.hangs and "bootstrap_credentials" in variables:
                self.released.wait()
            on_done(host.name, dict.fromkeys(variables["bootstrap_roles"], RoleEffect()))


@pytest.fixture
def applied(monkeypatch):
    """Applies a site's plan while one join hangs. Returns the hosts sent to be verified, and the stand-ins."""
    monkeypatch.setattr(stragglers, "PATIENCE_SECONDS", 0.5)
    monkeypatch.setattr(stragglers, "JOIN_PATIENCE_SECONDS", 0.5)
    api = Mock(**{"call.return_value": {"token": "", "files": {}}})
    verified = []
    note = phases.Phase(lambda state: verified.extend(each.host.name for each in state.to_verify()))
    monkeypatch.setattr(phases, "PHASES", [*(phase for phase in phases.PHASES if not phase.needs_api), note])

    def apply_plan(site, hangs):
        run, plan = Mock(ansible=StandInAnsible(hangs), open_api=lambda *_: api), site.plan()
        pool = stack.enter_context(ThreadPoolExecutor())
        behind = stack.enter_context(stragglers.open_stragglers(run, set(plan.hosts) - {"cp1"}))
        stack.callback(run.ansible.released.set)
        pool.submit(phases.apply_plan, run, site.survey(), plan, behind).result(GIVE_UP)
        return sorted(verified), behind, run.ansible

    with contextlib.ExitStack() as stack:
        yield apply_plan


def test_a_new_worker_is_verified_while_another_is_still_joining(applied):
    verified, behind, _ = applied(Site(1, 2), hangs="w1")

    assert (verified, behind.names) == (["cp1", "w2"], {"w1"})


def test_so_is_one_that_an_earlier_run_left_without_its_pod_network(applied):
    site = Site(1, 1).built()
    del site.probes["w1"]["receipts"]["pod_network"]
    site.view["nodes"]["w1"].update(ready=False, taints=[UNVERIFIED])
    site.add("w2")

    verified, behind, ansible = applied(site, hangs="w2")

    assert ansible.roles["w1"] == ["pod_network"]
    assert (verified, behind.names) == (["w1"], {"w2"})


def test_a_late_worker_can_be_planned_beside_one_that_is_in_mid_join():
    site = Site(1, 2).built()
    for name in ("w1", "w2"):
        site.wipe(name)
    site.probes["w2"]["membership"].update(ca=CA, unfinished="join")
    site.probes["w2"]["installers"] = ["kubeadm (pid 7)"]

    plan = site.plan(limit=["cp1", "w1"])

    assert plan.hosts["w1"].enters_by == "join"
    assert not plan.hosts["cp1"].changes


@pytest.mark.parametrize(
    ("unready", "behind", "failed"),
    [({"w1"}, {"w1"}, set()), ({"w1", "w2"}, set(), {"w1", "w2"})],
)
def test_a_worker_that_is_not_ready_is_verified_later_if_it_holds_up_another(
    monkeypatch, unready, behind, failed
):
    monkeypatch.setattr(verify, "PATIENCE_SECONDS", 0)
    monkeypatch.setattr(verify, "node_fault", lambda host, _: "NotReady" if host.name in unready else None)
    monkeypatch.setattr(verify, "_kubelet_log", lambda *_: "")
    site = Site(1, 0).built()
    site.add("w1")
    site.add("w2")
    run = MagicMock(wait_until=lambda done, *_, **__: done())
    workers = [site.plan().hosts[name] for name in ("w1", "w2")]

    with stragglers.open_stragglers(run, {"w1", "w2"}) as slow:
        faults = verify.wait_for_nodes(run, Mock(), workers, slow)

        assert (set(faults), slow.names) == (failed, behind)
        assert (set(slow.catch_up()), slow.names) == (behind, set())
