"""Decides which disks a reinstall erases, and what happens to the other disks."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from bootstrap.errors import Problem
from bootstrap.host.os.disk_layout import Disk, Mount, Place
from bootstrap.host.os.install_facts import InstallFacts
from bootstrap.model import Host

_UNSTABLE = re.compile(r"/.*|(sd|vd|xvd|hd)[a-z]{1,2}\d*|nvme\d+n\d+(p\d+)?|(md|dm-|mmcblk)\d+")
# Matches the mount points that belong to the OS. A file system on a kept disk is not mounted again at one of these,
# because it would hide the new OS's own files.
_SYSTEM = re.compile(
    r"/(|home|root|opt|tmp|var|var/(lib|log|tmp|cache|lib/(apt|dpkg|bootstrap))|(boot|efi|etc|usr|snap|var/log)(/.*)?)"
)
_MOUNTABLE = ("ext2", "ext3", "ext4", "xfs", "btrfs")
_LEAST_SIZE = 10 * 10**9
_SETTINGS = ("reimage_disk", "reimage_raid1_disk")


@dataclass(frozen=True)
class Erasure:
    # The serial, WWN or by-id name by which the installer finds the disk.
    disk_id: str
    # The disk to erase. None if the host is unreachable, so that its disks could not be listed.
    disk: Disk | None = None
    kept: tuple[Disk, ...] = ()
    # The file systems on kept disks that the new OS mounts again.
    carried: tuple[Mount, ...] = ()
    # As `disk_id` and `disk`, for the second disk of a mirrored root. Empty and None if the root is on one disk.
    raid1_id: str = ""
    raid1_disk: Disk | None = None

    @property
    def disk_ids(self) -> list[str]:
        return list(filter(None, [self.disk_id, self.raid1_id]))

    @property
    def disks(self) -> list[Disk]:
        return list(filter(None, [self.disk, self.raid1_disk]))


def folded(name: str) -> str:
    """Normalizes a disk id for comparison. udev writes spaces as underscores, and tools differ in case."""
    return "_".join(name.lower().split())


def _names(disk: Disk) -> list[str]:
    return [name for name in (disk["serial"], disk["wwn"], *disk["ids"]) if name]


def _matching(name: str, disks: list[Disk]) -> list[Disk]:
    return [disk for disk in disks if folded(name) in map(folded, _names(disk))]


def _label(disk: Disk) -> str:
    details = [*_names(disk)[:1], disk["model"], f"{disk['size'] / 10**9:.0f} GB"]
    return f"{disk['device']} ({', '.join(filter(None, details))})"


def _paths(disk: Disk) -> list[str]:
    return [mount["path"] for mount in disk["mounts"]]


def _is_carried(mount: Mount) -> bool:
    options = mount["options"].split(",")
    return bool(
        mount["options"]
        and mount["uuid"]
        and mount["type"] in _MOUNTABLE
        and not {"bind", "rbind", "_netdev"} & set(options)
        and not {"crypt", "mpath"} & set(mount["through"])
        and not _SYSTEM.fullmatch(mount["path"])
    )


def _name_in(setting: str) -> str:
    return setting.removeprefix("/dev/disk/by-id/")


def _listing(disks: list[Disk]) -> str:
    return f"Its disks: {', '.join(map(_label, disks)) or 'none'}."


def _name_one(setting: str) -> str:
    return f"Set {setting} to the serial, WWN or by-id name of one disk."


def _misnamed(host: Host, facts: InstallFacts | None, setting: str) -> Problem | None:
    named, disks = _name_in(host.settings[setting]), facts["disks"] if facts else []
    matches = _matching(named, disks)
    names = {folded(name) for name in (named, *(name for disk in matches for name in _names(disk)))}
    uses = [
        s for s in ("local_disks", "ceph_disks") if names & {folded(_name_in(d)) for d in host.settings[s]}
    ]
    if _UNSTABLE.fullmatch(named):
        found = f"{setting} is {named}, which may be another disk after the next boot."
    elif named and facts and len(matches) != 1:
        found = f"{setting} is {named}, which names {len(matches)} disks. {_listing(disks)}"
    elif uses:
        found = f"{setting} is {named}, which is a data disk in {uses[0]}."
    elif named and setting != "reimage_disk" and folded(_name_in(host.settings["reimage_disk"])) in names:
        found = f"{setting} is {named}, which is the same disk as reimage_disk."
    else:
        return None
    return Problem(found, _name_one(setting), (host.name,))


def misnamed_disk(host: Host, facts: InstallFacts | None) -> Problem | None:
    """Returns what is wrong with reimage_disk or reimage_raid1_disk, or None. This applies to every reimage_method."""
    return next(filter(None, (_misnamed(host, facts, setting) for setting in _SETTINGS)), None)


def choose_disk(host: Host, facts: InstallFacts | None) -> Erasure | Problem:
    """Returns which disks to erase and which to keep, or a problem. `facts` is None for an unreachable host."""

    def problem(found: str, step: str = _name_one("reimage_disk")) -> Problem:
        return Problem(found, step, (host.name,))

    if misnamed := misnamed_disk(host, facts):
        return misnamed
    named, raid1_id = (_name_in(host.settings[setting]) for setting in _SETTINGS)
    if facts is None:
        if not named:
            return problem("It does not answer, so its root disk is unknown.")
        return Erasure(named, raid1_id=raid1_id)
    disks = facts["disks"]
    candidates = _matching(named, disks) if named else [disk for disk in disks if disk["holds_root"]]
    if not candidates:
        return problem(f"Its root file system is on no disk that it can see. {_listing(disks)}")
    raid1_disk = next(iter(_matching(raid1_id, disks)), None)
    target = next((disk for disk in candidates if disk is not raid1_disk), None)
    if target is None:
        return problem(f"reimage_raid1_disk is {raid1_id}, its only root disk, and a mirror needs two disks.")
    kept = tuple(disk for disk in disks if disk is not target and disk is not raid1_disk)
    for setting, erased in zip(_SETTINGS, (target, raid1_disk), strict=True):
        for found, step in _hazards(erased, setting, kept, facts["firmware"]) if erased else ():
            return problem(found, step)
    disk_id = named or next((name for name in _names(target) if len(_matching(name, disks)) == 1), "")
    if not disk_id:
        step = "Give the disk a serial, or use another reimage_method."
        return problem(f"Its root disk {_label(target)} has no serial, WWN or id of its own.", step)
    carried = {mount["path"]: mount for disk in kept for mount in disk["mounts"] if _is_carried(mount)}
    mounts = tuple(carried[path] for path in sorted(carried))
    return Erasure(disk_id, target, kept, mounts, raid1_id, raid1_disk)


def _hazards(target: Disk, setting: str, kept: tuple[Disk, ...], firmware: str) -> Iterator[tuple[str, str]]:
    """Yields each reason not to erase `target`, with the next step. `setting` is the setting that can name `target`."""
    other_method = "Reinstall it with reimage_method pxe or command."
    if target["multipath"]:
        yield (
            f"{_label(target)} has several paths, so an installer cannot identify it as one disk.",
            other_method,
        )
    if target["size"] < _LEAST_SIZE:
        yield f"{_label(target)} is too small for an OS.", f"Set {setting} to one of 10 GB or more."
    for disk in kept:
        if shared := sorted(set(_paths(target)) & set(_paths(disk))):
            found = f"{shared[0]} lies on both {_label(target)}, which would be erased, and {_label(disk)}."
            mirror = (
                "To erase both and mirror the root on them, name them in reimage_disk and reimage_raid1_disk."
            )
            yield found, f"{mirror} Or use reimage_method pxe or command." if "/" in shared else other_method
        if disk["holds_root"] and firmware == "bios":
            found = f"Its BIOS would go on booting the old OS from {_label(disk)}."
            yield found, "Leave reimage_disk out, or name that disk."
        for mount in disk["mounts"]:
            if "crypt" in mount["through"] and not disk["holds_root"]:
                found = (
                    f"{mount['path']} on {_label(disk)} is encrypted, and its key may be on the erased disk."
                )
                yield found, "Save the key elsewhere, unmount it, and run this again."


def describe(erasure: Erasure) -> str:
    """Tells the operator, in the plan, which disks are erased and which are kept."""
    sentences = [
        f"Erases {_label(disk)}, with {', '.join(_paths(disk)) or 'nothing mounted'}."
        for disk in erasure.disks
    ] or [f"Erases the disk {name}." for name in erasure.disk_ids]
    if erasure.raid1_id:
        sentences.append("The new root is mirrored on both (RAID 1).")
    if erasure.disk is None:
        sentences.append("Other disks are kept, but not mounted.")
    if any("crypt" in mount["through"] for disk in erasure.disks for mount in disk["mounts"]):
        sentences.append("It is encrypted now, and will not be afterwards.")
    carried = {mount["path"] for mount in erasure.carried}
    for disk in erasure.kept:
        fates = [f"{path} is {'' if path in carried else 'not '}mounted again" for path in _paths(disk)]
        sentences.append(f"Keeps {_label(disk)}{': ' if fates else ''}{', '.join(fates)}.")
    return " ".join(sentences)


def at_risk(host: Host, disks: list[Disk]) -> list[Disk]:
    """Returns the disks that a site's own installer is assumed to erase: the named ones, and every root disk."""
    named = [disk for setting in _SETTINGS for disk in _matching(_name_in(host.settings[setting]), disks)]
    return [disk for disk in disks if disk["holds_root"] or disk in named]


