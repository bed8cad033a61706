"""Decides which hosts get the RDMA roles, and derives warnings, faults and labels from their RDMA ports."""

from collections import Counter
from typing import Any

from bootstrap.host.fabric.fabric_rails import LINK_LAYERS
from bootstrap.host.fabric.rdma_sysfs import ETHERNET, INFINIBAND, Port, find
from bootstrap.host.probe import Probe
from bootstrap.model import Host
from bootstrap.state import fabric_checks
from bootstrap.state.survey import Survey

LABEL = "bootstrap/fabric"


def _fabrics(host: Host, probe: Probe) -> list[str]:
    """Returns the host's fabrics: "infiniband", "roce" or both. Ethernet counts only if `roce_ports` is set."""
    rdma, settings = probe["rdma"], host.settings
    # Once the driver is loaded, the ports report the link layer more reliably than the adapter's PCI class does.
    layers = {port["link_layer"] for port in rdma["ports"]} or {a["link_layer"] for a in rdma["adapters"]}
    has = {
        "infiniband": INFINIBAND in layers,
        "roce": settings["roce_ports"] and (ETHERNET in layers or settings["roce_software"]),
    }
    return [fabric for fabric in has if has[fabric]]


def is_only_for_acs(host: Host, probe: Probe) -> bool:
    """Whether the host has no fabric, and gets the rdma role only because that role applies `pcie_acs_off`.

    ACS also slows the traffic between the GPUs of one host.
    """
    # A host that once had a fabric keeps its RDMA settings, even if its adapters drop off the PCI bus.
    if _fabrics(host, probe) or any(role in probe["receipts"] for role in LINK_LAYERS):
        return False
    has_gpus = bool(probe["gpu"]) and not host.settings["gpus_ignored"]
    return "rdma" in probe["receipts"] or (has_gpus and host.settings["pcie_acs_off"])


def applies(role: str, survey: Survey, host: Host) -> bool:
    probe = survey.probe(host)
    if role == "rdma" and is_only_for_acs(host, probe):
        return True
    fabrics = _fabrics(host, probe)
    # A role that has run before still applies, so that it can undo settings that were removed from the inventory.
    return role in probe["receipts"] or (bool(fabrics) if role == "rdma" else role in fabrics)


def variables(survey: Survey, host: Host) -> dict[str, Any]:
    if is_only_for_acs(host, survey.probe(host)):
        # With these values the role installs no RDMA driver, whatever the inventory sets for hosts with a fabric.
        return {"bootstrap_rdma_kernel": "", "rdma_driver": "preinstalled", "gpudirect": "auto"}
    builds_modules = host.settings["rdma_driver"] == "doca"
    return {"bootstrap_rdma_kernel": survey.probe(host)["machine"]["kernel"] if builds_modules else ""}


def problems(survey: Survey, host: Host) -> list[tuple[str, str]]:
    """Returns the host's RDMA preflight problems, each as what was found and the next step."""
    probe = survey.probe(host)
    found: list[tuple[str, str]] = []
    if applies("rdma", survey, host):
        if not is_only_for_acs(host, probe):
            found += fabric_checks.driver(survey, host)
        found += fabric_checks.acs(host, probe)
    for role in LINK_LAYERS:
        found += fabric_checks.rails(role, survey, host)
    return found


def warnings(host: Host, probe: Probe) -> list[str]:
    if not _fabrics(host, probe):
        return []
    found = []
    if (limit := probe["rdma"]["memlock"]) is not None:
        found.append(
            f"Containers may lock only {limit >> 10} KiB of memory, and RDMA needs no limit. "
            "Check `systemctl show containerd -p LimitMEMLOCK`, and the limit that systemd itself runs under."
        )
    if host.settings["gpudirect"] == "auto" and (lack := fabric_checks.dmabuf_lack(host, probe)):
        found.append(f"GPUDirect is off: {lack}. Set gpudirect=peermem with rdma_driver=doca to enable it.")
    return found


def _fault(port: Port | None, role: str, rate: int) -> str:
    if not port:
        return "is missing"
    if port["link_layer"] != LINK_LAYERS[role]:
        return f"is {port['link_layer']}, not {LINK_LAYERS[role]}"
    if port["state"] == "INIT":
        return "has a link but no subnet manager"
    if port["state"] != "ACTIVE":
        return f"is {port['state'].lower()} ({port['physical_state']})"
    return f"runs at {port['rate']:g} Gb/s, not {rate}" if port["rate"] < rate else ""


def rails(host: Host, probe: Probe) -> list[Port]:
    """Returns the RDMA ports that the inventory names or, if it names none, all InfiniBand ports."""
    ports = probe["rdma"]["ports"]
    if names := [name for role in LINK_LAYERS for name in host.settings[f"{role}_ports"]]:
        return [port for name in names if (port := find(name, ports))]
    return [port for port in ports if port["link_layer"] == INFINIBAND]


def shortfalls(host: Host, probe: Probe) -> list[str]:
    """Describes each port that the inventory names and that is missing, down, too slow or of the wrong link layer.

    Other ports are ignored, as many are not cabled.
    """
    settings, ports = host.settings, probe["rdma"]["ports"]
    return [
        f"port {name} {fault}"
        for role in LINK_LAYERS
        for name in settings[f"{role}_ports"]
        if (fault := _fault(find(name, ports), role, settings[f"{role}_rate"]))
    ]


def labels(host: Host, probe: Probe) -> dict[str, str]:
    fabrics = _fabrics(host, probe)
    return {LABEL: "-".join(fabrics)} if fabrics else {}


def summary(probe: Probe) -> str | None:
    """Describes the host's RDMA ports, as in "InfiniBand 8/8 up at 400 Gb/s". None if the host has no adapter."""
    rdma = probe["rdma"]
    if not rdma["ports"]:
        return f"{len(rdma['adapters'])} without a driver" if rdma["adapters"] else None
    parts = []
    for layer, total in sorted(Counter(port["link_layer"] for port in rdma["ports"]).items(), reverse=True):
        rates = [p["rate"] for p in rdma["ports"] if p["link_layer"] == layer and p["state"] == "ACTIVE"]
        speed = " at " + "/".join(f"{rate:g}" for rate in sorted(set(rates))) + " Gb/s" if rates else ""
        parts.append(f"{layer} {len(rates)}/{total} up{speed}")
    return ", ".join(parts)
