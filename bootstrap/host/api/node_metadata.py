"""What the cluster knows of a node that would be lost with it."""

from __future__ import annotations

from typing import TypedDict

from . import cluster_view, kube


class NodeMetadata(TypedDict):
    labels: dict[str, str]
    annotations: dict[str, str]
    taints: list[str]
    machine_id: str
    product_uuid: str


def read(name: str) -> NodeMetadata:
    """All empty if there is no such node."""
    node = kube.find(f"/api/v1/nodes/{name}") or {}
    metadata, system = node.get("metadata", {}), node.get("status", {}).get("nodeInfo", {})
    return {
        "labels": metadata.get("labels", {}),
        "annotations": metadata.get("annotations", {}),
        "taints": [cluster_view.taint_text(taint) for taint in node.get("spec", {}).get("taints", [])],
        "machine_id": system.get("machineID", ""),
        "product_uuid": system.get("systemUUID", "").lower(),
    }
