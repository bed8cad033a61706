"""Drives nodes through their steps. Every state is recorded before the step that it allows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from bootstrap.rollout import order
from bootstrap.rollout.order import Target
from bootstrap.rollout.steps import ACTIVE, BEFORE_CHANGE, NodeState, Step

STOPPED = "The rollout stopped before this node was changed."


@dataclass(frozen=True)
class Waiting:
    reason: str


@dataclass(frozen=True)
class Failure:
    reason: str


# None is success.
Result = Waiting | Failure | None


class World(Protocol):
    def perform(self, step: Step, names: Sequence[str]) -> Mapping[str, Result]:
        """Must be safe to repeat, and must not answer Waiting for ever."""

    def record(self, name: str, state: NodeState) -> None:
        """Makes the state outlive this process; an end other than STUCK removes it."""

    def etcd_obstacle(self, name: str) -> str:
        """Why this control plane must not be restarted now, if it must not."""

    def jobs(self, names: Sequence[str]) -> Mapping[str, frozenset[str]]:
        """What these nodes are busy with by now. The same mapping again means that nothing is new."""

    def halt_reason(self, batch: Sequence[Target]) -> str:
        """Why no more nodes may be taken out of service, if none may."""

    def pause(self) -> None:
        """Every node is waiting."""

    def is_interrupted(self) -> bool: ...


@dataclass(frozen=True)
class Limits:
    max_unavailable: int = 1
    max_failures: int = 0
    # Workers wait until every control plane is done, as in an upgrade of Kubernetes.
    control_planes_first: bool = False


class Rollout:
    def __init__(self, targets: Sequence[Target], earlier: Mapping[str, NodeState], limits: Limits) -> None:
        self.limits = limits
        self.targets = {target.name: target for target in targets}
        self.states = {name: s.resumed() for name, s in earlier.items() if s.step is not Step.STUCK}
        self._retries = {name: s.resumed() for name, s in earlier.items() if s.step is Step.STUCK}
        self._waiting = order.queue(
            replace(target, retried=target.name in self._retries)
            for target in targets
            if target.name not in self.states
        )
        self._jobs: Mapping[str, frozenset[str]] = {}
        self.halted_by = ""
        self._proven_pools: set[str] = set()
        self._failed = {name for name, state in self.states.items() if state.failure}

    @property
    def not_reached(self) -> list[str]:
        return [target.name for target in self._waiting]

    @property
    def has_failed_too_often(self) -> bool:
        return len(self._failed) > self.limits.max_failures

    def run(self, world: World) -> None:
        self._finish(world, list(self.states))
        while batch := self._next_batch(world):
            self.halted_by = world.halt_reason(batch)
            if self.halted_by:
                return
            started = {target.name for target in batch}
            self._waiting = [target for target in self._waiting if target.name not in started]
            for target in batch:
                self._move(world, target.name, self._retries.get(target.name, NodeState()))
            self._finish(world, [target.name for target in batch])

    def _is_stopping(self, world: World) -> bool:
        return self.has_failed_too_often or world.is_interrupted()

    def _next_batch(self, world: World) -> list[Target]:
        if not self._waiting or self._is_stopping(world):
            return []
        # What this rollout left stuck is still out of service.
        stuck = [name for name, state in self.states.items() if state.step is Step.STUCK]
        budget = self.limits.max_unavailable - len([name for name in stuck if name not in self._retries])
        lagging = any(
            self.targets[n].control_plane and s.step is not Step.DONE for n, s in self.states.items()
        )
        if budget < 1 or (lagging and self.limits.control_planes_first):
            return []
        # A rollout can take days, in which jobs end and begin.
        if (jobs := world.jobs(self.not_reached)) is not self._jobs:
            self._jobs = jobs
            self._waiting = order.queue(replace(target, jobs=jobs[target.name]) for target in self._waiting)
        waiting = self._waiting
        # A stuck control plane is still out, whichever run left it. What broke it would break the next one.
        unmended = [*stuck, *(name for name in self._retries if name not in self.states)]
        if any(self.targets[name].control_plane for name in unmended):
            waiting = [target for target in waiting if target.retried or not target.control_plane]
        return order.next_batch(waiting, self._proven_pools, budget, self.limits.control_planes_first)

    def _move(self, world: World, name: str, state: NodeState) -> None:
        if state == self.states.get(name):
            return
        world.record(name, state)
        self.states[name] = state
        if state.failure or state.step is Step.STUCK:
            self._failed.add(name)
        if state.step is Step.DONE and not self.targets[name].control_plane:
            self._proven_pools.add(self.targets[name].pool)

    def _finish(self, world: World, names: Sequence[str]) -> None:
        while any(self.states[name].step in ACTIVE for name in names):
            before = [self.states[name].step for name in names]
            for step in ACTIVE:
                if group := [name for name in names if self.states[name].step is step]:
                    self._advance(world, step, group)
            if before == [self.states[name].step for name in names]:
                world.pause()

    def _advance(self, world: World, step: Step, group: Sequence[str]) -> None:
        results: dict[str, Result] = {
            name: Failure(why) for name in group if (why := self._obstacle(world, name))
        }
        if free := [name for name in group if name not in results]:
            results.update(world.perform(step, free))
        for name in group:
            state, result = self.states[name], results[name]
            # The drain may have taken long, and its end is the last moment to turn back.
            if step is Step.DRAIN and result is None and (why := self._obstacle(world, name)):
                result = Failure(why)
            if isinstance(result, Waiting):
                self._move(world, name, replace(state, reason=result.reason))
            elif isinstance(result, Failure):
                self._move(world, name, state.failed(result.reason, self.targets[name].reversible))
            else:
                self._move(world, name, state.succeeded())

    def _obstacle(self, world: World, name: str) -> str:
        state = self.states[name]
        if state.step in BEFORE_CHANGE and not state.touched and self._is_stopping(world):
            return STOPPED
        if self.targets[name].control_plane and state.step in (Step.CORDON, Step.DRAIN, Step.ROLL_BACK):
            return world.etcd_obstacle(name)
        return ""
