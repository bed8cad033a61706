"""Upkeep, with the real `upgrade` on the mock cluster."""

import pickle
from pathlib import Path
from unittest.mock import Mock

import pytest

from bootstrap.errors import Failed, Refused
from bootstrap.host import lock, probe
from bootstrap.host.api import cluster_records, workloads
from bootstrap.host.kubernetes import control_plane_pods
from bootstrap.maintenance import idle_marks
from bootstrap.maintenance.core.drain import DrainPolicy
from bootstrap.model import Inventory
from bootstrap.repair.events import Kind
from bootstrap.upgrade.addon_upgrade import AddonUpgrade
from bootstrap.watch import upkeep, upkeep_jobs
from tests.unit.addons.sites import gpu_site, installed
from tests.unit.interrupted import commands
from tests.unit.interrupted.mock_clock import MockClock
from tests.unit.interrupted.mock_cluster import MockCluster, pod

OLD, NEW = "2.1.3", "2.1.4"
HOUR, DAY = 3600, 86400
# The mock cluster's time starts at 08:00 UTC.
OPEN, CLOSED = "daily 07:00-12:00", "daily 02:00-03:00"


class Leader:
    """Ticks an Upkeep as the leading `watch` does."""

    def __init__(self, cluster, monkeypatch, dry_run=False):
        self.cluster, self.events, self.runs = cluster, [], 0
        self.hooks = {control_plane_pods.renew_certificates: self._renew}
        self.upkeep = upkeep.Upkeep(self._open_run, self.events.append, dry_run)
        monkeypatch.setattr(upkeep, "time", MockClock(cluster))

    def _renew(self, call):
        call.host.membership["certificates_expire"] = self.cluster.now + 365 * DAY

    def _open_run(self, command, _):
        self.runs += 1
        return commands._process(self.cluster, command, (), self.hooks)

    def tick(self, may_act=True):
        hosts = self.cluster.site.hosts
        self.upkeep.tick(Inventory(Path("hosts.ini"), hosts, frozenset(hosts)), may_act)

    def work(self, after=0, may_act=True):
        """Lets time pass, and runs the jobs that are then due."""
        self.cluster.now += after
        self.cluster.settle()
        for _ in range(2):
            self.tick(may_act)
            self.upkeep._thread.join(120)
            assert not self.upkeep.is_busy
        return self

    def told(self):
        return [(event.kind, event.host) for event in self.events]


@pytest.fixture
def lead(monkeypatch):
    return lambda cluster, **options: Leader(cluster, monkeypatch, **options)


def pending(window=OPEN, control_planes=1):
    cluster = MockCluster(control_planes, 2, containerd_version=OLD, maintenance_window=window)
    cluster.site.set("w1", "w2", containerd_version=NEW)
    return cluster


def expiring(window="", days=30.5):
    cluster = pending(window, 3)
    cluster.site.set(containerd_version=NEW)
    for name in ("cp1", "cp2", "cp3"):
        cluster.hosts[name].membership["certificates_expire"] = cluster.now + days * DAY
    return cluster


def upgraded(cluster):
    return {n for n, host in cluster.hosts.items() if host.setting("containerd", "containerd_version") == NEW}


def restarts(cluster):
    return [host.restarts for host in cluster.hosts.values()]


def test_certificates_that_are_not_due_cost_one_probe_of_the_control_planes_every_six_hours(lead):
    cluster, probed = expiring(days=61), []
    leader, expiry = lead(cluster), cluster.now + 61 * DAY
    leader.hooks[probe.probe] = lambda call: probed.append(call.host.name)
    leader.work().work(5 * HOUR).work(HOUR)
    assert probed == ["cp1", "cp2", "cp3"] * 2
    assert leader.upkeep.certificates_expire == expiry and leader.events == []


@pytest.mark.parametrize("window", ["", CLOSED])
def test_due_certificates_are_renewed_outside_a_window_and_nothing_else_is_changed(lead, window):
    cluster = expiring(window)
    cluster.site.set(kubernetes_version="1.34.4")
    leader = lead(cluster).work()
    assert restarts(cluster) == [1, 1, 1, 0, 0] and upgraded(cluster) == set()
    assert "1.34.4" not in {node["version"] for node in cluster.nodes.values()}
    assert (
        leader.told() == [(Kind.UPKEEP, "")] and leader.upkeep.certificates_expire > cluster.now + 300 * DAY
    )
    commands.assert_in_order(cluster)


