"""A server's hardware, as its BMC reports it. Text that the BMC does not report is "", and such a number is 0."""

from typing import Literal, TypedDict

Section = Literal["processors", "nics", "adapters", "disks", "gpus", "bmc"]


class Nic(TypedDict):
    id: str
    description: str
    mac: str
    has_link: bool


class Part(TypedDict):
    model: str
    firmware: str


class Disk(TypedDict):
    # A `volume` is a RAID volume, and a `member` is a drive in one. An `unconfigured` drive is on a RAID controller,
    # but in no volume, so the OS may not see it.
    kind: Literal["drive", "volume", "member", "unconfigured"]
    name: str
    model: str
    firmware: str
    controller: str
    bytes: int
    # A drive's serial, or a volume's WWN as udev writes it.
    id: str
    is_faulty: bool


class Server(TypedDict):
    # The id of the Redfish system.
    system: str
    # Whether other commands need bmc_system to find this server, because its BMC manages several.
    needs_system: bool
    manufacturer: str
    model: str
    # The serial on the server's label comes first.
    serials: list[str]
    uuid: str
    bios_version: str
    bmc_version: str
    processors: list[str]
    memory_gib: int
    nics: list[Nic]
    # The network cards, including InfiniBand cards, which have no entry in `nics`.
    adapters: list[Part]
    disks: list[Disk]
    gpus: list[Part]
    # The sections that could not be read completely.
    unread: list[Section]
