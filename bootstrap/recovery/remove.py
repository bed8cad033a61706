"""`remove`: take nodes out of the cluster, alive or dead.

The Node object is deleted last, so that a run which was killed finds its remaining work again.
"""

import contextlib
from collections.abc import Callable, Mapping, Sequence

from bootstrap.adapters import role_sources
from bootstrap.adapters.control_planes import ControlPlanes
from bootstrap.errors import Failed
from bootstrap.host.api import heartbeats, kube, node_edits, node_records, rollout_records
from bootstrap.host.api.local_volumes import LocalVolume
from bootstrap.host.kubernetes import etcd
from bootstrap.load import recorded
from bootstrap.maintenance import stored_data
from bootstrap.maintenance.core.drain import DrainPolicy
from bootstrap.maintenance.core.order import Target
from bootstrap.maintenance.core.rollout_rules import Budgets
from bootstrap.maintenance.driver import Driver
from bootstrap.maintenance.report import report_errors
from bootstrap.maintenance.scheduler import KubernetesScheduler, occupants
from bootstrap.model import Host
from bootstrap.outcome import HostOutcome, Outcome
from bootstrap.recovery.plan import remove_plan
from bootstrap.recovery.plan.remove_plan import Removal, RemovePlan
from bootstrap.recovery.remove_change import NoStore, RemoveChange
from bootstrap.recovery.remove_guards import RemoveGuards
from bootstrap.run import Run
from bootstrap.state.rollout_steps import Step
from bootstrap.state.share import Share
from bootstrap.state.survey import Survey

# How long to listen for a kubelet's heartbeat before its node counts as dead. This is long enough for two heartbeats.
_HEARTBEAT_SECONDS = 22


def remove(
    run: Run,
    names: Sequence[str],
    policy: DrainPolicy,
    accept_host_keys: Sequence[str],
    erase_local_volumes: bool,
    confirm: Callable[[Outcome], None],
) -> Outcome:
    survey = run.look_when_free(False, accept_host_keys)
    hosts = remove_plan.resolve(survey, names)
    plan = remove_plan.make_remove_plan(
        survey, hosts, _nodes_with_heartbeat(run, survey, hosts), policy.evict_jobs
    )
    outcome = Outcome({host.name: HostOutcome() for host in (*hosts, *plan.balancers)}, list(plan.warnings))
    removed = plan.removals
    with contextlib.closing(run.open_api(plan.serving)) as api:
        guards = RemoveGuards(survey, api, plan, erase_local_volumes)
        if plan.balancers or any(removal.changes for removal in plan.removals):
            confirm(_shown(survey, api, plan, policy, guards.volumes))
            with run.locked(survey):
                removed = _drain_and_reset(run, survey, api, plan, guards, policy, outcome)
                if not plan.balancers or _update_balancers(run, survey, api, outcome):
                    for removal in removed:
                        _delete_node(run, survey, api, removal, outcome.hosts[removal.host.name])
    for removal in removed:
        if not outcome.hosts[removal.host.name].error:
            outcome.warnings += remove_plan.afterword(survey, removal)
    return outcome


def _nodes_with_heartbeat(run: Run, survey: Survey, hosts: Sequence[Host]) -> set[str]:
    """Returns the nodes whose kubelets still send heartbeats, although their hosts are unreachable or not joined.

    A Node's status is not enough, because a Node stays Ready for a minute after its host has died.
    """
    unsure = {
        host.node_name
        for host in hosts
        if not survey.is_member(host) and (node := survey.node(host)) and node["reporting"]
    }
    if not unsure:
        return set()
    run.phase("Checking for kubelet heartbeats from unreachable nodes")
    with contextlib.closing(run.open_api(survey.serving)) as api:
        first = api.call(heartbeats.latest)

        def heard() -> set[str]:
            latest = api.call(heartbeats.latest)
            return {name for name in unsure if latest.get(name) != first.get(name)}

        run.wait_until(
            lambda: heard() == unsure, _HEARTBEAT_SECONDS, 1, what="a kubelet's heartbeat", hosts=unsure
        )
        return heard()


