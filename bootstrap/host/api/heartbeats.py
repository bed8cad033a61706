"""Which kubelets run. A Node's status is no proof: it lags by a minute, and a backup brings back an old one."""

from __future__ import annotations

from . import kube


def latest() -> dict[str, str]:
    """By node, a text that changes every 10 s while its kubelet reaches the API."""
    leases = kube.expect("GET", "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases")["items"]
    return {lease["metadata"]["name"]: lease["spec"].get("renewTime", "") for lease in leases}
