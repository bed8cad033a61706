"""`reimage`: reinstall hosts, a few at a time, and bring each back as the node that it was."""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import replace

from bootstrap.adapters import role_sources
from bootstrap.adapters.control_planes import ControlPlanes
from bootstrap.errors import name_hosts
from bootstrap.host import cluster_records, rollout_records
from bootstrap.operations.install_media import InstallMedia
from bootstrap.operations.plan import refuse_blockers
from bootstrap.operations.reimage_guards import Guards, Order
from bootstrap.operations.reimage_world import ReimageWorld
from bootstrap.operations.rollout_world import API_PATIENCE_SECONDS, RolloutContext, occupants
from bootstrap.operations.run import HostOutcome, Outcome, Run
from bootstrap.plan import reimage_checks, reimage_plan
from bootstrap.plan.reimage_types import COMMAND, NodeReimage, ReimageOptions, ReimagePlan
from bootstrap.plan.survey import Survey
from bootstrap.rollout.drain import DrainPolicy, Occupants
from bootstrap.rollout.order import Target


def reimage(
    run: Run, options: ReimageOptions, policy: DrainPolicy, confirm: Callable[[Outcome], None]
) -> Outcome:
    refuse_blockers(run)
    survey = run.look_when_free(False)
    reimage_checks.refuse_unusable_cluster(survey)
    with (
        contextlib.closing(ControlPlanes(run.fleet, survey.serving, API_PATIENCE_SECONDS)) as api,
        InstallMedia(run.inventory, run.fleet.ssh) as media,
    ):
        progress = api.call(cluster_records.load, cluster_records.PROGRESS)
        plan = reimage_plan.make_reimage_plan(survey, role_sources.catalog(), progress, options)
        outcome = _outcome(survey, plan)
        if not (plan.nodes or plan.done or plan.forget):
            return outcome
        guards = Guards(run, survey, api, media, options.erase_local_volumes)
        guards.prepare(plan.nodes, max(1, options.budgets.max_unavailable.of(len(run.inventory.workers))))
        present = occupants(survey, api, [node.host for node in plan.nodes.values()])
        confirm(_shown(outcome, survey, plan, guards.orders, present, policy))
        # Of two control planes, the one that is being reinstalled cannot be asked.
        with run.locked(survey, majority=len(survey.control_planes) > 2) as lock:
            api.call(cluster_records.update, cluster_records.PROGRESS, plan.progress)
            for node_name in plan.forget:
                api.call(rollout_records.remove, node_name)
            context = RolloutContext(run, survey, api, lock, options.budgets, policy)
            with contextlib.closing(
                ReimageWorld(context, plan, guards, media, options.accept_hardware)
            ) as world:
                run.phase(f"Reimaging {name_hosts(list(plan.nodes))}")
                rollout = world.roll_out([_target(node) for node in plan.nodes.values()])
            progress = api.call(cluster_records.load, cluster_records.PROGRESS)
            if not reimage_plan.unfinished(progress, api.call(rollout_records.load)):
                api.call(cluster_records.update, cluster_records.PROGRESS, dict.fromkeys(progress))
    outcome.warnings += dict.fromkeys(world.warnings)
    world.report(outcome, rollout, {name: node.changes for name, node in plan.nodes.items()})
    return outcome


def _outcome(survey: Survey, plan: ReimagePlan) -> Outcome:
    """Before anything is done."""
    hosts = {name: HostOutcome() for name in survey.inventory.hosts if name in survey.inventory.selected}
    for name, problem in plan.set_aside.items():
        hosts[name] = HostOutcome(error=problem.detail, set_aside=True)
    return Outcome(hosts, list(plan.warnings), pending_for=COMMAND)


def _shown(
    outcome: Outcome,
    survey: Survey,
    plan: ReimagePlan,
    orders: Mapping[str, Order],
    present: Mapping[str, Occupants],
    policy: DrainPolicy,
) -> Outcome:
    hosts = dict(outcome.hosts)
    for name, node in plan.nodes.items():
        current = survey.node(node.host)
        theirs = node.earlier["foreign_cordon"] if node.earlier else current and current["cordoned"]
        if node.stage:
            lines = [f'goes on from "{node.stage}", where an earlier run left it']
        elif node.is_dead:
            lines = ["is dead, so it is not drained"]
        else:
            lines = ["is drained", *present[name].preview(policy)]
        lines += orders[name].erases if name in orders else []
        lines += ["stays cordoned afterwards, as someone else cordoned it"] * bool(theirs)
        hosts[name] = HostOutcome(node.changes, disturbs=lines)
    return replace(outcome, hosts=hosts)


def _target(node: NodeReimage) -> Target:
    settings = node.host.settings
    return Target(
        node.host.name,
        # A canary speaks only for hosts that are installed in the same way.
        pool=repr((node.host.pools[:1], settings["reimage_method"], settings["reimage_image_sha256"])),
        rack=settings["rack"],
        control_plane=node.host.control_plane,
        reversible=False,
        dead=node.is_out,
    )
