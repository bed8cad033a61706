"""`reboot`: drains and reboots the hosts that --limit names, a few at a time.

reboot_change.py has the steps for each node.
"""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import replace

from bootstrap.adapters.control_planes import RESTART_SECONDS, ControlPlanes
from bootstrap.errors import Refused, name_hosts
from bootstrap.host.api import cluster_records
from bootstrap.maintenance.core import rollout_rules
from bootstrap.maintenance.core.drain import DrainPolicy
from bootstrap.maintenance.core.order import Target
from bootstrap.maintenance.core.rollout_rules import Budgets
from bootstrap.maintenance.driver import Driver
from bootstrap.maintenance.etcd_guard import quorum_obstacle
from bootstrap.maintenance.report import roll_out
from bootstrap.maintenance.scheduler import KubernetesScheduler, occupants
from bootstrap.maintenance.store import ClusterStore
from bootstrap.model import Host
from bootstrap.outcome import HostOutcome, Outcome
from bootstrap.repair.command import usable
from bootstrap.repair.reboot_change import RebootChange
from bootstrap.run import Run, refuse_blockers
from bootstrap.state import parked
from bootstrap.state.rollout_record import REBOOT
from bootstrap.state.survey import Survey

# For this long after an unfinished run has rebooted a host, the same command skips that host.
_DONE_COUNTS_FOR_SECONDS = 86400
_CHANGES = ["reboot it"]


def reboot(run: Run, budgets: Budgets, policy: DrainPolicy, confirm: Callable[[Outcome], None]) -> Outcome:
    refuse_blockers(run)
    survey = usable(run.look_when_free(False))
    if problems := rollout_rules.left_by_another(survey, REBOOT):
        raise Refused(*problems)
    with contextlib.closing(run.open_api(survey.serving, RESTART_SECONDS)) as api:
        rebooted = api.call(cluster_records.load, cluster_records.REBOOTED)
        outcome, hosts = _plan(survey, api, rebooted)
        if hosts:
            present = occupants(survey, api, hosts)
            shown = {
                host.name: HostOutcome(_CHANGES, disturbs=["is drained", *present[host.name].preview(policy)])
                for host in hosts
            }
            confirm(replace(outcome, hosts=outcome.hosts | shown))
            _roll_out(run, survey, api, hosts, budgets, policy, outcome)
        if any(host.error or host.pending for host in outcome.hosts.values()):
            return outcome
        # No selected host is left to reboot. Delete the cluster's notes of their reboots, so that running the same
        # command again reboots them again.
        done = dict.fromkeys(run.inventory.hosts[name].node_name for name in outcome.hosts)
        if hosts or rebooted:
            api.call(cluster_records.update, cluster_records.REBOOTED, done)
    return outcome


def _plan(survey: Survey, api: ControlPlanes, rebooted: Mapping[str, str]) -> tuple[Outcome, list[Host]]:
    """Returns the result as it stands before any reboot, and the hosts to reboot."""
    outcome, hosts, done = Outcome({}, pending_for=REBOOT), [], []
    for host in survey.inventory.hosts.values():
        if host.name not in survey.inventory.selected:
            continue
        outcome.hosts[host.name] = HostOutcome()
        node, record = survey.node(host), survey.rollout_record(host)
        age = survey.observation.time - float(rebooted.get(host.node_name, 0))
        # The skip label does not hold back a node that a killed run left unfinished.
        skips = node and rollout_rules.is_skipped(node) and not survey.unfinished_record(host)
        if record and record.command == REBOOT and not skips and not rollout_rules.is_accepted(survey, host):
            hosts.append(host)
        elif host.name in parked.hosts(survey):
            continue
        elif age < _DONE_COUNTS_FOR_SECONDS:
            done.append(host.name)
        elif node and rollout_rules.is_skipped(node):
            outcome.warnings.append(rollout_rules.skip_warning(host))
        elif reason := _reason_to_set_aside(survey, api, host):
            outcome.hosts[host.name] = HostOutcome(error=reason, set_aside=True)
        else:
            hosts.append(host)
    # A stuck control plane that this run retries blocks the others only until it has passed the gate.
    retried = {host.name for host in hosts}
    stuck = {
        name: record
        for name, record in rollout_rules.stuck_control_planes(survey).items()
        if name not in retried
    }
    for host in list(hosts):
        is_begun = survey.rollout_record(host) and not rollout_rules.is_accepted(survey, host)
        if not is_begun and (problem := rollout_rules.blocked_by_stuck(host, stuck)):
            hosts.remove(host)
            outcome.hosts[host.name] = HostOutcome(error=problem.detail, set_aside=True)
    outcome.warnings += parked.warnings(parked.selected(survey))
    if done:
        outcome.warnings.append(f"An unfinished run has already rebooted {name_hosts(done)}.")
    return outcome, hosts


def _reason_to_set_aside(survey: Survey, api: ControlPlanes, host: Host) -> str:
    if absence := survey.observation.absent.get(host.name):
        return absence.problem.detail
    if (record := survey.rollout_record(host)) and not rollout_rules.is_accepted(survey, host):
        return rollout_rules.unfinished(host, record).detail
    if not rollout_rules.is_up(survey, host):
        return "Its node is not Ready, so it cannot be drained. Run `bootstrap repair`."
    return quorum_obstacle(survey, api, host) if host.control_plane else ""


def _roll_out(
    run: Run,
    survey: Survey,
    api: ControlPlanes,
    hosts: list[Host],
    budgets: Budgets,
    policy: DrainPolicy,
    outcome: Outcome,
) -> None:
    run.phase(f"Rebooting {name_hosts([host.name for host in hosts])}")
    with run.locked(survey) as lock:
        store, earlier = ClusterStore(api), {}
        for host in hosts:
            if rollout_rules.is_accepted(survey, host):
                store.dismiss(host.node_name)
            elif record := survey.rollout_record(host):
                earlier[host.name] = record
        scheduler = KubernetesScheduler(run, survey, api, policy)
        driver = Driver(run, RebootChange(run, survey, api), scheduler, store, budgets)
        driver.add([(host, _target(host)) for host in hosts], earlier)
        with lock.excusing(hosts):
            roll_out(driver, {host.name: _CHANGES for host in hosts}, outcome, REBOOT)


def _target(host: Host) -> Target:
    # Hosts are grouped by pool, and each pool's first host is a canary. Its reboot shows whether the pool's hosts still
    # boot, for example after an unattended kernel update.
    return Target(
        host.name, repr(host.pools[:1]), host.settings["rack"], host.control_plane, reversible=False
    )
