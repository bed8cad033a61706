"""Reads the hardware of the servers that a Redfish BMC manages."""

import re
from collections.abc import Collection
from typing import Any

from bootstrap.adapters.bmc.redfish_disks import read_disks
from bootstrap.adapters.bmc.redfish_logs import Resource
from bootstrap.adapters.bmc.redfish_reader import Reader, Unreadable, field, number, objects
from bootstrap.adapters.bmc.redfish_sections import Sections
from bootstrap.bmc_hardware import Nic, Part, Section, Server

_MOST_SYSTEMS = 128
_MAC = re.compile(r"[0-9a-f]{12}")
# The BMC's own USB link to the host looks like a NIC.
_LINK_TO_BMC = re.compile(r"to ?manager|to ?host|host (network )?interface|usb|virtual", re.IGNORECASE)
_GPU = re.compile(
    r"\bgpu|instinct|nvidia.*\b(g?[abhlv]\d{1,3}[a-z]?|t4|rtx|tesla|quadro|geforce)\b", re.IGNORECASE
)
_NO_GPU = re.compile(
    r"matrox|aspeed|connectx|bluefield|switch|bridge|retimer|riser|baseboard|audio|fpga", re.IGNORECASE
)


def read_servers(reader: Reader, paths: list[str], wanted: Collection[str]) -> list[Server]:
    """Returns the servers among the systems at `paths`. `wanted` has lower-case system ids, or "" for every server."""
    if len(paths) > _MOST_SYSTEMS:
        found = f"lists {len(paths)} systems, and at most {_MOST_SYSTEMS} are read."
        raise reader.target.failure(found, "List each server's own BMC.")
    systems = {}
    for path in paths:
        name = path.rstrip("/").rpartition("/")[2]
        try:
            systems[name] = reader.get(path)
        except Unreadable:
            # The GPU baseboard has a controller of its own, which the BMC may fail to reach.
            if not name.startswith("HGX_"):
                raise
    # The other commands pick the system that has a BIOS or a power switch, and need bmc_system if several have one.
    bootable = [
        name
        for name, system in systems.items()
        if len(systems) == 1 or "Bios" in system or field(system, "Actions", "#ComputerSystem.Reset")
    ]
    # A GPU baseboard or a DPU may have a power switch too.
    hosts = [
        name for name in bootable if not name.startswith("HGX_") and systems[name].get("SystemType") != "DPU"
    ] or bootable
    if not hosts:
        raise reader.target.failure("lists no server.", "Check that the address is a server's BMC.")
    # NVIDIA's GPU baseboard is a system of its own. Its GPUs can be attributed only if the BMC has one server.
    baseboards = [system for name, system in systems.items() if name not in hosts and len(hosts) == 1]
    unread: set[Section] = {"gpus"} if len(systems) < len(paths) else set()
    return [
        _server(Sections(reader, unread), name, systems[name], baseboards, needs_system=len(bootable) > 1)
        for name in hosts
        if "" in wanted or name.lower() in wanted
    ]


def _server(
    sections: Sections, name: str, system: Resource, baseboards: list[Resource], needs_system: bool
) -> Server:
    reader, text = sections.reader, sections.reader.text
    manufacturer = text(system.get("Manufacturer"))
    # Dell puts the service tag, which is on the server's label, in SKU. Other vendors put a model number there.
    serials = [text(system.get("SKU")) if "dell" in manufacturer.lower() else ""]
    serials.append(text(system.get("SerialNumber")))
    processors = sections.members("processors", system.get("Processors"))
    chassis = sections.members("adapters", objects(field(system, "Links", "Chassis"))[:1])
    managers = sections.members("bmc", objects(field(system, "Links", "ManagedBy"))[:1])
    adapters = [card for box in chassis for card in sections.members("adapters", box.get("NetworkAdapters"))]
    return Server(
        system=text(name),
        needs_system=needs_system,
        manufacturer=manufacturer,
        model=text(system.get("Model")),
        serials=list(dict.fromkeys(filter(None, serials))),
        uuid=text(system.get("UUID")),
        bios_version=text(system.get("BiosVersion")),
        bmc_version=text(*(manager.get("FirmwareVersion") for manager in managers)),
        processors=[
            text(each.get("Model"), "CPU")
            for each in processors
            if each.get("ProcessorType") in ("CPU", None)
        ],
        memory_gib=number(field(system, "MemorySummary", "TotalSystemMemoryGiB")),
        nics=_nics(sections, system, adapters),
        adapters=[_adapter(reader, card) for card in adapters],
        disks=read_disks(sections, system),
        gpus=_gpus(sections, system, processors, baseboards, chassis),
        unread=sorted(sections.unread),
    )


