"""The ways to upgrade the simulated cluster.

`EngineRun` stands in for maintenance/driver.py and maintenance/idle_scheduler.py, which wait on SSH and the API. The
product's engine and ordering code make its decisions.
"""

import math
from collections.abc import Mapping, Sequence

from benchmarks.repair_simulation_world import DRAIN_SECONDS, GATE_SECONDS, UPGRADE_SECONDS, Process
from benchmarks.when_idle_cluster import GPUS, Cluster, Node
from bootstrap.maintenance.core import idle_order
from bootstrap.maintenance.core.drain import DrainPolicy
from bootstrap.maintenance.core.engine import Limits, Rollout
from bootstrap.maintenance.core.idle_order import Use
from bootstrap.maintenance.core.order import Target
from bootstrap.maintenance.core.results import Failure, Result, Waiting
from bootstrap.state.rollout_steps import NodeState, Step

OUTAGE_SECONDS = DRAIN_SECONDS + UPGRADE_SECONDS + GATE_SECONDS
# The probe before the cordon takes this long, and the node can get new pods meanwhile.
_BASELINE_SECONDS = 10
# A change on a node that waits for its jobs is noticed this much later. It is the product's longest pause.
_NOTICE_SECONDS = 15
# The pauses between two lists of all pods, with --when-idle and without.
_LIST_SECONDS, _JOBS_SECONDS = 60, 300


class Batches:
    """Cordons a batch of nodes, evicts their pods and upgrades them, as a script around `kubectl drain` would."""

    def __init__(self, cluster: Cluster, size: int) -> None:
        self.ended: float | None = None
        cluster.clock.start(self._upgrade(cluster, size))

    def _upgrade(self, cluster: Cluster, size: int) -> Process:
        nodes = list(cluster.nodes.values())
        for batch in (nodes[start : start + size] for start in range(0, len(nodes), size)):
            for node in batch:
                cluster.set_cordon(node, True)
            for node in batch:
                cluster.evict(node)
            yield OUTAGE_SECONDS
            for node in batch:
                node.is_upgraded = True
                cluster.set_cordon(node, False)
        self.ended = cluster.clock.now


