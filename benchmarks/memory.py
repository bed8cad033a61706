"""Samples the memory that a command takes on the controller."""

import contextlib
import re
import threading
from collections.abc import Iterator
from pathlib import Path

_SECONDS_BETWEEN_SAMPLES = 1
# The title of a shared SSH connection of bootstrap's. Such a process leaves its parent.
_SHARED_SSH = b"ssh: /tmp/bootstrap-"


def _read(path: Path) -> bytes:
    """Gives nothing for a process that has ended."""
    try:
        return path.read_bytes()
    except OSError:
        return b""


def _family(pid: int) -> Iterator[int]:
    yield pid
    with contextlib.suppress(OSError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            for child in _read(thread / "children").split():
                yield from _family(int(child))


def _mib(pid: int) -> float:
    everyone = (int(path.name) for path in Path("/proc").iterdir() if path.name.isdigit())
    connections = (each for each in everyone if _read(Path(f"/proc/{each}/cmdline")).startswith(_SHARED_SSH))
    summaries = (_read(Path(f"/proc/{each}/smaps_rollup")) for each in {*_family(pid), *connections})
    return (
        sum(int(kib) for text in summaries for kib in re.findall(rb"^Pss: +(\d+)", text, re.MULTILINE)) / 1024
    )


@contextlib.contextmanager
def sampling(pid: int, samples: list[float]) -> Iterator[None]:
    """Keeps adding to `samples` the MiB that the process, its descendants and its SSH connections take together.

    The measure is PSS, so memory that those processes share counts once.
    """
    is_over = threading.Event()

    def sample() -> None:
        while not is_over.is_set():
            samples.append(_mib(pid))
            is_over.wait(_SECONDS_BETWEEN_SAMPLES)

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield
    finally:
        is_over.set()
        sampler.join()
