"""What `reimage` does to each node that the maintenance driver takes out of service.

The change has three stages: leave the cluster, install the new OS, and join again.
"""

import contextlib
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import PurePath

from bootstrap.adapters import host_keys
from bootstrap.adapters.control_planes import ControlPlanes
from bootstrap.adapters.run_lock import RunLock
from bootstrap.addons import sharing
from bootstrap.errors import Failed, name_hosts
from bootstrap.host import probe
from bootstrap.host.api import cluster_records, cluster_view, kube, node_edits, node_metadata
from bootstrap.host.api.cluster_view import Node
from bootstrap.host.api.node_edits import NodeEdit
from bootstrap.host.api.node_metadata import NodeMetadata
from bootstrap.host.os import disk_layout
from bootstrap.maintenance.ceph_turns import CephTurns
from bootstrap.maintenance.change import Change, for_each
from bootstrap.maintenance.core import gate_rules
from bootstrap.maintenance.core.drain import DrainPolicy
from bootstrap.maintenance.core.gate_rules import Policy
from bootstrap.maintenance.core.results import Failure, Result, Waiting
from bootstrap.maintenance.etcd_guard import unhealthy_etcd
from bootstrap.maintenance.gate import Candidate, Gate
from bootstrap.maintenance.new_faults import NewFaults
from bootstrap.maintenance.store import RolloutNode
from bootstrap.model import Host
from bootstrap.os_install.attempt import Attempt, Order
from bootstrap.os_install.installer import erasure
from bootstrap.os_install.media.install_media import InstallMedia
from bootstrap.reimage.departure import leave
from bootstrap.reimage.guards import Guards
from bootstrap.reimage.plan.reimage_checks import missing_from_etcd
from bootstrap.reimage.plan.reimage_plan import DONE
from bootstrap.reimage.plan.reimage_types import ReimageOptions, ReimagePlan
from bootstrap.reimage.rejoin import rejoin
from bootstrap.run import Run
from bootstrap.state import saved_marks
from bootstrap.state.requests import data_folders
from bootstrap.state.rollout_record import REIMAGE, Install, Stage
from bootstrap.state.rollout_steps import Step
from bootstrap.state.survey import UNVERIFIED, Survey

# A join ends by revoking all join tokens, so two joins must not overlap. The lock is global, because `repair` makes a
# separate ReimageChange for each node that it reinstalls.
_JOINING = threading.Lock()


