"""The parts of a Node object that would be lost if the Node were deleted."""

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
    """Returns the Node's metadata. Every field is empty if there is no such Node."""
    node = kube.find(f"/api/v1/nodes/{name}") or {}
    metadata, system = node.get("metadata", {}), node.get("status", {}).get("nodeInfo", {})
    return {
        "labels": metadata.get("labels", {}),
        "annotations": metadata.get("annotations", {}),
        "taints": [cluster_view.taint_text(taint) for taint in node.get("spec", {}).get("taints", [])],
        "machine_id": system.get("machineID", ""),
        "product_uuid": system.get("systemUUID", "").lower(),
    }
