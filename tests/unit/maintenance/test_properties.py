"""The real engine over random fleets. `StandInWorld` asserts the promises as it goes."""

import itertools
import random

import pytest

from bootstrap.maintenance.core.engine import Limits
from bootstrap.state.rollout_steps import Step
from tests.unit.maintenance.standin import Faults, StandInWorld, random_fleet


def random_world(seed, workers, faults, **limits):
    dice = random.Random(seed)
    targets, foreign_cordons = random_fleet(seed, workers, dice.choice([1, 3, 5]))
    chosen = {
        "max_unavailable": dice.choice([1, 2, 5, workers // 10 + 1]),
        "max_failures": dice.choice([0, 1, workers]),
        "control_planes_first": dice.random() < 0.3,
    }
    return StandInWorld(targets, Limits(**chosen | limits), foreign_cordons, faults, seed)


def assert_it_finishes_once_mended(world):
    world.faults, world.etcd_down = Faults(), set()
    # The first may only finish a rollback that was cut short.
    world.upgrade()
    world.upgrade()
    assert {node.software for node in world.nodes.values()} == {"new"}
    assert {name for name, node in world.nodes.items() if node.cordoned} == world.foreign_cordons
    assert world.records == {}


@pytest.mark.parametrize("seeds", [range(n, n + 50) for n in range(0, 200, 50)], ids=str)
def test_small_fleets_with_many_faults(seeds):
    ends = set()
    for seed in seeds:
        print("seed", seed)
        faults = Faults(
            failure=(0.02, 0.1, 0.3)[seed % 3], waiting=0.3, slow=0.3, kill=0.01, ctrl_c=0.004, etcd=0.1
        )
        world = random_world(seed, seed % 20, faults)
        for rollout in filter(None, [world.upgrade() for _ in range(8)]):
            ends |= {state.step for state in rollout.states.values()}
        assert_it_finishes_once_mended(world)
    assert ends == {Step.DONE, Step.ROLLED_BACK, Step.SET_ASIDE, Step.STUCK}


@pytest.mark.parametrize(("seed", "budget"), [(1, 1), (2, 10), (3, 50), (4, 100)])
def test_a_thousand_nodes(seed, budget):
    faults = Faults(failure=0.005, waiting=0.1, kill=0.0004, ctrl_c=0.0001, etcd=0.001)
    world = random_world(seed, 995, faults, max_unavailable=budget, max_failures=20)
    for _ in range(8):
        world.upgrade()
    assert len(world.changed) > 200
    assert_it_finishes_once_mended(world)


@pytest.mark.parametrize("stop", ["kill_at", "ctrl_c_at"])
@pytest.mark.parametrize("seed", range(6))
def test_a_stop_after_every_step_and_record(seed, stop):
    for moment in itertools.count(1):
        faults = Faults(failure=0.04 * seed, waiting=0.2, slow=0.2, **{stop: moment})
        world = random_world(seed, 4, faults, max_unavailable=2, max_failures=4)
        rollout = world.upgrade()
        if world.events < moment:
            break
        assert (rollout is None) == (stop == "kill_at")
        world.upgrade()
        assert_it_finishes_once_mended(world)
    assert moment > 5
