"""CoreDNS, which kubeadm leaves on whichever node was Ready first."""

from __future__ import annotations

from . import kube
from .cluster_view import SYSTEM


def is_available() -> bool:
    """True also for a cluster that was set up without CoreDNS."""
    status, deployment = kube.request("GET", "/apis/apps/v1/namespaces/kube-system/deployments/coredns")
    return status == 404 or (status == 200 and bool(deployment["status"].get("readyReplicas")))


def spread() -> None:
    """If all its pods share a node, replaces one; their anti-affinity then takes it to another."""
    listed = kube.expect("GET", f"{SYSTEM}/pods?labelSelector=k8s-app=kube-dns")["items"]
    pods = [pod for pod in listed if "deletionTimestamp" not in pod["metadata"]]
    if len(pods) > 1 and len({pod["spec"].get("nodeName") for pod in pods}) == 1:
        statuses = {pod["metadata"]["name"]: pod["status"].get("containerStatuses", []) for pod in pods}
        least_ready = min(statuses, key=lambda name: sum(status["ready"] for status in statuses[name]))
        kube.request("DELETE", f"{SYSTEM}/pods/{least_ready}")
