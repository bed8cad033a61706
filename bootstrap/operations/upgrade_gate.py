"""Gathers what the gate judges."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from bootstrap.adapters.control_planes import ControlPlanes
from bootstrap.errors import Failed
from bootstrap.host import cluster_view, etcd, evidence, site_gate, workloads
from bootstrap.host.cluster_view import Node
from bootstrap.host.probe import Probe
from bootstrap.model import Host
from bootstrap.operations import pod_check, verify
from bootstrap.operations.node_steps import NodeSteps
from bootstrap.operations.run import Run
from bootstrap.plan import hardware
from bootstrap.plan.requests import probe_request
from bootstrap.rollout import gate
from bootstrap.rollout.engine import Failure, Result, Waiting
from bootstrap.rollout.steps import Step

# The cluster's view of a healthy host: a kubelet's report, a daemon's start.
_CLUSTER_SECONDS = 300


@dataclass(frozen=True)
class Candidate:
    """A node that is to go back into service."""

    host: Host
    address: str
    # Those that have just run on it.
    roles: Collection[str]
    # The Kubernetes version that its kubelet must report, if that was changed.
    version: str = ""


class Gate:
    def __init__(self, run: Run, api: ControlPlanes, steps: NodeSteps) -> None:
        self._run = run
        self._api = api
        self._steps = steps
        self._healthy: dict[tuple[str, Step], Probe] = {}

    def baseline(self, host: Host, probe: Probe, node: Node) -> gate.Baseline:
        """Raises Failed."""
        return gate.baseline(host, probe, node, self._evidence(host, probe))

    def _evidence(self, host: Host, probe: Probe) -> dict[str, str]:
        if not hardware.matters(host, probe):
            return {}
        return self._run.fleet.call(host, evidence.CALL_SECONDS, evidence.collect, [])

    def check(
        self, candidate: Candidate, record: Mapping[str, Any], step: Step
    ) -> tuple[Result, Probe | None]:
        host = candidate.host
        waited, timeout = self._steps.waited(host, step), host.settings["upgrade_gate_timeout"]
        # While the cluster catches up, the host is not probed over and over; once it has, once more.
        probe = self._healthy.get((host.name, step))
        faults = self._cluster_faults(candidate, record, probe) if probe else []
        patience = max(timeout, _CLUSTER_SECONDS * host.timeout_factor)
        if not faults:
            probe, faults = self._look(candidate, record)
            if probe and not faults:
                self._healthy[host.name, step] = probe
                faults = self._cluster_faults(candidate, record, probe)
            else:
                self._healthy.pop((host.name, step), None)
                # The GPU Operator builds its driver after every boot, as a pod of the cluster.
                patience = patience if host.settings["gpu_operator_drivers"] else timeout
        if faults:
            return (Failure if waited > patience else Waiting)(" ".join(faults)), None
        if fault := pod_check.drained_node_fault(self._run, self._api, host):
            return Failure(fault), None
        if command := host.settings["upgrade_gate_command"]:
            try:
                objection = self._run.fleet.call(
                    host, timeout + 60, site_gate.objection, command, host.node_name, timeout
                )
            except Failed as error:
                objection = error.problems[0].detail
            if objection:
                return Failure(self._run.journal.scrub(objection)), None
        return None, probe

    def host_faults(self, candidate: Candidate, record: Mapping[str, Any]) -> list[str]:
        """The checks of the host alone, once and with no patience."""
        return self._look(candidate, record)[1]

    def _look(self, candidate: Candidate, record: Mapping[str, Any]) -> tuple[Probe | None, list[str]]:
        host, before = candidate.host, record["baseline"]
        seen = self._run.fleet.observe([host], probe_request)
        if absence := seen.absent.get(host.name):
            return None, [absence.problem.found]
        probe = seen.probes[host.name]
        try:
            return probe, gate.host_faults(host, before, probe, self._evidence(host, probe), candidate.roles)
        except Failed as error:
            return None, [error.problems[0].found]

    def _cluster_faults(self, candidate: Candidate, record: Mapping[str, Any], probe: Probe) -> list[str]:
        host = candidate.host
        node = self._api.call(cluster_view.node, host.node_name)
        faults = [
            verify.node_fault(host, node),
            *gate.node_faults(record["baseline"], probe, node, candidate.version),
        ]
        if host.control_plane:
            faults.append(
                verify.control_plane_fault(self._api, candidate.address, self._api.call(etcd.members))
            )
        if record["released"]:
            pods = self._api.call(workloads.pods, [host.node_name])[host.node_name]
            back = {pod["job"] for pod in pods if pod["ready"] and not pod["terminating"]}
            faults += [
                f"The pod of {owner} is not ready again." for owner in record["released"] if owner not in back
            ]
        return [fault for fault in faults if fault]
