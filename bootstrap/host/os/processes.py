"""Which processes are running, and which files they have open."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable
from pathlib import Path

from ..files import read


def _ids() -> list[str]:
    return [entry.name for entry in os.scandir("/proc") if entry.name.isdigit()]


def name(pid: str | int) -> str:
    return read(f"/proc/{pid}/comm").strip()


def describe(pid: str | int) -> str:
    return f"{name(pid) or 'a process'} (pid {pid})"


def ids(*names: str) -> list[int]:
    """Returns the pids of the processes with these names, leaving out zombies."""
    return [
        int(pid) for pid in _ids() if name(pid) in names and "\nState:\tZ" not in read(f"/proc/{pid}/status")
    ]


def pod_uid(pid: int) -> str:
    """Returns the uid of the process's pod, or "" for a process outside Kubernetes."""
    found = re.search(r"pod([0-9a-f]{8}[0-9a-f_-]{24,28})", read(f"/proc/{pid}/cgroup"))
    return found[1].replace("_", "-") if found else ""


def pod_uids() -> set[str]:
    """Returns the uids of the pods that have a process on this host."""
    return {pod_uid(int(pid)) for pid in _ids()} - {""}


def of_pod(uid: str) -> list[int]:
    return [pid for pid in map(int, _ids()) if pod_uid(pid) == uid]


def running(*names: str) -> list[str]:
    return [describe(pid) for pid in ids(*names)]


def holders(wanted: Callable[[str], bool]) -> dict[str, set[int]]:
    """Maps each open file or socket that `wanted` accepts to the pids that have it open."""
    found: dict[str, set[int]] = {}
    for pid in _ids():
        with contextlib.suppress(OSError):
            for link in list(Path(f"/proc/{pid}/fd").iterdir()):
                with contextlib.suppress(OSError):
                    target = str(link.readlink())
                    if wanted(target):
                        found.setdefault(target, set()).add(int(pid))
    return found
