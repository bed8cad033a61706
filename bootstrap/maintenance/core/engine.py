"""Moves nodes through a rollout's steps, a limited number of nodes at a time. Each step is stored before it begins.

The engine does no I/O, reads no clock and never waits. Its caller calls `tick` until that returns False.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from bootstrap.maintenance.core import idle_order, order
from bootstrap.maintenance.core.idle_order import Kind, Use
from bootstrap.maintenance.core.order import Target
from bootstrap.maintenance.core.results import Again, Failure, Result, Waiting
from bootstrap.state.rollout_steps import ACTIVE, BEFORE_CHANGE, NodeState, Step

_SHORTEST_PAUSE = 0.5
_LONGEST_PAUSE = 15


class Nodes(Protocol):
    """The operations on real nodes that the engine needs. The maintenance driver implements them."""

    def claim(self, name: str) -> str:
        """Makes this run the only one that works on the node. Returns "" on success, or else the reason."""

    def begin(self, step: Step, name: str) -> None:
        """Starts one attempt at a step. The step must be safe to repeat, and must not report Waiting for ever."""

    def finished(self) -> Mapping[str, Result]:
        """Returns the results of the attempts that have ended since the last call, by host name."""

    def record(self, name: str, state: NodeState) -> None:
        """Stores the state for a later run. A final state other than STUCK deletes the node's record instead."""

    def etcd_obstacle(self, name: str) -> str:
        """Why this control plane must not be stopped now. Empty if it may be."""

    def jobs(self, names: Sequence[str]) -> Mapping[str, frozenset[str]]:
        """Maps each of these nodes to its GPU jobs. Returning the same object again means that nothing changed."""

    def halt_reason(self, starting: Sequence[Target]) -> str:
        """Why no more nodes may be taken out of service. Empty if the `starting` nodes may be."""

    def is_interrupted(self) -> bool: ...


class JobWatch(Protocol):
    """What the engine needs to take nodes between their jobs."""

    def is_before_deadline(self) -> bool: ...

    def is_out_of_time(self) -> bool:
        """Whether the deadline has passed, and the rollout has to end there."""

    def uses(self, queued: Sequence[str]) -> Mapping[str, Use]:
        """Maps every node of the rollout to the use of its GPUs. `queued` names the nodes that have not started."""


@dataclass(frozen=True)
class Limits:
    max_unavailable: int = 1
    max_failures: int = 0
    # Workers wait until every control plane is done, as an upgrade of Kubernetes requires.
    control_planes_first: bool = False
    # If True, every node starts as soon as it is added, whatever `max_unavailable` is. Repairs need this, because a
    # faulty node must be cordoned at once.
    all_at_once: bool = False


