"""Decides which of the ids that a BMC reports can tell one server or disk from all others."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import cache

from bootstrap.bmc_hardware import Server
from bootstrap.maintenance.core.bmc_identity import usable_serials, usable_uuid

_PLAIN = re.compile(r"[A-Za-z0-9][A-Za-z0-9 ._:/+-]*")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


def folded(text: str) -> str:
    return re.sub(r"[\W_]", "", text.lower())


@cache
def is_usable(text: str) -> bool:
    """Whether the id is no placeholder, and has only characters that mean nothing to Ansible or a shell."""
    return bool(
        _PLAIN.fullmatch(text) and (usable_uuid(text) if _UUID.fullmatch(text) else usable_serials([text]))
    )


def own_ids(server: Server) -> list[str]:
    return list(filter(is_usable, (*server["serials"], server["uuid"])))


class ServerIndex:
    """Recognizes a server that was read before.

    Two readings are of one server if they have the same serials and UUID, and a MAC in common. The MAC is needed
    because the nodes of an enclosure may share the rest. If a reading has no MAC, a real UUID is needed instead.
    """

    def __init__(self) -> None:
        self._positions: dict[tuple[frozenset[str], str], int] = {}

    def add(self, server: Server, position: int) -> None:
        ids, macs = frozenset(map(folded, own_ids(server))), [nic["mac"] for nic in server["nics"]]
        for key in (*(macs or ["no MAC"]), "any"):
            self._positions.setdefault((ids, key), position)

    def find(self, server: Server) -> int | None:
        """Returns the position with which the same server was added, or None."""
        ids, keys = frozenset(map(folded, own_ids(server))), [nic["mac"] for nic in server["nics"]]
        if is_usable(server["uuid"]):
            keys.append("no MAC" if keys else "any")
        return next((self._positions[ids, key] for key in keys if (ids, key) in self._positions), None)


class SharedIds:
    """The serials, UUIDs and disk ids that occur more than once among some servers."""

    def __init__(self, servers: Iterable[Server]) -> None:
        self._counts: Counter[str] = Counter()
        for server in servers:
            self._counts.update({folded(text) for text in (*server["serials"], server["uuid"])})
            self._counts.update(folded(disk["id"]) for disk in server["disks"])

    def is_unique(self, text: str) -> bool:
        return is_usable(text) and self._counts[folded(text)] <= 1

    def serial_of(self, server: Server) -> str:
        """Returns the value for bmc_serial, or "" if nothing tells this server from the others."""
        return next(filter(self.is_unique, own_ids(server)), "")
