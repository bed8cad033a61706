"""`upgrade`: roll out what `cluster` held back."""

import contextlib
import dataclasses
from collections.abc import Callable

from bootstrap.adapters import role_sources
from bootstrap.adapters.control_planes import ControlPlanes
from bootstrap.errors import Failed, Refused, name_hosts
from bootstrap.host import cluster_records, etcd, probe, rollout_records
from bootstrap.model import Host
from bootstrap.operations import packages, upgrade_load, upgrade_preview
from bootstrap.operations.addon_upgrade import AddonUpgrade, AddonWorld
from bootstrap.operations.plan import plan_for, refuse_blockers
from bootstrap.operations.rollout_world import API_PATIENCE_SECONDS, RolloutContext, occupants
from bootstrap.operations.run import HostOutcome, Outcome, Run
from bootstrap.plan import adoption, cluster_checks, version_skew
from bootstrap.plan.preflight import grouped
from bootstrap.plan.role_work import ROLES
from bootstrap.plan.rollout_rules import command_of
from bootstrap.plan.survey import Survey
from bootstrap.plan.types import PlanOptions, Share
from bootstrap.plan.upgrade_plan import KUBERNETES_UPGRADE, UpgradeOptions, UpgradePlan, make_upgrade_plan
from bootstrap.rollout.drain import DrainPolicy
from bootstrap.rollout.order import Target
from bootstrap.rollout.steps import Step


def upgrade(
    run: Run, options: UpgradeOptions, policy: DrainPolicy, confirm: Callable[[Outcome], None]
) -> Outcome:
    refuse_blockers(run)
    survey = _look(run, options)
    # `upgrade` has its own count of the absent, which includes cordoned nodes.
    cluster_plan = plan_for(
        run, survey, PlanOptions(Share(100, percent=True), for_rollout="upgrade", addons=True)
    )
    plan = make_upgrade_plan(survey, cluster_plan, options)
    with contextlib.closing(ControlPlanes(run.fleet, survey.serving, API_PATIENCE_SECONDS)) as api:
        present = occupants(survey, api, [node.host for node in plan.nodes.values()])
        outcome = _outcome(survey, plan)
        addons = AddonUpgrade(run, api, survey, cluster_plan, options)
        outcome.addons = addons.left()
        if not (plan.nodes or plan.forget or plan.lost or addons.due):
            return outcome
        shown = upgrade_preview.shown(outcome, survey, plan, present, policy)
        confirm(dataclasses.replace(shown, addons=addons.shown(policy)))
        with run.locked(survey) as lock:
            if options.gate == "load":
                upgrade_load.require(run, survey, list(plan.nodes.values()))
            _stage(run, survey, plan, api, outcome)
            if not addons.apply(plan, policy, outcome):
                return outcome
            world = AddonWorld(RolloutContext(run, survey, api, lock, options.budgets, policy), plan)
            run.phase(f"Upgrading {name_hosts(list(plan.nodes))}")
            rollout = world.roll_out(_targets(plan), plan.upgrades_kubernetes)
            if not world.is_interrupted():
                addons.follow_kubernetes(plan, outcome)
    world.report(outcome, rollout, {name: node.changes for name, node in plan.nodes.items()})
    return outcome


def _look(run: Run, options: UpgradeOptions) -> Survey:
    survey = run.look_when_free(False)
    if _wait_for_reboots(run, survey):
        survey = run.look_when_free(False)
    if not survey.view:
        raise Refused(*cluster_checks.without_api(survey))
    # Hosts that have not joined are for `cluster`.
    selected = {name for name in run.inventory.selected if survey.node(run.inventory.hosts[name])}
    selected -= {host.name for host in survey.answered if not survey.is_member(host)}
    inventory = dataclasses.replace(run.inventory, selected=frozenset(selected))
    if KUBERNETES_UPGRADE not in options.scope:
        return Survey(inventory, survey.observation)
    wanted = survey.settings["kubernetes_version"]
    ahead = Survey(inventory, survey.observation, wanted)
    if problems := list(version_skew.problems(ahead, survey.running_version, wanted, role_sources.catalog())):
        raise Refused(*grouped(problems))
    return ahead


def _wait_for_reboots(run: Run, survey: Survey) -> bool:
    """A killed run may have left a node in the middle of one."""
    away = [
        host
        for host in run.inventory.hosts.values()
        if host.name not in survey.probes
        and survey.is_in_rollout(host)
        and survey.rollout_record(host)["touched"]
        and command_of(survey.rollout_record(host)) == "upgrade"
    ]

    def answers(host: Host) -> bool:
        try:
            return bool(run.fleet.call(host, 30, probe.clock))
        except Failed:
            return False

    if away:
        run.phase(
            f"Waiting for {name_hosts([host.name for host in away])}, which an earlier run was changing"
        )
        run.fleet.each(
            away,
            lambda host: run.wait_until(
                lambda: answers(host),
                host.settings["reboot_timeout"],
                3,
                what="it to answer on SSH",
                hosts=[host.name],
                exact=True,
            ),
        )
    return bool(away)


def _outcome(survey: Survey, plan: UpgradePlan) -> Outcome:
    """Before anything is done."""
    hosts = {name: HostOutcome(pending=left) for name, left in plan.left.items()}
    for name, problem in plan.set_aside.items():
        hosts[name] = HostOutcome(pending=plan.left.get(name, []), error=problem.detail, set_aside=True)
    return Outcome({name: hosts[name] for name in survey.inventory.hosts if name in hosts}, plan.warnings)


def _stage(run: Run, survey: Survey, plan: UpgradePlan, api: ControlPlanes, outcome: Outcome) -> None:
    work = [
        (
            node.host,
            {
                **node.plan.variables,
                "bootstrap_package_roles": roles,
                "bootstrap_keep_old": node.is_reversible,
            },
        )
        for node in plan.nodes.values()
        # What a node in mid-change needs was staged before it was drained.
        if not (node.earlier and node.earlier["touched"] and node.earlier["step"] != Step.STUCK)
        and (roles := [role for role in node.roles if role in ROLES and ROLES[role].installs_packages])
    ]
    packages.require(run, "staged", work)
    if adopted := adoption.to_store(survey):
        api.call(cluster_records.update, cluster_records.ADOPTED, adopted)
    if plan.needs_snapshot:
        run.phase("Taking a snapshot of etcd")
        host = survey.serving[0]
        outcome.warnings.append(
            f"A snapshot of etcd from before is on {host.name}: {run.fleet.call(host, 900, etcd.snapshot)}"
        )
    assert survey.view
    for node_name in plan.lost:
        stuck = {"step": Step.STUCK, "reason": "It stopped answering in the middle of an upgrade."}
        api.call(rollout_records.save, node_name, survey.view["rollout"][node_name] | stuck)
    for node_name in plan.forget:
        api.call(rollout_records.remove, node_name)


def _targets(plan: UpgradePlan) -> list[Target]:
    return [
        Target(
            name,
            # A canary speaks only for nodes that get the same change.
            pool=repr((node.host.pools[:1], list(node.parts), node.host.settings["nvidia_driver_version"])),
            rack=node.host.settings["rack"],
            control_plane=node.host.control_plane,
            reversible=node.is_reversible,
        )
        for name, node in plan.nodes.items()
    ]
