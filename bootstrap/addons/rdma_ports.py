"""Decides which RDMA interfaces a node offers to pods. Nodes with the same interfaces share a label and a DaemonSet."""

from collections.abc import Mapping
from typing import Any

from bootstrap.addons.render import digest
from bootstrap.host.fabric.rdma_sysfs import INFINIBAND, find
from bootstrap.host.probe import Probe

LABEL = "bootstrap/rdma-ports"


def interfaces(settings: Mapping[str, Any], probe: Probe) -> list[str]:
    """Returns the network interfaces of the ports in infiniband_ports and roce_ports.

    If infiniband_ports is empty, every InfiniBand port is included. A port is included whether its link is up or down.
    """
    ports = probe["rdma"]["ports"]
    chosen = [find(name, ports) for name in (*settings["infiniband_ports"], *settings["roce_ports"])]
    if not settings["infiniband_ports"]:
        chosen += [port for port in ports if port["link_layer"] == INFINIBAND]
    # The device plugin finds adapters on the PCI bus, and identifies each adapter by its network interface.
    return sorted({port["netdev"] for port in chosen if port and port["netdev"] and port["pci_address"]})


def label(names: list[str]) -> dict[str, str]:
    return {LABEL: f"{len(names)}-{digest(names)[:8]}"} if names else {}
