"""Runs the planner, and runs roles in check mode when the planner needs to know what they would change."""

from collections.abc import Collection
from dataclasses import replace

from bootstrap.adapters import role_sources
from bootstrap.cluster.plan.planner import make_plan
from bootstrap.cluster.plan.types import Plan, PlanOptions
from bootstrap.errors import name_hosts
from bootstrap.observation import RoleEffect
from bootstrap.offline import delivery
from bootstrap.outcome import HostOutcome, Outcome
from bootstrap.run import Run
from bootstrap.state import parked
from bootstrap.state.rollout_record import UNPARK
from bootstrap.state.survey import Survey


def _without(survey: Survey, names: Collection[str]) -> Survey:
    """Returns the survey with these hosts deselected. It keeps the Kubernetes version that an upgrade has given it."""
    inventory = replace(survey.inventory, selected=survey.inventory.selected.difference(names))
    return Survey(inventory, survey.observation, survey.running_version)


def plan_for(run: Run, survey: Survey, options: PlanOptions) -> Plan:
    """Returns the plan.

    If the planner cannot tell whether a role would disturb a node in service, this runs the role in Ansible's check
    mode, and plans again with the result. With offline_bundle, this refuses a bundle that is damaged or incomplete.
    Parked hosts are left out, as if --limit had excluded them, except from the plan of the command that wakes them.
    """
    asleep = [] if options.for_rollout == UNPARK else parked.selected(survey)
    if asleep:
        survey = _without(survey, asleep)
    rehearsals: dict[str, dict[str, RoleEffect]] = {}
    bundle = None
    while True:
        plan = make_plan(survey, role_sources.catalog(), options, rehearsals)
        if bundle is None:
            bundle = delivery.plan_delivery(
                survey, {name for name, each in plan.hosts.items() if not each.set_aside}
            )
        unsure = [host_plan for host_plan in plan.hosts.values() if host_plan.to_rehearse]
        if not unsure:
            return replace(
                plan, bundle=bundle, parked=asleep, warnings=plan.warnings + parked.warnings(asleep)
            )
        run.phase("Working out what the changes would disturb")
        hosts = [
            (host_plan.host, {**host_plan.variables, "bootstrap_roles": host_plan.to_rehearse})
            for host_plan in unsure
        ]
        for name, effects in run.ansible.play("converge.yml", hosts, check_mode=True).items():
            rehearsals.setdefault(name, {}).update(effects)
            run.progress.idle(name)


def with_final_deliveries(survey: Survey, plan: Plan) -> Plan:
    """Returns the plan with every delivery of the offline bundle that `cluster` makes, and with warnings about those.

    If the plan changes an add-on, every node needs the bundle, because the add-on's pods may start on any node.
    """
    bundle, warnings = plan.bundle, list(plan.warnings)
    if bundle.bundle and any(addon.changes for addon in plan.addons.values()):
        bundle = delivery.for_every_node(survey, bundle)
        warnings += delivery.unreached_warnings(survey)
    if others := [name for name in bundle.hosts if name not in plan.hosts or plan.hosts[name].set_aside]:
        warnings.append(
            f"{name_hosts(others)}: These hosts are outside --limit or set aside, but get the offline bundle."
        )
    return replace(plan, bundle=bundle, warnings=warnings)


def as_outcome(plan: Plan) -> Outcome:
    hosts = {
        name: HostOutcome(
            [*plan.bundle.changes_on(name), *host_plan.changes],
            host_plan.pending,
            host_plan.set_aside.detail if host_plan.set_aside else None,
            bool(host_plan.set_aside),
            address=host_plan.variables["ip"] if host_plan.enters_by else "",
        )
        for name, host_plan in plan.hosts.items()
    }
    hosts |= {name: HostOutcome() for name in plan.parked}
    addons = {name: HostOutcome(addon.changes, addon.pending) for name, addon in plan.addons.items()}
    return Outcome(hosts, [*plan.warnings, *map(str, plan.api_down)], addons=addons)