def _shown(
    survey: Survey,
    api: ControlPlanes,
    plan: RemovePlan,
    policy: DrainPolicy,
    volumes: Mapping[str, list[LocalVolume]],
) -> Outcome:
    hosts = {removal.host.name: HostOutcome(removal.changes) for removal in plan.removals}
    for host in plan.balancers:
        hosts[host.name] = HostOutcome(["reload its load balancer without the removed control planes"])
    with_pods = [removal.host for removal in plan.removals if removal.running and removal.node]
    for name, present in occupants(survey, api, with_pods).items():
        hosts[name].disturbs = present.preview(policy)
    for name, lost in volumes.items():
        if lost:
            hosts[name].disturbs.append(f"The cluster loses the local volumes {stored_data.names(lost)}.")
    return Outcome(hosts, plan.warnings)


def _drain_and_reset(
    run: Run,
    survey: Survey,
    api: ControlPlanes,
    plan: RemovePlan,
    guards: RemoveGuards,
    policy: DrainPolicy,
    outcome: Outcome,
) -> list[Removal]:
    """Drains the nodes, removes their etcd members and resets their hosts, as planned for each.

    Returns the removals that succeeded. Their Node objects are not deleted yet.
    """
    run.phase("Draining and removing")
    change = RemoveChange(run, survey, api, plan, guards, policy, outcome)
    # The operator has named every node to remove, so there is no limit on how many nodes may be drained at once, be
    # absent or fail.
    count = len(plan.removals)
    budgets = Budgets(Share(count), max_absent=None, max_failures=count)
    driver = Driver(run, change, KubernetesScheduler(run, survey, api, policy), NoStore(), budgets)
    driver.add([(removal.host, _target(removal)) for removal in plan.removals])
    with run.able_to_wind_down():
        change.cordon_all()
    rollout = driver.run_to_end()
    for name in rollout.not_reached:
        change.give_back(name)
    report_errors(outcome, rollout, "Fix that, and run this again.")
    outcome.interrupted = driver.is_interrupted()
    done = {name for name, state in rollout.states.items() if state.step is Step.DONE}
    return [removal for removal in plan.removals if removal.host.name in done]


def _target(removal: Removal) -> Target:
    return Target(
        removal.host.name,
        pool=None,
        control_plane=removal.host.control_plane or bool(removal.members),
        reversible=False,
        # Dead nodes are queued first. A host with an etcd member counts as dead if that member is unhealthy, because
        # removing a dead etcd member raises the proportion of healthy members.
        dead=not (
            any(member["healthy"] for member in removal.members) if removal.members else removal.running
        ),
    )


def _update_balancers(run: Run, survey: Survey, api: ControlPlanes, outcome: Outcome) -> bool:
    members = api.call(etcd.members)
    work = [
        (host, remove_plan.balancer_variables(survey, role_sources.catalog(), host, members))
        for host in remove_plan.stale_balancers(survey, members)
    ]
    run.check_running()
    for name, effects in run.ansible.play("converge.yml", work).items():
        outcome.hosts.setdefault(name, HostOutcome()).record(effects)
        run.progress.idle(name)
    address = survey.api_address
    if any(outcome.hosts[host.name].error for host, _ in work):
        outcome.error = "A load balancer keeps its old entries. Fix it, and run this again."
    elif not run.wait_until(
        lambda: api.call(kube.is_ready, address), 45, what=f"the API to answer at {address}"
    ):
        outcome.error = f"The API does not answer at {address}. Check the load balancer."
    return not outcome.error


def _delete_node(run: Run, survey: Survey, api: ControlPlanes, removal: Removal, result: HostOutcome) -> None:
    host = removal.host
    run.check_running()
    try:
        if removal.has_record:
            api.call(rollout_records.remove, host.node_name)
            result.changes.append("delete its rollout record")
        if survey.former_node(host):
            api.call(node_records.remove, node_records.FORMER_NODE, host.node_name)
        for kind in (node_records.REPAIRS, recorded.KIND) if removal.node or removal.has_record else ():
            api.call(node_records.remove, kind, host.node_name)
        if removal.node:
            api.call(node_edits.delete, host.node_name)
            result.changes.append("delete its Node")
            run.journal.write(host.name, "delete its Node")
    except Failed as error:
        result.error = error.detail_for(host.name)
        run.journal.write(host.name, str(error))
