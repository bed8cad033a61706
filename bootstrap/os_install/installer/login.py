"""Chooses the login account for a new OS. bootstrap must be able to log in with its current credentials."""

import base64
import hashlib
import re
from collections.abc import Collection, Iterator

from bootstrap.errors import Problem
from bootstrap.host.os.install_facts import Login
from bootstrap.model import Host

_USER = re.compile(r"[a-z_][a-z0-9_.-]{0,31}")
_KEY = re.compile(r"(?:^|\s)(?:ssh|ecdsa|sk)-\S+\s+(AAAA(?:[A-Za-z0-9+/]{4})+(?:[A-Za-z0-9+/=]{4}))(?:\s|$)")


def fingerprint(line: str) -> str:
    """Returns the key's fingerprint as ssh-keygen prints it, or "" if the line holds no public key."""
    try:
        blob = base64.b64decode(key[1]) if (key := _KEY.search(line)) else b""
    except ValueError:
        return ""
    return "SHA256:" + base64.b64encode(hashlib.sha256(blob).digest()).decode().rstrip("=") if blob else ""


def choose_login(host: Host, running: Login | None, offered: Collection[str]) -> Login | list[Problem]:
    """Returns the login for the new OS, or its problems.

    `running` is the login on the old OS, or None for an unreachable host. `offered` has the fingerprints of the keys
    that ssh would try, and is empty if those are unknown.
    """
    connection = host.connection
    login = running or Login(
        user=connection.user or "",
        uid=0 if connection.user == "root" else 1000,
        authorized_keys=[],
        sudo_asks_password=bool(connection.sudo_password) and connection.user != "root",
        ssh_ports=[connection.port or 22],
    )
    keys = [*filter(fingerprint, login["authorized_keys"]), *host.settings["reimage_authorized_keys"]]
    login = {**login, "authorized_keys": list(dict.fromkeys(keys))}
    return [Problem(found, step, (host.name,)) for found, step in _faults(host, login, offered)] or login


def _faults(host: Host, login: Login, offered: Collection[str]) -> Iterator[tuple[str, str]]:
    user, keys = login["user"], login["authorized_keys"]
    add_key = "Put the public key that you log in with into reimage_authorized_keys."
    if not user:
        yield "It does not answer, so its login is unknown.", "Set ansible_user, or pass -u."
    elif not _USER.fullmatch(user):
        yield f"The login {user!r} cannot be made as a local user.", "Log in as a local user, with -u."
    if not all(map(fingerprint, keys)):
        yield "reimage_authorized_keys has an entry that is no public key.", "Write each as in a .pub file."
    elif not keys:
        yield "No authorized key is known for its login, and the new OS takes no SSH password.", add_key
    elif (offered or host.connection.password) and not any(
        fingerprint(key) in offered or "cert-authority" in key.split()[0] for key in keys
    ):
        yield "None of the keys that ssh offers would be authorized on the new OS.", add_key
    if login["sudo_asks_password"] and not host.connection.sudo_password:
        yield f"sudo asks {user} for a password, which the new OS needs too.", "Pass -K."
