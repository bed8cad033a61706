"""`repair`: cures faulty nodes by the cheapest step that works.

This file examines the nodes, checks the breaker, confirms the plan, and hands the faulty nodes to the maintenance
driver. change.py then takes each node through these steps:

1. The driver cordons the node, and examination.py confirms the fault with the full health checks.
2. plan/ladder.py chooses the cheapest step that can cure the fault and has not been tried.
3. scheduler.py evicts the pods on a broken GPU, waits for the other jobs, and drains the node.
4. guards.py checks the breaker, and cures.py carries the step out.
5. The gate checks the node. A healthy node is uncordoned. Any other goes back to step 2.
6. If no step is left, case_notes.py gives up and writes the folder for the vendor.
"""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from bootstrap.adapters.control_planes import RESTART_SECONDS, ControlPlanes
from bootstrap.errors import Failed, Refused, name_hosts
from bootstrap.maintenance import repair_records
from bootstrap.maintenance.core.drain import DrainPolicy
from bootstrap.maintenance.core.rollout_rules import stuck_advice
from bootstrap.maintenance.run_lease import LIFETIME, RunLease
from bootstrap.model import Host
from bootstrap.outcome import HostOutcome, Outcome
from bootstrap.repair import cluster_state, examination
from bootstrap.repair.events import Event
from bootstrap.repair.examination import Unknown
from bootstrap.repair.plan import ladder, preview, triage
from bootstrap.repair.plan.diagnosis import Diagnosis
from bootstrap.repair.plan.triage import ClusterState
from bootstrap.repair.repairs import Ended, Repairs
from bootstrap.run import Run, refuse_blockers
from bootstrap.state import cluster_checks, parked
from bootstrap.state.breaker import Breaker
from bootstrap.state.rollout_record import REPAIR
from bootstrap.state.survey import Survey


@dataclass(frozen=True)
class RepairOptions:
    # True if --limit was given. Selected nodes that a repair has given up on, or that are cordoned and down, are then
    # repaired too. Without --limit they are set aside.
    is_limited: bool = False
    dry_run: bool = False


def usable(survey: Survey) -> Survey:
    """Returns the survey, or raises `Refused` unless it shows one cluster of bootstrap's with a working API."""
    problems = [*cluster_checks.one_cluster(survey)]
    if survey.members and not problems:
        problems += cluster_checks.may_act(survey)
    if problems or not survey.view:
        raise Refused(*problems or cluster_checks.without_api(survey))
    return survey


def repair(
    run: Run, options: RepairOptions, policy: DrainPolicy, confirm: Callable[[Outcome], None]
) -> Outcome:
    refuse_blockers(run)
    survey = usable(run.look())
    with contextlib.closing(run.open_api(survey.serving, RESTART_SECONDS)) as api:
        if not options.dry_run and _outwait_killed_runs(run, api):
            survey = usable(run.look())
        state = cluster_state.read(run, api)
        outcome, faulty = _examine(run, survey, state, options.is_limited)
        confirmed = [name for name, diagnosis in faulty.items() if diagnosis.faults]
        cleared = [name for name, host in outcome.hosts.items() if name not in faulty and not host.error]
        trip_reason = (
            "" if state.breaker.reason else triage.trip_reason(run.inventory, state, confirmed, cleared)
        )
        shown = preview.shown(outcome, run.inventory, state, faulty, repair_records.histories(api))
        if options.dry_run:
            stopped = replace(state.breaker, reason=state.breaker.reason or trip_reason).message
            return replace(shown, warnings=[*shown.warnings, *filter(None, [stopped])])
        breaker = cluster_state.trip(api, trip_reason, _ignore) if trip_reason else state.breaker
        if breaker.reason:
            # A step that a killed run has begun is still finished, or a host could be left without power.
            begun = {
                name: found
                for name, found in faulty.items()
                if state.has_begun_step(run.inventory.hosts[name])
            }
            if not begun:
                raise (Failed if trip_reason else Refused)(breaker.message)
            for name in faulty.keys() - begun.keys():
                reason = f"{faulty[name].summary} The breaker has stopped its repair.".strip()
                outcome.hosts[name] = shown.hosts[name] = HostOutcome(error=reason, set_aside=True)
            faulty, outcome.error = begun, breaker.message
            shown = replace(shown, warnings=[*shown.warnings, breaker.message])
        if faulty:
            confirm(shown)
        # The confirmation prompt can stay open for hours, in which `watch` may have worked on the same nodes.
        planned, state = state, cluster_state.read(run, api)
        cluster_state.close_accepted(run, api, state)
        hosts = []
        for host in map(run.inventory.hosts.__getitem__, faulty):
            if state.record(host) == planned.record(host) and not state.is_held(host):
                hosts.append(host)
            else:
                reason = "Another run has worked on it since this run made its plan. Run this again."
                outcome.hosts[host.name] = HostOutcome(error=reason, set_aside=True)
        if hosts:
            _repair(run, survey, api, state, hosts, options, policy, outcome)
    return outcome