def test_nothing_is_changed_until_the_leader_may_act(lead):
    cluster = expiring(OPEN)
    leader = lead(cluster).work(may_act=False)
    assert cluster.changes == [] and leader.events == [] and leader.upkeep.certificates_expire
    leader.work(upkeep.PAUSE_SECONDS)
    assert upgraded(cluster) == set(cluster.hosts) and leader.told() == [(Kind.UPKEEP, "")] * 2


def test_a_control_plane_that_is_too_busy_for_its_renewal_is_reported_once(lead):
    cluster = expiring()
    cluster.pods_on("cp2").append(pod("job", gpus=8))
    leader = lead(cluster).work().work(6 * HOUR)
    assert restarts(cluster) == [1, 0, 1, 0, 0]
    assert leader.told() == [(Kind.UPKEEP, ""), (Kind.PROBLEM, "cp2")]


def test_only_idle_nodes_are_changed_and_only_in_the_window(lead):
    cluster, job = pending("daily 09:00-12:00"), pod("job", gpus=8)
    cluster.pods_on("w1").append(job)
    leader = lead(cluster).work()
    assert cluster.changes == []
    leader.work(HOUR)
    assert upgraded(cluster) == {"w2"} and job in cluster.pods_on("w1") and not job["terminating"]
    commands.assert_in_order(cluster)
    runs = leader.runs
    assert leader.work(60).runs == runs
    cluster.pods_on("w1").remove(job)
    leader.work(HOUR)
    assert upgraded(cluster) == {"w1", "w2"} and leader.told() == [(Kind.UPKEEP, "")] * 2
    commands.assert_in_order(cluster)


def reserving(window=OPEN):
    """One job has all GPUs of w1, and a job waits for the next free node. Half of w2's GPUs are in use."""
    cluster = pending(window)
    cluster.nodes["w1"]["gpus"] = cluster.nodes["w2"]["gpus"] = 8
    cluster.pods_on("w1")[:] = [pod("whole", gpus=8, ends_at=cluster.now + 600)]
    cluster.pods_on("w2")[:] = [pod("half", gpus=4)]
    cluster.pending_pods = ["next"]
    return cluster


def test_a_node_is_taken_between_two_jobs_in_the_window(lead):
    cluster = reserving()
    leader = lead(cluster).work()
    assert upgraded(cluster) == {"w1"} and leader.told() == [(Kind.UPKEEP, "")]
    assert [each["name"] for name in ("w1", "w2") for each in cluster.pods_on(name)] == ["next", "half"]
    commands.assert_in_order(cluster)


def test_the_end_of_the_window_gives_a_reserved_node_back(lead):
    cluster = reserving("daily 07:00-08:05")
    leader = lead(cluster)
    leader.hooks[workloads.pods] = lambda call: leader.tick()
    leader.work()
    assert any("set_cordon['w1', True]" in change for change in cluster.changes)
    assert upgraded(cluster) == set() and leader.events == []
    commands.assert_in_order(cluster)


def killed_while_reserving():
    cluster = commands.killed_at(reserving(), commands.upkeep, "after node_edits.set_cordon['w1', True]")
    assert cluster.nodes["w1"]["cordoned"] and idle_marks.TAINT in cluster.nodes["w2"]["taints"]
    cluster.site.set(maintenance_window=CLOSED)
    return cluster


@pytest.mark.parametrize("foreign_cordon", [False, True])
def test_nodes_that_a_killed_upgrade_had_marked_are_given_back_outside_the_window(lead, foreign_cordon):
    cluster = killed_while_reserving()
    cluster.data["rollout"]["w1"]["foreign_cordon"] = foreign_cordon
    leader = lead(cluster).work(HOUR)
    assert upgraded(cluster) == set() and leader.told() == [(Kind.UPKEEP, "")]
    commands.assert_in_order(cluster, cordoned=["w1"] if foreign_cordon else [])


def test_the_marks_of_a_running_upgrade_stay_until_soon_after_it_dies(lead):
    cluster = killed_while_reserving()
    leader = lead(cluster)
    leader.hooks[lock.take] = lambda call: {"description": "`bootstrap upgrade` by ops"}
    assert leader.work(HOUR).events == [] and cluster.nodes["w1"]["cordoned"]
    del leader.hooks[lock.take]
    leader.work(upkeep.PAUSE_SECONDS)
    commands.assert_in_order(cluster)


@pytest.mark.parametrize(("dry_run", "may_act"), [(True, True), (False, False)])
def test_a_watcher_that_may_change_nothing_leaves_the_marks(lead, dry_run, may_act):
    cluster = killed_while_reserving()
    cluster.changes.clear()
    lead(cluster, dry_run=dry_run).work(HOUR, may_act)
    assert cluster.changes == []


