"""What the cluster knows of a node that would be lost with it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from . import cluster_view, kube, workloads


class Belongings(TypedDict):
    labels: dict[str, str]
    annotations: dict[str, str]
    taints: list[str]
    machine_id: str
    product_uuid: str


class LocalVolume(TypedDict):
    name: str
    path: str
    # NAMESPACE/NAME, or empty.
    claim: str


def belongings(name: str) -> Belongings:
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


def _is_for(term: Mapping[str, Any], name: str, labels: Mapping[str, str]) -> bool:
    return workloads.selects(
        {"matchExpressions": term.get("matchExpressions", ())}, labels
    ) and workloads.selects({"matchExpressions": term.get("matchFields", ())}, {"metadata.name": name})


def volumes_on(
    volumes: Sequence[Mapping[str, Any]], name: str, labels: Mapping[str, str]
) -> list[LocalVolume]:
    found: list[LocalVolume] = []
    for volume in volumes:
        spec, claim = volume["spec"], volume["spec"].get("claimRef")
        source = spec.get("local") or spec.get("hostPath")
        terms = spec.get("nodeAffinity", {}).get("required", {}).get("nodeSelectorTerms")
        # A hostPath volume that names no node may have data on any.
        if source and (not terms or any(_is_for(term, name, labels) for term in terms)):
            claimed = f"{claim['namespace']}/{claim['name']}" if claim else ""
            found.append({"name": volume["metadata"]["name"], "path": source["path"], "claim": claimed})
    return found


def local_volumes(labels_by_node: Mapping[str, Mapping[str, str]]) -> dict[str, list[LocalVolume]]:
    volumes = kube.expect("GET", "/api/v1/persistentvolumes")["items"]
    return {name: volumes_on(volumes, name, labels) for name, labels in labels_by_node.items()}
