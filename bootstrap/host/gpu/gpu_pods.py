"""The pods that the kubelet has given a GPU. One that is idle, or still loading its data, has none open."""

from __future__ import annotations

import json
from pathlib import Path

from .. import files
from ..os import processes

# The kubelet keeps it here whatever its data folder is.
CHECKPOINT = Path("/var/lib/kubelet/device-plugins/kubelet_internal_checkpoint")


def running() -> list[str]:
    """Their uids. The checkpoint goes on listing pods that have ended."""
    try:
        entries = json.loads(files.read(CHECKPOINT))["Data"]["PodDeviceEntries"] or ()
        given = {entry["PodUID"] for entry in entries if entry["ResourceName"].startswith("nvidia.com/")}
    except (KeyError, TypeError, ValueError):
        return []
    return sorted(given & processes.pod_uids()) if given else []