class Rollout:
    def __init__(self, limits: Limits, job_watch: JobWatch | None = None) -> None:
        """With `job_watch`, nodes are taken between their jobs until its deadline."""
        self.limits = limits
        self._job_watch = job_watch
        self.targets: dict[str, Target] = {}
        self.states: dict[str, NodeState] = {}
        self.halted_by = ""
        # The nodes that went back to service unchanged because the rollout was stopping.
        self.turned_back: set[str] = set()
        # The reserved nodes that are on their way back to service and to the queue.
        self.postponing: set[str] = set()
        self._waiting: list[Target] = []
        self._retries: dict[str, NodeState] = {}
        # The nodes that are being worked on, from their cordon to their final state, in the order in which they
        # started.
        self._active: list[str] = []
        self._running: set[str] = set()
        # The nodes that are resumed from an earlier run's records, until this run has claimed them.
        self._unclaimed: list[str] = []
        self._stuck: set[str] = set()
        self._failed: set[str] = set()
        self._proven_pools: set[str | None] = {None}
        self._jobs: Mapping[str, frozenset[str]] = {}
        self._waiting_since: dict[str, float] = {}
        self._next_attempt: dict[str, float] = {}

    def add(self, targets: Iterable[Target], earlier: Mapping[str, NodeState] = {}) -> None:
        """Adds nodes to the rollout, which is also allowed between ticks.

        `earlier` maps a host name to the state in which an earlier run left that node.
        """
        for target in targets:
            name, state = target.name, earlier.get(target.name)
            if name in self.targets:
                raise ValueError(f"{name} is in this rollout already")
            is_retry = state is not None and state.step is Step.STUCK
            self.targets[name] = replace(target, retried=is_retry)
            if state and not is_retry:
                self.states[name] = state.resumed()
                self._active.append(name)
                self._unclaimed.append(name)
                if state.failure:
                    self._failed.add(name)
                continue
            if state:
                self._retries[name] = state.resumed()
            self._waiting.append(self.targets[name])
        self._waiting = order.queue(self._waiting)

    def forget(self, name: str) -> NodeState:
        """Drops a node that has reached a final state, so that it can be added again. Returns that state."""
        for names in (self._stuck, self._failed, self.turned_back):
            names.discard(name)
        self._retries.pop(name, None)
        del self.targets[name]
        return self.states.pop(name)

    @property
    def not_reached(self) -> list[str]:
        return [target.name for target in self._waiting]

    @property
    def has_failed_too_often(self) -> bool:
        return len(self._failed) > self.limits.max_failures

    def tick(self, nodes: Nodes, now: float) -> bool:
        """Collects finished steps, starts more nodes and begins their next steps.

        Returns False once no node is being worked on or can start, even if some nodes were never started.
        """
        for name, result in nodes.finished().items():
            self._running.remove(name)
            self._settle(nodes, name, result, now)
        while self._unclaimed:
            if not self._claim(nodes, name := self._unclaimed.pop()):
                self._active.remove(name)
        job_watch = self._job_watch if self._job_watch and self._job_watch.is_before_deadline() else None
        while self._start_more(nodes, job_watch):
            pass
        has_work = bool(self._active or (job_watch and self._awaits_idle_node(nodes)))
        for name in [name for name in self._active if name not in self._running]:
            if now >= self._next_attempt.get(name, now) or self._must_turn_back(nodes, name):
                self._begin(nodes, name, now)
        return has_work

    def _is_stopping(self, nodes: Nodes) -> bool:
        is_out_of_time = bool(self._job_watch and self._job_watch.is_out_of_time())
        return self.has_failed_too_often or nodes.is_interrupted() or is_out_of_time

    @property
    def _room(self) -> int:
        # A node that this rollout left stuck is still out of service, and so uses up room.
        return self.limits.max_unavailable - len(self._active) - len(self._stuck - self._retries.keys())

    def _awaits_idle_node(self, nodes: Nodes) -> bool:
        """Whether a waiting node can start once its jobs allow it."""
        return self._room > 0 and not (self.halted_by or self._is_stopping(nodes)) and bool(self._eligible())

    def _claim(self, nodes: Nodes, name: str) -> bool:
        # If another run has claimed the node, the node is set aside in memory only. Its stored record belongs to that
        # other run, and must not be changed. The same holds for a stuck node that has been given the skip label.
        if why := nodes.claim(name):
            self.states[name] = NodeState(Step.SET_ASIDE, reason=why)
        return not why

    def _start_more(self, nodes: Nodes, job_watch: JobWatch | None) -> bool:
        """Starts the next nodes.

        Returns True if another run had claimed one of them. That leaves room for another node, so call this again.
        """
        if self._is_stopping(nodes):
            return False
        if job_watch:
            starting = self._choose_between_jobs(job_watch.uses(self.not_reached))
        elif not self._waiting or self.halted_by:
            return False
        else:
            starting = self._waiting if self.limits.all_at_once else self._choose(nodes)
        if not starting:
            return False
        self.halted_by = nodes.halt_reason(starting)
        if self.halted_by:
            return False
        names = [target.name for target in starting]
        self._waiting = [target for target in self._waiting if target.name not in names]
        for target in starting:
            self.targets[target.name] = target
            if self._claim(nodes, target.name):
                self._active.append(target.name)
                self._move(nodes, target.name, self._retries.get(target.name, NodeState()))
        return any(name not in self._active for name in names)

    def _eligible(self, reserved: Sequence[Target] = ()) -> list[Target]:
        """Returns the waiting nodes that no control plane holds up."""
        if self.limits.control_planes_first and any(
            self.targets[name].control_plane
            and state.step is not Step.DONE
            and self.targets[name] not in reserved
            for name, state in self.states.items()
        ):
            return []
        # While a control plane is stuck, no other control plane starts, except to retry a stuck one. Whatever broke the
        # first would probably break the next one too. The driver checks for stuck control planes outside this rollout.
        still_stuck = self._stuck | (self._retries.keys() - self.states.keys())
        if any(self.targets[name].control_plane for name in still_stuck):
            return [target for target in self._waiting if target.retried or not target.control_plane]
        return self._waiting

    def _choose(self, nodes: Nodes) -> list[Target]:
        if self._room <= 0 or not self._eligible():
            return []
        # Sort the waiting nodes again by their current GPU jobs. A rollout can take days, in which jobs end and begin.
        if (jobs := nodes.jobs(self.not_reached)) is not self._jobs:
            self._jobs = jobs
            self._waiting = order.queue(replace(t, jobs=jobs.get(t.name, t.jobs)) for t in self._waiting)
        active, first = [self.targets[name] for name in self._active], self.limits.control_planes_first
        return order.next_nodes(self._eligible(), active, self._proven_pools, self._room, first)

    def _choose_between_jobs(self, uses: Mapping[str, Use]) -> list[Target]:
        """Returns the nodes to start. If reserved nodes have to give way, sends those back first and returns none."""
        if self.postponing:
            return []
        begun, idle, reserved = [], [], []
        for name in self._active:
            state, target = self.states[name], self.targets[name]
            if state.step not in (Step.CORDON, Step.WAIT) or state.touched or target.retried:
                begun.append(target)
            elif uses[name].kind is Kind.IDLE:
                idle.append(target)
            else:
                reserved.append(target)
        # An idle node that has to wait for another rack gives way like a reserved one, or its GPUs would do nothing.
        working = begun + [target for target in idle if target.rack == (begun or idle)[0].rack]
        reserved += [target for target in idle if target not in working]
        room = 0 if self.halted_by else max(0, self._room + len(reserved))
        waiting, first = self._eligible(reserved), self.limits.control_planes_first
        wanted = idle_order.wanted_nodes(reserved, waiting, working, uses, self._proven_pools, room, first)
        self.postponing = {target.name for target in reserved} - {target.name for target in wanted}
        return [] if self.postponing else [target for target in wanted if target.name not in self.states]

    def _begin(self, nodes: Nodes, name: str, now: float) -> None:
        if obstacle := self._obstacle(nodes, name):
            self._settle(nodes, name, obstacle, now)
        if name in self._active:
            self._running.add(name)
            nodes.begin(self.states[name].step, name)

    def _settle(self, nodes: Nodes, name: str, result: Result, now: float) -> None:
        state = self.states[name]
        if state.step is Step.WAIT and result is None:
            result = self._wait_for_rack(name)
        if isinstance(result, Waiting):
            # The pauses between attempts grow, up to _LONGEST_PAUSE seconds, since a wait for jobs can take days and
            # should not load the API.
            waited = now - self._waiting_since.setdefault(name, now)
            self._next_attempt[name] = now + min(_LONGEST_PAUSE, _SHORTEST_PAUSE + waited / 20)
            self._move(nodes, name, replace(state, reason=result.reason))
            return
        self._waiting_since.pop(name, None)
        self._next_attempt.pop(name, None)
        if isinstance(result, Again):
            self._move(nodes, name, state.again(result.reason))
            return
        # After the drain, which may have taken long, check again that the rollout is not stopping and, for a control
        # plane, that etcd can spare it. This is the last moment at which the node can go back to service unchanged.
        if state.step is Step.DRAIN and result is None:
            result = self._obstacle(nodes, name)
        reversible = self.targets[name].reversible
        self._move(nodes, name, state.failed(result.reason, reversible) if result else state.succeeded())

    def _wait_for_rack(self, name: str) -> Waiting | None:
        """Nodes are reserved in any rack, but those that are drained at the same time must share one.

        A rollout without a `job_watch` needs this too, for the nodes that a killed run had reserved.
        """
        if self.limits.all_at_once or self.states[name].touched:
            return None
        for other in self._active:
            state = self.states[other]
            is_drained = state.step is Step.DRAIN or state.touched
            if is_drained and self.targets[other].rack != self.targets[name].rack:
                return Waiting("It waits until the nodes of another rack are back in service.")
        return None

    def _move(self, nodes: Nodes, name: str, state: NodeState) -> None:
        if state == self.states.get(name):
            return
        if name in self.postponing and state.step is Step.SET_ASIDE:
            self._requeue(nodes, name)
            return
        nodes.record(name, state)
        self.states[name] = state
        if state.step not in ACTIVE:
            self._active.remove(name)
            self.postponing.discard(name)
        if state.step is Step.STUCK:
            self._stuck.add(name)
        if state.failure or state.step is Step.STUCK:
            self._failed.add(name)
        if state.step is Step.DONE and not self.targets[name].control_plane:
            self._proven_pools.add(self.targets[name].pool)

    def _requeue(self, nodes: Nodes, name: str) -> None:
        nodes.record(name, NodeState(Step.POSTPONED))
        self.postponing.remove(name)
        self._active.remove(name)
        del self.states[name]
        self._waiting = order.queue([*self._waiting, self.targets[name]])

    def _must_turn_back(self, nodes: Nodes, name: str) -> bool:
        state = self.states[name]
        is_unchanged = state.step in BEFORE_CHANGE and not state.touched
        return is_unchanged and (name in self.postponing or self._is_stopping(nodes))

    def _obstacle(self, nodes: Nodes, name: str) -> Failure | None:
        if self._must_turn_back(nodes, name):
            if name in self.postponing:
                return Failure("It stays in service until a later turn.")
            self.turned_back.add(name)
            return Failure("The rollout stopped before this node was changed.")
        is_risky = self.states[name].step in (Step.CORDON, Step.DRAIN, Step.ROLL_BACK)
        if self.targets[name].control_plane and is_risky and (why := nodes.etcd_obstacle(name)):
            return Failure(why)
        return None
