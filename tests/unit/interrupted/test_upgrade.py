"""`upgrade`, run whole on the mock cluster."""

import pytest

from bootstrap.errors import Exit, Failed, Refused
from bootstrap.host import lock, rollback_point, site_gate
from bootstrap.host.api import rollout_records, workloads
from bootstrap.maintenance.core.drain import DrainPolicy
from bootstrap.maintenance.core.rollout_rules import SKIP_LABEL, Budgets
from bootstrap.state.share import Share
from tests.unit.interrupted import commands
from tests.unit.interrupted.commands import assert_in_order, errors, fail, kill_everywhere, only_on
from tests.unit.interrupted.mock_cluster import MockCluster, pod

OLD, NEW = "2.1.3", "2.1.4"
TWO_AT_ONCE = Budgets(Share(2))


def due_for_containerd(workers=2, control_planes=1, **settings):
    """Only the workers have a change pending."""
    cluster = MockCluster(control_planes, workers, containerd_version=OLD, **settings)
    cluster.site.set(*(f"w{number + 1}" for number in range(workers)), containerd_version=NEW)
    return cluster


def upgraded(cluster):
    return {n for n, host in cluster.hosts.items() if host.setting("containerd", "containerd_version") == NEW}


def test_a_killed_upgrade_of_kubernetes_is_finished_by_the_next_run():
    cluster = MockCluster(3, 1)
    cluster.nodes["cp2"]["cordoned"] = True
    cluster.site.set(kubernetes_version="1.34.4")

    def check(cluster, outcome):
        assert outcome.exit_code is Exit.DONE, outcome
        assert {node["version"] for node in cluster.nodes.values()} == {"1.34.4"}
        assert_in_order(cluster, cordoned=["cp2"])

    kill_everywhere(cluster, commands.upgrade, check)


def test_a_killed_upgrade_of_two_nodes_at_once_is_finished_by_the_next_run():
    def check(cluster, outcome):
        assert outcome.exit_code is Exit.DONE, outcome
        assert upgraded(cluster) == {"w1", "w2", "w3"}
        assert_in_order(cluster)

    kill_everywhere(due_for_containerd(3), lambda c: commands.upgrade(c, budgets=TWO_AT_ONCE), check)


def test_a_node_that_fails_its_gate_is_rolled_back_wherever_the_run_is_killed():
    cluster = due_for_containerd(upgrade_gate_timeout=5)
    cluster.bad_containerd["w1"] = [NEW]

    def check(cluster, outcome):
        assert outcome.exit_code is Exit.FAILED
        assert "rolled back" in errors(outcome)["w1"]
        assert upgraded(cluster) == set() and cluster.hosts["w2"].restarts == 0
        assert_in_order(cluster)

    kill_everywhere(cluster, commands.upgrade, check)


def stuck_cluster():
    cluster = due_for_containerd()
    cluster.bad_containerd["w1"] = [OLD, NEW]
    outcome = commands.upgrade(cluster)
    assert "containerd.service" in errors(outcome)["w1"] and outcome.hosts["w2"].pending
    assert cluster.nodes["w1"]["cordoned"] and cluster.data["rollout"]["w1"]["step"] == "stuck"
    return cluster


def test_a_stuck_node_stays_cordoned_until_a_later_run_gets_it_through_the_gate():
    cluster = stuck_cluster()
    cluster.bad_containerd.clear()
    assert commands.upgrade(cluster).exit_code is Exit.DONE
    assert upgraded(cluster) == {"w1", "w2"}
    assert_in_order(cluster)


def test_uncordoning_a_stuck_node_makes_the_next_run_forget_its_record():
    cluster = stuck_cluster()
    cluster.nodes["w1"]["cordoned"] = False
    commands.upgrade(cluster, "w2")
    assert upgraded(cluster) == {"w2"}
    assert_in_order(cluster)


def test_a_node_whose_rollback_point_is_gone_stays_cordoned():
    cluster = due_for_containerd()
    outcome = commands.upgrade(cluster, on={"containerd": fail, rollback_point.load: fail})
    assert list(errors(outcome)) == ["w1"] and cluster.data["rollout"]["w1"]["step"] == "stuck"
    assert cluster.nodes["w1"]["cordoned"]


def test_the_sites_own_gate_can_keep_a_node_out_of_service():
    cluster = due_for_containerd(upgrade_gate_command="site-check")
    on = {site_gate.objection: only_on("w2", lambda call: "The site objects.")}
    outcome = commands.upgrade(cluster, on=on, rollback=False)
    assert "The site objects." in errors(outcome)["w2"]
    assert [cluster.takes_work(name) for name in ("w1", "w2")] == [True, False]


def test_a_dead_worker_is_set_aside_and_the_others_are_upgraded():
    cluster = due_for_containerd(3)
    cluster.switch_off("w1")
    assert commands.upgrade(cluster).exit_code is Exit.SET_ASIDE
    assert upgraded(cluster) == {"w2", "w3"}
    assert_in_order(cluster, dead=["w1"])


def test_a_host_that_dies_in_its_change_ends_as_stuck():
    cluster = due_for_containerd(reboot_timeout=30)

    def die_and_end_the_run(call):
        cluster.switch_off("w1")
        call.run.stop.set()

    with pytest.raises(Failed):
        commands.upgrade(cluster, on={"containerd": die_and_end_the_run})
    assert list(errors(commands.upgrade(cluster))) == ["w1"]
    assert cluster.data["rollout"]["w1"]["step"] == "stuck" and cluster.nodes["w1"]["cordoned"]
    assert cluster.takes_work("w2") and "w2" in upgraded(cluster)


