"""Meeting a reinstalled host without touching known_hosts, and trusting its key afterwards."""

import contextlib
import dataclasses
import secrets
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from bootstrap.adapters.fleet import Fleet
from bootstrap.errors import Failed
from bootstrap.host.os import host_key, installed_os
from bootstrap.model import Host

_ALIAS = "reinstalled"
_editing = threading.Lock()


@contextlib.contextmanager
def _on_trial(fleet: Fleet, host: Host, key: str) -> Iterator[tuple[Host, Path]]:
    """The host with a connection and a known_hosts file of its own, which holds this key or accepts any."""
    tag = secrets.token_hex(8)
    known_hosts = fleet.folder / f"known-{tag}"
    known_hosts.write_text(f"{_ALIAS} {key}\n" if key else "")
    options = {
        "UserKnownHostsFile": known_hosts,
        "GlobalKnownHostsFile": "/dev/null",
        "KnownHostsCommand": "none",
        "HostKeyAlias": _ALIAS,
        "HashKnownHosts": "no",
        "CheckHostIP": "no",
        "UpdateHostKeys": "no",
        "StrictHostKeyChecking": "yes" if key else "accept-new",
    }
    ssh_args = (*(f"-o{name}={value}" for name, value in options.items()), *host.connection.ssh_args)
    # The name chooses the shared connection.
    trial = dataclasses.replace(
        host, name=f"{host.name} {tag}", connection=dataclasses.replace(host.connection, ssh_args=ssh_args)
    )
    try:
        yield trial, known_hosts
    finally:
        fleet.ssh.disconnect(trial)
        known_hosts.unlink()


def meet(fleet: Fleet, host: Host, key: str) -> tuple[installed_os.InstalledOs, str]:
    """The OS that answers at the host's address with this key, or with any if none is given; and its key."""
    with _on_trial(fleet, host, key) as (trial, known_hosts):
        found = fleet.call(trial, 60, installed_os.describe)
        return found, " ".join(known_hosts.read_text().split()[1:3])


def replace(fleet: Fleet, host: Host, key: str, remember: Callable[[str], None]) -> None:
    """Gives the host that shows this key a new one. It is remembered first, so that a killed run can meet either."""
    with _on_trial(fleet, host, key) as (trial, _), contextlib.closing(fleet.connect(trial)) as session:
        remember(session.call(60, host_key.prepare))
        session.call(60, host_key.activate)


def trust(fleet: Fleet, host: Host, key: str) -> None:
    """In place of the host's other keys."""
    name, known_hosts_files = fleet.ssh.known_as(host)
    with _editing:
        fleet.ssh.forget_key(host)
        # With no file yet, ssh makes one and records the key that was just checked.
        for path in known_hosts_files[:1]:
            with path.open("a") as known_hosts:
                known_hosts.write(f"{name} {key}\n")
    fleet.ssh.disconnect(host)


def trust_if_shown(fleet: Fleet, host: Host, key: str) -> bool:
    try:
        meet(fleet, host, key)
    except Failed:
        return False
    trust(fleet, host, key)
    return True
