"""Records about the whole cluster, one ConfigMap each."""

from __future__ import annotations

from collections.abc import Mapping

from .. import files
from ..shell import HostError
from . import kube

_CONFIG_MAPS = "/api/v1/namespaces/kube-system/configmaps"
# This record maps each node of an unfinished `reimage` to "due" or "done", and is kept until every node is done.
# Without it, rerunning an interrupted `reimage` would erase the hosts that were already reinstalled.
PROGRESS = "bootstrap-reimage"
# Maps each node that bootstrap has reinstalled to the public SSH host key of its new OS.
HOST_KEYS = "bootstrap-host-keys"
# This record holds the settings that a cluster already had when bootstrap adopted it (took it over from another
# installer). They are stored as patches to kubeadm's configuration, so that bootstrap keeps them.
ADOPTED = "bootstrap-adopted"
# Whether the breaker has stopped all repairs, and why.
BREAKER = "bootstrap-breaker"
# Maps each node that an unfinished `reboot` has rebooted to the time of that reboot.
REBOOTED = "bootstrap-reboot"
# The latest maintenance window in which an upgrade by `watch` failed or set hosts aside.
WINDOW = "bootstrap-maintenance-window"
_FORMAT = "bootstrap/format"


def load(name: str) -> dict[str, str]:
    stored = kube.find(f"{_CONFIG_MAPS}/{name}")
    if not stored:
        return {}
    if int(stored["metadata"].get("annotations", {}).get(_FORMAT, 0)) > files.FORMAT:
        raise HostError(f"A newer bootstrap wrote the ConfigMap {name}. Upgrade bootstrap")
    return dict(stored.get("data", {}))


def update(name: str, entries: Mapping[str, str | None]) -> None:
    """Merges the entries into the record. A value of None removes that entry."""
    data = {node: value for node, value in {**load(name), **entries}.items() if value is not None}
    metadata = {"name": name, "annotations": {_FORMAT: str(files.FORMAT)}}
    manifest = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}
    kube.apply(f"{_CONFIG_MAPS}/{name}", manifest, dry_run=False)
