"""Matches the servers that answered with the spreadsheet's rows and with the hosts that the inventory already has."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from bootstrap.bmc_address import BmcAddress
from bootstrap.bmc_hardware import Server
from bootstrap.discover.plan.identity import ServerIndex, SharedIds, folded, own_ids
from bootstrap.discover.plan.known import KnownHost, KnownInventory, Reading
from bootstrap.discover.plan.logins import Answer, Visit
from bootstrap.discover.plan.rows import SYSTEM_ID, Row
from bootstrap.errors import Problem


@dataclass
class Found:
    """A server that answered."""

    row: Row
    visit: Visit
    answer: Answer
    server: Server
    name: str = ""
    # The server's host in the inventory. None for a new server.
    host: KnownHost | None = None
    earlier: Reading | None = None


@dataclass
class Matches:
    found: list[Found] = field(default_factory=list)
    # Servers that an earlier run added, and that the person has since taken out of the inventory.
    removed: list[Found] = field(default_factory=list)
    # Maps the name of each row that is set aside to the reason.
    set_aside: dict[str, str] = field(default_factory=dict)
    warnings: list[Problem] = field(default_factory=list)
    # The earlier readings that this run has not replaced.
    kept: list[Reading] = field(default_factory=list)


def match(
    answers: Sequence[tuple[Visit, Answer]],
    repeats: Sequence[tuple[Row, Row]],
    known: KnownInventory,
    readings: Sequence[Reading],
) -> Matches:
    matches = Matches()
    skipped: list[tuple[Row, str]] = [(row, _twice(row, first)) for row, first in repeats]
    distinct: list[Found] = []
    seen = ServerIndex()
    for visit, answer in answers:
        for row in visit.rows:
            try:
                servers = list(_of_row(row, visit, answer, matches.warnings))
            except ValueError as reason:
                skipped.append((row, str(reason)))
                continue
            for found in servers:
                first = seen.find(found.server)
                # Two systems of one BMC are two servers, even if the BMC gives them the same ids.
                if first is None or distinct[first].visit is visit:
                    seen.add(found.server, len(distinct))
                    distinct.append(found)
                else:
                    skipped.append((row, _twice(row, distinct[first].row)))
    replaced = _attach_readings(distinct, readings)
    matches.kept = [reading for at, reading in enumerate(readings) if at not in replaced]
    shared = SharedIds([*(found.server for found in distinct), *(each["server"] for each in matches.kept)])
    names = {name.lower() for name in (*known.groups, *(host.name for host in known.hosts))}
    names |= {"all", "ungrouped", "workers", "unassigned"}
    addresses = {host.address: host.name for host in known.hosts if host.address}
    for found in distinct:
        error = _identify(found, known, shared, matches.warnings)
        if not (error or found.host):
            if known.exists and found.earlier and found.earlier["was_listed"]:
                matches.removed.append(found)
                continue
            error = _name(found, shared, names, addresses)
        if not error:
            matches.found.append(found)
            continue
        skipped.append((found.row, error))
        if found.earlier:
            matches.kept.append(found.earlier)
    reported = {found.name for found in matches.found}
    for row, error in sorted(skipped, key=lambda entry: entry[0].line):
        host = known.at(row.bmc, row.system)
        label = host.name if host else row.label
        is_taken = label in reported or label in matches.set_aside
        matches.set_aside[f"{row.label} (line {row.line})" if is_taken else label] = error
    return matches


def _twice(row: Row, first: Row) -> str:
    found = f"The BMC at {row.bmc} appears twice: line {first.line} has the same server as line {row.line}."
    return f"{found} Only line {first.line} is used. Correct or remove one of them."


def _of_row(row: Row, visit: Visit, answer: Answer, warnings: list[Problem]) -> Iterator[Found]:
    """Yields the row's servers. Raises `ValueError`, with the reason, if the row is set aside."""
    if answer.error:
        raise ValueError(answer.error)
    servers = [server for server in answer.servers if row.system.lower() in ("", server["system"].lower())]
    if not servers:
        raise ValueError(f"The BMC at {visit.bmc} has no server {row.system}. Correct line {row.line}.")
    if any(server["needs_system"] and not SYSTEM_ID.fullmatch(server["system"]) for server in servers):
        raise ValueError(
            f"The BMC at {visit.bmc} has a system whose id bmc_system cannot hold. Use another address."
        )
    if len(servers) > 1 and (row.name or row.address or row.serial):
        found = f"The BMC manages {len(servers)} servers, so the name and address on line {row.line} are not used."
        warnings.append(Problem(found, "Give each server a row, with a bmc_system column.", (row.label,)))
        row = replace(row, name="", address="", serial="")
    for server in servers:
        if (
            row.serial
            and server["serials"]
            and folded(row.serial) not in map(folded, (*server["serials"], server["uuid"]))
        ):
            found = f"The BMC at {visit.bmc} has the serial {server['serials'][0]}, unlike line {row.line}."
            raise ValueError(f"{found} Correct the BMC's address or the serial.")
        yield Found(row, visit, answer, server)


