<<<<<<< HEAD
"""Whether a named disk may be formatted, and formatting it."""

from __future__ import annotations

import errno
=======
"""The host's disks, and what is mounted from each through whatever is stacked on it."""

from __future__ import annotations

import json
>>>>>>> 198c1b2 (Plan what a reinstall erases, and build and serve its installer)
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
<<<<<<< HEAD

from .shell import HostError, run

LABEL = "bootstrap-local"
_STABLE_NAME = re.compile(r"/dev/disk/by-id/[A-Za-z0-9][A-Za-z0-9_.:+=@#-]{0,199}")
_MIB = 1 << 20
_END_BYTES = 64 * _MIB
_SPOTS = 1024
_SPOT_BYTES = 1 << 16


def unstable_names(disks: Sequence[str]) -> list[str]:
    """/dev/nvme0n1 and its like may name another disk after a reboot."""
    return [disk for disk in disks if not _STABLE_NAME.fullmatch(disk)]


def mount_point(disk: str) -> str:
    """With nothing in it that systemd would escape in the unit's name."""
    return "/mnt/local/" + re.sub(r"[^A-Za-z0-9]", "_", Path(disk).name)


def _signatures(disk: str) -> list[str]:
    """Unlike blkid, wipefs lists all of them, and tells an unreadable disk from a blank one."""
    listed = run(["wipefs", "--no-act", "--noheadings", "--output", "TYPE,LABEL", "--", disk], 120)
    return sorted({" ".join(line.split()) for line in listed.splitlines()})


