"""Which kubelets are running, according to their Leases.

A Node's status is no proof: the status lags by a minute, and restoring a backup brings back an old status.
"""

from __future__ import annotations

from . import kube


def latest() -> dict[str, str]:
    """Maps each node to its Lease's renewal time, which changes every 10 s while the kubelet reaches the API."""
    leases = kube.expect("GET", "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases")["items"]
    return {lease["metadata"]["name"]: lease["spec"].get("renewTime", "") for lease in leases}
