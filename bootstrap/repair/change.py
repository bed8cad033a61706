"""What `repair` does to each node that the maintenance driver takes out of service.

The driver calls the methods in the order below. A step here is one cure on the repair ladder, such as a reboot. If a
step fails, or the node then fails the gate, the node goes back to `before_wait`, is examined again, and gets the next
step. If no step is left, the repair gives up.
"""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from bootstrap.adapters.control_planes import ControlPlanes
from bootstrap.errors import Failed
from bootstrap.host.api import node_edits
from bootstrap.load import recorded
from bootstrap.maintenance import gpu_daemons
from bootstrap.maintenance.change import Change
from bootstrap.maintenance.core import gate_rules
from bootstrap.maintenance.core.drain import DrainPolicy
from bootstrap.maintenance.core.gate_rules import Policy
from bootstrap.maintenance.core.results import Again, Failure, Result, Waiting
from bootstrap.maintenance.etcd_guard import quorum_obstacle
from bootstrap.maintenance.gate import Candidate, Gate
from bootstrap.maintenance.store import RolloutNode
from bootstrap.repair import examination, restarts
from bootstrap.repair.case_notes import CaseNotes, give_up_message
from bootstrap.repair.cluster_state import Notify
from bootstrap.repair.cures import Cures
from bootstrap.repair.examination import Unknown
from bootstrap.repair.guards import Guards
from bootstrap.repair.host_looks import HostLooks
from bootstrap.repair.plan import ladder, next_step
from bootstrap.repair.plan.diagnosis import Contact, Diagnosis
from bootstrap.repair.scheduler import RepairScheduler
from bootstrap.run import Run
from bootstrap.state import hardware
from bootstrap.state.repair_history import Attempt, Cure, Ending, Repair
from bootstrap.state.rollout_record import CureStage
from bootstrap.state.rollout_steps import Step
from bootstrap.state.survey import Survey

NO_FAULT = "The health checks find no fault that a repair could cure."
_TOO_EARLY = Waiting("It gets no further step until it has been NotReady for repair_dead_after.")
# A node may wait for its jobs for days. Meanwhile another GPU can fail, or a person can fix the fault.
_EXAMINE_AGAIN_SECONDS = 600


@dataclass
class Case:
    """What this run knows about one node, beyond the node's record."""

    survey: Survey
    # If False, the node is examined before its cordon, so that a false alarm does not keep new pods off the node.
    cordons_first: bool
    # True if a person has run `repair --limit` for this node after a repair had given up on it. The repair ladder then
    # starts again from its cheapest step.
    starts_afresh: bool
    noticed: float = field(default_factory=lambda: time.time())
    diagnosis: Diagnosis = field(default_factory=Diagnosis)
    # From this Unix time on, `diagnosis` is too old, and the node must be examined again before it gets a repair step.
    diagnosis_expires: float = 0
    # The node gets no further repair step before this Unix time, because it has been NotReady for less than
    # repair_dead_after.
    no_step_before: float = 0
    is_step_chosen: bool = False
    is_false_alarm: bool = False
    # Why the node failed the gate after its last step. A later run does not know this, and tries the gate again.
    gate_failure: str = ""

    @property
    def is_dead(self) -> bool:
        return self.diagnosis.contact is Contact.DEAD


