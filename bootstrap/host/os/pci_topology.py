"""Where GPUs and adapters sit on the PCI bus, and what stands between them."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TypedDict

from ..files import read

DEVICES = Path("/sys/bus/pci/devices")
_BRIDGE = "0x0604"
_EXTENDED_CAPABILITIES, _ACS, _ACS_CONTROL = 0x100, 0x000D, 6
# The ACS bits that redirect peer-to-peer requests and completions through the processor.
_REDIRECTS = 0x000C


class Place(TypedDict):
    # The NUMA node, or -1 where the firmware does not say, as in most virtual machines.
    numa: int
    # The current and the greatest PCIe link width in lanes, or 0 if unknown.
    width: int
    max_width: int
    # The type of the device's IOMMU domain, such as DMA-FQ or identity. Empty without an IOMMU.
    iommu: str


def _number(path: Path, default: int) -> int:
    try:
        return int(read(path))
    except ValueError:
        return default


def places(addresses: Iterable[str]) -> dict[str, Place]:
    return {
        address: {
            "numa": _number(DEVICES / address / "numa_node", -1),
            "width": _number(DEVICES / address / "current_link_width", 0),
            "max_width": _number(DEVICES / address / "max_link_width", 0),
            "iommu": read(DEVICES / address / "iommu_group/type").strip(),
        }
        for address in addresses
    }


def _redirects(bridge: Path) -> bool:
    """Whether the bridge's ACS redirects peer-to-peer traffic.

    Only the capability headers are read on the way to ACS, because reading configuration space is slow.
    """
    try:
        with (bridge / "config").open("rb", buffering=0) as config:
            offset, seen = _EXTENDED_CAPABILITIES, set()
            while offset and offset not in seen:
                seen.add(offset)
                header = int.from_bytes(os.pread(config.fileno(), 4, offset), "little")
                if header & 0xFFFF == _ACS:
                    control = os.pread(config.fileno(), 2, offset + _ACS_CONTROL)
                    return bool(int.from_bytes(control, "little") & _REDIRECTS)
                offset = header >> 20 & 0xFFC
    except OSError:
        pass
    return False


def redirecting_bridges() -> list[str]:
    bridges = (each for each in sorted(DEVICES.glob("*")) if read(each / "class").startswith(_BRIDGE))
    return [bridge.name for bridge in bridges if _redirects(bridge)]
