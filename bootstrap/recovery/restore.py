"""`restore`: rebuild the control plane from a backup.

One control plane, the seed, gets the backup's etcd data and keys. The other control planes then join the seed.
"""

import base64
import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from bootstrap.adapters import role_sources
from bootstrap.adapters.control_planes import ControlPlanes
from bootstrap.cluster import packages
from bootstrap.cluster.phases import apply_plan
from bootstrap.cluster.plan.role_work import may_reboot, needs_cluster
from bootstrap.cluster.plan.types import PlanOptions
from bootstrap.cluster.planning import plan_for
from bootstrap.errors import Failed, Problem, Refused
from bootstrap.health import pod_check, readiness
from bootstrap.host.api import cluster_view, heartbeats
from bootstrap.host.kubernetes import etcd, etcd_image, images, membership, restoration, teardown
from bootstrap.maintenance import repair_records
from bootstrap.model import Host
from bootstrap.offline import delivery
from bootstrap.outcome import HostOutcome, Outcome
from bootstrap.recovery import parked_nodes
from bootstrap.recovery.backup_file import BackupFile
from bootstrap.recovery.plan.restore_plan import GHOST_ADVICE, RestorePlan, make_restore_plan, once_seeded
from bootstrap.run import Run, refuse_blockers
from bootstrap.state import parked
from bootstrap.state.requests import data_folders
from bootstrap.state.survey import Survey

_CLEAR_SECONDS = 1800
_WORKER_SECONDS = 120


def restore(
    run: Run,
    file: BackupFile,
    roll_back: bool,
    accept_host_keys: Sequence[str],
    confirm: Callable[[Outcome], None],
) -> Outcome:
    refuse_blockers(run)
    run.journal.keep_secret(file.backup["keys"].values())
    survey = run.look_when_free(True, accept_host_keys)
    plan = make_restore_plan(survey, role_sources.catalog(), file.backup, roll_back)
    bundle = delivery.plan_delivery(survey, run.inventory.selected)
    confirm(_shown(survey, plan, file))
    outcome = _initial_outcome(survey, plan)
    with run.locked(survey, majority=False) as lock:
        needs = [host_plan for host_plan in plan.rebuilt if host_plan.needs_packages]
        work = [
            (host_plan.host, {**host_plan.variables, "bootstrap_package_roles": host_plan.needs_packages})
            for host_plan in needs
        ]
        delivery.deliver(run, bundle)
        with delivery.after_delivery(bundle):
            packages.require(run, "available", work)
            _check_etcd_image(run, survey, plan)
        with lock.excusing([host_plan.host for host_plan in plan.rebuilt if may_reboot(host_plan)]):
            if plan.rebuilt:
                _upload(run, plan.seed, file)
                _clear(run, plan, file, outcome)
                _seed(run, plan, file, outcome)
            if not outcome.hosts[plan.seed.name].error:
                try:
                    _rejoin_nodes(run, survey, plan.seed, outcome)
                except Refused as refusal:
                    # `Refused` would tell the operator that nothing was changed, so raise `Failed` instead.
                    step = "The data is restored. Fix the above, and run this again."
                    raise Failed(*refusal.problems, step) from None
    return outcome


def _initial_outcome(survey: Survey, plan: RestorePlan) -> Outcome:
    hosts = {name: HostOutcome() for name in survey.inventory.hosts}
    for name, absence in survey.observation.absent.items():
        is_control_plane = survey.inventory.hosts[name].control_plane
        error = f"{absence.problem.found} {GHOST_ADVICE}" if is_control_plane else absence.problem.detail
        hosts[name] = HostOutcome(error=error, set_aside=True)
    return Outcome(hosts, list(plan.warnings))


def _shown(survey: Survey, plan: RestorePlan, file: BackupFile) -> Outcome:
    shown = _initial_outcome(survey, plan)
    if not plan.rebuilt:
        shown.hosts[plan.seed.name].changes.append("finish the restore, whose data it already serves")
    for host_plan in plan.rebuilt:
        host = shown.hosts[host_plan.host.name]
        if host_plan.host in plan.cleared:
            host.changes.append("stop all its pods; move its etcd data aside; erase the pods' local volumes")
            if busy := survey.probe(host_plan.host)["gpu_processes"]:
                host.disturbs.append(f"it has GPU work, which ends if it is in a pod: {', '.join(busy[:5])}")
        host.changes += [f"{role}: {'; '.join(reasons)}" for role, reasons in host_plan.roles.items()]
        restores = f"restore etcd and the keys as of {file.backup['taken']}"
        host.changes.append(restores if host_plan.host == plan.seed else "join the restored cluster")
    return shown