class RepairChange(Change):
    changes_nodes_together = False

    def __init__(
        self, run: Run, api: ControlPlanes, scheduler: RepairScheduler, policy: DrainPolicy, notify: Notify
    ) -> None:
        self._run, self._api, self._scheduler = run, api, scheduler
        self._guards = Guards(run, api, notify)
        self._looks = HostLooks(run, api)
        self._notes = CaseNotes(run, api, notify)
        self._cures = Cures(run, api, scheduler, policy)
        self._gates: dict[str, Gate] = {}
        self.cases: dict[str, Case] = {}

    def close(self) -> None:
        self._cures.close()

    def etcd_obstacle(self, node: RolloutNode) -> str:
        data = node.record.repair
        is_due = node.record.state.step is Step.DRAIN and not data.stage
        if not (is_due and data.cure in (Cure.REBOOT, Cure.POWER_CYCLE)):
            return ""
        return quorum_obstacle(self.cases[node.name].survey, self._api, node.host)

    def before_cordon(self, node: RolloutNode) -> Failure | None:
        case = self.cases[node.name]
        failure = None if case.cordons_first else self._examine(node)
        # A failure here means that the examination found no fault, or could not be made. The node is not cordoned yet,
        # so either counts as a false alarm, which keeps the node from ending as stuck.
        case.is_false_alarm = bool(failure)
        return failure

    def before_wait(self, node: RolloutNode) -> Result:
        case, data = self.cases[node.name], node.record.repair
        if data.current and data.current.ending is Ending.GAVE_UP:
            if not case.starts_afresh:
                return Failure(give_up_message(data.current))
            data.current.ending, data.highest = Ending.NONE_YET, None
        # A repair step that an earlier run began is finished even with the breaker tripped, so that no host is left
        # powered off.
        if data.stage or node.record.reimage.stage:
            failure = self._cures.resume(
                node, self._look_again(node, all_nodes=data.cure is Cure.POWER_CYCLE)
            )
            if failure or data.stage:
                return failure
        if failure := self._examine(node) or self._guards.stop_reason(node):
            return failure
        if time.time() < case.no_step_before:
            return _TOO_EARLY
        return None if case.is_step_chosen else self._choose_step(node)

    def runs_pods(self, node: RolloutNode) -> bool:
        """Whether the node must be drained.

        False for a dead node, for a node whose repair step has begun, which was drained before that, and for a node
        that gets no step or only a service restart.
        """
        return self.needs_budget(node) and not (node.record.repair.stage or self.cases[node.name].is_dead)

    def needs_budget(self, node: RolloutNode) -> bool:
        """False if no repair step is due, or if the step only restarts a failed service.

        Such a restart ends no job, so it needs neither a drain nor a place in the limit on nodes drained at once.
        """
        return node.record.repair.cure not in (None, Cure.RESTART)

    def can_evict(self, node: RolloutNode) -> bool:
        return self.cases[node.name].diagnosis.contact is Contact.ANSWERS

    def drain_obstacle(self, node: RolloutNode) -> Failure | None:
        return None if node.record.repair.stage else self._guards.stop_reason(node)

    def after_drain(self, node: RolloutNode) -> Result:
        data = node.record.repair
        if not data.cure or data.stage:
            return None
        result: Result = self._guards.settling(node) or self._guards.other_run()
        if not result and data.cure is Cure.POWER_CYCLE:
            result = self._before_power_cut(node)
        return result or self._guards.stop_reason(node)

    def apply(self, nodes: Sequence[RolloutNode]) -> Mapping[str, Result]:
        return {node.name: self._take_step(node) for node in nodes}

    def check(self, node: RolloutNode, step: Step) -> Result:
        case, repair = self.cases[node.name], node.record.repair.current
        assert repair
        try:
            result = self._cures.check(node) or self._gate(node, step)
        except Failed as error:
            # The checks could not be run, so the node's health is unknown. That is no reason for a costlier repair
            # step, so the node ends as stuck instead.
            self._run.check_running()
            return Failure(error.detail)
        if isinstance(result, Failure):
            case.gate_failure = result.reason
            return self._next_round(node, repair, result.reason)
        if not result and (reason := self._notes.recurrence(node, repair)):
            return self._notes.give_up(node, repair, reason)
        return result

    def return_obstacle(self, node: RolloutNode) -> Failure | None:
        state = node.record.state
        return None if state.touched or self.cases[node.name].is_false_alarm else Failure(state.reason)

    def before_return(self, node: RolloutNode) -> None:
        if repair := node.record.repair.current:
            # Remove the taints that the repair may have added. Also remove the taint that `cluster` puts on a node that
            # lacks GPUs or links, since the gate has just found them all.
            taints = [gpu_daemons.RELEASE_TAINT, restarts.OUT_OF_SERVICE, hardware.SHORT_TAINT]
            self._api.call(node_edits.edit, node.host.node_name, {"remove_taints": taints})
            self._notes.close(node, repair)

    def finish(self, node: RolloutNode) -> None:
        self._end_step(node)
        self._scheduler.forget(node.host)
        if node.record.state.step is Step.DONE and (repair := node.record.repair.current):
            self._notes.announce_return(node, repair)

    def _look_again(self, node: RolloutNode, all_nodes: bool) -> Survey:
        case = self.cases[node.name]
        case.survey = self._looks.look(case.survey, [node.host], all_nodes)
        return case.survey

    def _diagnose(self, node: RolloutNode, all_nodes: bool = False) -> Diagnosis | Unknown:
        return examination.examine(self._run, self._look_again(node, all_nodes), node.host)

    def _boot_id(self, node: RolloutNode) -> str:
        """Returns the host's boot id from the latest probe, or "" if the host did not answer."""
        probe = self.cases[node.name].survey.probes.get(node.name)
        return probe["machine"]["boot_id"] if probe else ""

    def _examine(self, node: RolloutNode) -> Failure | None:
        """Examines the node again if its diagnosis has expired. Records a new repair once a fault is confirmed."""
        case, data, host = self.cases[node.name], node.record.repair, node.host
        if time.time() >= case.diagnosis_expires:
            found = self._diagnose(node)
            if isinstance(found, Unknown):
                return Failure(found.reason)
            if not found.faults and not data.current:
                case.is_false_alarm = True
                return Failure(NO_FAULT)
            case.diagnosis, case.is_step_chosen = found, False
            case.diagnosis_expires = time.time() + _EXAMINE_AGAIN_SECONDS
            self._scheduler.expect(host, found)
        if not data.current and node.record.state.step is Step.WAIT:
            admitted = case.survey.admitted_parts(host)
            node.record.baseline = gate_rules.blank_baseline(case.survey.node(host))
            self._notes.open(node, case.diagnosis, len(admitted["gpus"]) if admitted else 0, case.noticed)
        return None

    def _choose_step(self, node: RolloutNode) -> Result:
        case, data = self.cases[node.name], node.record.repair
        repair = data.current
        assert repair
        data.cure, data.boot_id = None, self._boot_id(node)
        # If the fault has gone, or a person has fixed it, the node only has to pass the gate.
        if case.diagnosis.faults or case.gate_failure:
            is_due = next_step.is_due_despite_recurrence(case.diagnosis, data.highest)
            recurrence = "" if is_due else self._notes.recurrence(node, repair)
            step = recurrence or next_step.choose(node.host, case.diagnosis, data.highest, case.gate_failure)
            if step is not Cure.RESTART and (until := self._earliest_costly_step(node)) > time.time():
                case.no_step_before = case.diagnosis_expires = until
                return _TOO_EARLY
            if not isinstance(step, Cure):
                # No repair step follows, so the repair gives up. The pods on a broken GPU must still be evicted first.
                eviction = self._scheduler.evict_from_broken_gpus(node)
                return eviction if isinstance(eviction, Waiting) else self._notes.give_up(node, repair, step)
            data.cure = step
        case.is_step_chosen = True
        return None

    def _earliest_costly_step(self, node: RolloutNode) -> float:
        """Returns the time from which the repair may do more than restart a service, or give up. 0 means at once.

        Only a node whose sole fault is being NotReady has to wait, until it has been so for repair_dead_after.
        """
        # After a step costlier than a service restart, such as a reboot, the repair knows why the node is NotReady, and
        # need not wait.
        is_unexplained = node.record.repair.highest in (None, Cure.RESTART)
        is_only_unready = self.cases[node.name].diagnosis.is_only_unready
        return self._guards.overdue_at(node.host) if is_only_unready and is_unexplained else 0

    def _before_power_cut(self, node: RolloutNode) -> Result:
        """Examines the node once more. It may have waited long for the budget, and a dead node may be back at work."""
        case = self.cases[node.name]
        found = self._diagnose(node, all_nodes=True)
        if isinstance(found, Unknown) or self._boot_id(node) != node.record.repair.boot_id:
            case.diagnosis_expires = 0
            return Again("It has changed since it was examined.")
        return self._guards.before_power_cut(case.survey, node.host)

    def _take_step(self, node: RolloutNode) -> Result:
        data, repair = node.record.repair, node.record.repair.current
        if not (repair and data.cure) or data.stage is CureStage.DONE:
            return None
        if not data.stage:
            # If a killed run had begun the same step, the history must not list the step twice.
            last = repair.attempts[-1] if repair.attempts else None
            if not last or last.cure is not data.cure or last.failure:
                repair.attempts.append(Attempt(data.cure, time.time()))
            data.stage = CureStage.BEGUN
            node.save()
            self._run.journal.write(node.name, ladder.TITLES[data.cure])
            self._run.progress.say(f"{node.name}: The next step is to {ladder.TITLES[data.cure]}.")
        if data.cure is Cure.REIMAGE and (waiting := self._guards.other_join()):
            return waiting
        try:
            result = self._cures.advance(node, self.cases[node.name].diagnosis)
        except Failed as error:
            self._run.check_running()
            return Failure(error.detail)
        if isinstance(result, Failure):
            self.cases[node.name].gate_failure = ""
            return self._next_round(node, repair, result.reason)
        if result is None:
            data.stage = CureStage.DONE
            node.start_afresh()
        return result

    def _gate(self, node: RolloutNode, step: Step) -> Result:
        host, survey = node.host, self.cases[node.name].survey
        admitted = survey.admitted_parts(host)
        candidate = Candidate(node, survey.address(host), (), policy=Policy.HEALTHY, admitted=admitted)
        result, probe = self._gates.setdefault(node.name, Gate(self._run, self._api)).check(candidate, step)
        # The load checks run only if the node has passed the gate and runs no GPU job, which they would disturb. A node
        # that was not drained may still have such jobs.
        if not probe or self._scheduler.has_jobs(host):
            return result
        faults = recorded.faults(self._run, self._api, host, probe)
        self._run.check_running()
        return Failure(" ".join(faults)) if faults else None

    def _next_round(self, node: RolloutNode, repair: Repair, why: str) -> Result:
        """Notes that the repair step has not cured the node, and sends the node back to be examined.

        If the step was a reinstall, which is the last one, the repair gives up instead.
        """
        data, cure = node.record.repair, node.record.repair.cure
        self._run.journal.write(node.name, why)
        why = self._run.journal.scrub(why).partition("\n")[0][:1000]
        if cure:
            repair.attempts[-1].failure, data.highest = why, cure
        data.cure, data.stage = None, CureStage.NOT_BEGUN
        self.cases[node.name].diagnosis_expires = 0
        self._end_step(node)
        if cure is not Cure.REIMAGE:
            return Again(why)
        if not node.record.reimage.stage:
            # The reinstall never began, so the history must not say that the host was erased.
            repair.attempts.pop()
            why = f"It cannot be reinstalled. {why}"
        # The join may have made a new Node, which is not cordoned.
        self._scheduler.set_cordon(node.host, True)
        return self._notes.give_up(node, repair, f"No step is left to try. {why}")

    def _end_step(self, node: RolloutNode) -> None:
        self._cures.end(node)
        self._gates.pop(node.name, None)
        node.start_afresh()
