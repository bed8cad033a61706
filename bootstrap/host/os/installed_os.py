"""Reads the facts that tell a freshly installed OS from the old OS, and from the running installer."""

from __future__ import annotations

import re
import shutil
import time
from pathlib import Path
from typing import TypedDict

from .. import files, receipts
from ..shell import attempt
from . import machine

_MACHINE_ID = Path("/etc/machine-id")
_LIVE_SYSTEM = re.compile(r"\b(boot=(casper|live)|overlayroot=\S+|layerfs-path=\S+)")


class InstalledOs(TypedDict):
    machine_id: str
    # How long ago /etc/machine-id was written, by the host's own clock.
    age_seconds: float
    product_uuid: str
    has_receipts: bool
    # True if the system runs from an installer's medium or from memory.
    is_live: bool
    is_booting: bool


def _cloud_init_is_at_work() -> bool:
    """Whether cloud-init is running. It may still be setting up users, the network and apt after sshd has started."""
    return bool(shutil.which("cloud-init")) and "status: running" in attempt(["cloud-init", "status"]).out


def describe() -> InstalledOs:
    system = machine.describe(())
    starting = attempt(["systemctl", "is-system-running"]).out.strip() in ("initializing", "starting")
    return {
        "machine_id": system["machine_id"],
        "age_seconds": time.time() - _MACHINE_ID.stat().st_mtime if _MACHINE_ID.exists() else 0,
        "product_uuid": system["product_uuid"],
        "has_receipts": bool(receipts.load()),
        "is_live": bool(_LIVE_SYSTEM.search(files.read("/proc/cmdline")))
        or any(mount in files.read("/proc/mounts") for mount in (" /cdrom ", " /media/root-ro ")),
        "is_booting": starting or _cloud_init_is_at_work(),
    }
