"""The two jobs of upkeep: renewing certificates, and rolling pending changes out to nodes between their GPU jobs.

Each job chooses the hosts, and then runs the code of `bootstrap upgrade` on them.
"""

import contextlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from bootstrap.cluster.plan.planner import RENEW_WITHIN_DAYS
from bootstrap.cluster.plan.types import CERTIFICATES
from bootstrap.errors import Failed, Problem, Refused, name_hosts
from bootstrap.maintenance.core import rollout_rules
from bootstrap.maintenance.core.drain import DrainPolicy, Occupants
from bootstrap.maintenance.core.idle_order import WhenIdle
from bootstrap.maintenance.core.rollout_rules import Budgets
from bootstrap.maintenance.scheduler import occupants
from bootstrap.model import Host
from bootstrap.outcome import Outcome
from bootstrap.run import Run
from bootstrap.state import cluster_checks
from bootstrap.state.rollout_record import UPGRADE
from bootstrap.state.share import Share
from bootstrap.state.survey import Survey
from bootstrap.upgrade.addon_upgrade import RestartRefused
from bootstrap.upgrade.command import upgrade
from bootstrap.upgrade.plan import certificates
from bootstrap.upgrade.plan.options import SCOPES, UpgradeOptions

# A rollout ends after this long, even if the window is still open. Other commands can then take the cluster's lock, and
# the next rollout has the latest inventory.
ROLLOUT_SECONDS = 3600


@dataclass
class JobResult:
    # Maps each host or add-on to the changes that were made, or that a dry run would make.
    changes: dict[str, list[str]] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    # True if a change failed or was rolled back.
    has_failed: bool = False
    # The hosts that the rollout set aside, as when a drain failed.
    set_aside: set[str] = field(default_factory=set)
    # True if the job was refused, or was told to wind down before it had finished.
    is_cut_short: bool = False


@dataclass(frozen=True)
class _Options(UpgradeOptions):
    # The --only values whose changes stay pending.
    without: tuple[str, ...] = ()

    @property
    def scope(self) -> set[str]:
        return super().scope.difference(*(SCOPES[name] for name in self.without))


class _Declined(Exception):
    """Ends `upgrade` at its confirmation, before any change."""

    def __init__(self, plan: Outcome) -> None:
        self.plan = plan


def renew_certificates(run: Run, survey: Survey, dry_run: bool) -> JobResult:
    """Renews the due certificates of the control planes that run no GPU job, and finishes a killed run's renewal.

    A control plane that is due and could not be renewed is reported as a problem.
    """
    due = [
        run.inventory.hosts[name]
        for name, expiry in certificates.expiries(survey).items()
        if expiry - survey.observation.time < RENEW_WITHIN_DAYS * 86400
    ]
    # `upgrade` would finish whatever an earlier run began on a chosen host, but only a renewal may run outside the
    # maintenance window. So an unfinished host is chosen only if its change is a renewal, or if it is due and still
    # unchanged.
    begun = [
        host
        for host in _left_unfinished(survey)
        if (record := survey.rollout_record(host))
        and (record.upgrade.parts == [CERTIFICATES] or (host in due and not record.state.touched))
    ]
    if not due and not begun:
        return JobResult()
    require_api(survey)
    chosen = [*begun, *(host for host, present in _available(run, survey, due) if not present.busy_with)]
    result = _upgrade(run, survey, chosen, _Options(only=(CERTIFICATES,)), dry_run)
    handled = {*result.changes, *(name for problem in result.problems for name in problem.hosts)}
    if not result.is_cut_short:
        found = "Its certificates are due, but `watch` could not renew them."
        step = "Run `bootstrap upgrade --only certificates` to renew them, or to see what prevents that."
        result.problems += [Problem(found, step, (host.name,)) for host in due if host.name not in handled]
    return result


def roll_out(run: Run, survey: Survey, skipped: Collection[str], dry_run: bool) -> JobResult:
    """Upgrades the Ready, uncordoned nodes that are not in `skipped` between their jobs, and finishes a killed upgrade.

    An add-on change that would restart pods on a busy or omitted node stays pending, and is reported as a problem.
    """
    require_api(survey)
    candidates = [
        host
        for host in run.inventory.hosts.values()
        # Whoever cordoned a node may be working on it.
        if host.name not in skipped and (node := survey.node(host)) and not node["cordoned"]
    ]
    # A host with GPU work that Kubernetes does not show is left out, since an add-on's restart would not wait for that.
    chosen = [
        *_left_unfinished(survey),
        *(host for host, present in _available(run, survey, candidates) if not present.has_unlisted_work),
    ]
    inventory = run.inventory
    budgets = Budgets(Share.parse(inventory.settings["maintenance_budget"], "maintenance_budget"))
    options = _Options(budgets=budgets, when_idle=WhenIdle(ROLLOUT_SECONDS, ends_rollout=True))
    postponed: list[Problem] = []
    while True:
        try:
            result = _upgrade(run, survey, chosen, options, dry_run)
        except RestartRefused as refusal:
            if refusal.scope in options.without:
                raise
            options, run.inventory = replace(options, without=(*options.without, refusal.scope)), inventory
            step = f"`watch` leaves the {refusal.scope} changes pending until every node is idle."
            postponed.append(Problem(refusal.found, step))
        else:
            result.problems += postponed
            return result


