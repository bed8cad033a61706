"""Proposes the disk and the NIC that a server's OS is installed with. A doubtful case gets no proposal."""

import re
import statistics
from collections.abc import Collection
from dataclasses import dataclass

from bootstrap.bmc_hardware import Disk, Nic, Server
from bootstrap.discover.plan.identity import SharedIds

_LEAST_BYTES = 10 * 10**9
# A larger disk in a server with many disks is taken for a data disk. Such a server usually boots from M.2 disks that
# its BMC does not list.
_MOST_BYTES = 2 * 10**12
_BOOT_CARD = re.compile(r"\bboss\b|ns204|boot (controller|device|optimized)|\bm\.2\b", re.IGNORECASE)


@dataclass(frozen=True)
class BootDisk:
    id: str = ""
    # A second disk of the same model and size, which could mirror the first.
    twin: str = ""
    # Why no disk is proposed.
    doubt: str = ""


def natural_order(text: str) -> list[str]:
    """A sort key that puts Disk.2 before Disk.10."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", text)]


def _installable(server: Server) -> list[Disk]:
    return [
        disk for disk in server["disks"] if disk["kind"] != "member" and not 0 < disk["bytes"] < _LEAST_BYTES
    ]


@dataclass(frozen=True)
class Usual:
    """What the servers of one shape have. A server that has lost a disk or a link is recognized by it."""

    # The size of the smallest disk. More than half of the servers have a disk of at most this size.
    least_bytes: int
    # The names of the NICs that have a link on any of the servers.
    linked_nics: frozenset[str]


def usual_among(servers: Collection[Server]) -> Usual:
    sizes = [min((disk["bytes"] for disk in _installable(server)), default=0) for server in servers]
    linked = (name for server in servers for name, nic in named_nics(server).items() if nic["has_link"])
    return Usual(statistics.median_high(list(filter(None, sizes)) or [0]), frozenset(linked))


def boot_disk(server: Server, shared: SharedIds, usual: Usual) -> BootDisk:
    disks = _installable(server)
    if not disks:
        return BootDisk(doubt="the BMC lists no disk")
    on_boot_card = [disk for disk in disks if _BOOT_CARD.search(disk["controller"])]
    candidates = on_boot_card or disks
    least = min(disk["bytes"] for disk in candidates)
    # A volume is slightly smaller than a drive of the same nominal size.
    smallest = [disk for disk in candidates if disk["bytes"] <= least * 1.02]
    smallest.sort(key=lambda disk: (disk["kind"] != "volume", natural_order(disk["name"])))
    if smallest[0]["kind"] == "volume":
        smallest = [disk for disk in smallest if disk["kind"] == "volume"]
    healthy = [disk for disk in smallest if not disk["is_faulty"]]
    if not healthy:
        return BootDisk(doubt="the likely boot disk is faulty")
    disk = healthy[0]
    if not disk["id"]:
        return BootDisk(doubt=f"the BMC gives no serial or WWN for the likely boot disk, {_label(disk)}")
    if "disks" in server["unread"] or not least:
        return BootDisk(doubt="the BMC's list of disks is incomplete")
    if disk["kind"] == "unconfigured":
        return BootDisk(doubt="the likely boot disk is on a RAID controller, but in no volume")
    drive_count = sum(each["kind"] != "volume" for each in server["disks"])
    if least > _MOST_BYTES and max(len(disks), drive_count) > 2 and not on_boot_card:
        return BootDisk(doubt="the BMC lists only large disks, which are likely for data")
    if least > usual.least_bytes * 1.1 and not on_boot_card:
        return BootDisk(doubt="most servers of this shape have a smaller disk, which this server lacks")
    if not shared.is_unique(disk["id"]):
        return BootDisk(doubt=f"the id of {_label(disk)} is a placeholder, or another disk has it too")
    twins = (
        other["id"]
        for other in healthy[1:]
        if other["kind"] == "drive"
        and (other["model"], other["bytes"]) == (disk["model"], disk["bytes"])
        and shared.is_unique(other["id"])
    )
    return BootDisk(disk["id"], next(twins, ""))


def _label(disk: Disk) -> str:
    return f"{disk['model']} ({disk['name']})"


def named_nics(server: Server) -> dict[str, Nic]:
    """Maps a name that is safe in an inventory to each NIC. Servers of one shape get the same names."""
    named: dict[str, Nic] = {}
    for nic in sorted(server["nics"], key=lambda nic: natural_order(nic["id"])):
        name = re.sub(r"[^A-Za-z0-9._-]+", "-", nic["id"])
        name = name if name[:1].isalpha() and name not in ("True", "False", "None") else f"nic{name}"
        while name in named:
            name += "_"
        named[name] = nic
    return named


def install_nic(server: Server, listed_mac: str, usual: Usual) -> str:
    """Returns the name of the NIC that the spreadsheet names, or of the only NIC, or of the only NIC with a link."""
    nics = named_nics(server)
    if listed_mac:
        return next((name for name, nic in nics.items() if nic["mac"] == listed_mac), "")
    candidates = [name for name, nic in nics.items() if nic["has_link"] or len(nics) == 1]
    # If a peer has a link on another NIC, this server's cable to the hosts' network may be the one that is missing.
    is_certain = (
        len(candidates) == 1 and usual.linked_nics <= {*candidates} and "nics" not in server["unread"]
    )
    return candidates[0] if is_certain else ""
