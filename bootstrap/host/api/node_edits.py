"""Changing Node objects without undoing what others write to them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from ..shell import HostError
from . import cluster_view, kube


class NodeEdit(TypedDict, total=False):
    # In `labels` and `annotations`, a value of None removes the key.
    labels: Mapping[str, str | None]
    annotations: Mapping[str, str | None]
    add_taints: Sequence[str]
    remove_taints: Sequence[str]
    unschedulable: bool


def parse_taint(text: str) -> dict[str, str]:
    pair, _, effect = text.rpartition(":")
    key, _, value = pair.partition("=")
    return {"key": key, "effect": effect, **({"value": value} if value else {})}


def edited_taints(present: Sequence[dict[str, str]], change: NodeEdit) -> list[dict[str, str]]:
    added = [parse_taint(text) for text in change.get("add_taints", ())]
    replaced = {(taint["key"], taint["effect"]) for taint in added}
    return added + [
        taint
        for taint in present
        if (taint["key"], taint["effect"]) not in replaced
        and cluster_view.taint_text(taint) not in change.get("remove_taints", ())
    ]


def edit(name: str, change: NodeEdit) -> None:
    if not _edit_if_present(name, change):
        raise HostError(f"Cannot update node {name}: the cluster has no such Node.")


def _edit_if_present(name: str, change: NodeEdit) -> bool:
    path = f"/api/v1/nodes/{name}"
    answer: Any = None
    for _ in range(20):
        if not (node := kube.find(path)):
            return False
        # resourceVersion makes the patch fail if the Node, and so perhaps its taints, changed since it was read.
        metadata = {
            "resourceVersion": node["metadata"]["resourceVersion"],
            "labels": change.get("labels", {}),
            "annotations": change.get("annotations", {}),
        }
        spec: dict[str, Any] = {"taints": edited_taints(node["spec"].get("taints", []), change)}
        if "unschedulable" in change:
            spec["unschedulable"] = change["unschedulable"]
        patch = {"metadata": metadata, "spec": spec}
        status, answer = kube.request("PATCH", path, patch, "application/merge-patch+json")
        if status in (200, 404):
            return status == 200
        if status != 409:
            break
    raise HostError(f"Cannot update node {name}: {kube.reason(answer)}")


def edit_each(names: Sequence[str], change: NodeEdit) -> None:
    """Makes the same change to several Nodes, and skips those that no longer exist."""
    for name in names:
        _edit_if_present(name, change)


def set_cordon(name: str, cordoned: bool) -> None:
    """Cordons or uncordons the Node. Does nothing if the Node does not exist, as after its host left the cluster."""
    patch = {"spec": {"unschedulable": cordoned}}
    status, answer = kube.request("PATCH", f"/api/v1/nodes/{name}", patch, "application/merge-patch+json")
    if status not in (200, 404):
        raise HostError(f"Cannot update node {name}: {kube.reason(answer)}")


def delete(name: str) -> None:
    kube.delete(f"/api/v1/nodes/{name}")
