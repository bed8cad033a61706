"""`reimage`: reinstalls hosts, a few at a time, and rejoins each with its old labels, annotations and taints.

This file checks and confirms the plan, and hands the hosts to the maintenance driver. For each host:

1. The driver cordons and drains the node.
2. departure.py takes the host out of etcd and the cluster.
3. os_install/attempt.py starts the installer and waits for the new OS.
4. rejoin.py joins the host with the code of `cluster`.
5. The gate checks the node, and the driver uncordons it.

change.py connects steps 2 to 5, and records after each how far the host has got.
"""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import replace

from bootstrap.adapters import role_sources
from bootstrap.adapters.control_planes import RESTART_SECONDS, ControlPlanes
from bootstrap.errors import name_hosts
from bootstrap.host.api import cluster_records
from bootstrap.maintenance import repair_records
from bootstrap.maintenance.core.drain import DrainPolicy, Occupants
from bootstrap.maintenance.core.order import Target
from bootstrap.maintenance.driver import Driver
from bootstrap.maintenance.report import roll_out
from bootstrap.maintenance.scheduler import KubernetesScheduler, occupants
from bootstrap.maintenance.store import ClusterStore
from bootstrap.offline.check import checked_bundle
from bootstrap.os_install.media.install_media import InstallMedia
from bootstrap.outcome import HostOutcome, Outcome
from bootstrap.reimage.change import ReimageChange
from bootstrap.reimage.guards import Guards, InstallSpec
from bootstrap.reimage.plan import reimage_checks, reimage_plan
from bootstrap.reimage.plan.reimage_types import NodeReimage, ReimageOptions, ReimagePlan
from bootstrap.run import Run, refuse_blockers
from bootstrap.state.rollout_record import REIMAGE
from bootstrap.state.survey import Survey


def reimage(
    run: Run, options: ReimageOptions, policy: DrainPolicy, confirm: Callable[[Outcome], None]
) -> Outcome:
    refuse_blockers(run)
    survey = run.look_when_free(False)
    reimage_checks.refuse_unusable_cluster(survey)
    with (
        contextlib.closing(run.open_api(survey.serving, RESTART_SECONDS)) as api,
        InstallMedia(run.inventory, run.fleet.ssh, checked_bundle(run.inventory, survey)) as media,
    ):
        progress = api.call(cluster_records.load, cluster_records.PROGRESS)
        plan = reimage_plan.make_reimage_plan(survey, role_sources.catalog(), progress, options)
        outcome = _outcome(survey, plan)
        if not (plan.nodes or plan.done or plan.forget):
            return outcome
        guards = Guards(run, survey, api, media, options.erase_local_volumes)
        guards.prepare(plan.nodes, max(1, options.budgets.max_unavailable.of(len(run.inventory.workers))))
        present = occupants(survey, api, [node.host for node in plan.nodes.values()])
        confirm(_shown(outcome, survey, plan, guards.specs, present, policy))
        # The run's lock must normally be held on a majority of the control planes. That is not required with two or
        # fewer: a majority of two means both, and the one that is being reinstalled cannot hold the lock.
        with run.locked(survey, majority=len(survey.control_planes) > 2) as lock:
            store = ClusterStore(api)
            api.call(cluster_records.update, cluster_records.PROGRESS, plan.progress)
            for node_name in plan.forget:
                store.dismiss(node_name)
            for node in plan.nodes.values():
                if (record := survey.rollout_record(node.host)) and record.repair.current:
                    repair_records.end_by_hand(api, node.host.node_name, record.repair.current)
            change = ReimageChange(run, survey, api, lock, plan, guards, media, options, policy)
            driver = Driver(
                run, change, KubernetesScheduler(run, survey, api, policy), store, options.budgets
            )
            with contextlib.closing(change):
                _roll_out(run, driver, plan, outcome)
            outcome.warnings += dict.fromkeys(change.warnings)
            _forget_finished_progress(api, store)
    return outcome


def _roll_out(run: Run, driver: Driver, plan: ReimagePlan, outcome: Outcome) -> None:
    run.phase(f"Reimaging {name_hosts(list(plan.nodes))}")
    driver.add(
        [(node.host, _target(node)) for node in plan.nodes.values()],
        {name: node.earlier for name, node in plan.nodes.items() if node.earlier},
    )
    roll_out(driver, {name: node.changes for name, node in plan.nodes.items()}, outcome, REIMAGE)
    # A host whose reimage failed partway has had some of its planned changes, which cannot be undone. Report those as
    # changes, and the rest as pending.
    for name, node in driver.nodes.items():
        host, planned = outcome.hosts[name], plan.nodes[name]
        host.pending = planned.changes_from(node.record.reimage.stage)
        host.changes = [change for change in planned.changes if change not in host.pending]


def _forget_finished_progress(api: ControlPlanes, store: ClusterStore) -> None:
    """Deletes the stored progress once every host is done, so that the same command then starts a new reimage."""
    progress = api.call(cluster_records.load, cluster_records.PROGRESS)
    if not reimage_plan.unfinished(progress, store.load()):
        api.call(cluster_records.update, cluster_records.PROGRESS, dict.fromkeys(progress))


def _outcome(survey: Survey, plan: ReimagePlan) -> Outcome:
    """Returns the result as it stands before any change, with the hosts that are set aside."""
    hosts = {name: HostOutcome() for name in survey.inventory.hosts if name in survey.inventory.selected}
    for name, problem in plan.set_aside.items():
        hosts[name] = HostOutcome(error=problem.detail, set_aside=True)
    return Outcome(hosts, list(plan.warnings), pending_for=REIMAGE)


def _shown(
    outcome: Outcome,
    survey: Survey,
    plan: ReimagePlan,
    specs: Mapping[str, InstallSpec],
    present: Mapping[str, Occupants],
    policy: DrainPolicy,
) -> Outcome:
    hosts = dict(outcome.hosts)
    for name, node in plan.nodes.items():
        current = survey.node(node.host)
        has_foreign_cordon = node.earlier.foreign_cordon if node.earlier else current and current["cordoned"]
        if node.stage:
            lines = [f'goes on from "{node.stage}", where an earlier run left it']
        elif node.is_dead:
            lines = ["is dead, so it is not drained"]
        else:
            lines = ["is drained", *present[name].preview(policy)]
        lines += specs[name].erases if name in specs else []
        if has_foreign_cordon:
            lines.append("stays cordoned afterwards, as someone else cordoned it")
        hosts[name] = HostOutcome(node.changes, disturbs=lines)
    return replace(outcome, hosts=hosts)


def _target(node: NodeReimage) -> Target:
    settings = node.host.settings
    return Target(
        node.host.name,
        # Hosts are grouped by pool, method and image. Each group gets its own canary, because a successful reinstall
        # says nothing about another method or image.
        pool=repr((node.host.pools[:1], settings["reimage_method"], settings["reimage_image_sha256"])),
        rack=settings["rack"],
        control_plane=node.host.control_plane,
        reversible=False,
        dead=node.is_out,
    )
