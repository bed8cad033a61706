"""What was installed of each add-on. In Secrets, since a digest of values could give a weak password away."""

from __future__ import annotations

import base64
import json
from typing import Any, TypedDict

from ..api import kube
from ..files import FORMAT
from ..shell import HostError

# On our objects and Helm releases, with the add-on's name.
OWNER = "bootstrap/addon"
_SECRETS = "/api/v1/namespaces/kube-system/secrets"
_RECORD = "bootstrap/addon-record"


class Placed(TypedDict):
    path: str
    # Of the manifest.
    digest: str
    # Of the fields that the API server says are ours. Empty for an object that was there before, and is left alone.
    fields: str
    # It outlives its place in the inventory.
    kept: bool


class Scope(TypedDict):
    """Where an add-on's workloads are."""

    name: str
    namespaces: list[str]
    operands: list[str]


class Record(TypedDict):
    scope: Scope
    version: str
    # Of the chart's version and values, as of Helm's `revision`.
    digest: str
    revision: int
    # By "KIND NAMESPACE/NAME".
    objects: dict[str, Placed]
    workloads: list[str]
    remember: dict[str, Any]
    # Whether it has been seen to be ready since its last change, and whether it ever was.
    ready: bool
    has_worked: bool


def key(kind: str, metadata: dict[str, Any]) -> str:
    return f"{kind} {'/'.join(filter(None, (metadata.get('namespace'), metadata['name'])))}"


def load() -> dict[str, Record]:
    found = {}
    for item in kube.expect("GET", f"{_SECRETS}?labelSelector={_RECORD}")["items"]:
        try:
            record = json.loads(base64.b64decode(item["data"]["record"]))
            number = int(record.pop("format"))
        except (KeyError, TypeError, ValueError):
            continue  # The next run installs the add-on again, which writes a new one.
        if number > FORMAT:
            raise HostError(f"{item['metadata']['name']} has format {number}. Upgrade bootstrap.")
        found[item["metadata"]["labels"][_RECORD]] = record
    return found


def save(name: str, record: Record) -> None:
    secret = {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": f"bootstrap-addon-{name}", "labels": {_RECORD: name}},
        "data": {"record": base64.b64encode(json.dumps({**record, "format": FORMAT}).encode()).decode()},
    }
    kube.apply(f"{_SECRETS}/bootstrap-addon-{name}", secret, False)


def remove(name: str) -> None:
    kube.delete(f"{_SECRETS}/bootstrap-addon-{name}")