def require_api(survey: Survey) -> None:
    if not survey.view:
        raise Refused(*cluster_checks.without_api(survey))


def _left_unfinished(survey: Survey) -> list[Host]:
    """Returns the hosts that an upgrade has out of service, apart from the stuck ones."""
    return [
        host
        for host in survey.inventory.hosts.values()
        if (record := survey.unfinished_record(host)) and record.command == UPGRADE
    ]


def _available(run: Run, survey: Survey, hosts: Sequence[Host]) -> list[tuple[Host, Occupants]]:
    """Returns those of the hosts that are up and are neither stuck nor in a rollout or a repair, with what they run."""

    def is_taken(host: Host) -> bool:
        return bool(survey.rollout_record(host)) and not rollout_rules.is_accepted(survey, host)

    stuck = rollout_rules.stuck_control_planes(survey)
    free = [
        host
        for host in hosts
        if rollout_rules.is_up(survey, host)
        and not is_taken(host)
        and not rollout_rules.blocked_by_stuck(host, stuck)
    ]
    present = _occupants(run, survey, free)
    return [(host, present[host.name]) for host in free]


def _occupants(run: Run, survey: Survey, hosts: Sequence[Host]) -> dict[str, Occupants]:
    with contextlib.closing(run.open_api(survey.serving)) as api:
        return occupants(survey, api, hosts)


def _became_busy(run: Run, survey: Survey, outcome: Outcome) -> set[str]:
    """Names the hosts that were set aside, and that run a GPU job now. They ran none when they were chosen."""
    hosts = [run.inventory.hosts[name] for name, host in outcome.hosts.items() if host.set_aside]
    # If this probe fails, the changes that were made must still be reported.
    with contextlib.suppress(Failed):
        if hosts and (fresh := run.look_again(survey, hosts)).serving:
            answered = _occupants(run, fresh, [host for host in hosts if host.name in fresh.probes])
            return {name for name, present in answered.items() if present.busy_with}
    return set()


def _upgrade(
    run: Run, survey: Survey, hosts: Sequence[Host], options: UpgradeOptions, dry_run: bool
) -> JobResult:
    def confirm(plan: Outcome) -> None:
        if dry_run or run.winding_down.is_set():
            raise _Declined(plan)

    selected = run.inventory.selected.intersection(host.name for host in hosts)
    if not selected or run.winding_down.is_set():
        return JobResult(is_cut_short=run.winding_down.is_set())
    run.inventory = replace(run.inventory, selected=selected)
    try:
        # The default policy evicts no GPU job.
        outcome = upgrade(run, options, DrainPolicy(), confirm)
    except _Declined as declined:
        return JobResult(_result(declined.plan).changes) if dry_run else JobResult(is_cut_short=True)
    return _result(outcome, () if options.when_idle else _became_busy(run, survey, outcome))


def _result(outcome: Outcome, busy: Collection[str] = ()) -> JobResult:
    result = JobResult(has_failed=bool(outcome.error), is_cut_short=outcome.interrupted)
    if outcome.error:
        result.problems.append(Problem(outcome.error))
    for name, addon in outcome.addons.items():
        if addon.error:
            result.has_failed = True
            result.problems.append(Problem(f"The add-on {name} failed: {addon.error}"))
        elif addon.changes:
            result.changes[f"the add-on {name}"] = addon.changes
    for name, host in outcome.hosts.items():
        if not host.error:
            if host.changes:
                result.changes[name] = host.changes
        # A GPU job that started after the host was chosen is no problem. A later rollout tries the host again.
        elif name not in busy:
            result.problems.append(Problem(host.error, hosts=(name,)))
            if host.set_aside:
                result.set_aside.add(name)
            else:
                result.has_failed = True
    return result


def summary(changes: dict[str, list[str]]) -> str:
    """Describes the changes in one line. Hosts that have the same changes are named together."""
    names: dict[str, list[str]] = {}
    for name, made in changes.items():
        names.setdefault("; ".join(made), []).append(name)
    return ", ".join(f"{name_hosts(hosts)} ({made})" for made, hosts in names.items())
