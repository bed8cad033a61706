from dataclasses import replace

import pytest

from bootstrap.maintenance.core.engine import Limits
from bootstrap.maintenance.core.order import Target
from bootstrap.state.rollout_steps import Step
from tests.unit.maintenance.standin import Faults, Node, StandInWorld

WORKERS = [Target(f"w{n}") for n in (1, 2, 3)]
CONTROL_PLANES = [Target(f"cp{n}", control_plane=True) for n in (1, 2, 3)]


def failing(targets, name, *steps, **limits):
    return StandInWorld(targets, Limits(**limits), faults=Faults(always={(name, step) for step in steps}))


def ends(rollout):
    return {name: state.step for name, state in rollout.states.items()}


def batches(targets, budget, **limits):
    world = StandInWorld(targets, Limits(budget, **limits))
    world.upgrade()
    return [" ".join(batch) for batch in world.batches]


def busy(name, *jobs, **fields):
    return Target(name, jobs=frozenset(jobs), **fields)


def test_each_pool_has_one_canary_before_any_batch():
    targets = [Target(f"{pool}{n}", pool) for pool in "ab" for n in (1, 2, 3)]
    assert batches(targets, 9) == ["a1 b1", "a2 a3 b2 b3"]
    assert batches(targets, 1)[:2] == ["a1", "b1"]


def test_a_canary_that_is_set_aside_proves_nothing():
    world = failing([*WORKERS, Target("w4")], "w1", Step.DRAIN, max_unavailable=4)
    assert ends(world.upgrade())["w1"] is Step.SET_ASIDE
    assert world.batches == [["w1"], ["w2"], ["w3", "w4"]]


def test_idle_nodes_go_first():
    assert batches([busy("a", "train"), *WORKERS], 9) == ["w1", "w2 w3", "a"]


def test_a_jobs_nodes_go_together_where_the_budget_allows():
    targets = [Target("idle"), *(busy(f"w{n}", "xy"[n % 2]) for n in range(6))]
    assert batches(targets, 4) == ["idle", "w0 w2 w4", "w1 w3 w5"]
    assert batches(targets, 6) == ["idle", "w0 w2 w4 w1 w3 w5"]
    assert batches(targets, 2)[:2] == ["idle", "w0 w2"]


def test_a_batch_stays_in_one_rack():
    assert batches([Target(f"w{n}", rack="ab"[n % 2]) for n in range(6)], 9) == ["w0", "w2 w4", "w1 w3 w5"]


def test_control_planes_go_singly_and_for_kubernetes_first():
    assert batches(WORKERS + CONTROL_PLANES, 9) == ["w1", "cp1", "cp2", "cp3", "w2 w3"]
    first = batches(WORKERS + CONTROL_PLANES, 9, control_planes_first=True)
    assert first == ["cp1", "cp2", "cp3", "w1", "w2 w3"]


@pytest.mark.parametrize("step", [Step.APPLY, Step.GATE])
def test_a_failed_canary_is_rolled_back_and_stops_the_rollout(step):
    world = failing(WORKERS, "w1", step, max_unavailable=3)
    rollout = world.upgrade()
    assert (ends(rollout), rollout.not_reached) == ({"w1": Step.ROLLED_BACK}, ["w2", "w3"])
    assert world.changed == ["w1"]


def test_max_failures_goes_on_past_one():
    rollout = failing(WORKERS, "w1", Step.GATE, max_failures=1).upgrade()
    assert ends(rollout) == {"w1": Step.ROLLED_BACK, "w2": Step.DONE, "w3": Step.DONE}


def test_a_stuck_node_uses_up_this_rollouts_budget_and_goes_last_in_the_next():
    world = failing(WORKERS, "w1", Step.GATE, Step.REGATE, max_failures=5)
    assert ends(world.upgrade()) == {"w1": Step.STUCK}
    assert ends(world.upgrade()) == {"w1": Step.STUCK, "w2": Step.DONE, "w3": Step.DONE}
    assert world.batches == [["w1"], ["w2"], ["w3"], ["w1"]]