def _adapter(reader: Reader, card: Resource) -> Part:
    versions = (each.get("FirmwarePackageVersion") for each in objects(card.get("Controllers")))
    return Part(model=reader.text(card.get("Model"), "network card"), firmware=reader.text(*versions))


def _mac(*values: Any) -> str:
    for value in values:
        digits = re.sub(r"[:.\s-]", "", str(value).lower())
        if _MAC.fullmatch(digits) and len(set(digits)) > 1:
            return ":".join(re.findall("..", digits))
    return ""


def _nics(sections: Sections, system: Resource, adapters: list[Resource]) -> list[Nic]:
    text = sections.reader.text
    ports = sections.members("nics", system.get("EthernetInterfaces"))
    if not ports:
        # Some BMCs list the ports only under their network cards.
        ports = [
            {**function["Ethernet"], "Id": f"{text(card.get('Id'))}-{text(function.get('Id'))}"}
            for card in adapters
            for function in sections.members("nics", card.get("NetworkDeviceFunctions"))
            if isinstance(function.get("Ethernet"), dict) and function.get("NetDevFuncType") != "InfiniBand"
        ]
    nics: dict[str, Nic] = {}
    for port in ports:
        labels = " ".join(text(port.get(name)) for name in ("Id", "Name", "EthernetInterfaceType"))
        mac = _mac(port.get("PermanentMACAddress"), port.get("MACAddress"))
        if mac and not _LINK_TO_BMC.search(labels) and not field(port, "Links", "HostInterface"):
            description = text(port.get("Description"), port.get("Name"))
            has_link = port.get("LinkStatus") == "LinkUp"
            nics.setdefault(
                mac, Nic(id=text(port.get("Id")), description=description, mac=mac, has_link=has_link)
            )
    return list(nics.values())


def _gpus(
    sections: Sections,
    system: Resource,
    processors: list[Resource],
    baseboards: list[Resource],
    chassis: list[Resource],
) -> list[Part]:
    """Returns the GPUs from the first place that lists any, since a BMC may list one GPU in several places."""
    text = sections.reader.text

    def is_gpu(device: Resource) -> bool:
        if device.get("ProcessorType") in ("CPU", "FPGA"):
            return False
        names = ("Manufacturer", "Id", "Name", "Model", "Description")
        labels = " ".join(text(device.get(name)) for name in names).replace("_", " ")
        return bool(device.get("ProcessorType") == "GPU" or _GPU.search(labels)) and not _NO_GPU.search(
            labels
        )

    def among(candidates: list[Resource]) -> list[Resource]:
        return list(filter(is_gpu, candidates))

    found = among(processors)
    if not found:
        for board in baseboards:
            found += among(sections.members("gpus", board.get("Processors")))
    for owner in (system, *chassis):
        devices = owner.get("PCIeDevices") or field(owner, "Links", "PCIeDevices")
        found = found or among(sections.members("gpus", devices))
    if not found and "processors" in sections.unread:
        sections.unread.add("gpus")
    gpus = []
    for gpu in found:
        maker = text(gpu.get("Manufacturer"), field(gpu, "Oem", "Supermicro", "GPUVendor")).partition(" ")[0]
        model = text(gpu.get("Model"), re.sub(r"^GPU[\W_]*\d+$", "", text(gpu.get("Name"))), "GPU")
        model = model if maker.lower() in model.lower() else f"{maker} {model}"
        gpus.append(Part(model=model, firmware=text(gpu.get("FirmwareVersion"))))
    return gpus