def _check_etcd_image(run: Run, survey: Survey, plan: RestorePlan) -> None:
    """Raises `Refused` if the etcd image cannot be pulled, or cannot restore a snapshot.

    The image is tried on the control planes that the restore is about to stop, until one gives an answer. The check is
    skipped only if containerd answers on none of them: the restore fixes containerd.
    """
    problems = []
    for host in filter(survey.is_member, plan.cleared):
        run.phase(f"Checking on {host.name} that the etcd image can restore a snapshot")
        variables = next(each.variables for each in plan.rebuilt if each.host.name == host.name)
        try:
            objection = run.fleet.call(
                host, membership.KUBEADM_SECONDS, etcd_image.objection, [images.configuration(variables)]
            )
        except Failed as error:
            if run.fleet.call(host, 60, etcd_image.containerd_answers):
                step = "Fix the registry, or the image's name in the inventory, and run this again."
                problems.append(Problem(f"The etcd image cannot be tried: {error.found}", step, (host.name,)))
            run.journal.write(host.name, f"the etcd image could not be tried: {error.found}")
            continue
        if objection:
            raise Refused(Problem(objection, etcd_image.ADVICE))
        return
    if problems:
        raise Refused(*problems)


def _upload(run: Run, seed: Host, file: BackupFile) -> None:
    """Sends the backup to `seed`, the control plane on which etcd is restored.

    This runs before anything is stopped, in case of a full disk or a slow link.
    """
    run.phase(f"Sending {file.size / 2**20:.0f} MiB to {seed.name}")
    with contextlib.closing(run.fleet.connect(seed)) as session:
        try:
            offset = 0
            for chunk in file.snapshot():
                run.check_running()
                session.call(300, restoration.receive, offset, base64.b64encode(chunk).decode())
                offset += len(chunk)
            keys, revision = file.backup["keys"], file.backup["revision"]
            session.call(900, restoration.stage, file.sha256, keys, revision, seed.settings["etcd_data_dir"])
        except Failed:
            with contextlib.suppress(Failed):
                session.call(60, restoration.unstage)
            raise


def _clear(run: Run, plan: RestorePlan, file: BackupFile, outcome: Outcome) -> None:
    """Stops and resets the old control planes.

    Any failure ends the run, because the old cluster must not keep running beside the restored one.
    """
    hosts = [host_plan.host for host_plan in plan.rebuilt]
    run.fleet.each(hosts, lambda host: run.fleet.call(host, 60, restoration.begin, file.backup["id"]))

    def clear(host: Host) -> None:
        kept = run.fleet.call(host, _CLEAR_SECONDS, restoration.clear, data_folders(host))
        change = "stop its pods" + (f", and move its etcd data to {kept}" if kept else "")
        outcome.hosts[host.name].changes.append(change)
        run.journal.write(host.name, change)
        if kept:
            outcome.warnings.append(f"{host.name}: Its old etcd data stays in {kept} until you delete it.")

    if plan.cleared:
        run.check_running()
        run.phase("Stopping the old control plane")
        run.fleet.each(plan.cleared, clear)


def _seed(run: Run, plan: RestorePlan, file: BackupFile, outcome: Outcome) -> None:
    """Restores etcd and the keys on one control plane, the seed. The same play prepares the others to join."""
    run.check_running()
    run.phase(f"Restoring etcd and the keys on {plan.seed.name}")
    work = []
    for host_plan in plan.rebuilt:
        is_seed = host_plan.host == plan.seed
        variables = {
            **host_plan.variables,
            "bootstrap_roles": [role for role in host_plan.roles if is_seed or not needs_cluster(role)],
            "bootstrap_package_roles": host_plan.installs_together,
            "bootstrap_init": is_seed,
        }
        if variables["bootstrap_roles"]:
            work.append((host_plan.host, variables))
    for name, effects in run.ansible.play("converge.yml", work).items():
        outcome.hosts[name].record(effects)
        run.progress.idle(name)
    run.check_running()
    if not outcome.hosts[plan.seed.name].error:
        outcome.hosts[plan.seed.name].changes.append(
            f"restore etcd and the keys as of {file.backup['taken']}"
        )


