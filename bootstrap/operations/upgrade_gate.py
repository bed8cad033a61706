"""Gathers what the gate judges."""

from collections.abc import Mapping
from typing import Any

from bootstrap.adapters.control_planes import ControlPlanes
from bootstrap.errors import Failed
from bootstrap.host import cluster_view, etcd, evidence, site_gate, workloads
from bootstrap.host.cluster_view import Node
from bootstrap.host.probe import Probe
from bootstrap.model import Host
from bootstrap.operations import verify
from bootstrap.operations.node_steps import NodeSteps
from bootstrap.operations.run import Run
from bootstrap.plan import hardware
from bootstrap.plan.requests import probe_request
from bootstrap.plan.upgrade_plan import KUBERNETES_UPGRADE, NodeUpgrade
from bootstrap.rollout import gate
from bootstrap.rollout.engine import Failure, Result, Waiting
from bootstrap.rollout.steps import Step

# The cluster's view of a healthy host: a kubelet's report, a daemon's start.
_CLUSTER_SECONDS = 300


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
        self, upgrade: NodeUpgrade, record: Mapping[str, Any], step: Step
    ) -> tuple[Result, Probe | None]:
        host = upgrade.host
        waited, timeout = self._steps.waited(host, step), host.settings["upgrade_gate_timeout"]
        # While the cluster catches up, the host is not probed over and over; once it has, once more.
        probe = self._healthy.get((host.name, step))
        faults = self._cluster_faults(upgrade, record, probe) if probe else []
        patience = max(timeout, _CLUSTER_SECONDS)
        if not faults:
            probe, faults = self._look(upgrade, record)
            if probe and not faults:
                self._healthy[host.name, step] = probe
                faults = self._cluster_faults(upgrade, record, probe)
            else:
                self._healthy.pop((host.name, step), None)
                patience = timeout
        if faults:
            return (Failure if waited > patience else Waiting)(" ".join(faults)), None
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

    def _look(self, upgrade: NodeUpgrade, record: Mapping[str, Any]) -> tuple[Probe | None, list[str]]:
        host, before = upgrade.host, record["baseline"]
        seen = self._run.fleet.observe([host], probe_request)
        if absence := seen.absent.get(host.name):
            return None, [absence.problem.found]
        probe = seen.probes[host.name]
        try:
            return probe, gate.host_faults(host, before, probe, self._evidence(host, probe), upgrade.roles)
        except Failed as error:
            return None, [error.problems[0].found]

    def _cluster_faults(self, upgrade: NodeUpgrade, record: Mapping[str, Any], probe: Probe) -> list[str]:
        host, variables = upgrade.host, upgrade.plan.variables
        node = self._api.call(cluster_view.node, host.node_name)
        version = variables["kubernetes_version"] if KUBERNETES_UPGRADE in upgrade.parts else ""
        faults = [verify.node_fault(host, node), *gate.node_faults(record["baseline"], probe, node, version)]
        if host.control_plane:
            faults.append(
                verify.control_plane_fault(self._api, variables["ip"], self._api.call(etcd.members))
            )
        if record["released"]:
            pods = self._api.call(workloads.pods, [host.node_name])[host.node_name]
            back = {pod["job"] for pod in pods if pod["ready"] and not pod["terminating"]}
            faults += [
                f"The pod of {owner} is not ready again." for owner in record["released"] if owner not in back
            ]
        return [fault for fault in faults if fault]
