"""How later runs treat a stuck node, on the mock cluster."""

import pytest

from bootstrap.errors import Exit, Refused
from bootstrap.host import site_gate
from bootstrap.host.api import workloads
from bootstrap.maintenance.core.rollout_rules import SKIP_LABEL
from bootstrap.state.rollout_record import Record
from bootstrap.state.rollout_steps import NodeState, Step
from tests.unit.interrupted import commands
from tests.unit.interrupted.commands import assert_in_order, errors
from tests.unit.interrupted.mock_cluster import MockCluster, pod
from tests.unit.interrupted.repair_scenes import is_held_out
from tests.unit.interrupted.test_reimage import BY_COMMAND
from tests.unit.interrupted.test_upgrade import NEW, OLD, upgraded

UPGRADE_OR_REBOOT = pytest.mark.parametrize("command", [commands.upgrade, commands.reboot])
EACH_COMMAND = pytest.mark.parametrize("command", [commands.upgrade, commands.reboot, commands.reimage])


def due_cluster():
    cluster = MockCluster(containerd_version=OLD, upgrade_gate_command="site-check", **BY_COMMAND)
    cluster.site.set(containerd_version=NEW)
    return cluster


def stuck_after(command, name):
    cluster = due_cluster()
    command(cluster, name, on={site_gate.objection: lambda call: "The site objects."})
    assert is_held_out(cluster, name)
    return cluster


def mark_stuck(cluster, name, command):
    cluster.data["rollout"][name] = Record(command, NodeState(Step.STUCK, touched=True)).to_stored()
    cluster.nodes[name]["cordoned"] = True


def label(cluster, name):
    cluster.nodes[name]["labels"][SKIP_LABEL] = "true"


def work_done(cluster, name):
    host = cluster.hosts[name]
    return host.restarts, host.installs, list(host.steps)


def killed_when(cluster, command, name, step):
    """Returns the cluster that `command` leaves if it is killed as soon as the node's record has this step."""
    cluster.kill_points = []
    command(cluster, name)
    states = (commands._after_kill(state) for _, state in cluster.kill_points)
    return next(each for each in states if each.data["rollout"].get(name, {}).get("step") == step)


@EACH_COMMAND
@pytest.mark.parametrize("is_labelled_after_the_plan", [False, True])
def test_a_stuck_node_is_left_alone_until_its_skip_label_is_removed(command, is_labelled_after_the_plan):
    cluster = stuck_after(command, "w1")
    before = work_done(cluster, "w1"), dict(cluster.data["rollout"]["w1"])
    if not is_labelled_after_the_plan:
        label(cluster, "w1")
    outcome = command(cluster, "w1", confirm=lambda shown: label(cluster, "w1"))
    assert (work_done(cluster, "w1"), cluster.data["rollout"].get("w1")) == before
    assert is_held_out(cluster) and SKIP_LABEL in str([outcome.warnings, errors(outcome)])
    del cluster.nodes["w1"]["labels"][SKIP_LABEL]
    assert command(cluster, "w1").exit_code is Exit.DONE
    assert_in_order(cluster)


@EACH_COMMAND
def test_a_stuck_node_with_the_skip_label_is_not_in_the_plan(command):
    cluster = stuck_after(command, "w1")
    label(cluster, "w1")
    outcome = command(cluster, "w1", confirm=lambda shown: pytest.fail("There is nothing to confirm."))
    assert not errors(outcome) and SKIP_LABEL in outcome.warnings[0]


def test_reimage_does_not_erase_a_labelled_node_that_an_upgrade_left_stuck():
    cluster = stuck_after(commands.upgrade, "w1")
    label(cluster, "w1")
    commands.reimage(cluster, "w1")
    assert is_held_out(cluster) and cluster.hosts["w1"].installs == 0


@EACH_COMMAND
def test_a_node_that_a_killed_run_was_changing_is_finished_despite_the_skip_label(command):
    cluster = killed_when(due_cluster(), command, "w1", "apply")
    label(cluster, "w1")
    assert command(cluster, "w1").hosts["w1"].changes
    assert_in_order(cluster)