class ReimageChange(Change):
    def __init__(
        self,
        run: Run,
        survey: Survey,
        api: ControlPlanes,
        lock: RunLock,
        plan: ReimagePlan,
        guards: Guards,
        media: InstallMedia,
        options: ReimageOptions,
        policy: DrainPolicy,
    ) -> None:
        self._run, self._survey, self._api, self._lock = run, survey, api, lock
        self._planned, self._guards, self._media = plan.nodes, guards, media
        self._accept_hardware = options.accept_hardware
        self._gate = Gate(run, api)
        self._new_faults = NewFaults(api)
        self._ceph = CephTurns(survey, api, policy.timeout)
        # The survey, with newer probes of the control planes and of each host that has been joined.
        self._latest = survey
        self._reinstalls: dict[str, Attempt] = {}
        # Maps each host name to the cleanup to run when that host's reimage ends.
        self._cleanups: dict[str, contextlib.ExitStack] = {}
        self._candidates: dict[str, Candidate] = {}
        self.warnings: list[str] = []

    def close(self) -> None:
        for cleanup in self._cleanups.copy().values():
            cleanup.close()

    def etcd_obstacle(self, node: RolloutNode) -> str:
        # A host at the stage JOIN has already left etcd and been reinstalled. Joining it again only adds a member, so
        # etcd's health is not checked.
        if node.record.reimage.stage is Stage.JOIN:
            return ""
        if obstacle := unhealthy_etcd(
            self._run, self._api, lambda members: missing_from_etcd(self._survey, node.host, members)
        ):
            return obstacle
        down = [
            host.name
            for host in self._survey.control_planes
            if host.name != node.name
            and not self._api.call(kube.is_ready, f"{self._latest.address(host)}:6443")
        ]
        return f"The API server on {name_hosts(down)} is not ready. Fix that first." if down else ""

    def before_cordon(self, node: RolloutNode) -> Failure | None:
        record = node.record
        if record.reimage.stage:
            return None
        in_cluster = self._node(node.host)
        if self._planned[node.name].is_dead:
            if in_cluster and in_cluster["reporting"]:
                return Failure("It was dead, and has come back since. Run this again to drain it.")
            if self._answers(node.host):
                found = "It answers on SSH, but could not be probed, so it may be running jobs."
                return Failure(f"{found} Run this again, or switch it off so that it counts as dead.")
        elif in_cluster and not record.state.touched and (failure := self._gate.take_baseline(node)):
            return failure
        record.baseline = record.baseline or gate_rules.blank_baseline(in_cluster)
        return None

    def before_wait(self, node: RolloutNode) -> Result:
        return self._new_faults.reason_to_set_aside(node)

    def runs_pods(self, node: RolloutNode) -> bool:
        """False for a dead host, and for a host that has begun to leave the cluster, which was drained before that."""
        return not (node.record.reimage.stage or self._planned[node.name].is_dead)

    def before_drain(self, node: RolloutNode) -> Result:
        return self._ceph.wait(node)

    def can_evict(self, node: RolloutNode) -> bool:
        in_cluster = self._node(node.host)
        return bool(in_cluster and in_cluster["reporting"])

    def after_drain(self, node: RolloutNode) -> Result:
        """Checks the local volumes and the BMC again. Saves the Node's metadata and the host's facts in the record."""
        data = node.record.reimage
        if data.stage:
            return None
        if problems := self._guards.recheck([self._planned[node.name]]):
            return Failure(" ".join(problem.detail for problem in problems))
        spec, seen = self._guards.specs[node.name], self._survey.probes.get(node.name)
        present = self._api.call(node_metadata.read, node.host.node_name)
        # A node that is reinstalled a second time may not have got its labels and taints back after the first time. In
        # that case, keep the ones that were saved then. Otherwise save the Node's present ones.
        if not data.saved or (present["labels"] and UNVERIFIED not in present["taints"]):
            data.saved = present
        machine = seen["machine"] if seen else present
        data.facts, data.erased = spec.facts, spec.erased
        data.kept_volumes = [volume["path"] for volume in spec.other_volumes]
        data.product_uuid = machine["product_uuid"] or data.product_uuid
        data.old_machine_ids += filter(None, [machine["machine_id"]])
        node.save()
        return None

    def apply(self, nodes: Sequence[RolloutNode]) -> Mapping[str, Result]:
        for node in nodes:
            if node.name not in self._cleanups:
                self._cleanups[node.name] = contextlib.ExitStack()
                self._cleanups[node.name].enter_context(self._lock.excusing([node.host]))
        results = for_each(self._run, nodes, self._leave_and_reinstall)
        if reinstalled := [node for node in nodes if results[node.name] is None]:
            with _JOINING:
                results |= self._join(reinstalled)
        return results

    def check(self, node: RolloutNode, step: Step) -> Result:
        result = self._gate.check(self._candidates[node.name], step)[0] or self._check_mounts(node)
        if not isinstance(result, Waiting):
            # The old Node's taints are restored only once the gate has passed or failed, because they would have kept
            # DaemonSet pods off during the gate.
            taints = self._saved_marks(node)[0].get("add_taints", [])
            self._api.call(node_edits.edit, node.host.node_name, {"add_taints": taints})
        return result

    def finish(self, node: RolloutNode) -> None:
        # Store only the failure's first line in the cluster. Later lines quote the output of reimage_command, which
        # may contain secrets.
        state = node.record.state
        node.record.state = replace(state, failure=state.failure.partition("\n")[0])
        self._ceph.end(node.name)
        if cleanup := self._cleanups.pop(node.name, None):
            cleanup.close()

    def _node(self, host: Host) -> Node | None:
        return self._api.call(cluster_view.node_if_any, host.node_name)

    def _answers(self, host: Host) -> bool:
        try:
            return bool(self._run.fleet.call(host, 30, probe.clock))
        except Failed:
            return False

    def _leave_and_reinstall(self, node: RolloutNode) -> Result:
        data = node.record.reimage
        try:
            if data.stage in (Stage.NOT_BEGUN, Stage.LEAVE):
                data.stage = Stage.LEAVE
                node.save()
                self.warnings += leave(self._run, self._survey, self._api, node.host)
                data.stage, data.install = Stage.INSTALL, Install()
                node.save()
            # Leaving the cluster can take minutes. A run that was stopped meanwhile no longer holds the lock, and
            # must not erase the host.
            self._run.check_running()
            return self._reinstall(node) if data.stage is Stage.INSTALL else None
        except Failed as error:
            return Failure(self._run.journal.scrub(error.detail_for(node.name)))

    def _reinstall(self, node: RolloutNode) -> Result:
        name, host, data = node.name, node.host, node.record.reimage
        if name not in self._reinstalls:
            assert data.install, "a host leaves the cluster before it is reinstalled"
            self._reinstalls[name] = Attempt(
                self._run, self._order(node), self._media, data.install, node.save
            )
            self._cleanups[name].callback(self._reinstalls[name].close)
        reinstall = self._reinstalls[name]
        try:
            if missing := reinstall.awaited():
                return Waiting(f"It is being reinstalled. {missing}")
        except Failed:
            reinstall.give_up()
            self.warnings += reinstall.eject_and_close()
            raise
        self.warnings += reinstall.eject_and_close()
        assert reinstall.found
        system, key = reinstall.found
        self._run.journal.write(name, f"its new OS has the machine id {system['machine_id']}")
        self._api.call(cluster_records.update, cluster_records.HOST_KEYS, {host.node_name: key})
        host_keys.trust(self._run.fleet, host, key)
        # Mark the host as done in the stored progress, but not if a repair reinstalled it. Otherwise the next `reimage`
        # would skip the host as done.
        if node.record.command == REIMAGE:
            done = f"{DONE} {time.time():.0f}"
            self._api.call(cluster_records.update, cluster_records.PROGRESS, {host.node_name: done})
        data.stage = Stage.JOIN
        data.old_machine_ids.append(system["machine_id"])
        node.save()
        return None

    def _order(self, node: RolloutNode) -> Order:
        spec, data = self._guards.specs[node.name], node.record.reimage
        # A replaced mainboard has a new UUID. By setting bmc_serial for a dead host, the operator confirms the machine,
        # so the new OS's system UUID is then not compared with the recorded one.
        is_confirmed = self._planned[node.name].is_dead and node.host.settings["bmc_serial"]
        expected_uuid = "" if is_confirmed else data.product_uuid
        return Order(
            node.host, spec.installation, spec.disk_id, data.product_uuid, expected_uuid, data.old_machine_ids
        )

    def _join(self, nodes: Sequence[RolloutNode]) -> dict[str, Result]:
        hosts = [node.host for node in nodes]
        done = rejoin(self._run, self._latest, hosts, self._accept_hardware, nodes[0].record.command)
        self._latest = done.survey
        self.warnings += done.warnings
        results: dict[str, Result] = {name: Failure(error) for name, error in done.failed.items()}
        for node in nodes:
            if reason := done.unfit.get(node.name):
                has_time = node.waited("preflight") < node.host.settings["upgrade_gate_timeout"]
                results[node.name] = (Waiting if has_time else Failure)(f"Its new OS cannot join. {reason}")
            elif joined := done.joined.get(node.name):
                self._restore_labels(node)
                # A host that could not be probed before its reinstall has no baseline to be compared with, so no failed
                # check is excused.
                was_probed = node.record.baseline and node.record.baseline["kernel"]
                policy = Policy.NO_WORSE if was_probed else Policy.HEALTHY
                address = joined.variables["ip"]
                self._candidates[node.name] = Candidate(node, address, list(joined.roles), policy=policy)
                if node.host.control_plane:
                    self._api.add(node.host)
                results[node.name] = None
        return results

    def _saved_marks(self, node: RolloutNode) -> tuple[NodeEdit, NodeMetadata]:
        """Returns the edit that restores the old Node's labels, annotations and taints, and the new Node's metadata."""
        saved, present = node.record.reimage.saved, self._api.call(node_metadata.read, node.host.node_name)
        return saved_marks.restoring(saved or present, present), present

    def _restore_labels(self, node: RolloutNode) -> None:
        """Restores the old Node's labels and annotations, and replaces the join's taint with a cordon.

        Unlike the taint, a cordon lets DaemonSet pods start, and still keeps other pods off.
        """
        edit, present = self._saved_marks(node)
        edit |= {"add_taints": [], "unschedulable": True, "remove_taints": [UNVERIFIED]}
        self._api.call(node_edits.edit, node.host.node_name, edit)
        # The join applies any pending change of GPU sharing. That changes the number of advertised GPUs, so the gate
        # then expects only at least one GPU, if the node had any.
        saved, baseline = node.record.reimage.saved or present, node.record.baseline
        if baseline and saved["labels"].get(sharing.LABEL) != present["labels"].get(sharing.LABEL):
            baseline["advertised_gpus"] = min(1, baseline["advertised_gpus"])

    def _check_mounts(self, node: RolloutNode) -> Result:
        host, data = node.host, node.record.reimage
        if not data.facts:
            return None
        try:
            now = self._run.fleet.call(host, 60, disk_layout.describe)
        except Failed as error:
            return Failure(error.detail)
        lost = erasure.lost_mounts(data.facts["disks"], data.erased, now)
        in_use = [*data_folders(host).values(), *data.kept_volumes]
        if needed := [
            mount for mount in lost if any(PurePath(path).is_relative_to(mount) for path in in_use)
        ]:
            return Failure(
                f"Its new OS has not mounted {', '.join(needed)}, which has a volume or a data folder."
            )
        if lost:
            self.warnings.append(f"{host.name}: Its new OS has not mounted {', '.join(lost)}.")
        return None
