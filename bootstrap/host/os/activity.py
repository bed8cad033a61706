"""Tells a host that is slow from one that hangs."""

from __future__ import annotations

import re
import time
from pathlib import Path

from ..files import read
from ..packages import manager
from ..shell import TIMEOUT_FACTOR


def snapshot() -> str:
    """Returns a text that keeps changing for as long as the programs that bootstrap has started here make progress.

    Reading, writing, starting and ending all count. So does waiting for a CPU, which is what a compiler with a low
    priority does on a busy host. A program that has locked the package manager counts too: bootstrap waits for it.
    """
    # A process's name, which is in brackets, may hold spaces and brackets itself.
    stats = {
        path.name: read(path / "stat").rpartition(")")[2].split() for path in Path("/proc").glob("[0-9]*")
    }
    sessions = {pid: fields[3] for pid, fields in stats.items() if fields}
    # `shell.attempt` gives each program a session of its own, and passes this variable on to it.
    ours = {pid for pid in set(sessions.values()) if f"{TIMEOUT_FACTOR}=" in read(f"/proc/{pid}/environ")}
    ours |= {sessions[str(pid)] for pid, _ in manager.lock_holders() if str(pid) in sessions}
    lines = []
    for pid in sorted(pid for pid, session in sessions.items() if session in ours):
        moved = re.findall(r"[rw]char: (\d+)", read(f"/proc/{pid}/io"))
        lines.append(f"{pid} {moved} {time.monotonic() if stats[pid][0] == 'R' else ''}")
    return "\n".join(lines)