def test_ctrl_c_returns_a_node_that_is_not_changed_yet():
    world = StandInWorld(WORKERS, faults=Faults(ctrl_c_at=2))
    assert world.upgrade().turned_back == {"w1"}
    assert world.changed == []


def test_an_unhealthy_etcd_member_sets_the_control_planes_aside():
    world = StandInWorld(WORKERS + CONTROL_PLANES)
    world.etcd_down = {"cp3"}
    assert "etcd on cp3" in world.upgrade().states["cp1"].reason
    assert world.changed == ["w1", "w2", "w3"]


def test_rerunning_a_bad_kubernetes_upgrade_breaks_no_second_control_plane():
    targets = [replace(target, reversible=False) for target in CONTROL_PLANES + WORKERS]
    world = failing(targets, "cp1", Step.GATE, control_planes_first=True)
    for _ in range(3):
        assert ends(world.upgrade()) == {"cp1": Step.STUCK}
    assert world.changed == ["cp1"]


def test_a_stuck_control_plane_holds_up_the_others_but_no_worker():
    world = failing(
        CONTROL_PLANES + WORKERS, "cp1", Step.GATE, Step.REGATE, max_unavailable=2, max_failures=1
    )
    assert world.upgrade().not_reached == ["cp2", "cp3"]
    assert world.changed == ["w1", "cp1", "w2", "w3"]


class WorldThatChanges(StandInWorld):
    """Once its first node is back."""

    def __init__(self, targets, **later):
        super().__init__(targets)
        self.later = later

    def record(self, name, state):
        super().record(name, state)
        if state.step is Step.DONE:
            vars(self).update(self.later)


def test_a_node_that_has_become_busy_goes_after_one_that_has_become_idle():
    later = {"w2": frozenset({"train"}), "w3": frozenset()}
    world = WorldThatChanges([*WORKERS[:2], busy("w3", "old")], busy=later)
    world.upgrade()
    assert world.changed == ["w1", "w3", "w2"]


def test_nodes_that_go_down_meanwhile_halt_the_rollout():
    world = WorldThatChanges(WORKERS, halt="Too many are down.")
    rollout = world.upgrade()
    assert (world.changed, rollout.not_reached, rollout.halted_by) == (
        ["w1"],
        ["w2", "w3"],
        "Too many are down.",
    )


def test_dead_nodes_go_first():
    assert batches([*CONTROL_PLANES[:2], Target("cp3", control_plane=True, dead=True)], 1) == [
        "cp3",
        "cp1",
        "cp2",
    ]


class WorldWithOneSlowNode(StandInWorld):
    """w2's change lasts until `others` more nodes have been changed."""

    others = 4

    def is_slow(self, name, step):
        return (name, step) == ("w2", Step.APPLY) and len(self.changed) < self.others


def test_the_next_node_starts_as_soon_as_the_budget_has_room():
    world = WorldWithOneSlowNode([Target(f"w{n}") for n in range(1, 6)], Limits(2))
    world.upgrade()
    assert world.changed == ["w1", "w3", "w4", "w5", "w2"]


def test_a_slow_node_keeps_the_next_rack_in_service():
    world = WorldWithOneSlowNode([*WORKERS, Target("x1", rack="b")], Limits(3))
    world.others = 2
    world.upgrade()
    assert world.batches == [["w1"], ["w2", "w3"], ["x1"]]
    assert world.changed == ["w1", "w3", "w2", "x1"]


class WorldThatGrows(StandInWorld):
    def record(self, name, state):
        super().record(name, state)
        if (name, state.step) == ("w1", Step.GATE):
            self.nodes["w9"] = Node(Target("w9"))
            self.rollout.add([Target("w9")])


def test_a_node_that_is_added_while_the_rollout_runs_is_changed_too():
    world = WorldThatGrows(WORKERS[:1])
    assert ends(world.upgrade()) == {"w1": Step.DONE, "w9": Step.DONE}
