"""Success is what was observed, not what ran."""

from bootstrap.adapters.control_planes import ControlPlanes
from bootstrap.errors import Failed, Problem
from bootstrap.host import cluster_view, dns, etcd, kube, units
from bootstrap.host.cluster_view import Node
from bootstrap.host.probe import Probe
from bootstrap.model import Host
from bootstrap.operations.run import Run
from bootstrap.plan import gpu_health, hardware
from bootstrap.plan.requests import probe_request
from bootstrap.plan.survey import Survey
from bootstrap.plan.types import HostPlan

_CHANGED_SECONDS = 240
_UNTOUCHED_SECONDS = 45
# For links to train, and for a subnet manager on another host to find them.
_HARDWARE_SECONDS = 45


def node_fault(host: Host, node: Node | None) -> str | None:
    if not node:
        return "It has not registered as a node."
    # With no pod network a node cannot be Ready, and the kubelet says so in these words.
    awaits_network = host.settings["cni"] == "none" and "NetworkReady=false" in node["reason"]
    return (
        None if node["ready"] or awaits_network else f"Its node is not Ready: {node['reason'].rstrip('.')}."
    )


def control_plane_fault(api: ControlPlanes, address: str, members: list[etcd.Member]) -> str | None:
    if not any(member["address"] == address and member["voting"] and member["healthy"] for member in members):
        return "Its etcd member is not a healthy voter."
    return None if api.call(kube.is_ready, f"{address}:6443") else "Its API server is not ready."


def wait_for_nodes(run: Run, api: ControlPlanes, hosts: list[HostPlan]) -> dict[str, str]:
    """By host, what is still wrong after the wait."""
    faults = {its.host.name: "" for its in hosts}

    def all_healthy() -> bool:
        waiting = [its for its in hosts if its.host.name in faults]
        nodes = api.call(cluster_view.nodes)
        members = api.call(etcd.members) if any(its.host.control_plane for its in waiting) else []
        for its in waiting:
            host = its.host
            fault = node_fault(host, nodes.get(host.node_name))
            if not fault and host.control_plane:
                fault = control_plane_fault(api, its.variables["ip"], members)
            if fault:
                faults[host.name] = fault
                run.progress.step(host.name, "waiting to be Ready", fault)
            else:
                del faults[host.name]
                run.progress.idle(host.name)
        return not faults

    seconds = _CHANGED_SECONDS if any(its.changes for its in hosts) else _UNTOUCHED_SECONDS
    run.wait_until(all_healthy, seconds, what="the node to be Ready", hosts=faults)
    return {name: fault + _kubelet_log(run, run.inventory.hosts[name]) for name, fault in faults.items()}


def wait_for_hardware(run: Run, hosts: list[HostPlan]) -> dict[str, Probe | Problem]:
    """By host, a fresh probe, taken once its GPUs and ports are in order or the wait is over."""
    latest: dict[str, Probe | Problem] = {}
    waiting = [its.host for its in hosts]
    unsettled = {host.name for host in waiting}

    def is_settled(host: Host) -> bool:
        probe = latest[host.name]
        return not (
            isinstance(probe, Problem) or gpu_health.faults(host, probe) or hardware.shortfalls(host, probe)
        )

    def all_settled() -> bool:
        seen = run.fleet.observe(waiting, probe_request)
        latest.update({**seen.probes, **{name: absence.problem for name, absence in seen.absent.items()}})
        waiting[:] = [host for host in waiting if not is_settled(host)]
        unsettled.intersection_update(host.name for host in waiting)
        return not waiting

    run.wait_until(all_settled, _HARDWARE_SECONDS, 2, what="GPUs and links to come up", hosts=unsettled)
    return latest


def _kubelet_log(run: Run, host: Host) -> str:
    try:
        return f" The kubelet's last lines:{run.fleet.call(host, 60, units.journal, 'kubelet.service')}"
    except Failed as error:
        return f" {error.problems[0].detail}"


def wait_for_services(run: Run, api: ControlPlanes, survey: Survey) -> str | None:
    """What is wrong with a new or grown cluster as a whole."""
    if not run.wait_until(
        lambda: api.call(kube.is_ready, survey.api_address),
        _UNTOUCHED_SECONDS,
        what=f"the API to answer at {survey.api_address}",
    ):
        return f"The API does not answer at {survey.api_address}. Check the load balancer."
    if survey.settings["cni"] != "none" and len(survey.inventory.hosts) > 1:
        api.call(dns.spread)
    return None
