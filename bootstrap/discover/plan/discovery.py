"""Turns the BMCs' answers into additions to the inventory, and into warnings about the hardware."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from bootstrap.bmc_address import BmcAddress
from bootstrap.bmc_hardware import Server
from bootstrap.discover.plan import choices, inventory_text, peers
from bootstrap.discover.plan.identity import SharedIds
from bootstrap.discover.plan.ini import Value
from bootstrap.discover.plan.inventory_text import NewHost
from bootstrap.discover.plan.known import KnownHost, KnownInventory, Reading
from bootstrap.discover.plan.matching import Found, Matches
from bootstrap.discover.plan.passwords import Passwords, plan_passwords
from bootstrap.errors import Problem


@dataclass(frozen=True)
class Discovery:
    new_hosts: list[NewHost]
    # The text to add to the end of the inventory. Empty if no server is new.
    text: str
    # Maps the name of each server that answered to its proposed boot disk.
    disks: dict[str, choices.BootDisk]
    warnings: list[Problem]
    passwords: Passwords


def plan_discovery(
    matches: Matches,
    known: KnownInventory,
    has_vault: bool,
    environment: Mapping[str, str],
    given: Mapping[str, str],
    cluster_settings: str,
) -> Discovery:
    """`given` has the settings from the command line that belong in a new inventory."""
    servers = {found.name: found.server for found in matches.found}
    hosts = {found.name: found.host for found in matches.found if found.host}
    absent = [*(reading["server"] for reading in matches.kept), *(found.server for found in matches.removed)]
    shared = SharedIds([*servers.values(), *absent])
    # Hosts that did not answer in this run, or that are on another spreadsheet, still count as peers.
    for reading in matches.kept:
        host = known.at(BmcAddress.parse(reading["bmc_address"]), reading["server"]["system"])
        if host and host.name not in servers:
            servers[host.name], hosts[host.name] = reading["server"], host
    new = [found for found in matches.found if not found.host]
    is_worker = {name: host.is_worker for name, host in hosts.items()}
    is_worker |= {found.name: found.row.role in ("worker", "both") for found in new}
    workers = {name: server for name, server in servers.items() if is_worker[name]}
    others = {name: server for name, server in servers.items() if not is_worker[name]}
    shapes = peers.shapes(workers) | peers.shapes(others)
    peer_groups: dict[object, dict[str, Server]] = defaultdict(dict)
    for name, server in servers.items():
        peer_groups[shapes[name], is_worker[name]][name] = server
    usual: dict[str, choices.Usual] = {}
    for group in peer_groups.values():
        usual |= dict.fromkeys(group, choices.usual_among(group.values()))
    disks = {
        found.name: choices.boot_disk(found.server, shared, usual[found.name]) for found in matches.found
    }

    pools, new_pools = _pools([found for found in new if is_worker[found.name]], hosts, shapes, known)
    by_role = {"control_plane": ["control_plane"], "both": ["control_plane"], "other": ["unassigned"]}
    groups: dict[str, list[str]] = {}
    overrides: dict[str, set[str]] = {}
    for found in new:
        pool = [pools[shapes[found.name]]] if is_worker[found.name] else []
        groups[found.name] = by_role.get(found.row.role, []) + pool
        # A new pool has no BMC settings of its own, and becomes a child of the group `workers`.
        parents = ("workers" if group in new_pools else group for group in groups[found.name])
        overrides[found.name] = {name for group in parents for name in known.group_overrides.get(group, ())}
    passwords = plan_passwords(matches.found, known, overrides, has_vault, environment)

    site: dict[str, Value] = {name: value for name, value in known.site.items() if isinstance(value, str)}
    if not known.exists:
        site = {**given, **_common_values(new), **passwords.site}
    new_hosts = []
    for found in new:
        values = _host_values(found, site, shared, disks[found.name], usual[found.name], given)
        # The host's own line must keep the user and the CA that worked, if its groups would give it others.
        for name in sorted(overrides[found.name] & {"bmc_username", "bmc_ca_file"}):
            values.setdefault(name, found.visit.settings[name])
        values |= passwords.hosts.get(found.name, {})
        new_hosts.append(NewHost(found, values, disks[found.name], groups[found.name]))
    lines = [] if known.exists else list(inventory_text.site_section(site, cluster_settings))
    lines += inventory_text.host_sections(new_hosts, new_pools, is_first=not known.exists)

    warnings = [problem for group in peer_groups.values() for problem in peers.differences(group)]
    warnings += peers.without_gpus(workers)
    warnings += [Problem(text, hosts=(found.name,)) for found in matches.found for text in _remarks(found)]
    return Discovery(new_hosts, "\n".join(lines) + "\n" if new_hosts else "", disks, warnings, passwords)


def _own_values(found: Found) -> dict[str, str]:
    """Returns the server's values for the settings that most servers of a site have in common."""
    return {
        "bmc_username": found.visit.settings["bmc_username"],
        "network_prefix": found.row.prefix,
        "network_gateway": found.row.gateway,
    }