def describe_for_site(erased: Sequence[Disk], disks: Sequence[Disk]) -> str:
    """Like `describe`, for the pxe and command methods, where the site's own installer decides what is erased."""
    target = " and ".join(map(_label, erased)) or "its root disk"
    others = ", ".join(_label(disk) for disk in disks if disk not in erased) or "any other disk"
    return f"Erases {target}. The site's installer decides what becomes of {others}."


def paths_erased(erased: Sequence[Disk], paths: Mapping[str, Place | None]) -> list[str]:
    """Returns the local volume paths that are lost when these disks are erased.

    `paths` maps each path to the disks that it is on, or to None if that is unknown, as for an unreachable host. A path
    on unknown disks counts as lost.
    """
    devices = {disk["device"] for disk in erased}

    def is_erased(place: Place) -> bool:
        return not devices.isdisjoint(place["disks"]) if devices and place["disks"] else place["on_root"]

    return [path for path, place in paths.items() if place is None or is_erased(place)]


def lost_mounts(before: Sequence[Disk], erased: Sequence[Disk], after: Sequence[Disk]) -> list[str]:
    """Returns the data mount points on kept disks that the new OS has not mounted again."""
    mounted = {path for disk in after for path in _paths(disk)}
    had = {path for disk in before if disk not in erased for path in _paths(disk)}
    return sorted(path for path in had - mounted if path.startswith("/") and not _SYSTEM.fullmatch(path))


def fstab(erasure: Erasure) -> str:
    """Returns the fstab lines for the kept file systems. Each has nofail, so a missing disk does not stop the boot."""

    def field(text: str) -> str:
        return re.sub(r"[\s\\]", lambda char: "".join(f"\\{byte:03o}" for byte in char[0].encode()), text)

    lines = []
    for mount in erasure.carried:
        options = ",".join(dict.fromkeys([*mount["options"].split(","), "nofail"]))
        lines.append(
            f"UUID={field(mount['uuid'])} {field(mount['path'])} {mount['type']} {field(options)} 0 2\n"
        )
    return "".join(lines)


def packages(erasure: Erasure) -> list[str]:
    """Returns the extra packages, such as lvm2, that the new OS needs for its root and the kept file systems."""
    layers = [layer for mount in erasure.carried for layer in (*mount["through"], mount["type"])]
    if erasure.raid1_id:
        layers.append("raid1")
    needs = {"lvm": "lvm2", "raid": "mdadm", "linear": "mdadm", "xfs": "xfsprogs", "btrfs": "btrfs-progs"}
    return sorted(
        {package for start, package in needs.items() for layer in layers if layer.startswith(start)}
    )
