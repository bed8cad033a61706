"""Which interfaces a node offers to pods. Nodes with the same ones share a label, and a DaemonSet."""

from collections.abc import Mapping
from typing import Any

from bootstrap.addons.render import digest
from bootstrap.host.fabric.rdma_sysfs import INFINIBAND, find
from bootstrap.host.probe import Probe

LABEL = "bootstrap/rdma-ports"


def interfaces(settings: Mapping[str, Any], probe: Probe) -> list[str]:
    """The named ports; and, if no InfiniBand port is named, all that there are. A link's state plays no part."""
    ports = probe["rdma"]["ports"]
    chosen = [find(name, ports) for name in (*settings["infiniband_ports"], *settings["roce_ports"])]
    if not settings["infiniband_ports"]:
        chosen += [port for port in ports if port["link_layer"] == INFINIBAND]
    # The plugin looks for adapters on the PCI bus, and tells them apart by their interface.
    return sorted({port["netdev"] for port in chosen if port and port["netdev"] and port["pci_address"]})


def label(names: list[str]) -> dict[str, str]:
    return {LABEL: f"{len(names)}-{digest(names)[:8]}"} if names else {}
