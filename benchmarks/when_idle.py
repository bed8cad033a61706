"""Simulates the upgrade of a busy cluster in several ways, and reports what each costs. It needs no lab.

`make bench CASE=when-idle` runs the main case. `python -m benchmarks.when_idle` can run the others too.
"""

import argparse
import math
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from rich.console import Console
from rich.table import Table

from benchmarks.repair_simulation_world import DAY, HOUR
from benchmarks.when_idle_cluster import GPUS, Cluster
from benchmarks.when_idle_jobs import PHILLY, SEREN
from benchmarks.when_idle_runs import OUTAGE_SECONDS, Batches, EngineRun
from bootstrap.maintenance.core.drain import DrainPolicy

MIXES = {"seren": SEREN, "philly": PHILLY}
# The jobs run for this long before the upgrade begins, so that they no longer lie as neatly as they were first placed.
_WARM_UP_SECONDS = 3 * DAY
_WAITS = DrainPolicy(wait_for_jobs=math.inf)
_EVICTS = DrainPolicy(wait_for_jobs=2 * HOUR, evict_jobs=True)
# A way to upgrade. It is called with the cluster, and with how many nodes it may cordon at once.
Way = Callable[[Cluster, int], Batches | EngineRun]
# 14 days is the default of --deadline.
WAYS: dict[str, Way] = {
    "--when-idle, then waits for every job": partial(EngineRun, policy=_WAITS, deadline=14 * DAY),
    "--when-idle, then sets busy nodes aside": partial(EngineRun, policy=DrainPolicy(), deadline=14 * DAY),
    "--when-idle --deadline 3d, then waits": partial(EngineRun, policy=_WAITS, deadline=3 * DAY),
    "usual order, waits for every job": partial(EngineRun, policy=_WAITS, deadline=0),
    "usual order, evicts after 2h": partial(EngineRun, policy=_EVICTS, deadline=0),
    "cordon and drain in batches": Batches,
}


@dataclass(frozen=True)
class Scenario:
    nodes: int = 1000
    mix: str = "seren"
    demand: float = 0.9
    seed: int = 1
    racks: int = 1


class Cost(NamedTuple):
    gpu_hours_lost: float
    # The loss as a multiple of the upgraded nodes' own outages.
    times_least: float
    jobs_killed: int
    nodes_left: int
    # Infinite if the upgrade ends before that.
    days_to_90_percent: float
    days: float
    # The share of all GPU time that jobs used during the upgrade.
    use: float


def simulate(scenario: Scenario, way: Way) -> Cost:
    cluster = Cluster(scenario.nodes, MIXES[scenario.mix], scenario.demand, scenario.seed)
    for number, node in enumerate(cluster.nodes.values()):
        node.rack = f"rack{number * scenario.racks // scenario.nodes:03}"
    size = scenario.nodes // 10
    clock, nodes = cluster.clock, cluster.nodes.values()
    clock.run_until(_WARM_UP_SECONDS)
    used_before, run, mostly_done = cluster.used, way(cluster, size), math.inf
    while run.ended is None:
        clock.run_until(clock.now + 600)
        if mostly_done > clock.now and sum(node.is_upgraded for node in nodes) >= 0.9 * len(nodes):
            mostly_done = min(clock.now, run.ended or math.inf)
    assert not any(node.is_cordoned for node in nodes)
    assert cluster.most_cordoned <= size
    upgraded = sum(node.is_upgraded for node in nodes)
    return Cost(
        cluster.lost / HOUR,
        cluster.lost / (upgraded * GPUS * OUTAGE_SECONDS),
        cluster.killed,
        len(nodes) - upgraded,
        (mostly_done - _WARM_UP_SECONDS) / DAY,
        (run.ended - _WARM_UP_SECONDS) / DAY,
        (cluster.used - used_before) / (len(nodes) * GPUS * (clock.now - _WARM_UP_SECONDS)),
    )


def compare(scenario: Scenario) -> dict[str, Cost]:
    """Runs each way, and prints a table of their costs."""
    costs = {name: simulate(scenario, way) for name, way in WAYS.items()}
    Console(file=sys.stderr, width=130).print(_table(scenario, costs))
    return costs


def _table(scenario: Scenario, costs: Mapping[str, Cost]) -> Table:
    columns = ("GPU-hours lost", "x the least", "Jobs killed", "Nodes left", "Days to 90%", "Days", "GPU use")
    size = f"{scenario.nodes} nodes" + (f" in {scenario.racks} racks" if scenario.racks > 1 else "")
    title = f"{size}, {scenario.mix}, demand {scenario.demand:.0%}, seed {scenario.seed}"
    table = Table("", *columns, title=title, box=None)
    for name, cost in costs.items():
        table.add_row(name, *map(format, cost, (",.0f", ".2f", "d", "d", ".1f", ".1f", ".0%")))
    return table


def when_idle(runs: int) -> Iterator[dict[str, float]]:
    for seed in range(1, runs + 1):
        cost, *_ = compare(Scenario(seed=seed)).values()
        yield {"when idle: loss": cost.times_least, "when idle: killed": cost.jobs_killed}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=Scenario.nodes)
    parser.add_argument("--racks", type=int, default=Scenario.racks)
    parser.add_argument("--mix", choices=MIXES, default=Scenario.mix)
    parser.add_argument(
        "--demand", type=float, default=Scenario.demand, help="above 1, jobs are always pending"
    )
    parser.add_argument("--seed", type=int, default=Scenario.seed)
    compare(Scenario(**vars(parser.parse_args())))


if __name__ == "__main__":
    main()
