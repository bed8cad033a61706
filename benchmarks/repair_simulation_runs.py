"""Stand-ins for the code that carries out the steps of a repair or an upgrade, and for the watcher's loop.

The real code waits on SSH, the API and threads. These classes ask the same deciding code the same questions in the same
order, and carry the answers out on the simulated machines: see maintenance/driver.py, repair/change.py and
watch/dispatcher.py.
"""

import sys
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import replace

from benchmarks.repair_simulation_world import (
    DRAIN_SECONDS,
    GATE_SECONDS,
    MINUTE,
    Machine,
    World,
    copy_of,
)
from bootstrap.maintenance import etcd_guard
from bootstrap.maintenance.core.engine import Limits, Rollout
from bootstrap.maintenance.core.order import Target
from bootstrap.maintenance.core.results import Again, Failure, Result, Waiting
from bootstrap.maintenance.shared_budget import SharedBudget
from bootstrap.maintenance.store import RolloutNode
from bootstrap.model import Host
from bootstrap.observation import Observation
from bootstrap.repair.guards import SETTLE_SECONDS
from bootstrap.repair.plan import ladder, triage
from bootstrap.repair.plan.diagnosis import of_dead_node
from bootstrap.repair.plan.triage import ClusterState
from bootstrap.state.repair_history import Attempt, Cure, Ending, Fault, Repair, merged
from bootstrap.state.rollout_record import REPAIR, UPGRADE, CureStage, Record
from bootstrap.state.rollout_steps import ACTIVE, NodeState, Step
from bootstrap.state.survey import Survey
from bootstrap.watch.plan.suspects import RETRY_SECONDS, Suspects

_EXAMINATION_SECONDS = 15
# The product asks for a place in the budget every 15 s. A longer pause keeps the simulation fast.
_BUDGET_PAUSE_SECONDS = 5 * MINUTE

# One attempt at a step. It yields the seconds for which it sleeps, and returns the step's result.
Work = Generator[float, None, Result]


class _Node(RolloutNode):
    """Measures its waits on the simulated clock."""

    def __init__(self, world: World, host: Host, record: Record) -> None:
        super().__init__(host, record, world.store)
        self.machine, self._clock = world.machines[host.name], world.clock

    def waited(self, what: str) -> float:
        return self._clock.now - self._since.setdefault(what, self._clock.now)


