"""Applies Kustomize patches to the objects that a chart renders, for a setting that the chart has no value for."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .. import files

_PLUGIN = "bootstrap-patches"
# Helm sends the rendered objects on standard input, and installs what the script prints.
_SCRIPT = 'cd "$(dirname "$0")" && cat >rendered.yaml && exec kubectl kustomize .\n'


def helm_flags(patches: Sequence[Mapping[str, Any]], home: Path) -> list[str]:
    """Sets up the patches for a Helm whose HOME is `home`, and returns the flags that make Helm apply them.

    Each patch is a strategic merge patch for the object of the patch's kind and name. A patch does nothing if the chart
    renders no such object. The patched objects are stored in the release, so a rollback restores them too.
    """
    if not patches:
        return []
    # Helm 4 accepts a post-renderer only as a plugin.
    folder = home / ".local/share/helm/plugins" / _PLUGIN
    targeted = [
        {"target": {"kind": patch["kind"], "name": patch["metadata"]["name"]}, "patch": json.dumps(patch)}
        for patch in patches
    ]
    # The script is passed to sh, because /run may be mounted with noexec.
    command = {"command": "/bin/sh", "args": [str(folder / "patch.sh")]}
    plugin = {
        "apiVersion": "v1",
        "name": _PLUGIN,
        "version": "1.0.0",
        "type": "postrenderer/v1",
        "runtime": "subprocess",
        "runtimeConfig": {"platformCommand": [command]},
    }
    files.write(folder / "plugin.yaml", json.dumps(plugin))
    files.write(folder / "patch.sh", _SCRIPT)
    files.write(
        folder / "kustomization.yaml", json.dumps({"resources": ["rendered.yaml"], "patches": targeted})
    )
    return [f"--post-renderer={_PLUGIN}"]