def test_a_node_that_was_reserved_when_an_error_ended_the_rollout_is_given_back(lead):
    cluster = reserving()
    leader = lead(cluster)
    leader.hooks[workloads.pods] = lambda call: (
        commands.fail(call) if cluster.nodes["w1"]["cordoned"] else None
    )
    assert leader.work().told() == [(Kind.PROBLEM, "")] and cluster.nodes["w1"]["cordoned"]
    leader.work(upkeep.PAUSE_SECONDS)
    commands.assert_in_order(cluster)


def test_a_job_that_starts_after_the_choice_is_not_evicted_and_is_no_problem(lead):
    cluster, job = pending(), pod("job", gpus=8)
    leader = lead(cluster)
    leader.hooks["containerd"] = lambda call: cluster.pods_on("w2").append(job)
    leader.work()
    assert job in cluster.pods_on("w2") and "w2" not in upgraded(cluster)
    assert Kind.PROBLEM not in dict(leader.told())


def test_a_node_that_cannot_be_drained_is_tried_once_in_a_window(lead):
    cluster = pending()
    cluster.pods_on("w1").append(pod("bare", owner=""))
    leader = lead(cluster).work()
    cluster.changes.clear()
    leader.work(HOUR)
    assert cluster.changes == [] and leader.work(DAY) and cluster.changes
    assert leader.told() == [(Kind.UPKEEP, ""), (Kind.PROBLEM, "w1")]


@pytest.mark.parametrize("cause", ["the window ends", "the breaker trips"])
def test_the_node_in_hand_is_finished_and_no_other_is_begun(lead, cause):
    cluster = pending()
    leader = lead(cluster)

    def interrupt(call):
        if cluster.nodes[call.host.name]["cordoned"]:
            cluster.now += 5 * HOUR if cause == "the window ends" else 0
            leader.tick(may_act=cause == "the window ends")

    leader.hooks["containerd"] = interrupt
    leader.work()
    assert upgraded(cluster) == {"w1"} and leader.told() == [(Kind.UPKEEP, "")]
    commands.assert_in_order(cluster)


def test_after_a_rollback_nothing_is_tried_until_the_next_window(lead):
    cluster = pending()
    cluster.bad_containerd["w1"] = [NEW]
    leader = lead(cluster).work()
    runs = leader.runs
    assert leader.work(HOUR).runs == runs and leader.told() == [(Kind.PROBLEM, "w1")]
    assert leader.work(DAY).runs > runs and leader.told() == [(Kind.PROBLEM, "w1")]
    cluster.bad_containerd.clear()
    leader.work(DAY)
    assert upgraded(cluster) == {"w1", "w2"}


def test_after_a_rollback_another_watcher_waits_for_the_next_window_too(lead):
    cluster = pending()
    cluster.bad_containerd["w1"] = [NEW]
    lead(cluster).work()
    cluster.bad_containerd.clear()
    cluster.changes.clear()
    successor = lead(cluster).work(HOUR)
    assert cluster.changes == [] and successor.events == []
    successor.work(DAY)
    assert upgraded(cluster) == {"w1", "w2"}


def test_a_watcher_that_leads_again_learns_of_a_rollback_under_the_other_leader(lead):
    cluster = pending()
    cluster.site.set("w1", "w2", containerd_version=OLD)
    first = lead(cluster).work()
    cluster.site.set("w1", "w2", containerd_version=NEW)
    cluster.bad_containerd["w1"] = [NEW]
    lead(cluster).work()
    cluster.changes.clear()
    first.work(HOUR)
    assert cluster.changes == []


def test_another_watcher_skips_a_node_that_could_not_be_drained_in_this_window(lead):
    cluster = pending()
    cluster.pods_on("w1").append(pod("bare", owner=""))
    lead(cluster).work()
    cluster.changes.clear()
    successor = lead(cluster).work(HOUR)
    assert cluster.changes == [] and successor.work(DAY) and cluster.changes


@pytest.mark.parametrize("error", [Failed("It broke."), KeyError("a bug")])
def test_an_error_that_ends_the_upgrade_stops_another_watcher_too(lead, monkeypatch, error):
    cluster = pending()
    with monkeypatch.context() as patch:
        patch.setattr(upkeep_jobs, "upgrade", Mock(side_effect=error))
        lead(cluster).work()
    lead(cluster).work(HOUR)
    assert upgraded(cluster) == set()


