"""Points the download settings at the bundle service on each host, if the inventory sets offline_bundle.

The new URLs name the host's own loopback address. So they stay the same when the bundle is replaced, and when control
planes come and go.
"""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from bootstrap.host.bundle.bundle_service import LOCAL_URL
from bootstrap.host.download import without_login
from bootstrap.model import Inventory

# The settings that hold the base URL of something that a role downloads.
REPOSITORY_SETTINGS = (
    "containerd_archive_repository",
    "containerd_docker_repository",
    "doca_repository_url",
    "helm_repository",
    "kubernetes_apt_repository",
    "nvidia_apt_repository",
    "nvidia_toolkit_repository",
)
CHARTS = "charts"
# containerd uses the mirrors of this "registry" for every registry that has no mirrors of its own.
_ANY_REGISTRY = "_default"


def bundle_folder(inventory: Inventory) -> Path | None:
    written = inventory.settings["offline_bundle"]
    return (inventory.folder / Path(written).expanduser()).absolute() if written else None


def installer_path(sha256: str) -> str:
    return f"installers/{sha256.lower()}.iso"


def source_archive_folder(addon_name: str) -> str:
    return f"sources/{addon_name}"


def path_of(local_url: str) -> str:
    """Returns the path in the bundle that a URL of the bundle service stands for."""
    return local_url.removeprefix(f"{LOCAL_URL}/")


def _mirror_folder(url: str) -> str:
    # The URL's path is hashed, because some repositories carry an access token there.
    public = without_login(url).rstrip("/")
    host = re.sub(r"[^\w.-]", "-", urlsplit(public).hostname or "")
    return f"mirrors/{host}-{hashlib.sha256(public.encode()).hexdigest()[:8]}"


def _redirected(settings: Mapping[str, Any], folder: Path, upstreams: dict[str, str]) -> Mapping[str, Any]:
    changed: dict[str, Any] = {}
    for name in REPOSITORY_SETTINGS:
        mirror = _mirror_folder(settings[name])
        upstreams.setdefault(mirror, settings[name].rstrip("/"))
        changed[name] = f"{LOCAL_URL}/{mirror}"
    site_mirrors = settings["registry_mirrors"]
    registries = dict.fromkeys([_ANY_REGISTRY, *(mirror["registry"] for mirror in site_mirrors)])
    # The site's own mirrors stay, after the bundle, for the images that the bundle lacks.
    changed["registry_mirrors"] = [{"registry": name, "url": LOCAL_URL} for name in registries] + site_mirrors
    if settings["reimage_image"] and settings["reimage_image_sha256"]:
        image = installer_path(settings["reimage_image_sha256"])
        upstreams.setdefault(image, settings["reimage_image"])
        changed["reimage_image"] = str(folder / image)
    return {**settings, **changed}


def redirected(inventory: Inventory, folder: Path) -> Inventory:
    """Returns the inventory with its downloads pointed at the bundle in `folder`. The old URLs go into `upstreams`."""
    upstreams: dict[str, str] = {}
    # Hosts with equal settings share one mapping, and still do afterwards.
    distinct = {id(host.settings): host.settings for host in inventory.hosts.values()}
    changed = {key: _redirected(settings, folder, upstreams) for key, settings in distinct.items()}
    hosts = {
        name: replace(host, settings=changed[id(host.settings)]) for name, host in inventory.hosts.items()
    }
    return replace(inventory, hosts=hosts, upstreams=upstreams)


def for_rollback(current: Mapping[str, Any], earlier: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the download settings that a rollback must not take back to their earlier values.

    If offline_bundle was set or removed since a role last ran, the role's earlier URLs no longer work.
    """
    return {
        name: current[name]
        for name in (*REPOSITORY_SETTINGS, "registry_mirrors")
        if (LOCAL_URL in str(current[name])) != (LOCAL_URL in str(earlier[name]))
    }


def chart_repository(addon_name: str, is_source_archive: bool) -> str:
    """Returns the URL from which a control plane gets an add-on's chart or source archive out of the bundle."""
    return f"{LOCAL_URL}/{source_archive_folder(addon_name) if is_source_archive else CHARTS}"