def _rejoin_nodes(run: Run, before: Survey, seed: Host, outcome: Outcome) -> None:
    """Joins the other control planes to the restored one, `seed`.

    Then waits for the workers, and tests a pod on each.
    """
    with contextlib.closing(run.open_api([seed], 180)) as api:
        old_beats = api.call(heartbeats.latest)
        nodes = api.call(cluster_view.nodes)
        joined = {member["name"] for member in api.call(etcd.members) if member["voting"]}
        away = [
            name
            for name, node in nodes.items()
            if "node-role.kubernetes.io/control-plane" in node["labels"] and name not in joined
        ]
        api.call(restoration.mark_away, away)
        parked_nodes.mark_again(run, api, before)
        survey = _join(run, outcome)
        # A parked host was set aside as unreachable before the restored cluster could say that it is parked.
        outcome.hosts |= {name: HostOutcome() for name in parked.hosts(survey) - before.probes.keys()}
        workers = [h for h in before.members if not h.control_plane and not outcome.hosts[h.name].error]
        repair_records.recover_histories(run, api, before.answered)
        _wait_for_workers(run, api, workers, old_beats, outcome)
        # Skip the workers that had to register again, because `_join` has just verified them.
        known = [h for h in workers if h.name not in survey.inventory.selected]
        _check_pods(run, api, [h for h in known if not outcome.hosts[h.name].error], outcome)
    if not any(outcome.hosts[host.name].result == "failed" for host in survey.control_planes):
        run.fleet.call(seed, 60, teardown.forget_restore)


def _join(run: Run, outcome: Outcome) -> Survey:
    survey = once_seeded(run.look(preflight=True))
    plan = plan_for(run, survey, PlanOptions())
    if plan.api_down:
        raise Failed(*plan.api_down, "The restored API did not stay up. Run this again.")
    # Keep each control plane's old Node, for its labels, although a join normally deletes it. The exception is a host
    # whose earlier join was killed, because its kubelet may still be reporting the old Node as Ready.
    plan = plan.with_hosts(
        replace(each, stale_node=False) for each in plan.hosts.values() if not each.erases_attempt
    )
    delivery.deliver(run, plan.bundle)
    applied = apply_plan(run, survey, plan)
    for name, later in applied.hosts.items():
        later.changes[:0] = outcome.hosts[name].changes
        outcome.hosts[name] = later
    outcome.warnings += applied.warnings
    outcome.error = applied.error
    return survey


def _wait_for_workers(
    run: Run, api: ControlPlanes, workers: list[Host], old_beats: Mapping[str, str], outcome: Outcome
) -> None:
    faults: dict[str, str] = {}

    def all_serve() -> bool:
        beats, nodes = api.call(heartbeats.latest), api.call(cluster_view.nodes)
        faults.clear()
        for host in workers:
            if beats.get(host.node_name) == old_beats.get(host.node_name):
                faults[host.name] = "Its kubelet has not reported to the restored cluster."
            elif fault := readiness.node_fault(host, nodes.get(host.node_name)):
                faults[host.name] = fault
        return not faults

    if workers:
        run.phase("Waiting for the workers")
        run.wait_until(
            all_serve, _WORKER_SECONDS, 2, what="the node to reach the restored cluster", hosts=faults
        )
    for name, fault in faults.items():
        problem = Problem(
            fault, "Read `journalctl -u kubelet` there; `bootstrap cluster` starts a stopped kubelet."
        )
        outcome.hosts[name].error, outcome.hosts[name].set_aside = problem.detail, True


def _check_pods(run: Run, api: ControlPlanes, workers: list[Host], outcome: Outcome) -> None:
    """Checks that each worker can run a pod. The backup may give a worker a different pod CIDR than it last used."""
    if workers:
        run.phase("Checking that the workers can run pods")
    for name, fault in pod_check.check(run, api, workers, pod_check.RUNNING_NODE_SECONDS).items():
        outcome.hosts[name].error, outcome.hosts[name].set_aside = run.journal.scrub(fault), True
