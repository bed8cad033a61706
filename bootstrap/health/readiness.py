"""Whether Kubernetes and etcd see a node as ready."""

from bootstrap.adapters.control_planes import ControlPlanes
from bootstrap.host.api import kube
from bootstrap.host.api.cluster_view import Node
from bootstrap.host.kubernetes import etcd
from bootstrap.model import Host


def node_fault(host: Host, node: Node | None) -> str | None:
    if not node:
        return "It has not registered as a node."
    # With cni=none a node stays NotReady until the site installs a pod network. That is not a fault.
    awaits_network = host.settings["cni"] == "none" and "NetworkReady=false" in node["reason"]
    return (
        None if node["ready"] or awaits_network else f"Its node is not Ready: {node['reason'].rstrip('.')}."
    )


def control_plane_fault(api: ControlPlanes, address: str, members: list[etcd.Member]) -> str | None:
    if not any(member["address"] == address and member["voting"] and member["healthy"] for member in members):
        return "Its etcd member is not a healthy voter."
    return None if api.call(kube.is_ready, f"{address}:6443") else "Its API server is not ready."
