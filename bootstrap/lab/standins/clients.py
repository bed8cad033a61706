"""Which processes use the GPUs."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from .system import at, read


def _processes() -> Iterator[Path]:
    return (entry for entry in at("/proc").iterdir() if entry.name.isdigit())


def open_devices() -> list[tuple[int, str]]:
    """A process id and a name such as nvidiactl, for each open device file."""
    found = []
    for process in _processes():
        with suppress(OSError):
            for descriptor in (process / "fd").iterdir():
                with suppress(OSError):
                    directory, name = os.path.split(descriptor.readlink())
                    if directory == "/dev" and name.startswith("nvidia"):
                        found.append((int(process.name), name))
    return found


def jobs() -> list[tuple[int, int]]:
    """Returns a process id and a GPU's minor number for each process that uses a GPU.

    A process counts if it has the GPU open, or runs in a container that was given the GPU.
    """
    used = set(open_devices())
    host = at("/dev").stat().st_dev
    for process in _processes():
        with suppress(OSError):
            if (process / "root/dev").stat().st_dev != host:
                used |= {(int(process.name), file.name) for file in (process / "root/dev").iterdir()}
    return sorted((pid, int(name[6:])) for pid, name in used if re.fullmatch(r"nvidia\d+", name))


def name(pid: int) -> str:
    return read(at(f"/proc/{pid}/cmdline")).partition("\0")[0]