def test_the_rollout_halts_when_too_many_other_workers_die():
    cluster = due_for_containerd(4)

    def lose_two(call):
        cluster.switch_off("w3")
        cluster.switch_off("w4")

    outcome = commands.upgrade(cluster, on={"containerd": lose_two})
    assert "--max-absent" in outcome.error and upgraded(cluster) == {"w1"}


def test_no_control_plane_is_restarted_once_another_has_died():
    cluster = MockCluster(containerd_version=OLD)
    cluster.site.set("cp1", "cp2", containerd_version=NEW)
    outcome = commands.upgrade(cluster, on={rollback_point.save: lambda call: cluster.switch_off("cp3")})
    assert "cp3" in errors(outcome)["cp1"] and upgraded(cluster) == set()
    assert not any(node["cordoned"] for node in cluster.nodes.values())


def test_renewing_certificates_restarts_each_control_plane_once():
    cluster = MockCluster()
    assert commands.upgrade(cluster, renew_certificates=True).exit_code is Exit.DONE
    assert [host.restarts for host in cluster.hosts.values()] == [1, 1, 1, 0, 0]


def test_a_node_that_gets_the_skip_label_after_the_plan_is_left_alone():
    cluster = due_for_containerd()
    commands.upgrade(
        cluster, confirm=lambda shown: cluster.nodes["w1"]["labels"].update({SKIP_LABEL: "true"})
    )
    assert upgraded(cluster) == {"w2"}
    assert_in_order(cluster)


FORBIDDING_BUDGET = {"name": "db", "allows": False, "never_allows": False, "managed": False}


@pytest.mark.parametrize(
    "blocker",
    [
        pod("job", gpus=8),
        pod("db", budgets=[FORBIDDING_BUDGET]),
        pod("hung", needs_seconds=10**6),
        pod("bare", owner=""),
    ],
    ids=lambda blocker: blocker["name"],
)
def test_a_node_that_cannot_be_drained_goes_back_to_service_unchanged(blocker):
    cluster = due_for_containerd()
    cluster.pods_on("w1").append(dict(blocker))
    outcome = commands.upgrade(cluster, policy=DrainPolicy(wait_for_jobs=60))
    assert outcome.exit_code is Exit.SET_ASIDE and f"default/{blocker['name']}" in errors(outcome)["w1"]
    assert upgraded(cluster) == {"w2"}
    assert_in_order(cluster)


@pytest.mark.parametrize(("moment", "expected"), [(workloads.evict, set()), ("containerd", {"w1"})])
def test_ctrl_c_returns_an_unchanged_node_and_finishes_a_changed_one(moment, expected):
    cluster = due_for_containerd()
    outcome = commands.upgrade(cluster, on={moment: lambda call: call.run.winding_down.set()})
    assert outcome.exit_code is Exit.INTERRUPTED and not errors(outcome)
    assert upgraded(cluster) == expected
    assert_in_order(cluster)


def test_a_slow_change_on_one_node_does_not_hold_up_the_others():
    cluster = due_for_containerd(5)
    # This pod makes w3 reach its change later than w2, and therefore in another play.
    cluster.pods_on("w3").append(pod("slow-to-end", grace_seconds=20))
    out_of_service = []

    def change(call):
        if call.host.name == "w2":
            call.clock.take(900)
            assert upgraded(cluster) == {"w1", "w3", "w4", "w5"}
        out_of_service.append(sum(node["cordoned"] for node in cluster.nodes.values()))

    assert commands.upgrade(cluster, budgets=TWO_AT_ONCE, on={"containerd": change}).exit_code is Exit.DONE
    assert out_of_service == [1, 2, 2, 2, 1]
    assert_in_order(cluster)


def test_an_error_that_ends_the_run_lets_a_change_finish_under_the_lock():
    cluster = due_for_containerd(3)
    cluster.pods_on("w3").append(pod("slow-to-end", grace_seconds=60))
    on, had_lock = {}, []

    def slow_change(call):
        on[workloads.pods] = fail
        call.clock.take(900)
        had_lock.append(bool(cluster.hosts["cp1"].lock) and not call.run.stop.is_set())

    on["containerd"] = only_on("w2", slow_change)
    with pytest.raises(Failed, match="It broke"):
        commands.upgrade(cluster, budgets=TWO_AT_ONCE, on=on)
    assert had_lock == [True] and upgraded(cluster) == {"w1", "w2"}


def test_ctrl_c_during_that_wait_stops_the_change_before_the_lock_is_released():
    cluster = due_for_containerd(3)
    cluster.pods_on("w3").append(pod("slow-to-end", grace_seconds=60))
    on, stopped_at_release = {}, []

    def slow_change(call):
        on[workloads.pods] = fail
        call.clock.interrupt_at = cluster.now + 300
        call.clock.take(900)

    on["containerd"] = only_on("w2", slow_change)
    on[lock.release] = lambda call: stopped_at_release.append(call.run.stop.is_set())
    with pytest.raises(KeyboardInterrupt):
        commands.upgrade(cluster, budgets=TWO_AT_ONCE, on=on)
    assert stopped_at_release == [True]


def test_no_change_begins_once_the_lock_is_lost():
    cluster = due_for_containerd()

    def lose_lock_while_the_drain_is_recorded(call):
        record = cluster.data["rollout"].get("w1", {})
        if record.get("step") == "drain" and not cluster.pods_on("w1"):
            call.run.stop.set()

    with pytest.raises(Failed, match="lock"):
        commands.upgrade(cluster, on={rollout_records.save: lose_lock_while_the_drain_is_recorded})
    assert cluster.data["rollout"]["w1"]["step"] == "apply" and cluster.hosts["w1"].restarts == 0


def test_a_package_that_cannot_be_downloaded_refuses_the_upgrade():
    cluster = due_for_containerd()
    with pytest.raises(Refused):
        commands.upgrade(cluster, on={"packages": fail})
    assert cluster.changes == []
