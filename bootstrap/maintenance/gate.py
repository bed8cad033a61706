"""The gate: gathers evidence from a node before and after its change, and passes it to `gate_rules`."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import NamedTuple

from bootstrap.adapters.control_planes import ControlPlanes
from bootstrap.errors import Failed
from bootstrap.health import pod_check, readiness
from bootstrap.host import evidence, site_gate
from bootstrap.host.api import cluster_view, gpu_resources, workloads
from bootstrap.host.api.cluster_view import Node
from bootstrap.host.kubernetes import etcd
from bootstrap.host.probe import Probe
from bootstrap.maintenance.core import gate_rules, rollout_rules
from bootstrap.maintenance.core.gate_rules import Policy
from bootstrap.maintenance.core.results import Failure, Result, Waiting
from bootstrap.maintenance.store import RolloutNode
from bootstrap.model import Host
from bootstrap.run import Run
from bootstrap.state import hardware, passthrough
from bootstrap.state.parts import Parts
from bootstrap.state.requests import probe_request
from bootstrap.state.rollout_record import Baseline
from bootstrap.state.rollout_steps import Step

# How long the cluster may take to notice that a host is healthy: its kubelet reports, and its DaemonSets start. This is
# multiplied by timeout_factor. upgrade_gate_timeout applies instead if that is longer.
_CLUSTER_SECONDS = 300


@dataclass(frozen=True)
class Candidate:
    """A changed node that is to go back into service."""

    node: RolloutNode
    address: str
    # The roles that have just run on the node.
    roles: Collection[str]
    # The Kubernetes version that its kubelet must report. Empty if the version was not changed.
    version: str = ""
    policy: Policy = Policy.NO_WORSE
    # The GPUs, NVLinks and ports that were recorded at the node's admission. With the policy HEALTHY, the node must
    # still have them.
    admitted: Parts | None = None

    @property
    def before(self) -> Baseline:
        assert self.node.record.baseline, "a node gets its baseline before it is cordoned"
        return self.node.record.baseline


class _Findings(NamedTuple):
    faults: list[str]
    # Whether the only fault is that the kubelet does not advertise all the GPUs yet.
    awaits_only_gpus: bool = False


class Gate:
    def __init__(self, run: Run, api: ControlPlanes) -> None:
        self._run = run
        self._api = api
        self._healthy: dict[tuple[str, Step], Probe] = {}

    def take_baseline(
        self, node: RolloutNode, objection: Callable[[Host, Probe, Node], str | None] = lambda *_: None
    ) -> Failure | None:
        """Notes the node's present state in its record, as the baseline that the gate will compare with.

        `objection` may return a reason to leave the node unchanged.
        """
        host = node.host
        seen = self._run.fleet.observe([host], probe_request)
        if absence := seen.absent.get(host.name):
            return Failure(absence.problem.detail)
        probe, in_cluster = seen.probes[host.name], self._api.call(cluster_view.node, host.node_name)
        if rollout_rules.is_skipped(in_cluster):
            return Failure(f"It has been given the label {rollout_rules.SKIP_LABEL}.")
        if reason := objection(host, probe, in_cluster):
            return Failure(reason)
        try:
            node.record.baseline = gate_rules.baseline(host, probe, in_cluster, self._evidence(host, probe))
        except Failed as error:
            return Failure(error.detail)
        if passthrough.is_active(probe):
            offered = self._api.call(gpu_resources.passed_through, host.node_name)
            node.record.baseline["passthrough_gpus"] = offered
        return None

    def check(self, candidate: Candidate, step: Step) -> tuple[Result, Probe | None]:
        """Runs the gate once. Returns the result, and a fresh probe of the host if the node has passed."""
        host = candidate.node.host
        waited, timeout = candidate.node.waited(step), host.settings["upgrade_gate_timeout"]
        # Once the host has passed its own checks, later calls ask only the Kubernetes API, until the API shows no fault
        # for the node either. Then the host is checked again.
        probe = self._healthy.get((host.name, step))
        found = self._ask_cluster(candidate, probe) if probe else _Findings([])
        time_limit = max(timeout, _CLUSTER_SECONDS * host.timeout_factor)
        if not found.faults:
            probe, faults = self.check_host(candidate)
            if probe and not faults:
                self._healthy[host.name, step] = probe
                found = self._ask_cluster(candidate, probe)
            else:
                found = _Findings(faults)
                self._healthy.pop((host.name, step), None)
                # The GPU Operator builds its driver in a pod after every boot, so a host that uses it gets as long for
                # its own checks as for the cluster's. Other hosts get upgrade_gate_timeout.
                time_limit = time_limit if host.settings["gpu_operator_drivers"] else timeout
        is_final = waited > time_limit or bool(
            probe and gate_rules.is_beyond_waiting(probe, candidate.policy)
        )
        result = self._conclude(candidate.node, found, is_final)
        return result, None if result else probe

    def _conclude(self, node: RolloutNode, found: _Findings, is_final: bool) -> Result:
        had_passed, node.passed_pod_check = node.passed_pod_check, False
        reason = " ".join(found.faults)
        if found.faults and (is_final or not found.awaits_only_gpus):
            return (Failure if is_final else Waiting)(reason)
        # The kubelet reports its GPUs only every 10 s. The test pod needs no GPU, so it runs during that wait.
        if not had_passed and (fault := pod_check.drained_node_fault(self._run, self._api, node.host)):
            return Failure(fault)
        if found.faults:
            node.passed_pod_check = True
            return Waiting(reason)
        objection = self._site_objection(node.host)
        return Failure(objection) if objection else None

    def check_host(self, candidate: Candidate) -> tuple[Probe | None, list[str]]:
        """Probes the host once and returns its faults, without asking the cluster."""
        host = candidate.node.host
        seen = self._run.fleet.observe([host], probe_request)
        if absence := seen.absent.get(host.name):
            return None, [absence.problem.found]
        probe = seen.probes[host.name]
        try:
            files = self._evidence(host, probe, candidate.admitted)
        except Failed as error:
            return None, [error.found]
        before, roles = candidate.before, candidate.roles
        return probe, gate_rules.host_faults(
            host, before, probe, files, roles, candidate.policy, candidate.admitted
        )

    def _evidence(self, host: Host, probe: Probe, admitted: Parts | None = None) -> dict[str, str]:
        if not hardware.matters(host, probe, admitted):
            return {}
        return self._run.fleet.call(host, evidence.CALL_SECONDS, evidence.collect, [])

    def _site_objection(self, host: Host) -> str:
        command, timeout = host.settings["upgrade_gate_command"], host.settings["upgrade_gate_timeout"]
        if not command:
            return ""
        try:
            objection = self._run.fleet.call(
                host, timeout + 60, site_gate.objection, command, host.node_name, timeout
            )
        except Failed as error:
            objection = error.detail
        return self._run.journal.scrub(objection or "")

    def _ask_cluster(self, candidate: Candidate, probe: Probe) -> _Findings:
        host, released = candidate.node.host, candidate.node.record.released
        node = self._api.call(cluster_view.node, host.node_name)
        faults = [
            readiness.node_fault(host, node),
            *gate_rules.node_faults(candidate.before, probe, node, candidate.version),
        ]
        if host.control_plane:
            members = self._api.call(etcd.members)
            faults.append(readiness.control_plane_fault(self._api, candidate.address, members))
        if passthrough.is_active(probe):
            offered = self._api.call(gpu_resources.passed_through, host.node_name)
            if offered < (expected := candidate.before.get("passthrough_gpus", 0)):
                faults.append(f"KubeVirt offers {offered} of its {expected} GPUs. Read virt-handler's log.")
        # The pods that were deleted to free the GPU driver cannot run again while the GPUs are passed through.
        if released and not passthrough.is_active(probe):
            pods = self._api.call(workloads.pods, [host.node_name])[host.node_name]
            back = {pod["job"] for pod in pods if pod["ready"] and not pod["terminating"]}
            faults += [f"The pod of {owner} is not ready again." for owner in released if owner not in back]
        found = [fault for fault in faults if fault]
        return _Findings(found, found == list(gate_rules.advertising_faults(candidate.before, probe, node)))
