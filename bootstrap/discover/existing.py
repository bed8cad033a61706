"""Reads the inventory in the output folder with Ansible's parser, to learn what the person has made of it.

`bootstrap.inventory.load` cannot be used. It refuses an inventory that has no control plane yet, and leaves out the
hosts that are in neither the control plane nor the workers.
"""

import contextlib
from pathlib import Path
from typing import Any

from ansible.inventory.manager import InventoryManager

from bootstrap.bmc_address import BmcAddress
from bootstrap.discover.plan.known import KnownHost, KnownInventory
from bootstrap.discover.plan.passwords import VAULT_PREFIX
from bootstrap.errors import Refused
from bootstrap.inventory import groups
from bootstrap.inventory.coerce import untagged
from bootstrap.inventory.files import Files
from bootstrap.inventory.findings import Invalid, Report
from bootstrap.inventory.host_settings import HostSettings
from bootstrap.inventory.parse import Parsed, parse
from bootstrap.inventory.settings import catalog
from bootstrap.inventory.templates import reads
from bootstrap.inventory.variables import Scope, Variables

# A host that is added to no group, so that its variables are those of the whole site.
_ANY_HOST = "a new host"


class _Reader:
    def __init__(self, path: Path, parsed: Parsed, files: Files, extra_vars: tuple[str, ...] = ()) -> None:
        self.report = Report()
        parsed.manager.add_host(_ANY_HOST, "all")
        self.variables = Variables(path, parsed, files, extra_vars, {}, self.report.refusals)
        wanted = {name: setting for name, setting in catalog().items() if name.startswith("bmc_")}
        self._settings = HostSettings(wanted, self.variables, self.report)

    def settings(self, scope: Scope) -> dict[str, Any]:
        settings = dict(self._settings.of(scope))
        if "bmc_timeout" not in scope.values:
            # The default of bmc_timeout allows for a power change, and is too long to wait for a silent BMC.
            settings["bmc_timeout"] = 0
        return settings

    def text(self, scope: Scope, name: str) -> str:
        with contextlib.suppress(Invalid, KeyError):
            return untagged(self.variables.verbatim(scope, name))
        return ""

    def refuse_problems(self) -> None:
        if problems := self.report.refusals.problems() or self.report.blockers.problems():
            raise Refused(*problems)


def read_extra(path: Path, files: Files, extra_vars: tuple[str, ...]) -> tuple[dict[str, Any], list[str]]:
    """Returns the bmc_* settings that -e gives, and the names of its other variables."""
    # The path leads to no group_vars, so the variables are those of -e alone.
    reader = _Reader(path / "none", Parsed(InventoryManager(files, parse=False)), files, extra_vars)
    scope = reader.variables.scope(_ANY_HOST)
    settings = reader.settings(scope)
    reader.refuse_problems()
    expected = {*settings, *reader.variables.referenced, "inventory_file", "inventory_dir"}
    others = [str(name) for name in scope.values if name not in expected]
    return {name: value for name, value in settings.items() if name in scope.values}, others


def read_inventory(path: Path, files: Files) -> KnownInventory:
    exists = path.exists()
    parsed = parse(path, files) if exists else Parsed(InventoryManager(files, parse=False))
    names = [untagged(name) for name in parsed.manager.hosts]
    roles = groups.assign(parsed.manager.groups, names, Report())
    reader = _Reader(path, parsed, files)
    hosts = []
    for name in names:
        scope = reader.variables.scope(name)
        settings = reader.settings(scope)
        bmc = None
        with contextlib.suppress(ValueError):
            bmc = BmcAddress.parse(settings["bmc_address"])
        hosts.append(
            KnownHost(
                name=name,
                bmc=bmc,
                settings=settings,
                defined=frozenset(key for key, value in scope.values.items() if value not in (None, "")),
                network_words=reads("reimage_network", scope.values).words,
                address=reader.text(scope, "ansible_host"),
                pool=next(iter(roles.pools.get(name, ())), ""),
                is_control_plane=name in roles.control_plane,
                is_worker=name in roles.workers,
            )
        )
    reader.refuse_problems()
    site = reader.variables.scope(_ANY_HOST)
    vaulted = {
        name: reader.text(site, name) for name in map(str, site.values) if name.startswith(VAULT_PREFIX)
    }
    # A site-wide template may need a real host's variables. Such a setting keeps its default here.
    settings = reader.settings(site) | {"bmc_address": "", "bmc_serial": "", "bmc_system": ""}
    if refusals := reader.report.refusals.problems():
        raise Refused(*refusals)
    group_names = frozenset(map(untagged, parsed.manager.groups))
    overrides = {}
    for group in group_names:
        parsed.manager.add_host(member := f"{_ANY_HOST} in {group}", group)
        values = reader.variables.scope(member).values
        overrides[group] = frozenset(
            name for name in settings if values.get(name) is not site.values.get(name)
        )
    return KnownInventory(exists, hosts, group_names, settings, vaulted, overrides)