def test_a_forced_stop_does_not_keep_the_next_watcher_from_finishing(lead):
    cluster = pending()
    leader = lead(cluster)

    def stop(call):
        if cluster.nodes[call.host.name]["cordoned"]:
            leader.upkeep.stop_now()

    leader.hooks["containerd"] = stop
    leader.work()
    assert cluster.nodes["w1"]["cordoned"]
    lead(cluster).work(60)
    assert upgraded(cluster) == {"w1", "w2"}
    commands.assert_in_order(cluster)


def test_a_failure_that_could_not_be_stored_is_stored_later(lead):
    cluster = pending()
    cluster.bad_containerd["w1"] = [NEW]
    leader = lead(cluster)
    leader.hooks[cluster_records.update] = commands.fail
    assert leader.work().told() == [(Kind.PROBLEM, "w1")]
    del leader.hooks[cluster_records.update]
    cluster.bad_containerd.clear()
    leader.work(upkeep.PAUSE_SECONDS)
    lead(cluster).work()
    assert upgraded(cluster) == set()


def test_nothing_is_upgraded_if_the_stored_failures_cannot_be_read(lead):
    cluster = pending()
    leader = lead(cluster)
    leader.hooks[cluster_records.load] = commands.fail
    assert leader.work().told() == [(Kind.PROBLEM, "")] and cluster.changes == []


def test_a_stuck_node_is_not_retried(lead):
    cluster = pending()
    cluster.bad_containerd["w1"] = [OLD, NEW]
    leader = lead(cluster).work()
    before = cluster.hosts["w1"].restarts
    leader.work(DAY)
    assert cluster.hosts["w1"].restarts == before and cluster.nodes["w1"]["cordoned"]
    assert "w2" in upgraded(cluster)


def test_another_runs_lock_is_no_problem_and_the_rollout_comes_later(lead):
    cluster = pending()
    leader = lead(cluster)
    leader.hooks[lock.take] = lambda call: {"description": "`bootstrap cluster` by ops"}
    assert leader.work().events == [] and upgraded(cluster) == set()
    del leader.hooks[lock.take]
    leader.work(upkeep.PAUSE_SECONDS)
    assert upgraded(cluster) == {"w1", "w2"}


def test_an_unreachable_cluster_is_reported_once(lead):
    cluster = pending()
    cluster.switch_off("cp1")
    assert lead(cluster).work().work(HOUR).told() == [(Kind.PROBLEM, "")]


def test_a_dry_run_says_once_what_it_would_do(lead):
    cluster = expiring(OPEN)
    leader = lead(cluster, dry_run=True).work().work(HOUR)
    renewal, rollout = (event.text for event in leader.events)
    assert "would change cp1, cp2, cp3 (certificates" in renewal and "w1, w2 (containerd" in rollout
    assert cluster.changes == []


@pytest.mark.parametrize("make", [pending, expiring])
def test_the_next_leader_finishes_what_a_killed_leader_began(lead, make):
    cluster = make()
    cluster.kill_points = []
    lead(cluster).work()
    assert len(cluster.kill_points) > 5
    for moment, state in cluster.kill_points[::3]:
        killed = pickle.loads(state)
        leader = lead(killed).work(60)
        assert Kind.PROBLEM not in dict(leader.told()), (moment, leader.events)
        assert upgraded(killed) == upgraded(cluster), moment
        commands.assert_in_order(killed)


def test_an_addon_change_that_needs_every_node_idle_holds_up_no_other_change(monkeypatch):
    site = gpu_site(gpu_plugin="operator", gpu_operator_drivers=True, containerd_version="2.3.4")
    site.set("w1", gpu_mps_clients=4)
    installed(site).set("w2", node_taints=["example.test/pool=a:NoSchedule"])
    survey, scopes = site.survey(), []
    api = Mock(call=lambda _, nodes: {node: [pod("job", gpus=1)] if node == "w1" else [] for node in nodes})

    def upgrade(run, options, policy, confirm):
        AddonUpgrade(run, api, survey, site.plan(addons=True), options).shown(DrainPolicy())
        scopes.append(options.scope)
        raise Refused("This test ends here.")

    monkeypatch.setattr(upkeep_jobs, "upgrade", upgrade)
    run = Mock(inventory=survey.inventory, open_api=lambda *_: api, **{"winding_down.is_set": bool})
    with pytest.raises(Refused, match="ends here"):
        upkeep_jobs.roll_out(run, survey, (), False)
    assert "containerd" in scopes[0] and "nvidia_driver" not in scopes[0]