class _Run:
    """One process that drives the product's engine. It implements the engine's `Nodes`."""

    command: str

    def __init__(self, world: World, limits: Limits) -> None:
        self.world, self.clock, self.rollout = world, world.clock, Rollout(limits)
        world.counts["runs"] += 1
        self.id = f"run {world.counts['runs']}"
        world.live_runs.add(self.id)
        self.nodes: dict[str, _Node] = {}
        names = [machine.host.node_name for machine in world.control_planes]
        self._budget = SharedBudget(world.store, world.budget, names)
        self._results: dict[str, Result] = {}
        self._no_jobs: Mapping[str, frozenset[str]] = {}

    @property
    def is_alive(self) -> bool:
        return self.id in self.world.live_runs

    def kill(self) -> None:
        self.world.live_runs.discard(self.id)

    def add(self, targets: Sequence[Target], earlier: Mapping[str, Record]) -> None:
        for name, record in earlier.items():
            self.nodes[name] = _Node(self.world, self.world.inventory.hosts[name], copy_of(record))
        self.rollout.add(targets, {name: record.state for name, record in earlier.items()})
        self.tick()

    def tick(self) -> None:
        self.rollout.tick(self, self.clock.now)
        while self._results and self.is_alive:
            self.rollout.tick(self, self.clock.now)

    def claim(self, name: str) -> str:
        earlier = self.nodes.pop(name, None)
        record = earlier.record if earlier else Record(self.command)
        earlier_holder, record.holder = record.holder if earlier else None, self.id
        if not (other := self.world.store.claim(name, record, earlier_holder)):
            self.nodes[name] = _Node(self.world, self.world.inventory.hosts[name], record)
        return other

    def begin(self, step: Step, name: str) -> None:
        self.world.hold(self.world.machines[name], self.id)
        self._advance(name, self._attempt(step, self.nodes[name]))

    def finished(self) -> Mapping[str, Result]:
        results, self._results = self._results, {}
        return results

    def record(self, name: str, state: NodeState) -> None:
        node = self.nodes[name]
        node.record.state = state
        if state.step in ACTIVE:
            node.save()
            return
        node.record.budget, node.record.holder = 0, ""
        if state.step is Step.STUCK:
            node.save()
        else:
            self.world.store.remove(name)
        self.world.let_go(node.machine)
        self._ended(self.nodes.pop(name))

    def etcd_obstacle(self, name: str) -> str:
        survey = Survey(self.world.inventory, Observation({}))
        reason = etcd_guard.quorum_obstacle(survey, self.world, self.nodes[name].host)
        self.world.counts["restarts refused for etcd"] += bool(reason)
        return reason

    def jobs(self, names: Sequence[str]) -> Mapping[str, frozenset[str]]:
        """No job spans several nodes, so the jobs do not change the order of the nodes."""
        return self._no_jobs

    def halt_reason(self, starting: Sequence[Target]) -> str:
        return ""

    def is_interrupted(self) -> bool:
        return False

    def _attempt(self, step: Step, node: _Node) -> Work:
        raise NotImplementedError

    def _ended(self, node: _Node) -> None:
        raise NotImplementedError

    def _advance(self, name: str, work: Work) -> None:
        def wake() -> None:
            if self.is_alive:
                self._advance(name, work)
                if self._results:
                    self.tick()

        try:
            self.clock.after(next(work), wake)
        except StopIteration as end:
            self._results[name] = end.value

    def _take_budget(self, node: _Node, stop_reason: Callable[[], Failure | None]) -> Work:
        while isinstance(result := stop_reason() or self._budget.take(node), Waiting):
            self.world.counts["minutes waited for the budget"] += _BUDGET_PAUSE_SECONDS // MINUTE
            yield _BUDGET_PAUSE_SECONDS
        return result

    def _keep_down(self, node: _Node, seconds: float) -> Work:
        self.world.take_down(node.machine, seconds)
        yield seconds


class Upgrade(_Run):
    """One run of `bootstrap upgrade`, over the nodes that earlier runs have not upgraded."""

    command = UPGRADE

    def __init__(self, world: World, max_unavailable: int) -> None:
        super().__init__(world, Limits(max_unavailable, max_failures=10))
        earlier = {name: record for name, record in world.store.load().items() if record.command == UPGRADE}
        targets = [
            Target(name, rack=host.settings["rack"], control_plane=host.control_plane, reversible=False)
            for name, host in world.inventory.hosts.items()
            if name in earlier or (world.machines[name].is_healthy and not world.machines[name].is_upgraded)
        ]
        self.add(targets, earlier)

    def _attempt(self, step: Step, node: _Node) -> Work:
        world, machine = self.world, node.machine
        if step is Step.CORDON:
            yield machine.step_ends - self.clock.now
            if not (machine.is_healthy or node.record.state.touched):
                return Failure("It is not healthy.")
            world.cordon(machine, UPGRADE)
        elif step is Step.WAIT:
            yield machine.jobs_end - self.clock.now
            return (yield from self._take_budget(node, lambda: None))
        elif step is Step.DRAIN:
            yield from self._keep_down(node, DRAIN_SECONDS)
            return None if machine.answers else Failure("It is unreachable.")
        elif step is Step.APPLY:
            world.begin_upgrade(machine)
            yield machine.step_ends - self.clock.now
        elif step is Step.GATE:
            yield from self._keep_down(node, GATE_SECONDS)
            machine.is_upgraded = machine.is_healthy
            return None if machine.is_healthy else Failure("It is not healthy.")
        elif step is Step.RETURN:
            world.uncordon(machine)
        return None

    def _ended(self, node: _Node) -> None:
        # The watcher may be waiting for this node.
        self.world.publish(node.machine)


