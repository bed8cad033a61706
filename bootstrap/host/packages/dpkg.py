"""Reads dpkg's database and locks directly, because starting apt would take longer than the whole probe."""

from __future__ import annotations

import fcntl
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ..files import read
from ..os import processes
from ..shell import HostError, wait_until

_LOCKS = (
    "/var/lib/dpkg/lock-frontend",
    "/var/lib/dpkg/lock",
    "/var/lib/apt/lists/lock",
    "/var/cache/apt/archives/lock",
)
STILL_LOCKED = "Let it finish, or raise dpkg_lock_timeout"
_FLOCK = "hhqqi4x"
_FIELD = re.compile(r"^([\w-]+):[ \t]*(.*(?:\n[ \t].*)*)", re.MULTILINE)


class Package(NamedTuple):
    version: str
    held: bool


def stanzas(text: str) -> Iterator[dict[str, str]]:
    """Yields the paragraphs of a Debian control file, with field names in lower case."""
    for paragraph in re.split(r"\n\s*\n", text):
        fields = {name.lower(): value.strip() for name, value in _FIELD.findall(paragraph)}
        if fields:
            yield fields


def installed() -> dict[str, Package]:
    return {
        fields["package"]: Package(fields["version"], fields["status"].startswith("hold"))
        for fields in stanzas(read("/var/lib/dpkg/status"))
        if fields.get("status", "").endswith(" installed")
    }


def interrupted() -> bool:
    unfinished = re.search(
        r"^Status: .* (unpacked|half-\w+|triggers-\w+)$", read("/var/lib/dpkg/status"), re.M
    )
    return bool(unfinished) or any(Path("/var/lib/dpkg/updates").glob("[0-9]*"))


def upstream(version: str) -> str:
    """Returns the version without the packager's additions. For example, 1:1.7.24~ds1-6 gives 1.7.24."""
    return re.split(r"[~+-]", version.split(":")[-1])[0]


def satisfies(version: str, wanted: str) -> bool:
    return wanted in ("", version, upstream(version))


def lock_holders() -> Iterator[tuple[int, Path]]:
    """Yields each lock of apt's and dpkg's that is held, after the pid of its holder."""
    for path in map(Path, _LOCKS):
        if path.exists():
            with path.open() as file:
                answer = fcntl.fcntl(file, fcntl.F_GETLK, struct.pack(_FLOCK, fcntl.F_WRLCK, 0, 0, 0, 0))
            kind, *_, pid = struct.unpack(_FLOCK, answer)
            if kind != fcntl.F_UNLCK:
                yield pid, path


def lock_holder() -> str | None:
    return next((f"{processes.describe(pid)} holds {path}" for pid, path in lock_holders()), None)


def wait_for_locks(timeout: int) -> None:
    if not wait_until(lambda: not lock_holder(), timeout, exact=True):
        raise HostError(f"After {timeout} s, {lock_holder()}. {STILL_LOCKED}, and run this again.")
