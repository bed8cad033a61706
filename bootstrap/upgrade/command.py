"""`upgrade`: rolls out the pending changes, which `cluster` skipped because they would disturb nodes in service."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping

from bootstrap.adapters import role_sources
from bootstrap.adapters.control_planes import RESTART_SECONDS, ControlPlanes
from bootstrap.adapters.run_lock import RunLock
from bootstrap.cluster.plan.types import PlanOptions
from bootstrap.cluster.planning import plan_for
from bootstrap.errors import Failed, Problem, Refused, grouped, name_hosts
from bootstrap.host import probe
from bootstrap.host.api import cluster_records
from bootstrap.host.kubernetes import etcd
from bootstrap.maintenance import idle_marks
from bootstrap.maintenance.core.drain import DrainPolicy
from bootstrap.maintenance.core.order import Target
from bootstrap.maintenance.driver import Driver
from bootstrap.maintenance.idle_scheduler import BetweenJobsScheduler
from bootstrap.maintenance.report import roll_out
from bootstrap.maintenance.scheduler import KubernetesScheduler, occupants
from bootstrap.maintenance.store import ClusterStore, Store
from bootstrap.model import Host
from bootstrap.offline import delivery
from bootstrap.outcome import HostOutcome, Outcome
from bootstrap.run import Run, refuse_blockers
from bootstrap.state import adoption, cluster_checks, parked
from bootstrap.state.rollout_record import UPGRADE
from bootstrap.state.rollout_steps import Step
from bootstrap.state.survey import Survey
from bootstrap.upgrade import downloads, upgrade_load, upgrade_preview
from bootstrap.upgrade.addon_upgrade import AddonUpgrade
from bootstrap.upgrade.change import UpgradeChange
from bootstrap.upgrade.offline_bundle import BundleDelivery
from bootstrap.upgrade.plan import certificates, version_skew
from bootstrap.upgrade.plan.options import UpgradeOptions
from bootstrap.upgrade.plan.planner import make_upgrade_plan
from bootstrap.upgrade.plan.upgrade_plan import KUBERNETES_UPGRADE, NodeUpgrade, UpgradePlan


def upgrade(
    run: Run, options: UpgradeOptions, policy: DrainPolicy, confirm: Callable[[Outcome], None]
) -> Outcome:
    refuse_blockers(run)
    survey = _look(run, options)
    # max_absent is off here. `upgrade` checks that limit itself, because it also counts cordoned nodes as absent.
    cluster_plan = plan_for(run, survey, PlanOptions(max_absent=None, for_rollout=UPGRADE, addons=True))
    plan = make_upgrade_plan(survey, cluster_plan, options)
    certificates.refuse_expiry_under_lock(survey, plan, options.when_idle, policy)
    with contextlib.closing(run.open_api(survey.serving, RESTART_SECONDS)) as api:
        outcome = _outcome(survey, plan)
        addons = AddonUpgrade(run, api, survey, cluster_plan, options)
        outcome.addons = addons.left()
        bundle = BundleDelivery(survey, cluster_plan.bundle, plan, bool(addons.due))
        outcome.warnings += bundle.check_reach()
        left_tainted = idle_marks.tainted(survey.view["nodes"] if survey.view else {})
        if not (plan.nodes or plan.forget or plan.lost or addons.due or bundle.work.hosts or left_tainted):
            return outcome
        if left_tainted:
            outcome.warnings.append(
                f"An earlier run left the taint {idle_marks.TAINT} on {name_hosts(sorted(left_tainted))}. "
                "This run removes it."
            )
        present = occupants(survey, api, [node.host for node in plan.nodes.values()])
        shown = upgrade_preview.shown(outcome, survey, plan, present, policy, options.when_idle)
        confirm(dataclasses.replace(bundle.added_to(shown), addons=addons.shown(policy)))
        with run.locked(survey) as lock:
            if options.gate == "load":
                upgrade_load.require_node_to_measure(list(plan.nodes.values()))
            undelivered = bundle.deliver(run, outcome)
            with delivery.after_delivery(bundle.work):
                plan = _leave_out(undelivered, plan, outcome)
                # The load checks' images may be new in the bundle, so they are pulled after the delivery.
                if options.gate == "load":
                    upgrade_load.prepare(run, survey, list(plan.nodes.values()))
                plan = _leave_out(downloads.download_and_compile(run, plan), plan, outcome)
                addons.wait_for_jobs(policy)
            _keep_adopted_settings(survey, api)
            _snapshot_etcd(run, survey, plan, outcome)
            _tidy_records(survey, plan, ClusterStore(api))
            idle_marks.set_taint(api, left_tainted, False)
            if not addons.apply(policy, outcome):
                for name, node in plan.nodes.items():
                    outcome.hosts[name].pending[:0] = node.changes
                return bundle.added_to(outcome)
            plan = addons.without_current_nodes(plan)
            _roll_out(run, survey, api, lock, plan, options, policy, outcome)
            if not outcome.interrupted:
                addons.follow_kubernetes(plan, outcome)
    return bundle.added_to(outcome)


def _look(run: Run, options: UpgradeOptions) -> Survey:
    survey = run.look_when_free(False)
    if _wait_for_reboots(run, survey):
        survey = run.look_when_free(False)
    if not survey.view:
        raise Refused(*cluster_checks.without_api(survey))
    # `upgrade` skips hosts that have not joined. `cluster` joins them.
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
    """Waits for hosts that a killed upgrade may have left rebooting. Returns whether there were any."""
    away = [
        host
        for host in run.inventory.hosts.values()
        if host.name not in survey.probes
        and (record := survey.unfinished_record(host))
        and record.state.touched
        and record.command == UPGRADE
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
                what="the host to answer on SSH",
                hosts=[host.name],
                exact=True,
            ),
        )
    return bool(away)


def _outcome(survey: Survey, plan: UpgradePlan) -> Outcome:
    """Returns the result as it stands before any change: what stays pending, and which hosts are set aside."""
    hosts = {name: HostOutcome(pending=left) for name, left in plan.left.items()}
    hosts |= {name: HostOutcome() for name in parked.selected(survey)}
    for name, problem in plan.set_aside.items():
        hosts[name] = HostOutcome(pending=plan.left.get(name, []), error=problem.detail, set_aside=True)
    return Outcome({name: hosts[name] for name in survey.inventory.hosts if name in hosts}, plan.warnings)


def _leave_out(problems: Mapping[str, Problem], plan: UpgradePlan, outcome: Outcome) -> UpgradePlan:
    """Reports the hosts in `problems` as set aside, and returns the plan without them."""
    for name, problem in problems.items():
        changes = plan.nodes[name].changes if name in plan.nodes else []
        earlier = outcome.hosts.get(name, HostOutcome())
        error = " ".join(filter(None, [earlier.error, problem.detail]))
        outcome.hosts[name] = HostOutcome(pending=[*changes, *earlier.pending], error=error, set_aside=True)
    return plan.without_hosts(problems)


def _keep_adopted_settings(survey: Survey, api: ControlPlanes) -> None:
    if adopted := adoption.to_store(survey):
        api.call(cluster_records.update, cluster_records.ADOPTED, adopted)


def _snapshot_etcd(run: Run, survey: Survey, plan: UpgradePlan, outcome: Outcome) -> None:
    if plan.needs_snapshot:
        run.phase("Taking a snapshot of etcd")
        # A control plane that was set aside in its download may hang, or have no room for the snapshot.
        set_aside = {name for name, result in outcome.hosts.items() if result.set_aside}
        host = min(survey.serving, key=lambda each: each.name in set_aside)
        path = run.fleet.call(host, 900, etcd.snapshot)
        outcome.warnings.append(f"An etcd snapshot from before the upgrade is on {host.name}: {path}")


def _tidy_records(survey: Survey, plan: UpgradePlan, store: Store) -> None:
    for node_name in plan.lost:
        record = survey.rollout_records[node_name]
        reason = "An upgrade was interrupted on it, and the next run could not finish that."
        stuck = dataclasses.replace(record.state, step=Step.STUCK, reason=reason)
        store.save(node_name, dataclasses.replace(record, state=stuck))
    for node_name in plan.forget:
        store.remove(node_name)


def _roll_out(
    run: Run,
    survey: Survey,
    api: ControlPlanes,
    lock: RunLock,
    plan: UpgradePlan,
    options: UpgradeOptions,
    policy: DrainPolicy,
    outcome: Outcome,
) -> None:
    budgets, when_idle = options.budgets, options.when_idle
    hosts = [node.host for node in plan.nodes.values()]
    run.phase(f"Upgrading {name_hosts(list(plan.nodes))}{' between jobs' if when_idle else ''}")
    job_watch = BetweenJobsScheduler(run, survey, api, policy, when_idle, hosts) if when_idle else None
    scheduler = job_watch or KubernetesScheduler(run, survey, api, policy)
    change = UpgradeChange(run, survey, api, lock, scheduler, plan, budgets.max_failures)
    driver = Driver(
        run, change, scheduler, ClusterStore(api), budgets, plan.upgrades_kubernetes, job_watch=job_watch
    )
    driver.add(
        [(node.host, _target(node)) for node in plan.nodes.values()],
        {name: node.earlier for name, node in plan.nodes.items() if node.earlier},
    )
    with job_watch.steering() if job_watch else contextlib.nullcontext():
        roll_out(driver, {name: node.changes for name, node in plan.nodes.items()}, outcome, UPGRADE)


def _target(node: NodeUpgrade) -> Target:
    host = node.host
    return Target(
        host.name,
        # Nodes are grouped by pool and by the change that they get. Each group gets its own canary, because a
        # successful upgrade says nothing about a different change.
        pool=repr((host.pools[:1], list(node.parts), host.settings["nvidia_driver_version"])),
        rack=host.settings["rack"],
        control_plane=host.control_plane,
        reversible=node.is_reversible,
    )
