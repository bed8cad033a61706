"""`cluster`: probe the hosts, make a plan, confirm it and apply it. phases.py lists the phases that apply a plan."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace

from bootstrap.cluster import packages
from bootstrap.cluster.phases import apply_plan
from bootstrap.cluster.plan.role_work import may_reboot
from bootstrap.cluster.plan.types import Plan, PlanOptions
from bootstrap.cluster.planning import as_outcome, plan_for, with_final_deliveries
from bootstrap.cluster.stragglers import Stragglers, open_stragglers
from bootstrap.errors import Failed, Problem, Refused, grouped
from bootstrap.host.api import kube
from bootstrap.host.kubernetes import credentials
from bootstrap.outcome import Outcome
from bootstrap.run import Run, refuse_blockers
from bootstrap.state import quorum
from bootstrap.state.survey import Survey

_API_SECONDS = 150


def cluster(
    run: Run, options: PlanOptions, accept_host_keys: Sequence[str], confirm: Callable[[Outcome], None]
) -> Outcome:
    refuse_blockers(run)
    options = replace(options, addons=True)
    survey = run.look_when_free(True, accept_host_keys)
    plan = plan_for(run, survey, options)
    outcome = _carry_out(run, survey, plan, options, confirm)
    if not plan.api_down or outcome.exit_code == Failed.exit_code:
        return outcome
    # The API was down, so the first plan only fixed the control planes. The other hosts can be planned now.
    _wait_for_api(run, survey, plan)
    try:
        survey = run.look_when_free(True)
        plan = plan_for(run, survey, options)
        if plan.api_down:
            raise Failed(*plan.api_down)
        final = _carry_out(run, survey, plan, options, confirm)
    except Refused as refusal:
        if not any(host.changes for host in outcome.hosts.values()):
            raise
        # The first plan changed hosts, and `Refused` would tell the operator that nothing was changed. So report a
        # failure instead.
        outcome.error = run.journal.scrub(f"The control planes are fixed. The rest was refused:\n{refusal}")
        return outcome
    for name, earlier in outcome.hosts.items():
        final.hosts[name].changes[:0] = earlier.changes
    return final


def _carry_out(
    run: Run, survey: Survey, plan: Plan, options: PlanOptions, confirm: Callable[[Outcome], None]
) -> Outcome:
    if not plan.has_changes:
        return apply_plan(run, survey, plan)
    plan = with_final_deliveries(survey, plan)
    confirm(as_outcome(plan))
    expendable = [
        name
        for name, host_plan in plan.hosts.items()
        if not host_plan.host.control_plane or host_plan.enters_by == "join"
    ]
    with (
        run.locked(survey) as lock,
        contextlib.ExitStack() as excuses,
        open_stragglers(run, expendable) as stragglers,
    ):
        absent = survey.observation.absent.keys() & plan.hosts.keys()
        may_lose = (
            options.max_absent.of(len(run.inventory.workers)) - len(absent) if options.max_absent else 0
        )
        plan = packages.require_available(run, plan, stragglers, may_lose)
        still_checking = set(stragglers.names)
        # Hosts that are not yet in service may reboot during this run, for a driver, a kernel or a site's role. A
        # rebooting control plane cannot renew the run's lock, so `excusing` keeps the run from losing the lock
        # meanwhile.
        rebooting = [host_plan.host for host_plan in plan.hosts.values() if may_reboot(host_plan)]
        excuses.enter_context(lock.excusing(rebooting))
        outcome = apply_plan(run, survey, plan, stragglers)
        while stragglers.names:
            _finish_stragglers(run, options, stragglers, still_checking, outcome)
            still_checking &= stragglers.names
        return outcome


def _finish_stragglers(
    run: Run, options: PlanOptions, stragglers: Stragglers, still_checking: set[str], outcome: Outcome
) -> None:
    """Waits for slow hosts to finish their roles, then plans and applies their remaining work as a new run would.

    `still_checking` names those of the slow hosts that are still in the check of their packages, and so are unchanged.
    """
    late = stragglers.catch_up()
    run.check_running()
    for name, effects in late.items():
        if name in still_checking and (fault := packages.fault_of_host(name, effects["packages"])):
            outcome.hosts[name].error, outcome.hosts[name].set_aside = fault.detail, True
        else:
            outcome.hosts[name].record(effects)
        run.progress.idle(name)
    without_error = {name for name, host in outcome.hosts.items() if not host.error} - stragglers.names
    # Plan for the slow hosts and the control planes, except any that failed or are still behind. The control planes are
    # needed because a plan changes add-ons only if it includes a control plane.
    chosen = frozenset(
        name for name in without_error if name in late or run.inventory.hosts[name].control_plane
    )
    survey = Survey(replace(run.inventory, selected=chosen), run.look(preflight=True).observation)
    try:
        plan = plan_for(run, survey, replace(options, max_absent=None))
        if not survey.view:
            raise Refused(*plan.api_down or [Problem("There is no cluster to join.")])
        packages.require_available(run, plan, stragglers)
    except Refused as refusal:
        for name in chosen.intersection(late):
            outcome.hosts[name].error = run.journal.scrub(str(refusal))
        if survey.serving and not stragglers.names:
            run.fleet.call(survey.serving[0], 60, credentials.revoke)
        return
    plan = plan.with_hosts(
        replace(plan.hosts[name], ran=list(late[name])) for name in chosen.intersection(late)
    )
    # Leave out the add-ons that failed earlier in this run. They may have been rolled back, and this second plan would
    # otherwise apply the same failing change to the cluster again.
    failed = [name for name, addon in outcome.addons.items() if addon.error]
    plan = replace(plan, addons={name: addon for name, addon in plan.addons.items() if name not in failed})
    outcome.follow_with(apply_plan(run, survey, plan, stragglers))


def _wait_for_api(run: Run, survey: Survey, plan: Plan) -> None:
    run.phase("Waiting for the API")
    if doubt := quorum.in_doubt(survey):
        run.progress.say(str(doubt))
    members = [host for host in survey.members if host.control_plane]
    if not run.wait_until(
        lambda: any(run.fleet.each(members, lambda h: run.fleet.call(h, 60, kube.is_ready))),
        _API_SECONDS,
        2,
        what="an API server to be ready",
        hosts=[host.name for host in members],
    ):
        step = (
            "Read the pods' logs in /var/log/pods on the control planes. "
            "If etcd's quorum is lost for good, run `restore`."
        )
        found = f"No API server became ready within {_API_SECONDS * run.inventory.timeout_factor} s."
        raise Failed(*grouped(plan.api_down), Problem(found, step))
