"""What the output folder holds before a run: the inventory, with the person's edits, and the earlier readings."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypedDict

from bootstrap.bmc_address import BmcAddress
from bootstrap.bmc_hardware import Server
from bootstrap.discover.plan.identity import folded


@dataclass(frozen=True)
class KnownHost:
    name: str
    bmc: BmcAddress | None
    # The host's bmc_* settings, with defaults filled in.
    settings: Mapping[str, Any] = field(repr=False)
    # The names of all variables that have a value for this host.
    defined: frozenset[str]
    # The words in the templates of the host's reimage_network.
    network_words: frozenset[str]
    address: str = ""
    pool: str = ""
    is_control_plane: bool = False
    is_worker: bool = False


@dataclass(frozen=True)
class KnownInventory:
    exists: bool
    hosts: list[KnownHost]
    groups: frozenset[str]
    # The bmc_* settings of a host that has none of its own. The site's netmask and gateway are left out, so that a new
    # host gets those of its row on its own line. Its pool may have others than the site.
    site: Mapping[str, Any] = field(repr=False)
    # Maps the name of each vault variable that holds a BMC password to the password.
    vaulted: Mapping[str, str] = field(repr=False)
    # Maps each group to the bmc_* settings that its hosts get from it or from a parent group, instead of from the site.
    group_overrides: Mapping[str, frozenset[str]]

    def sharing(self, bmc: BmcAddress) -> list[KnownHost]:
        return self._by_device.get(bmc.device, [])

    def at(self, bmc: BmcAddress, system: str) -> KnownHost | None:
        named = ("", system.lower())
        return next(
            (host for host in self.sharing(bmc) if host.settings["bmc_system"].lower() in named), None
        )

    def with_serial_of(self, server: Server) -> KnownHost | None:
        ids = map(folded, (*server["serials"], server["uuid"]))
        return next((self._by_serial[each] for each in ids if each and each in self._by_serial), None)

    @cached_property
    def _by_device(self) -> dict[object, list[KnownHost]]:
        hosts: dict[object, list[KnownHost]] = {}
        for host in self.hosts:
            if host.bmc:
                hosts.setdefault(host.bmc.device, []).append(host)
        return hosts

    @cached_property
    def _by_serial(self) -> dict[str, KnownHost]:
        return {folded(host.settings["bmc_serial"]): host for host in self.hosts}


class Reading(TypedDict):
    """One server in the record of earlier runs."""

    bmc_address: str
    fingerprint: str
    # Whether the server has been in the inventory. If it is no longer there, the person has removed it.
    was_listed: bool
    server: Server
