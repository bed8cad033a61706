"""Carries out a plan. A host that fails drops out, and the others go on."""

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import Any, cast

from bootstrap.adapters.control_planes import ControlPlanes
from bootstrap.checks import health
from bootstrap.errors import Failed, Problem
from bootstrap.host import (
    cluster_records,
    cluster_view,
    credentials,
    etcd,
    images,
    kube,
    membership,
    node_belongings,
    node_edits,
    node_records,
    units,
)
from bootstrap.host.probe import Probe
from bootstrap.model import Host
from bootstrap.operations import pod_check, verify
from bootstrap.operations.addon_steps import AddonSteps
from bootstrap.operations.plan import as_outcome
from bootstrap.operations.run import Outcome, Run
from bootstrap.operations.stragglers import Stragglers
from bootstrap.plan import adoption, fabric, gpu, hardware, planner, saved_marks
from bootstrap.plan.requests import data_folders
from bootstrap.plan.role_work import HELM, ROLES
from bootstrap.plan.survey import UNVERIFIED, Survey
from bootstrap.plan.types import INHERITANCE, HostPlan, Plan

_MEND_SECONDS = 1000


class Application:
    def __init__(self, run: Run, survey: Survey, plan: Plan, stragglers: Stragglers | None = None) -> None:
        """Without `stragglers`, every host is waited for."""
        self.run = run
        self._stragglers = stragglers
        self._behind = stragglers.names if stragglers else set()
        self.survey = survey
        self.plan = plan
        self.outcome = as_outcome(plan)
        self._hardware_warnings = dict(plan.hardware_warnings)
        provisional = hardware.grouped_warnings(plan.hardware_warnings)
        self.outcome.warnings = [warning for warning in plan.warnings if warning not in provisional]
        for each in (*self.outcome.hosts.values(), *self.outcome.addons.values()):
            each.changes = []
        self.founder = next((its for its in plan.hosts.values() if its.enters_by == "init"), None)
        self.api = ControlPlanes(run.fleet, [self.founder.host] if self.founder else plan.serving)
        self._issued_token = False
        self._formed = threading.Event()
        self._has_cluster = not self.founder
        self._helm_errors: dict[str, str] = {}

    def apply(self) -> Outcome:
        everyone = self._going(self.plan.hosts.values())
        mending = [its.host for its in everyone if its.adopt or its.start_units or its.register]
        with contextlib.closing(self.api):
            if self.plan.has_changes and (adopted := adoption.to_store(self.survey)):
                self.api.call(cluster_records.update, cluster_records.ADOPTED, adopted)
            if mending:
                self.run.phase("Mending")
                self.run.fleet.each(mending, self._mend)
            try:
                if any(its.roles for its in everyone):
                    self.run.phase("Setting up the hosts")
                    self._side_by_side(everyone)
            except BaseException:
                # The API may be why this failed. A token that stays expires, or the next run revokes it.
                self.api.patience = 0
                with contextlib.suppress(Failed):
                    self._revoke_tokens()
                raise
            # One that is behind may be joining. The plan that finishes it revokes what is left.
            if not self._behind:
                self._revoke_tokens()
            if self._has_cluster and not self.plan.api_down:
                self._add_runtime_class()
                self._bring_up(
                    [its for its in self._going(everyone) if its.changes or its.ran or its.unready]
                )
        self.outcome.warnings += hardware.grouped_warnings(self._hardware_warnings)
        for its in self._going(everyone):
            if its.host.name in self._helm_errors:
                self._fail(its.host, self._helm_errors[its.host.name])
            elif its.shortfalls:
                self._fail(its.host, hardware.short_problem(its.host, its.shortfalls).detail)
                self.outcome.hosts[its.host.name].set_aside = True
        return self.outcome

    def _revoke_tokens(self) -> None:
        if self._has_cluster and (self.plan.revoke_tokens or self.founder or self._issued_token):
            self.api.call(credentials.revoke)

    def _going(self, hosts: Iterable[HostPlan]) -> list[HostPlan]:
        return [
            its
            for its in hosts
            if not self.outcome.hosts[its.host.name].error and its.host.name not in self._behind
        ]

    def _done(self, host: Host, change: str) -> None:
        self.outcome.hosts[host.name].changes.append(change)
        self.run.journal.write(host.name, change)

    def _fail(self, host: Host, error: str) -> None:
        self.outcome.hosts[host.name].error = self.run.journal.scrub(error)
        self.run.journal.write(host.name, error)

    @contextlib.contextmanager
    def _on(self, host: Host) -> Iterator[None]:
        self.run.check_running()
        try:
            yield
        except Failed as error:
            own = error.problems[0].hosts == (host.name,)
            self._fail(host, error.problems[0].detail if own else str(error))

    def _mend(self, host: Host) -> None:
        its = self.plan.hosts[host.name]
        with self._on(host), contextlib.closing(self.run.fleet.connect(host)) as session:
            if its.adopt:
                node = {"name": host.node_name, "address": its.variables["ip"], **data_folders(host)}
                session.call(_MEND_SECONDS, membership.adopt, node, host.control_plane)
                self._done(host, "adopt the node as it is")
            for unit in its.start_units:
                session.call(_MEND_SECONDS, units.start, [unit])
                self._done(host, f"start {unit}")
            if its.register:
                session.call(_MEND_SECONDS, units.control, "restart", "kubelet.service")
                self._done(host, "restart the kubelet to register its deleted Node")

    def _side_by_side(self, everyone: list[HostPlan]) -> None:
        """The others prepare while the first control plane starts, and join as soon as it serves."""
        workers = [its for its in everyone if not its.host.control_plane]
        with ThreadPoolExecutor() as pool:
            lanes = [
                pool.submit(self._control_planes, [its for its in everyone if its.host.control_plane]),
                pool.submit(self._workers, [its for its in workers if its.enters_by]),
                pool.submit(self._workers, [its for its in workers if not its.enters_by]),
                *([pool.submit(self._found, self.founder)] if self.founder else []),
            ]
            try:
                for lane in wait(lanes, return_when=FIRST_EXCEPTION).done:
                    lane.result()
            except BaseException:
                self.run.stop.set()
                raise

    def _found(self, founder: HostPlan) -> None:
        try:
            self._converge([founder], _all_but_helm, {"bootstrap_init": True})
            self._has_cluster = bool(self._going([founder]))
        finally:
            self._formed.set()

    def _control_planes(self, hosts: list[HostPlan]) -> None:
        joining = [its for its in hosts if its.enters_by == "join"]
        try:
            # keepalived on the members must know of a newcomer before the newcomer's own starts.
            self._converge([its for its in hosts if not its.enters_by], _all_but_helm)
            self._converge(joining, _before_joining)
        finally:
            if not self.founder:
                self._formed.set()
        for its in self._going(joining):
            threading.Thread(target=self._pull_images, args=[its], daemon=True).start()
        self._formed.wait()
        # etcd admits one learner at a time, and none while a stale member is listed.
        self._clear_stale(joining)
        for its in joining:
            self._join([its])
        self._install_helm(hosts)

    def _pull_images(self, its: HostPlan) -> None:
        """While the host awaits its turn. kubeadm waits for this, pulls what is missing, and reports what fails."""
        configuration = images.configuration(its.variables)
        with contextlib.suppress(Failed):
            self.run.fleet.call(its.host, membership.KUBEADM_SECONDS, images.pull, [configuration])

    def _install_helm(self, hosts: list[HostPlan]) -> None:
        """Only add-ons need it, so a node that cannot get it still takes work."""
        needing = [its for its in self._going(hosts) if HELM in its.roles]
        if needing:
            self._converge(needing, lambda role: role == HELM)
        for its in needing:
            result = self.outcome.hosts[its.host.name]
            if result.error:
                self._helm_errors[its.host.name], result.error = result.error, None

    def _helm_hosts(self) -> list[Host]:
        going = self._going(self.plan.hosts.values())
        up = [*self.survey.serving, *(its.host for its in going)]
        had = {host.name for host in up if HELM in self.survey.probe(host)["receipts"]}
        usable = (had | {its.host.name for its in going if HELM in its.roles}) - self._helm_errors.keys()
        return [host for host in self.survey.control_planes if host.name in usable]

    def _workers(self, hosts: list[HostPlan]) -> None:
        self._converge(hosts, _before_joining)
        self._formed.wait()
        joining = [its for its in hosts if its.enters_by]
        self._clear_stale(joining)
        self._join(joining)
        self._converge([its for its in hosts if not its.enters_by], _from_joining)
        if self._stragglers and any(its.admit or its.roles for its in self._going(hosts)):
            self._stragglers.note_ready_worker()

    def _converge(
        self, hosts: list[HostPlan], include: Callable[[str], bool], extra: Mapping[str, Any] = {}
    ) -> None:
        self.run.check_running()
        work = [
            (
                its.host,
                {
                    **its.variables,
                    **extra,
                    "bootstrap_roles": roles,
                    "bootstrap_package_roles": list(filter(include, its.installs_together)),
                },
            )
            for its in self._going(hosts)
            if (roles := list(filter(include, its.roles)))
        ]
        joins = "bootstrap_credentials" in extra
        # etcd admits one member at a time, so a control plane's join is never left behind.
        if self._stragglers and not (joins and hosts[0].host.control_plane):
            finished = self._stragglers.play("converge.yml", work, joins)
        else:
            finished = self.run.ansible.play("converge.yml", work)
        for name, effects in finished.items():
            self.outcome.hosts[name].record(effects)
            self.run.progress.idle(name)

    def _clear_stale(self, hosts: list[HostPlan]) -> None:
        for its in self._going(hosts):
            with self._on(its.host):
                for member in its.stale_members:
                    self.api.call(etcd.remove_member, member["id"])
                    self._done(its.host, f"remove its stale etcd member {int(member['id']):x}")
                if its.stale_node:
                    self._save_marks(its.host)
                    self.api.call(node_edits.delete, its.host.node_name)
                    self._done(its.host, "delete its stale Node")

    def _save_marks(self, host: Host) -> None:
        """A record that is there already is of the last Node that served. The present one never got its marks."""
        if not self.survey.former_node(host):
            present = self.api.call(node_belongings.belongings, host.node_name)
            self.api.call(node_records.save, node_records.FORMER_NODE, host.node_name, dict(present))

    def _inherit_marks(self, host: Host) -> None:
        if saved := self.api.call(node_records.load, node_records.FORMER_NODE).get(host.node_name):
            present = self.api.call(node_belongings.belongings, host.node_name)
            edit = saved_marks.restoring(cast(node_belongings.Belongings, saved), present)
            self.api.call(node_edits.edit, host.node_name, edit)
            self.api.call(node_records.remove, node_records.FORMER_NODE, host.node_name)
            self._done(host, INHERITANCE)

    def _join(self, hosts: list[HostPlan]) -> None:
        hosts = self._going(hosts)
        if not self._has_cluster:
            assert self.founder
            for its in hosts:
                self._fail(
                    its.host,
                    f"It has not joined, since {self.founder.host.name} could not start the cluster.",
                )
        elif hosts:
            self.run.check_running()
            self._issued_token = True
            issued = self.api.call(credentials.issue, hosts[0].host.control_plane)
            self.run.journal.keep_secret([issued["token"], *issued["files"].values()])
            self._converge(hosts, _from_joining, {"bootstrap_credentials": issued})

    def _bring_up(self, hosts: list[HostPlan]) -> None:
        addons = AddonSteps(self.run, self.api, self.survey, self.plan, self._helm_hosts(), self.outcome)
        for name, fault in addons.pod_network([its.host for its in hosts if its.admit]).items():
            self._fail(self.plan.hosts[name].host, fault)
        fresh = self._verify(self._going(hosts))
        addons.finish([its.host for its in self._going(hosts) if its.changes], fresh)
        if any(its.admit for its in self._going(hosts)) and not addons.pod_network_failed:
            self.outcome.error = verify.wait_for_services(self.run, self.api, self.survey)

    def _verify(self, hosts: list[HostPlan]) -> dict[str, Probe]:
        """Returns the probes that it took."""
        if not hosts:
            return {}
        self.run.phase("Verifying")
        faults = verify.wait_for_nodes(self.run, self.api, hosts)
        with_hardware = [
            its
            for its in hosts
            if its.host.name not in faults
            and (its.admit or its.roles or its.ran or its.start_units)
            and hardware.matters(its.host, self.survey.probe(its.host), its.admitted_parts)
        ]
        fresh = verify.wait_for_hardware(self.run, self.survey, with_hardware)
        for its in hosts:
            if its.host.name not in faults:
                self._judge_hardware(
                    its, fresh.get(its.host.name) or verify.Judged(self.survey.probe(its.host), [])
                )
        for its in self._going(hosts):
            if its.host.name in faults:
                self._fail(its.host, faults[its.host.name])
            else:
                with self._on(its.host):
                    self._mark(its)
        # After the marks, so that CoreDNS is not put on a node whose taints are meant to keep it away.
        self._check_pods([its for its in self._going(hosts) if its.checks_pods and not its.shortfalls])
        return {name: judged.probe for name, judged in fresh.items() if not isinstance(judged, Problem)}

    def _judge_hardware(self, its: HostPlan, judged: verify.Judged | Problem) -> None:
        """Any fault keeps a new node from work. One in service fails only for the software that this run changed."""
        if isinstance(judged, Problem):
            self._fail(its.host, judged.detail)
            return
        probe, faults = judged
        its.shortfalls = hardware.shortfalls(its.host, probe, its.admitted_parts)
        changed_stack = any(role.startswith("nvidia_") for role in (*its.roles, *its.ran))
        is_broken = changed_stack and any(map(health.is_of_software, faults))
        found = health.describe(faults, with_advice=True)
        if is_broken or (faults and its.admit and not its.shortfalls):
            self._fail(its.host, f"{' '.join(found)} Mend that, and run this again.")
            return
        self._hardware_warnings[its.host.name] = fabric.warnings(its.host, probe)
        if not its.shortfalls:
            self._hardware_warnings[its.host.name] += found
        its.admit = its.admit and not its.shortfalls
        planner.mark(its, self.survey, probe)

    def _add_runtime_class(self) -> None:
        """Even if the host that it was planned for has failed, since the other GPU hosts need it too."""
        for its in self.plan.hosts.values():
            if its.adds_runtime_class:
                self.api.call(kube.apply, cluster_view.NVIDIA_RUNTIME_CLASS, gpu.RUNTIME_CLASS, False)
                self._done(its.host, "create RuntimeClass nvidia")

    def _mark(self, its: HostPlan) -> None:
        if its.node_edit:
            self.api.call(node_edits.edit, its.host.node_name, its.node_edit)
        for change in its.node_changes:
            self._done(its.host, change)
        if its.inherits_marks:
            self._inherit_marks(its.host)

    def _check_pods(self, plans: list[HostPlan]) -> None:
        has_new = any(its.admit or its.enters_by for its in plans)
        seconds = pod_check.NEW_NODE_SECONDS if has_new else pod_check.RUNNING_NODE_SECONDS
        faults = pod_check.check(self.run, self.api, [its.host for its in plans], seconds, self._accept)
        for name, fault in faults.items():
            self._fail(self.plan.hosts[name].host, fault)

    def _accept(self, host: Host) -> None:
        its = self.plan.hosts[host.name]
        with self._on(host):
            if its.admit:
                self.api.call(node_edits.edit, host.node_name, {"remove_taints": [UNVERIFIED]})
            self._done(host, its.verification)


def _from_joining(role: str) -> bool:
    return ROLES[role].needs_cluster


def _before_joining(role: str) -> bool:
    return not ROLES[role].needs_cluster and role != HELM


def _all_but_helm(role: str) -> bool:
    return role != HELM