@UPGRADE_OR_REBOOT
@pytest.mark.parametrize("left_by", [commands.upgrade, commands.reboot])
def test_a_stuck_control_plane_outside_the_limit_blocks_control_planes_but_no_worker(command, left_by):
    cluster = stuck_after(left_by, "cp1")
    before, plans = work_done(cluster, "cp2"), []
    outcome = command(cluster, "cp2", "w1", confirm=plans.append)
    assert work_done(cluster, "cp2") == before and cluster.takes_work("cp2")
    assert outcome.exit_code is Exit.SET_ASIDE and outcome.hosts["w1"].changes
    assert f"`bootstrap {left_by.__name__} --limit cp1`" in errors(outcome)["cp2"]
    assert plans[0].hosts["cp2"].set_aside
    assert left_by(cluster, "cp1").exit_code is Exit.DONE
    assert command(cluster, "cp2").hosts["cp2"].changes
    assert_in_order(cluster)


def test_reimage_refuses_a_control_plane_while_another_is_stuck():
    cluster = stuck_after(commands.upgrade, "cp1")
    with pytest.raises(Refused, match="cp1 is stuck"):
        commands.reimage(cluster, "cp2")
    cluster.nodes["cp1"]["cordoned"] = False
    assert commands.reimage(cluster, "cp2").exit_code is Exit.DONE


@UPGRADE_OR_REBOOT
def test_a_labelled_stuck_control_plane_blocks_the_others_until_it_is_uncordoned(command):
    cluster = stuck_after(command, "cp1")
    label(cluster, "cp1")
    assert "cp1 is stuck" in errors(command(cluster, "cp1", "cp2"))["cp2"]
    cluster.nodes["cp1"]["cordoned"] = False
    assert command(cluster, "cp2").hosts["cp2"].changes


@EACH_COMMAND
def test_a_control_plane_goes_back_unchanged_if_another_becomes_stuck_during_its_drain(command):
    cluster = due_cluster()
    cluster.pods_on("cp2").append(pod("web"))
    before = work_done(cluster, "cp2")
    outcome = command(cluster, "cp2", on={workloads.evict: lambda call: mark_stuck(cluster, "cp1", "repair")})
    assert work_done(cluster, "cp2") == before and cluster.takes_work("cp2")
    assert "`bootstrap repair --limit cp1`" in errors(outcome)["cp2"]


@pytest.mark.parametrize("command", [commands.upgrade, commands.upkeep])
@pytest.mark.parametrize(("step", "expected"), [("drain", set()), ("apply", {"cp2"})])
def test_a_killed_runs_control_plane_is_finished_beside_a_stuck_one_only_if_its_change_began(
    command, step, expected
):
    cluster = killed_when(due_cluster(), commands.upgrade, "cp2", step)
    mark_stuck(cluster, "cp1", "repair")
    command(cluster, "cp2")
    assert upgraded(cluster) == expected and cluster.takes_work("cp2")


def test_upkeep_leaves_a_stuck_control_plane_and_the_other_control_planes_alone():
    cluster = stuck_after(commands.upgrade, "cp1")
    assert set(commands.upkeep(cluster).changes) == {"w1", "w2"} and is_held_out(cluster, "cp1")


def test_two_stuck_control_planes_do_not_block_each_others_retry():
    cluster = stuck_after(commands.upgrade, "cp1")
    cluster.data["rollout"]["cp2"] = dict(cluster.data["rollout"]["cp1"])
    cluster.nodes["cp2"]["cordoned"] = True
    assert commands.upgrade(cluster, "cp1").exit_code is Exit.DONE
    assert commands.upgrade(cluster).exit_code is Exit.DONE
    assert_in_order(cluster)


def test_removing_a_stuck_control_plane_lets_the_others_be_upgraded():
    cluster = stuck_after(commands.upgrade, "cp1")
    assert commands.remove(cluster, "cp1").exit_code is Exit.DONE
    # Two control planes are left, so the API is down while one of them restarts.
    cluster.may_lose_quorum = True
    assert commands.upgrade(cluster, "cp2").hosts["cp2"].changes


def test_no_worker_gets_a_new_kubernetes_while_a_stuck_control_plane_blocks_the_others():
    cluster = MockCluster()
    cluster.site.set(kubernetes_version="1.34.4")
    mark_stuck(cluster, "cp1", "upgrade")
    label(cluster, "cp1")
    with pytest.raises(Refused, match="cp1 is stuck"):
        commands.upgrade(cluster)
