"""`plan`: look, and say what would change."""

from dataclasses import replace

from bootstrap.adapters import role_sources
from bootstrap.errors import Refused
from bootstrap.host import pod_faults
from bootstrap.observation import RoleEffect
from bootstrap.operations import upgrade_preview
from bootstrap.operations.run import HostOutcome, Outcome, Run
from bootstrap.plan import hardware
from bootstrap.plan.planner import make_plan
from bootstrap.plan.survey import Survey
from bootstrap.plan.types import Plan, PlanOptions


def refuse_blockers(run: Run) -> None:
    if run.inventory.blockers:
        raise Refused(*run.inventory.blockers)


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


def plan(run: Run, options: PlanOptions) -> Outcome:
    refuse_blockers(run)
    survey = run.look(preflight=True)
    made = plan_for(run, survey, replace(options, addons=True))
    outcome = as_outcome(made)
    if survey.view and any(its.pending for its in made.hosts.values()):
        upgrade_preview.add_to(outcome, run, survey, made)
    outcome.warnings += survey.other_runs
    outcome.warnings += [
        str(hardware.short_problem(its.host, its.shortfalls)) for its in made.hosts.values() if its.shortfalls
    ]
    outcome.warnings += [
        f"{name}: Its node is not Ready: {node['reason']}"
        for name in outcome.hosts
        if survey.settings["cni"] != "none"
        and (node := survey.node(run.inventory.hosts[name]))
        and not node["ready"]
    ]
    outcome.warnings += [
        f"{name}: {fault} {pod_faults.ADVICE}"
        for name in outcome.hosts
        if (fault := survey.pod_fault(run.inventory.hosts[name]))
    ]
    return outcome