def _attach_readings(distinct: list[Found], readings: Sequence[Reading]) -> set[int]:
    """Sets each server's earlier reading, and returns the positions of those readings."""
    index, by_place = ServerIndex(), {}
    for at, reading in enumerate(readings):
        index.add(reading["server"], at)
        by_place[BmcAddress.parse(reading["bmc_address"]).device, reading["server"]["system"]] = at

    def at_its_address(found: Found) -> int | None:
        return by_place.get((found.visit.bmc.device, found.server["system"]))

    def unmoved(found: Found) -> int | None:
        at = at_its_address(found)
        return at if at is not None and own_ids(readings[at]["server"]) == own_ids(found.server) else None

    def moved(found: Found) -> int | None:
        return index.find(found.server)

    # The last search finds the server that this one has replaced.
    attached = set()
    for search in (unmoved, moved, at_its_address):
        for found in distinct:
            if not found.earlier and (position := search(found)) is not None and position not in attached:
                found.earlier = readings[position]
                attached.add(position)
    return attached


def _identify(found: Found, known: KnownInventory, shared: SharedIds, warnings: list[Problem]) -> str:
    """Sets the server's host and name if the inventory has the server. Returns an error if the two disagree."""
    server, bmc = found.server, found.visit.bmc
    host = known.at(bmc, server["system"])
    stated = folded(host.settings["bmc_serial"]) if host else ""
    if stated and stated not in map(folded, (*server["serials"], server["uuid"])):
        reports = " and ".join(own_ids(server)) or "no serial"
        step = (
            "Correct bmc_address. If the server was replaced, correct bmc_serial, reimage_disk and nic_macs."
        )
        return f"The BMC at {bmc} reports {reports}, which is not the host's bmc_serial. {step}"
    if not host and (host := known.with_serial_of(server)):
        if shared.is_unique(host.settings["bmc_serial"]):
            moved = f"Its BMC answers at {bmc}, but the inventory has another bmc_address."
            warnings.append(Problem(moved, "Correct the one that is out of date.", (host.name,)))
        else:
            step = "Set its bmc_serial to its UUID."
            warnings.append(
                Problem(f"The server at {bmc} has this host's bmc_serial too.", step, (host.name,))
            )
            host = None
    if host:
        found.host, found.name = host, host.name
        if found.row.address and host.address and found.row.address != host.address:
            differs = f"The spreadsheet has the address {found.row.address}, and the inventory keeps {host.address}."
            warnings.append(Problem(differs, hosts=(host.name,)))
    return ""


def _name(found: Found, shared: SharedIds, names: set[str], addresses: dict[str, str]) -> str:
    """Names a new server. Returns an error if the inventory has the server's name or address for another host."""
    row = found.row
    source = shared.serial_of(found.server) or f"{row.label} {found.server['system']}"
    name = row.name or "-".join(["server", *re.findall("[a-z0-9]+", source.lower())])[:63].rstrip("-")
    step = f"Correct line {row.line}, or the inventory."
    if name.lower() in names:
        return f"The name {name} already belongs to a group, or to a host with another BMC. {step}"
    if row.address in addresses:
        return f"The inventory already has the address {row.address}, for {addresses[row.address]}. {step}"
    names.add(name.lower())
    found.name = name
    return ""
