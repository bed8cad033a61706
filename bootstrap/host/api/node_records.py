"""Records that outlive a run and a Node object: one ConfigMap for each node and kind of record."""

from __future__ import annotations

import json
from typing import Any

from .. import files
from ..shell import HostError
from . import kube

# The labels, annotations and taints of a reinstalled host's deleted Node, until its new Node has them.
FORMER_NODE = "former-node"
_CONFIG_MAPS = "/api/v1/namespaces/kube-system/configmaps"


def load(kind: str) -> dict[str, dict[str, Any]]:
    listed = kube.expect("GET", f"{_CONFIG_MAPS}?labelSelector=bootstrap/{kind}")["items"]
    records = {item["data"]["node"]: json.loads(item["data"]["record"]) for item in listed}
    if any(record["format"] > files.FORMAT for record in records.values()):
        raise HostError(f"A newer bootstrap has a {kind} record in this cluster. Upgrade bootstrap")
    return records


def save(kind: str, node: str, record: dict[str, Any]) -> None:
    name = f"bootstrap-{kind}-{node}"
    manifest = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": name, "labels": {f"bootstrap/{kind}": "true"}},
        "data": {"node": node, "record": json.dumps({**record, "format": files.FORMAT})},
    }
    kube.apply(f"{_CONFIG_MAPS}/{name}", manifest, dry_run=False)


def remove(kind: str, node: str) -> None:
    kube.delete(f"{_CONFIG_MAPS}/bootstrap-{kind}-{node}")
