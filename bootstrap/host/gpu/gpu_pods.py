"""The pods to which the kubelet has allocated a GPU.

Open device files do not show all of them: a pod that is idle, or still loading its data, has no GPU open.
"""

from __future__ import annotations

import json
from pathlib import Path

from .. import files
from ..os import processes

# The kubelet keeps the checkpoint at this path, whatever its --root-dir is.
CHECKPOINT = Path("/var/lib/kubelet/device-plugins/kubelet_internal_checkpoint")


def running() -> list[str]:
    """Returns the uids of the GPU pods that still have a process. The checkpoint also lists pods that have ended."""
    try:
        entries = json.loads(files.read(CHECKPOINT))["Data"]["PodDeviceEntries"] or ()
        given = {entry["PodUID"] for entry in entries if entry["ResourceName"].startswith("nvidia.com/")}
    except (KeyError, TypeError, ValueError):
        return []
    return sorted(given & processes.pod_uids()) if given else []