def _common_values(new: Sequence[Found]) -> dict[str, str]:
    values = defaultdict(list)
    for found in new:
        for name, value in _own_values(found).items():
            values[name].append(value)
    # A host whose row has no gateway or netmask must not inherit that of another subnet.
    return {
        name: Counter(listed).most_common(1)[0][0]
        for name, listed in values.items()
        if all(listed) and (name == "bmc_username" or len(set(listed)) == 1)
    }


def _pools(
    workers: Sequence[Found],
    hosts: Mapping[str, KnownHost],
    shapes: Mapping[str, peers.Shape],
    known: KnownInventory,
) -> tuple[dict[peers.Shape, str], dict[str, peers.Shape]]:
    """Returns the pool for each shape, and the shape of each pool that is new.

    A new worker joins the pool that has most of its peers, whatever the person has called that pool.
    """
    in_use = Counter((shapes[name], host.pool) for name, host in hosts.items() if host.pool)
    pools = {shape: pool for (shape, pool), _ in reversed(in_use.most_common())}
    new_pools: dict[str, peers.Shape] = {}
    for found in workers:
        if (shape := shapes[found.name]) not in pools:
            pools[shape] = peers.pool_name(shape, found.server["model"], {*known.groups, *new_pools})
            new_pools[pools[shape]] = shape
    return pools, new_pools


def _host_values(
    found: Found,
    site: Mapping[str, Value],
    shared: SharedIds,
    disk: choices.BootDisk,
    usual: choices.Usual,
    given: Mapping[str, str],
) -> dict[str, Value]:
    row, server, answer = found.row, found.server, found.answer
    is_pinned = not answer.is_signed or found.visit.settings["bmc_fingerprint"]
    own = {**_own_values(found), "bmc_ca_file": given.get("bmc_ca_file", "")}
    values: dict[str, Value] = {
        "ansible_host": row.address,
        "rack": row.rack,
        "reimage_disk": disk.id,
        "network_nics": choices.install_nic(server, row.mac, usual),
        **{name: value for name, value in own.items() if value != site.get(name)},
        "bmc_address": str(found.visit.bmc).removeprefix("https://"),
        "bmc_system": server["system"] if server["needs_system"] else "",
        "bmc_serial": shared.serial_of(server),
        "bmc_fingerprint": answer.fingerprint if is_pinned else "",
        "nic_macs": {name: nic["mac"] for name, nic in choices.named_nics(server).items()},
    }
    return {name: value for name, value in values.items() if value}


def _remarks(found: Found) -> Iterator[str]:
    server = found.server
    if server["unread"]:
        yield f"Its BMC did not give complete information on: {', '.join(server['unread'])}."
    for disk in server["disks"]:
        if disk["is_faulty"]:
            yield f"Its BMC reports the disk {disk['id'] or disk['name']} as faulty."
    if found.earlier:
        yield from peers.changes_since(found.earlier["server"], server)
    if not found.host and found.row.mac not in ("", *(nic["mac"] for nic in server["nics"])):
        yield (
            "Its BMC lists no NIC with the spreadsheet's MAC, so no NIC is proposed. "
            "Unless that MAC is the BMC's own, check that the row has the right BMC address."
        )
    if not found.host and found.row.role == "other":
        yield "Its role is neither control plane nor worker, so it is in [unassigned] and is never touched."
    if not found.host and found.visit.bmc.scheme == "http":
        yield "Its BMC's address starts with http://, so its password crosses the network unencrypted."


def readings_after(matches: Matches, are_listed: bool) -> list[Reading]:
    """Returns the record to keep. `are_listed` says whether the new servers have been written to the inventory."""
    removed = set(map(id, matches.removed))
    return [
        *matches.kept,
        *(
            Reading(
                bmc_address=str(found.visit.bmc),
                fingerprint=found.answer.fingerprint,
                was_listed=are_listed or bool(found.host) or id(found) in removed,
                server=found.server,
            )
            for found in (*matches.found, *matches.removed)
        ),
    ]