class Repairs(_Run):
    """The repairs of one watcher, or of one `bootstrap repair --limit`."""

    command = REPAIR

    def __init__(
        self, world: World, on_end: Callable[[Host, Record], None], needs_person: bool, is_named: bool = False
    ) -> None:
        """With `needs_person`, a step begins only in working hours. `is_named` is true for `repair --limit`."""
        super().__init__(world, Limits(max_failures=sys.maxsize, all_at_once=True))
        self._on_end, self._needs_person, self._is_named = on_end, needs_person, is_named

    def start(self, host: Host, earlier: Record | None) -> None:
        if host.name in self.rollout.targets:
            self.rollout.forget(host.name)
        target = Target(host.name, pool=None, control_plane=host.control_plane, reversible=False)
        self.add([target], {host.name: earlier} if earlier else {})

    def etcd_obstacle(self, name: str) -> str:
        node = self.nodes[name]
        takes_host_down = node.record.state.step is Step.DRAIN and _needs_budget(node)
        return super().etcd_obstacle(name) if takes_host_down else ""

    def _ended(self, node: _Node) -> None:
        self._on_end(node.host, node.record)

    def _attempt(self, step: Step, node: _Node) -> Work:
        if step is Step.CORDON:
            self.world.cordon(node.machine, REPAIR)
            return None
        if step is Step.RETURN:
            return self._return(node)
        steps = {
            Step.WAIT: self._wait,
            Step.DRAIN: self._drain,
            Step.APPLY: self._apply,
            Step.GATE: self._gate,
        }
        return (yield from steps[step](node))

    def _stop_reason(self, node: _Node) -> Failure | None:
        data, message = node.record.repair, self.world.breaker.message
        return Failure(message) if message and data.cure and not data.stage else None

    def _wait(self, node: _Node) -> Work:
        data, machine, noticed = node.record.repair, node.machine, self.clock.now
        if self._is_named and data.current and data.current.ending is Ending.GAVE_UP:
            data.current.ending, data.highest, data.failure = Ending.NONE_YET, None, ""
        if not data.stage:
            yield _EXAMINATION_SECONDS
            if failure := self._choose_step(node, noticed) or self._stop_reason(node):
                return failure
            if _needs_budget(node) and machine.answers:
                yield machine.jobs_end - self.clock.now
            if data.cure and self._needs_person:
                yield self.clock.until_working_hours()
        if not _needs_budget(node):
            return None
        return (yield from self._take_budget(node, lambda: self._stop_reason(node)))

    def _choose_step(self, node: _Node, noticed: float) -> Failure | None:
        data, machine, defect = node.record.repair, node.machine, node.machine.defect
        faults, cheapest = [], None
        if not machine.answers:
            faults, cheapest = list(of_dead_node().faults), of_dead_node().cure
        elif defect:
            serial = f"{node.name}-{machine.replacements}" if node.host.worker else ""
            faults, cheapest = [Fault(defect.kind, "", serial=serial)], defect.suggested
        repair = data.current = data.current or Repair(noticed, faults)
        data.cure, data.boot_id = None, str(machine.boots) if machine.answers else ""
        self._note(node, repair)
        if not faults:
            return None
        is_new = not (repair.attempts or repair.reason)
        recurrence = ladder.recurrence(node.name, repair, self.world.histories) if is_new else ""
        if cheapest and not recurrence:
            data.cure = next(iter(ladder.steps(node.host, cheapest, data.highest, not machine.answers)), None)
        if data.cure:
            return None
        repair.ending, repair.reason = Ending.GAVE_UP, recurrence or "No step is left to try."
        self.world.counts["give-ups"] += 1
        self.world.counts["give-ups for recurrence"] += bool(recurrence)
        self._note(node, repair)
        return Failure(repair.reason)

    def _drain(self, node: _Node) -> Work:
        data, machine = node.record.repair, node.machine
        if data.stage or not data.cure:
            return None
        if _needs_budget(node) and machine.answers:
            yield from self._keep_down(node, DRAIN_SECONDS)
        yield data.current.began + SETTLE_SECONDS - self.clock.now
        was_dead = not data.boot_id
        if was_dead == machine.answers:
            return Again("It has come back, or has gone silent.")
        return self._stop_reason(node)

    def _apply(self, node: _Node) -> Work:
        data = node.record.repair
        if data.cure and not data.stage:
            data.current.attempts.append(Attempt(data.cure, self.clock.now))
            data.stage = CureStage.BEGUN
            node.save()
            self.world.begin_cure(node.machine, data.cure)
        yield node.machine.step_ends - self.clock.now
        return None

    def _gate(self, node: _Node) -> Work:
        data = node.record.repair
        yield from self._keep_down(node, GATE_SECONDS) if _needs_budget(node) else [_EXAMINATION_SECONDS]
        if node.machine.is_healthy:
            return None
        data.highest = data.cure or data.highest
        data.cure, data.stage, data.failure = None, CureStage.NOT_BEGUN, "It is not healthy."
        node.start_afresh()
        return Again(data.failure)

    def _return(self, node: _Node) -> Failure | None:
        if not node.record.state.touched:
            return Failure(node.record.state.reason)
        repair = node.record.repair.current
        repair.ending, repair.ended = Ending.RETURNED, self.clock.now
        self._note(node, repair)
        self.world.counts["returns"] += 1
        self.world.uncordon(node.machine)
        return None

    def _note(self, node: _Node, repair: Repair) -> None:
        histories = self.world.histories
        histories[node.name] = merged(histories.get(node.name, ()), [replace(repair)])
        node.save()
        # The watcher looks again, since the breaker counts the repairs that have begun.
        self.world.publish(node.machine)


