"""Runs the planner, and the roles in check mode whose effect the planner has to know."""

from bootstrap.adapters import role_sources
from bootstrap.cluster.plan.planner import make_plan
from bootstrap.cluster.plan.types import Plan, PlanOptions
from bootstrap.observation import RoleEffect
from bootstrap.outcome import HostOutcome, Outcome
from bootstrap.run import Run
from bootstrap.state.survey import Survey


def plan_for(run: Run, survey: Survey, options: PlanOptions) -> Plan:
    """Roles that might disturb a node in service are first run in check mode, and the planner told the result."""
    rehearsals: dict[str, dict[str, RoleEffect]] = {}
    while True:
        plan = make_plan(survey, role_sources.catalog(), options, rehearsals)
        unsure = [its for its in plan.hosts.values() if its.to_rehearse]
        if not unsure:
            return plan
        run.phase("Working out what the changes would disturb")
        hosts = [(its.host, {**its.variables, "bootstrap_roles": its.to_rehearse}) for its in unsure]
        for name, effects in run.ansible.play("converge.yml", hosts, check_mode=True).items():
            rehearsals.setdefault(name, {}).update(effects)
            run.progress.idle(name)


def as_outcome(plan: Plan) -> Outcome:
    hosts = {
        name: HostOutcome(
            its.changes,
            its.pending,
            its.set_aside.detail if its.set_aside else None,
            bool(its.set_aside),
            address=its.variables["ip"] if its.enters_by else "",
        )
        for name, its in plan.hosts.items()
    }
    addons = {name: HostOutcome(its.changes, its.pending) for name, its in plan.addons.items()}
    return Outcome(hosts, [*plan.warnings, *map(str, plan.api_down)], addons=addons)
