"""Keeps a node that is down or cordoned from holding up an add-on's workloads."""

from __future__ import annotations

import time
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from ..api import kube
from . import addon_workloads
from .addon_workloads import Workload

# A pod, and whether the pod was made from its workload's newest template.
Listed = tuple[Mapping[str, Any], bool]


def is_pinned_to(workload: Workload, dead: Collection[str]) -> bool:
    """Whether the workload can run only on a dead node.

    Rook gives each monitor and each disk a Deployment that can run on one node only.
    """
    selector = workload["spec"].get("template", {}).get("spec", {}).get("nodeSelector", {})
    return selector.get("kubernetes.io/hostname") in dead


def wanted(workload: Workload, live: int, lost: Sequence[Listed]) -> int:
    """Returns how many of the workload's pods must be ready, given that the `lost` pods are on dead nodes."""
    asked = addon_workloads.counts(workload)[1]
    if workload["kind"] == "Deployment":
        # Kubernetes replaces a pod only once the pod is being deleted.
        # A pod that tolerates every taint is never deleted from a dead node.
        kept = sum(is_new and "deletionTimestamp" not in pod["metadata"] for pod, is_new in lost)
        return max(asked - kept, min(asked, 1))
    # A DaemonSet may or may not count the nodes that do not report.
    return max(asked - len(lost), live) if lost else asked


def resume_recreate(workload: Workload, lost: Sequence[Listed]) -> None:
    """Unblocks a Deployment that has the strategy Recreate and no pod on a live node.

    Such a Deployment starts no new pod until the old pods are gone, and a dead node never confirms that they are.
    Deleting their scaled-down ReplicaSet stops the Deployment from counting them. The old pods are left for their
    kubelet to stop.
    """
    if workload["spec"].get("strategy", {}).get("type") != "Recreate":
        return
    old = [pod["metadata"] for pod, _ in lost]
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    # deletionTimestamp is the end of the pod's grace period. A live kubelet has stopped the pod by then.
    if all(each.get("deletionTimestamp", now) < now for each in old):
        base = f"/apis/apps/v1/namespaces/{workload['metadata']['namespace']}/replicasets"
        for name in {ref["name"] for each in old for ref in each["ownerReferences"] if ref.get("controller")}:
            kube.delete(f"{base}/{name}")
