"""etcd's membership, through its JSON gateway: the hosts have no etcdctl."""

from __future__ import annotations

import base64
import hashlib
import http.client
import json
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypedDict
from urllib.parse import urlsplit

from . import files, kube
from .shell import HostError, wait_until

_SNAPSHOTS = Path("/var/backups/bootstrap")
_SNAPSHOTS_KEPT = 5


class Member(TypedDict):
    id: str
    name: str
    address: str
    voting: bool
    healthy: bool


def _context() -> ssl.SSLContext:
    folder = kube.PKI / "etcd"
    try:
        context = ssl.create_default_context(cafile=folder / "ca.crt")
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        context.load_cert_chain(folder / "healthcheck-client.crt", folder / "healthcheck-client.key")
    except OSError as error:
        raise HostError(f"{folder} has no usable etcd credentials: {error}") from None
    return context


def _call(address: str, method: str, path: str, body: Any = None, timeout: float = 10) -> Any:
    status, answer = kube.exchange(
        f"{address}:2379", _context(), method, path, body, "application/json", timeout
    )
    if status != 200:
        raise HostError(f"etcd answered {path} with {status}: {str(answer)[:300]}")
    return answer


def _is_healthy(address: str) -> bool:
    try:
        _call(address, "GET", "/health", timeout=3)
    except HostError:
        return False
    return True


def members() -> list[Member]:
    listed = _call("127.0.0.1", "POST", "/v3/cluster/member/list", {})["members"]
    addresses = [urlsplit(member["peerURLs"][0]).hostname or "" for member in listed]
    with ThreadPoolExecutor() as pool:
        health = list(pool.map(_is_healthy, addresses))
    return [
        {
            "id": member["ID"],
            "name": member.get("name", ""),
            "address": address,
            "voting": not member.get("isLearner"),
            "healthy": healthy,
        }
        for member, address, healthy in zip(listed, addresses, health)
    ]


def keeps_quorum_without(all_members: list[Member], member_id: str) -> bool:
    voters = [member for member in all_members if member["voting"] and member["id"] != member_id]
    return sum(member["healthy"] for member in voters) > len(voters) // 2


def remove_member(member_id: str) -> None:
    errors = []

    def is_removed() -> bool:
        try:
            current = members()
            if all(member["id"] != member_id for member in current):
                return True
            if not keeps_quorum_without(current, member_id):
                raise HostError("the remaining members would have no quorum")
            _call("127.0.0.1", "POST", "/v3/cluster/member/remove", {"ID": member_id})
        except HostError as error:
            errors.append(str(error))
        return False

    # etcd refuses for some seconds after a member has connected, and during an election.
    if not wait_until(is_removed, 60):
        raise HostError(f"Cannot remove etcd member {int(member_id):x}: {errors[-1]}")


def snapshot() -> str:
    """Saves what `etcdctl snapshot save` would, checked against its trailing SHA-256, and returns the path."""
    connection = http.client.HTTPSConnection("127.0.0.1:2379", context=_context(), timeout=120)
    connection.request("POST", "/v3/maintenance/snapshot", "{}")
    data = bytearray()
    for line in connection.getresponse():
        data += base64.b64decode(json.loads(line).get("result", {}).get("blob", ""))
    if len(data) <= 32 or hashlib.sha256(memoryview(data)[:-32]).digest() != data[-32:]:
        raise HostError("etcd's snapshot arrived damaged. Check etcd's health, and run this again.")
    path = _SNAPSHOTS / f"etcd-{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}.db"
    files.write(path, bytes(data))
    for old in sorted(_SNAPSHOTS.glob("etcd-*.db"))[:-_SNAPSHOTS_KEPT]:
        old.unlink()
    return str(path)
