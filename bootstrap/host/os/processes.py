"""Which processes run, and which hold what."""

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
    """Of the live processes with these names."""
    return [
        int(pid) for pid in _ids() if name(pid) in names and "\nState:\tZ" not in read(f"/proc/{pid}/status")
    ]


def pod_uid(pid: int) -> str:
    """Empty for a process outside Kubernetes."""
    found = re.search(r"pod([0-9a-f]{8}[0-9a-f_-]{24,28})", read(f"/proc/{pid}/cgroup"))
    return found[1].replace("_", "-") if found else ""


def pod_uids() -> set[str]:
    """Of the pods that have a process."""
    return {pod_uid(int(pid)) for pid in _ids()} - {""}


def of_pod(uid: str) -> list[int]:
    return [pid for pid in map(int, _ids()) if pod_uid(pid) == uid]


def running(*names: str) -> list[str]:
    return [describe(pid) for pid in ids(*names)]


def holders(wanted: Callable[[str], bool]) -> dict[str, set[int]]:
    """For each open file or socket that is wanted, the processes that have it open."""
    found: dict[str, set[int]] = {}
    for pid in _ids():
        with contextlib.suppress(OSError):
            for link in list(Path(f"/proc/{pid}/fd").iterdir()):
                with contextlib.suppress(OSError):
                    target = str(link.readlink())
                    if wanted(target):
                        found.setdefault(target, set()).add(int(pid))
    return found
