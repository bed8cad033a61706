"""The unfinished installs that this machine began. There is no cluster yet that could store them.

A record holds only public keys. A run without the record, as on another machine, goes by what it finds on the host.
"""

import contextlib
import fcntl
import hashlib
import json
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from bootstrap.adapters.private_folders import state_folder
from bootstrap.errors import Failed, Problem, Refused
from bootstrap.host import files
from bootstrap.model import Host
from bootstrap.state.rollout_record import Install

_FORMAT = 1
# A record lets the next run cut the host's power without --cut-power. An older record is ignored, because someone may
# have put the server to use since.
_LIFETIME_SECONDS = 86400


@dataclass
class Record:
    install: Install
    # The host's keys in known_hosts when the install began. They belong to an earlier OS, if there are any.
    old_keys: list[str]


def _path(host: Host) -> Path:
    machine = [host.name, host.connection.address, host.settings["bmc_address"], host.settings["bmc_system"]]
    return (
        state_folder() / "installs" / f"{hashlib.sha256(json.dumps(machine).encode()).hexdigest()[:32]}.json"
    )


def load(host: Host) -> Record | None:
    path = _path(host)
    if not path.exists():
        return None
    stored = json.loads(path.read_text())
    if stored["format"] > _FORMAT:
        raise Refused(Problem(f"A newer bootstrap wrote {path}.", "Update bootstrap.", (host.name,)))
    is_recent = time.time() - stored["time"] < _LIFETIME_SECONDS
    return Record(Install(**stored["install"]), stored["old_keys"]) if is_recent else None


def save(host: Host, record: Record) -> None:
    stored = {"format": _FORMAT, "host": host.name, "time": time.time(), **asdict(record)}
    files.write(_path(host), json.dumps(stored))


def forget(host: Host) -> None:
    _path(host).unlink(missing_ok=True)


@contextlib.contextmanager
def claimed(host: Host) -> Iterator[None]:
    """Keeps other runs on this machine from installing the host. Raises `Failed` if one of them is doing so."""
    path = _path(host).with_suffix(".lock")
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Failed(
                Problem("Another `bootstrap install` is at work on it.", "Wait for that run.")
            ) from None
        yield