def _regions(size: int) -> Iterator[tuple[int, int]]:
    for start in (0, max(0, size - _END_BYTES)):
        yield from ((offset, _MIB) for offset in range(start, min(size, start + _END_BYTES), _MIB))
    yield from ((size * spot // _SPOTS, _SPOT_BYTES) for spot in range(_SPOTS))


def _first_data(disk: str) -> int | None:
    """Where there is data with no signature, as of a raw database or under a wiped header."""
    # The kernel refuses O_EXCL on a disk that is mounted, or is part of swap, LVM or RAID.
    with os.fdopen(os.open(disk, os.O_RDONLY | os.O_EXCL), "rb", buffering=0) as device:
        for offset, length in _regions(device.seek(0, os.SEEK_END)):
            data = os.pread(device.fileno(), length, offset)
            if data != bytes(len(data)):
                return offset + len(data) - len(data.lstrip(b"\0"))
    return None


def _is_ceph(disk: str, signatures: Sequence[str]) -> bool:
    if signatures == ["LVM2_member"]:
        with Path(disk).open("rb") as device:
            return bool(re.search(rb"ceph-[0-9a-f-]{36} \{", device.read(_MIB)))
    return signatures == ["ceph_bluestore"]


def _is_empty(disk: str, for_ceph: bool) -> bool:
    """False if it already is what it was named for. Raises if it holds anything else."""
    if not Path(disk).exists():
        raise HostError(f"{disk} does not exist.")
    signatures = _signatures(disk)
    if _is_ceph(disk, signatures) if for_ceph else signatures == [f"ext4 {LABEL}"]:
        return False
    if signatures:
        raise HostError(f"{disk} holds {', '.join(signatures)}.")
    try:
        offset = _first_data(disk)
    except OSError as error:
        state = "is in use" if error.errno == errno.EBUSY else f"cannot be read: {error.strerror}"
        raise HostError(f"{disk} {state}.") from None
    if offset is not None:
        raise HostError(f"{disk} holds data at byte {offset}.")
    return True


def to_format(local: Sequence[str], ceph: Sequence[str]) -> list[str]:
    """Those of `local` that are still empty. Raises unless every disk of both lists can be used."""
    faults, empty = [], []
    seen: dict[str, str] = {}
    for disk in (*local, *ceph):
        if (device := os.path.realpath(disk)) in seen:
            faults.append(f"{disk} is named twice, the first time as {seen[device]}.")
            continue
        seen[device] = disk
        try:
            if _is_empty(disk, for_ceph=disk not in local) and disk in local:
                empty.append(disk)
        except HostError as error:
            faults.append(str(error))
    if faults:
        raise HostError(
            f"{' '.join(faults)} Only empty disks are used, and none was formatted. Correct local_disks or "
            "ceph_disks; or, if the data can go, erase the disk with `blkdiscard --force --zeroout DISK`."
        )
    return empty


def make_filesystem(disk: str) -> None:
    run(["mkfs.ext4", "-q", "-m", "0", "-L", LABEL, "--", disk], 1800)
=======
from typing import Any, TypedDict

from .shell import attempt, run

_COLUMNS = "NAME,TYPE,SIZE,MODEL,SERIAL,WWN,FSTYPE,UUID,LABEL,MOUNTPOINTS"
_BY_ID = Path("/dev/disk/by-id")
_MOUNTED_FOR_PODS = re.compile(r"/pods/[0-9a-f-]{32,36}/|/plugins/kubernetes\.io/|^/run/")
Device = dict[str, Any]


class Mount(TypedDict):
    path: str
    type: str
    uuid: str
    # From /etc/fstab; empty if it is not listed there.
    options: str
    # What lies between the disk and the file system, as lsblk calls it: lvm, raid1, crypt, mpath.
    through: list[str]


class Disk(TypedDict):
    device: str
    serial: str
    wwn: str
    ids: list[str]
    model: str
    size: int
    multipath: bool
    holds_root: bool
    mounts: list[Mount]


class Place(TypedDict):
    # Devices, as in `Disk`. Empty if the path is on no disk that the host can see.
    disks: list[str]
    on_root: bool


def _findmnt(*arguments: str) -> list[dict[str, Any]]:
    # It exits with 1 when it finds nothing.
    listing = attempt(["findmnt", "--json", "--list", *arguments]).out
    return list(json.loads(listing)["filesystems"]) if listing.strip() else []


def _stack(device: Device, through: tuple[str, ...] = ()) -> Iterator[tuple[Device, tuple[str, ...]]]:
    if device["type"] not in ("disk", "part"):
        through = (*through, device["type"])
    yield device, through
    for child in device.get("children", []):
        yield from _stack(child, through)


def _mounts(disk: Device, by_uuid: dict[str, set[str]], fstab: dict[str, str]) -> list[Mount]:
    mounts: dict[str, Mount] = {}
    for device, through in _stack(disk):
        paths = set(device.get("mountpoints") or [])
        if device.get("fstype") == "btrfs":
            # lsblk shows the mounts on only one of its devices.
            paths |= by_uuid[device["uuid"]]
        if device.get("fstype") == "zfs_member":
            datasets = _findmnt("--types", "zfs", "--output", "SOURCE,TARGET")
            paths |= {
                entry["target"] for entry in datasets if entry["source"].split("/")[0] == device["label"]
            }
        for path in sorted(path for path in paths if path and path.startswith("/")):
            mounts[path] = {
                "path": path,
                "type": device.get("fstype") or "",
                "uuid": device.get("uuid") or "",
                "options": fstab.get(path, ""),
                "through": list(through),
            }
    return list(mounts.values())


def from_listing(devices: list[Device], fstab: dict[str, str], ids: dict[str, list[str]]) -> list[Disk]:
    by_uuid: dict[str, set[str]] = {}
    for top in devices:
        for device, _ in _stack(top):
            by_uuid.setdefault(device.get("uuid") or "", set()).update(device.get("mountpoints") or [])
    disks: dict[str, Disk] = {}
    for device in devices:
        if (
            device["type"] != "disk"
            or not device["size"]
            or re.match(r"/dev/(z?ram|zd|rbd|nbd)", device["name"])
        ):
            continue
        maps = [child["name"] for child in device.get("children", []) if child["type"] == "mpath"]
        mounts = _mounts(device, by_uuid, fstab)
        # The paths to one multipath disk count once.
        disks[maps[0] if maps else device["name"]] = {
            "device": maps[0] if maps else device["name"],
            "serial": (device.get("serial") or "").strip(),
            "wwn": (device.get("wwn") or "").strip(),
            "ids": ids.get(device["name"], []),
            "model": (device.get("model") or "").strip(),
            "size": int(device["size"]),
            "multipath": bool(maps),
            "holds_root": any(mount["path"] == "/" for mount in mounts),
            "mounts": mounts,
        }
    return list(disks.values())


def _read() -> list[Disk]:
    devices = json.loads(run(["lsblk", "--json", "--bytes", "--paths", "--output", _COLUMNS]) or "{}")
    fstab = {
        os.path.realpath(entry["target"]): entry["options"] or "defaults"
        for entry in _findmnt("--fstab", "--types", "nocifs,smb3,nfs,nfs4,ceph", "--output", "TARGET,OPTIONS")
    }
    ids: dict[str, list[str]] = {}
    for link in sorted(_BY_ID.glob("*")):
        ids.setdefault(os.path.realpath(link), []).append(link.name)
    return from_listing(devices.get("blockdevices", []), fstab, ids)


def describe() -> list[Disk]:
    disks = _read()
    for disk in disks:
        disk["mounts"] = [mount for mount in disk["mounts"] if not _MOUNTED_FOR_PODS.search(mount["path"])]
    return disks


def _mounted_at(path: str) -> tuple[str, str]:
    """The mount that a path is under, and its device number, which bind mounts share."""
    real = Path(os.path.realpath(path))
    nearest = next(folder for folder in (real, *real.parents) if folder.exists())
    entry = _findmnt("--output", "TARGET,MAJ:MIN", "--target", str(nearest))[-1]
    return entry["target"], entry["maj:min"]


def _under_block_device(path: str) -> set[str]:
    listing = run(["lsblk", "--inverse", "--list", "--noheadings", "--paths", "--output", "NAME", "--", path])
    return set(listing.split())


def places(paths: Sequence[str]) -> dict[str, Place]:
    """Where each path lies. It may be a folder or a block device, and need not exist."""
    disks = _read()
    root = _mounted_at("/")[1]
    found: dict[str, Place] = {}
    for path in paths:
        if Path(path).is_block_device():
            below = _under_block_device(path)
            found[path] = {"disks": [d["device"] for d in disks if d["device"] in below], "on_root": False}
        else:
            target, number = _mounted_at(path)
            holders = [d["device"] for d in disks if any(mount["path"] == target for mount in d["mounts"])]
            found[path] = {"disks": holders, "on_root": number == root}
    return found
>>>>>>> 198c1b2 (Plan what a reinstall erases, and build and serve its installer)
