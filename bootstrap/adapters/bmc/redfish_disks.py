"""Reads a server's drives and RAID volumes over Redfish."""

import re
from collections.abc import Iterator
from typing import Any

from bootstrap.adapters.bmc.redfish_logs import Resource, link
from bootstrap.adapters.bmc.redfish_reader import Reader, field, is_present, number, objects
from bootstrap.adapters.bmc.redfish_sections import Sections
from bootstrap.bmc_hardware import Disk

_REMOVABLE = re.compile(r"usb|virtual (cd|floppy|hdisk|media)|cd-?rom|dvd|sd ?card|idsdm", re.IGNORECASE)
# A WWN of type 6 has 32 digits. Its first 16 digits alone would name the controller, and not one volume.
_WWN = re.compile(r"6[0-9a-f]{31}|5[0-9a-f]{15}")


def read_disks(sections: Sections, system: Resource) -> list[Disk]:
    disks: dict[object, Disk] = {}
    for storage in sections.members("disks", system.get("Storage")):
        for path, disk in _of_storage(sections, storage):
            disks.setdefault(path or len(disks), disk)
    if not any(disk["kind"] == "volume" for disk in disks.values()) and _has_hpe_volume(sections, system):
        sections.unread.add("disks")
    if disks:
        return list(disks.values())
    # SimpleStorage is the older form. It gives sizes and models, but its schema has no serials.
    return [
        _disk(sections.reader, device, "drive", "", sections.reader.text(device.get("SerialNumber")))
        for controller in sections.members("disks", system.get("SimpleStorage"))
        for device in objects(controller.get("Devices"))
        if is_present(device) and not _is_removable(device)
    ]


def _has_hpe_volume(sections: Sections, system: Resource) -> bool:
    """Whether HPE's own SmartStorage tree lists a RAID volume. An iLO may omit that volume from the standard tree."""
    return any(
        sections.members("disks", field(controller, "Links", "LogicalDrives"))
        for storage in sections.members("disks", [field(system, "Oem", "Hpe", "Links", "SmartStorage")])
        for controller in sections.members("disks", field(storage, "Links", "ArrayControllers"))
    )


def _is_removable(drive: Resource) -> bool:
    return any(_REMOVABLE.search(str(drive.get(name))) for name in ("Id", "Name", "Model", "Protocol"))


def _disk(reader: Reader, resource: Resource, kind: Any, controller: str, disk_id: str) -> Disk:
    raid = reader.text(resource.get("RAIDType"), resource.get("VolumeType"), "RAID")
    return Disk(
        kind=kind,
        name=reader.text(resource.get("Id"), resource.get("Name")),
        model=f"{raid} volume" if kind == "volume" else reader.text(resource.get("Model"), "disk"),
        firmware=reader.text(resource.get("Revision")),
        controller=controller,
        bytes=number(resource.get("CapacityBytes")),
        id=disk_id,
        is_faulty=field(resource, "Status", "Health") == "Critical"
        or resource.get("FailurePredicted") is True,
    )


def _path(reference: Any) -> str:
    return link(reference).rstrip("/").lower()


def _is_raid(volume: Resource) -> bool:
    """Whether the volume hides its drives. A BMC also lists a plain drive or an NVMe namespace as a volume."""
    if volume.get("VolumeType") == "RawDevice":
        return False
    has_level = volume.get("RAIDType") not in (None, "", "None") or bool(volume.get("VolumeType"))
    return has_level or len(objects(field(volume, "Links", "Drives"))) > 1


def _wwn(volume: Resource) -> str:
    for identifier in objects(volume.get("Identifiers")):
        digits = re.sub(r"^(naa\.|0x)|[:\s-]", "", str(identifier.get("DurableName")).lower())
        form = identifier.get("DurableNameFormat")
        # An iLO calls a Smart Array volume's WWN a UUID. 600508b1 is the start of such a WWN.
        if _WWN.fullmatch(digits) and (form == "NAA" or digits.startswith("600508b1")):
            return f"0x{digits}"
    return ""


def _of_storage(sections: Sections, storage: Resource) -> Iterator[tuple[str, Disk]]:
    """Yields the Redfish path and the description of each volume and drive on one storage controller."""
    reader = sections.reader
    controllers = objects(storage.get("StorageControllers"))
    names = [storage.get("Id"), storage.get("Name"), *(each.get("Model") for each in controllers)]
    controller = " ".join(dict.fromkeys(filter(None, map(reader.text, names))))
    drives = [each for each in sections.members("disks", storage.get("Drives")) if not _is_removable(each)]
    volumes = sections.members("disks", storage.get("Volumes"))
    raids = list(filter(_is_raid, volumes))
    can_raid = bool(raids) or any("RAID" in str(each.get("SupportedRAIDTypes")) for each in controllers)

    def is_in(drive: Resource, candidates: list[Resource]) -> bool:
        own_volumes = set(map(_path, objects(field(drive, "Links", "Volumes"))))
        return any(
            _path(volume) in own_volumes
            or _path(drive) in map(_path, objects(field(volume, "Links", "Drives")))
            for volume in candidates
        )

    for volume in raids:
        yield _path(volume), _disk(reader, volume, "volume", controller, _wwn(volume))
    for drive in drives:
        is_passed_through = not can_raid or is_in(drive, volumes)
        kind = "member" if is_in(drive, raids) else "drive" if is_passed_through else "unconfigured"
        yield _path(drive), _disk(reader, drive, kind, controller, reader.text(drive.get("SerialNumber")))
