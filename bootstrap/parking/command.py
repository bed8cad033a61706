"""`power park` and `power unpark`.

Like `repair`, both hold a Lease and claim each node in its record, and neither takes the cluster's lock. So a node can
wake during an upgrade that lasts for days. park_change.py and wake_change.py have the steps for each node.
"""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace

from bootstrap.adapters.control_planes import RESTART_SECONDS, ControlPlanes
from bootstrap.errors import name_hosts
from bootstrap.host.api import node_edits, run_leases
from bootstrap.maintenance.core.drain import DrainPolicy
from bootstrap.maintenance.driver import Driver
from bootstrap.maintenance.report import report_errors
from bootstrap.maintenance.run_lease import LIFETIME, RunLease
from bootstrap.maintenance.scheduler import occupants
from bootstrap.model import Host
from bootstrap.outcome import HostOutcome, Outcome
from bootstrap.parking import drivers
from bootstrap.parking.plan import selection
from bootstrap.parking.scheduler import ParkingScheduler
from bootstrap.repair.command import usable
from bootstrap.run import Run, refuse_blockers
from bootstrap.state import parked
from bootstrap.state.rollout_record import PARK, UNPARK
from bootstrap.state.rollout_steps import Step
from bootstrap.state.survey import Survey

_PARK, _WAKE = "park it", "wake it"
_HANDED_OVER = (
    "It stays cordoned, and now counts as faulty. `bootstrap watch` or `bootstrap repair` repairs it."
)


def park(run: Run, policy: DrainPolicy, confirm: Callable[[Outcome], None]) -> Outcome:
    refuse_blockers(run)
    survey = usable(run.look_when_free(False))
    with contextlib.closing(run.open_api(survey.serving, RESTART_SECONDS)) as api:
        outcome, hosts = selection.select(survey, PARK, _live_runs(run, survey, api))
        if not hosts:
            return outcome
        present = occupants(survey, api, hosts)
        shown = {
            host.name: HostOutcome(
                [_PARK], disturbs=["is drained and shut down", *present[host.name].preview(policy)]
            )
            for host in hosts
        }
        confirm(replace(outcome, hosts=outcome.hosts | shown))
        run.phase(f"Parking {name_hosts(list(shown))}")
        driver = drivers.for_parking(run, survey, api, ParkingScheduler(run, survey, api, policy))
        for name in _run_driver(run, survey, driver, hosts, outcome, Step.DONE):
            outcome.hosts[name].changes.append(_PARK)
    return outcome


def unpark(run: Run, confirm: Callable[[Outcome], None]) -> Outcome:
    refuse_blockers(run)
    # The parked hosts are not probed, since each probe would only run into SSH's timeout.
    survey = usable(run.look_at_control_planes())
    with contextlib.closing(run.open_api(survey.serving, RESTART_SECONDS)) as api:
        outcome, hosts = selection.select(survey, UNPARK, _live_runs(run, survey, api))
        selected = map(run.inventory.hosts.__getitem__, outcome.hosts)
        outdated = [host for host in selected if parked.has_outdated_mark(survey.node(host))]
        shown = {host.name: HostOutcome([parked.REMOVE_OUTDATED_MARK]) for host in outdated} | {
            host.name: HostOutcome([_WAKE], disturbs=["gets its pending changes before it takes work"])
            for host in hosts
        }
        if shown:
            confirm(replace(outcome, hosts=outcome.hosts | shown))
        for host in outdated:
            api.call(node_edits.edit, host.node_name, parked.UNMARK)
            outcome.hosts[host.name].changes.append(parked.REMOVE_OUTDATED_MARK)
        if hosts:
            run.phase(f"Waking {name_hosts([host.name for host in hosts])}")
            driver, change = drivers.for_waking(run, survey, api)
            for name in _run_driver(run, survey, driver, hosts, outcome, Step.DONE, Step.ROLLED_BACK):
                outcome.hosts[name].changes += [_WAKE, *change.caught_up[name]]
    return outcome


def _live_runs(run: Run, survey: Survey, api: ControlPlanes) -> list[str]:
    """Returns the ids of the live runs that are parking or waking selected hosts.

    Waits first to see whether those runs' Leases expire, as a killed run's Lease does.
    """
    records = (survey.unfinished_record(run.inventory.hosts[name]) for name in run.inventory.selected)
    holders = {record.holder for record in records if record and record.command in (PARK, UNPARK)}

    def alive() -> list[str]:
        return sorted(holders.intersection(api.call(run_leases.alive))) if holders else []

    run.wait_until(lambda: not alive(), LIFETIME + 1, 2, what="another run's Lease to expire")
    return alive()


def _run_driver(
    run: Run, survey: Survey, driver: Driver, hosts: Sequence[Host], outcome: Outcome, *successes: Step
) -> list[str]:
    """Runs the driver to its end, and writes the errors into `outcome`. Names the hosts that ended in `successes`."""
    lease = RunLease(run, survey.serving, f"bootstrap-power-{run.id}", run.id)
    lease.try_take()
    with lease.held():
        earlier = {host.name: record for host in hosts if (record := survey.unfinished_record(host))}
        drivers.add(driver, hosts, earlier)
        rollout = driver.run_to_end()
    report_errors(outcome, rollout, _HANDED_OVER)
    outcome.interrupted = driver.is_interrupted()
    return [name for name, state in rollout.states.items() if state.step in successes]
