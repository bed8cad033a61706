"""Where each node stands in a rollout: one ConfigMap a node, which outlives the run and the Node object."""

from __future__ import annotations

import json
from typing import Any

from . import files, kube
from .shell import HostError

_CONFIG_MAPS = "/api/v1/namespaces/kube-system/configmaps"
_LABEL = "bootstrap/rollout"


def _name(node: str) -> str:
    return f"bootstrap-rollout-{node}"


def load() -> dict[str, dict[str, Any]]:
    listed = kube.expect("GET", f"{_CONFIG_MAPS}?labelSelector={_LABEL}")["items"]
    records = {item["data"]["node"]: json.loads(item["data"]["record"]) for item in listed}
    if any(record["format"] > files.FORMAT for record in records.values()):
        raise HostError("A newer bootstrap has a rollout under way in this cluster. Upgrade bootstrap")
    return records


def save(node: str, record: dict[str, Any]) -> None:
    manifest = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": _name(node), "labels": {_LABEL: "true"}},
        "data": {"node": node, "record": json.dumps({**record, "format": files.FORMAT})},
    }
    kube.apply(f"{_CONFIG_MAPS}/{_name(node)}", manifest, dry_run=False)


def remove(node: str) -> None:
    kube.delete(f"{_CONFIG_MAPS}/{_name(node)}")