class EngineRun:
    """One `bootstrap upgrade`. It implements the engine's `Nodes` and `JobWatch`."""

    def __init__(self, cluster: Cluster, size: int, policy: DrainPolicy, deadline: float) -> None:
        """A `deadline` of 0 means a run without --when-idle."""
        self.ended: float | None = None
        self._cluster, self._clock, self._policy = cluster, cluster.clock, policy
        self._deadline = self._clock.now + deadline
        self._rollout = Rollout(Limits(size), self if deadline else None)
        self._rollout.add(Target(name, rack=node.rack) for name, node in cluster.nodes.items())
        self._results: dict[str, Result] = {}
        # The product polls a node that waits for its jobs. To save time, such an attempt here sleeps until something
        # happens that could change its result. This has the names of those nodes.
        self._asleep: set[str] = set()
        self._drained: set[str] = set()
        self._waiting_since: dict[str, float] = {}
        self._uses: dict[str, Use] = {}
        self._jobs: dict[str, frozenset[str]] = {}
        self._changed, self._avoided = set(cluster.nodes), set[str]()
        self._listed_at = -math.inf
        self._planned_tick = 0.0
        cluster.on_change = self._note_change
        self._clock.after(deadline, self._pass_deadline)
        self._clock.start(self._keep_ticking())

    def _keep_ticking(self) -> Process:
        while self.ended is None:
            self._tick()
            yield _LIST_SECONDS if self.is_before_deadline() else _JOBS_SECONDS

    def _tick(self) -> None:
        if self.ended is None and not self._rollout.tick(self, self._clock.now):
            self.ended = self._clock.now
        for name in sorted(self._rollout.postponing & self._asleep):
            self._wake(name)

    def _report(self, name: str, result: Result) -> None:
        self._results[name] = result
        if self._planned_tick <= self._clock.now:
            self._planned_tick = self._clock.now + 1
            self._clock.after(1, self._tick)

    def _wake(self, name: str) -> None:
        if name in self._asleep:
            self._asleep.remove(name)
            self.begin(Step.WAIT, name)

    def _note_change(self, node: Node) -> None:
        self._changed.add(node.name)
        if node.name in self._asleep:
            self._clock.after(_NOTICE_SECONDS, lambda: self._wake(node.name))

    def _pass_deadline(self) -> None:
        self._avoid(set())
        for name in sorted(self._asleep):
            self._wake(name)

    def _avoid(self, names: set[str]) -> None:
        for name in sorted(names ^ self._avoided):
            self._cluster.set_avoided(self._cluster.nodes[name], name in names)
        self._avoided = names

    def _look(self, node: Node) -> None:
        self._uses[node.name] = idle_order.use_of(node.jobs, GPUS, self._uses.get(node.name), self._clock.now)

    def is_before_deadline(self) -> bool:
        return self._clock.now < self._deadline

    def is_out_of_time(self) -> bool:
        return False

    def uses(self, queued: Sequence[str]) -> Mapping[str, Use]:
        if self._clock.now >= self._listed_at + _LIST_SECONDS:
            for name in self._changed:
                self._look(self._cluster.nodes[name])
            self._changed, self._listed_at = set(), self._clock.now
            self._avoid(set(queued))
        return self._uses

    def jobs(self, names: Sequence[str]) -> Mapping[str, frozenset[str]]:
        if self._clock.now >= self._listed_at + _JOBS_SECONDS:
            self._jobs = {name: frozenset(self._cluster.nodes[name].jobs) for name in names}
            self._listed_at = self._clock.now
        return self._jobs

    def begin(self, step: Step, name: str) -> None:
        if step is Step.WAIT:
            self._wait(self._cluster.nodes[name])
        else:
            self._clock.start(self._attempt(step, self._cluster.nodes[name]))

    def _wait(self, node: Node) -> None:
        name, now = node.name, self._clock.now
        self._look(node)
        if name in self._rollout.postponing:
            self._report(name, Waiting("It waits for its jobs."))
            return
        if not self.is_before_deadline() and name not in self._waiting_since:
            self._waiting_since[name] = now
            self._clock.after(self._policy.wait_for_jobs + 1, lambda: self._wake(name))
        if node.jobs and (
            self.is_before_deadline() or now < self._waiting_since[name] + self._policy.wait_for_jobs
        ):
            self._asleep.add(name)
        else:
            self._report(name, Failure("It is busy.") if node.jobs and not self._policy.evict_jobs else None)

    def _attempt(self, step: Step, node: Node) -> Process:
        if step is Step.CORDON:
            yield _BASELINE_SECONDS
            self._cluster.set_cordon(node, True)
        elif step is Step.DRAIN:
            self._drained.add(node.name)
            assert {self._cluster.nodes[name].rack for name in self._drained} == {node.rack}
            self._cluster.evict(node)
            yield DRAIN_SECONDS
        elif step is Step.APPLY:
            yield UPGRADE_SECONDS
            node.is_upgraded = True
        elif step is Step.GATE:
            yield GATE_SECONDS
        elif step is Step.RETURN:
            self._drained.discard(node.name)
            self._cluster.set_cordon(node, False)
        self._report(node.name, None)

    def finished(self) -> Mapping[str, Result]:
        results, self._results = self._results, {}
        return results

    def claim(self, name: str) -> str:
        return ""

    def record(self, name: str, state: NodeState) -> None:
        """No run is killed here, so nothing needs to be stored."""

    def etcd_obstacle(self, name: str) -> str:
        return ""

    def halt_reason(self, starting: Sequence[Target]) -> str:
        return ""

    def is_interrupted(self) -> bool:
        return False