def reset_breaker(run: Run, dry_run: bool, confirm: Callable[[Outcome], None]) -> Outcome:
    """Resets a tripped breaker after confirmation, so that repairs may go on. Repairs nothing itself.

    The faults that the nodes have now do not trip the breaker again.
    """
    refuse_blockers(run)
    survey = usable(run.look())
    with contextlib.closing(run.open_api(survey.serving)) as api:
        state = cluster_state.read(run, api)
        outcome, faulty = _examine(run, survey, state, is_limited=False)
        if not state.breaker.reason:
            return replace(
                outcome, warnings=[*outcome.warnings, "The breaker has not tripped, so it is not reset."]
            )
        shown = preview.shown(outcome, run.inventory, state, faulty, repair_records.histories(api))
        warning = (
            f"The breaker tripped for this reason: {state.breaker.reason} After the reset, the above is done."
        )
        shown = replace(shown, warnings=[*shown.warnings, warning])
        if dry_run:
            return shown
        confirm(shown)
        seen = [name for name, host in shown.hosts.items() if host.result != "unchanged"]
        repair_records.save_breaker(api, Breaker("", state.now, frozenset(seen)))
    left = (
        f" `bootstrap watch` or `bootstrap repair` now repairs {name_hosts(list(faulty))}." if faulty else ""
    )
    return Outcome({name: HostOutcome() for name in outcome.hosts}, [f"The breaker is reset.{left}"])


def _outwait_killed_runs(run: Run, api: ControlPlanes) -> bool:
    """If another run holds a selected host, waits to see whether that run's Lease expires, as a killed run's does.

    Returns whether this function has waited.
    """

    def held() -> list[str]:
        state = cluster_state.read(run, api, {})
        return sorted(name for name in run.inventory.selected if state.is_held(run.inventory.hosts[name]))

    if names := held():
        run.phase(f"Checking whether the run that repairs {name_hosts(names)} is alive")
        run.wait_until(lambda: not held(), LIFETIME + 1, 2)
    return bool(names)


def _ignore(event: Event) -> None:
    pass


def _examine(
    run: Run, survey: Survey, state: ClusterState, is_limited: bool
) -> tuple[Outcome, dict[str, Diagnosis]]:
    """Returns the result as it stands before any repair, and the diagnosis of each host that is to be repaired.

    A host with an unfinished repair is included even if its diagnosis has no faults.
    """
    hosts = [host for host in run.inventory.hosts.values() if host.name in run.inventory.selected]
    outcome, faulty = Outcome({host.name: HostOutcome() for host in hosts}, pending_for=REPAIR), {}
    if asleep := [host.name for host in hosts if parked.is_parked(state.nodes.get(host.node_name))]:
        outcome.warnings.append(f"{name_hosts(asleep)}: Parked hosts are not examined.")
        hosts = [host for host in hosts if host.name not in asleep]
    run.phase(f"Examining {len(hosts)} hosts")
    early = {host.name for host in triage.early_restarts(run.inventory, state)}
    for host, found in zip(
        hosts, run.fleet.each(hosts, lambda h: examination.examine(run, survey, h)), strict=True
    ):
        record, node = state.record(host), state.nodes.get(host.node_name)
        if not record and isinstance(found, Diagnosis) and not found.faults:
            outcome.warnings += [f"{host.name}: No repair can cure this. {other}" for other in found.others]
            continue
        reason = (
            "Another run is repairing it." if state.is_held(host) else state.reason_to_leave(host, is_limited)
        )
        if not (reason or record):
            if isinstance(found, Unknown):
                reason = found.reason
            elif node and preview.is_too_early(host, node, found, state.now, host.name in early):
                reason = "It has been NotReady for less than repair_dead_after, and may be restarting."
        if reason:
            summary = found.summary if isinstance(found, Diagnosis) else ""
            outcome.hosts[host.name] = HostOutcome(error=f"{summary} {reason}".strip(), set_aside=True)
        else:
            faulty[host.name] = found if isinstance(found, Diagnosis) else Diagnosis()
    return outcome, faulty


def _repair(
    run: Run,
    survey: Survey,
    api: ControlPlanes,
    state: ClusterState,
    hosts: list[Host],
    options: RepairOptions,
    policy: DrainPolicy,
    outcome: Outcome,
) -> None:
    run.phase(f"Repairing {name_hosts([host.name for host in hosts])}")
    lease = RunLease(run, survey.serving, f"bootstrap-repair-{run.id}", run.id)
    lease.try_take()
    with lease.held(), contextlib.closing(Repairs(run, survey, api, policy, _ignore)) as repairs:
        for host in hosts:
            repairs.start(host, state.record(host), cordons_first=True, starts_afresh=options.is_limited)
        repairs.driver.run_to_end()
        _report(outcome, repairs.take_ended())
        outcome.interrupted = repairs.driver.is_interrupted()
        if not_reached := repairs.driver.rollout.not_reached:
            outcome.warnings.append(f"The run stopped before {name_hosts(not_reached)}.")


def _report(outcome: Outcome, ended: Mapping[str, Ended]) -> None:
    for name, end in ended.items():
        host, repair = outcome.hosts[name], end.record.repair.current if end.record else None
        host.changes = [ladder.TITLES[attempt.cure] for attempt in repair.attempts] if repair else []
        if not end.record:
            host.error, host.set_aside = end.reason, True
        elif end.record.is_stuck:
            host.error = f"{end.reason}\n  {stuck_advice(REPAIR)}"
        elif repair:
            host.changes.append("return it to service" if not end.record.foreign_cordon else "pass the gate")
            if end.record.foreign_cordon:
                outcome.warnings.append(
                    f"{name} is healthy, and stays cordoned, as someone else cordoned it."
                )
        else:
            outcome.warnings.append(f"{name}: {end.reason}")
