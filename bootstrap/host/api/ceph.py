"""Rook's Ceph: which nodes hold its data, and whether it can spare one."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypedDict
from urllib.parse import quote

from . import kube

_DAEMONS = "/apis/apps/v1/deployments?labelSelector=" + quote("app in (rook-ceph-mon,rook-ceph-osd)")
_CLUSTERS = "/apis/ceph.rook.io/v1/cephclusters"
# The health checks which mean that a copy of some data, or a monitor, is missing. Others, such as a late scrub, do not.
_SHORT_OF_COPIES = (
    *("MON_DOWN", "OSD_DOWN", "OSD_HOST_DOWN", "OBJECT_UNFOUND"),
    *("PG_AVAILABILITY", "PG_DAMAGED", "PG_DEGRADED"),
)


class Daemon(TypedDict):
    name: str
    # The value of its node's label kubernetes.io/hostname.
    hostname: str
    # A monitor's folder or an OSD's block device. Empty if Rook does not say.
    path: str
    is_ready: bool


class Health(TypedDict):
    # When Rook last asked Ceph, which it does once a minute.
    checked: str
    # Empty if every copy is there.
    obstacle: str


def _path(pod: Mapping[str, Any]) -> str:
    devices = (
        variable.get("value", "")
        for container in pod["containers"]
        for variable in container.get("env", ())
        if variable["name"] == "ROOK_BLOCK_PATH"
    )
    folders = (
        volume["hostPath"]["path"]
        for volume in pod.get("volumes", ())
        if volume["name"] == "ceph-daemon-data" and "hostPath" in volume
    )
    return str(next(devices, "") or next(folders, ""))


def daemons() -> list[Daemon]:
    """The monitors and OSDs that are bound to a node. One on a volume that can move has no node selector."""
    found: list[Daemon] = []
    for deployment in kube.expect("GET", _DAEMONS)["items"]:
        pod = deployment["spec"]["template"]["spec"]
        if hostname := pod.get("nodeSelector", {}).get("kubernetes.io/hostname"):
            name, is_ready = deployment["metadata"]["name"], bool(deployment["status"].get("readyReplicas"))
            found.append({"name": name, "hostname": hostname, "path": _path(pod), "is_ready": is_ready})
    return found


def _health(cluster: Mapping[str, Any]) -> Health:
    status = cluster.get("status", {}).get("ceph", {})
    details = status.get("details", {})
    if status.get("health") not in ("HEALTH_OK", "HEALTH_WARN"):
        said = [status.get("health") or "no health yet", *(each["message"] for each in details.values())]
    else:
        said = [details[name]["message"] for name in _SHORT_OF_COPIES if name in details]
    return {"checked": status.get("lastChecked", ""), "obstacle": "; ".join(said)[:400]}


def health() -> dict[str, Health]:
    """By namespace, of each Ceph cluster that runs on these nodes."""
    clusters = (kube.find(_CLUSTERS) or {}).get("items", ())
    return {
        cluster["metadata"]["namespace"]: _health(cluster)
        for cluster in clusters
        if not cluster.get("spec", {}).get("external", {}).get("enable")
    }
