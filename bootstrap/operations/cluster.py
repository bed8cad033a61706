"""`cluster`: build, grow or mend."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from bootstrap.errors import Failed, Problem
from bootstrap.host import kube
from bootstrap.operations import packages
from bootstrap.operations.apply import Application
from bootstrap.operations.plan import as_outcome, plan_for, refuse_blockers
from bootstrap.operations.run import Outcome, Run
from bootstrap.plan.preflight import grouped
from bootstrap.plan.role_work import ROLES
from bootstrap.plan.survey import Survey
from bootstrap.plan.types import Plan, PlanOptions

_API_SECONDS = 150


def cluster(
    run: Run, options: PlanOptions, accept_host_keys: Sequence[str], confirm: Callable[[Outcome], None]
) -> Outcome:
    refuse_blockers(run)
    options = replace(options, addons=True)
    survey = run.look_when_free(True, accept_host_keys)
    plan = plan_for(run, survey, options)
    outcome = _carry_out(run, survey, plan, confirm)
    if not plan.api_down or outcome.exit_code == Failed.exit_code:
        return outcome
    # With the control planes mended, the rest can be planned.
    _wait_for_api(run, survey, plan)
    survey = run.look_when_free(True)
    plan = plan_for(run, survey, options)
    if plan.api_down:
        raise Failed(*plan.api_down)
    final = _carry_out(run, survey, plan, confirm)
    for name, earlier in outcome.hosts.items():
        final.hosts[name].changes[:0] = earlier.changes
    return final


def _carry_out(run: Run, survey: Survey, plan: Plan, confirm: Callable[[Outcome], None]) -> Outcome:
    application = Application(run, survey, plan)
    if not plan.has_changes:
        return application.apply()
    confirm(as_outcome(plan))
    with run.locked(survey) as lock:
        packages.require_available(run, plan)
        needs = [its for its in plan.hosts.values() if its.needs_packages]
        # A host that takes no work yet may be rebooted for its driver or kernel.
        with lock.excusing([its.host for its in needs if any(ROLES[role].may_reboot for role in its.roles)]):
            return application.apply()


def _wait_for_api(run: Run, survey: Survey, plan: Plan) -> None:
    run.phase("Waiting for the API")
    members = [host for host in survey.members if host.control_plane]
    if not run.wait_until(
        lambda: any(run.fleet.each(members, lambda h: run.fleet.call(h, 60, kube.is_ready))), _API_SECONDS, 2
    ):
        step = "Read the pods' logs in /var/log/pods there. If etcd's quorum is lost for good, it takes a `restore`."
        raise Failed(
            *grouped(plan.api_down), Problem(f"No API server became ready within {_API_SECONDS} s.", step)
        )