def _needs_budget(node: _Node) -> bool:
    return node.record.repair.cure not in (None, Cure.RESTART)


def read_state(world: World, own_run: str = "") -> ClusterState:
    others = world.live_runs - {own_run}
    return ClusterState(world.nodes, world.store.load(), others, world.breaker, world.clock.now)


class Watcher:
    """One leading `bootstrap watch`, from its start until it is killed."""

    def __init__(
        self,
        world: World,
        needs_person: bool,
        on_trip: Callable[[], None],
        on_give_up: Callable[[Host], None],
    ) -> None:
        self._world, self._on_trip, self._on_give_up = world, on_trip, on_give_up
        self._suspects = Suspects()
        # Only these hosts are shown to the suspect list, which would otherwise spend its time on healthy hosts.
        self._troubled: set[str] = set()
        self.repairs = Repairs(world, self._note_end, needs_person)
        self._planned_looks: set[int] = set()
        world.listeners.append(self._note_change)
        for machine in world.machines.values():
            self._note_change(machine)
        self.look_after(0)

    def kill(self) -> None:
        self.repairs.kill()
        self._world.listeners.remove(self._note_change)

    def look_after(self, seconds: float) -> None:
        """The real watcher looks all the time. This one looks only when a decision may have changed."""
        clock = self._world.clock
        if (second := int(clock.now + seconds) + 1) not in self._planned_looks:
            self._planned_looks.add(second)
            clock.after(second - clock.now, self._look)

    def _note_change(self, machine: Machine) -> None:
        if machine.cordoned_by != REPAIR and (machine.is_booting or machine.is_healthy):
            return
        self._troubled.add(machine.host.name)
        self.look_after(0)
        if since := self._world.nodes[machine.host.name]["unready_since"]:
            self.look_after(
                max(0, since + machine.host.settings["repair_dead_after"] - self._world.clock.now)
            )

    def _look(self) -> None:
        world = self._world
        if not self.repairs.is_alive:
            return
        state = read_state(world, self.repairs.id)
        hosts = [world.inventory.hosts[name] for name in sorted(self._troubled)]
        self._troubled = {h.name for h in hosts if state.record(h) or not world.machines[h.name].is_healthy}
        self._suspects.observe(hosts, state)
        if not world.breaker.reason:
            cleared = self._suspects.cleared(hosts, state)
            if reason := triage.trip_reason(world.inventory, state, cleared=cleared):
                world.breaker = replace(world.breaker, reason=reason)
                self._on_trip()
        for host, _ in self._suspects.due([h for h in hosts if h.name not in self.repairs.nodes], state):
            record = state.record(host)
            if not world.breaker.reason or (record and record.repair.stage):
                self._suspects.begin(host, state)
                self.repairs.start(host, record)

    def _note_end(self, host: Host, record: Record) -> None:
        state = read_state(self._world, self.repairs.id)
        self._suspects.pause(host, state, is_healthy=not record.is_stuck)
        if record.is_given_up:
            self._on_give_up(host)
        elif record.is_stuck:
            self.look_after(RETRY_SECONDS)
