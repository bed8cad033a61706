"""Preflight checks for the RDMA drivers and the fabric's settings."""

import re
from collections.abc import Iterator

from bootstrap.host.fabric import fabric_rails
from bootstrap.host.fabric.fabric_guard import Lifelines
from bootstrap.host.fabric.fabric_rails import ADDRESSES, Finding, Rail
from bootstrap.host.fabric.rdma_sysfs import MELLANOX
from bootstrap.host.probe import Probe
from bootstrap.model import Host
from bootstrap.state import gpu
from bootstrap.state.survey import Survey, once_per_survey, subnet_of

_DMABUF_KERNEL = (5, 12)
_FIRST_TURING_ID = "1e00"


def dmabuf_lack(host: Host, probe: Probe) -> str:
    """Returns why this host's GPUs cannot use GPUDirect through dma-buf, or "" if nothing prevents it."""
    if not (state := gpu.in_use(host, probe)):
        return ""
    kernel, flavour = probe["machine"]["kernel"], host.settings["nvidia_module_flavour"]
    if host.settings["nvidia_driver_source"] == "preinstalled":
        flavour = state["flavour"]
    return dmabuf_obstacle([each["id"] for each in state["hardware"]["gpus"]], flavour, kernel)


def dmabuf_obstacle(gpu_ids: list[str], flavour: str, kernel: str) -> str:
    if any(each < _FIRST_TURING_ID for each in gpu_ids):
        return "dma-buf needs Turing or later GPUs"
    if flavour == "proprietary":
        return "dma-buf needs NVIDIA's open modules, not the proprietary ones"
    if tuple(map(int, re.findall(r"\d+", kernel)[:2])) < _DMABUF_KERNEL:
        return f"dma-buf needs kernel 5.12 or later, not {kernel}"
    return ""


def driver(survey: Survey, host: Host) -> Iterator[Finding]:
    settings, probe = host.settings, survey.probe(host)
    wanted, has_ofed = settings["rdma_driver"], probe["rdma"]["ofed"]
    if wanted == "doca":
        yield from _doca(survey, host)
    if wanted == "inbox" and has_ofed:
        yield (
            "It has OFED installed, which replaces the kernel's RDMA drivers.",
            "Set rdma_driver=preinstalled or doca, or reinstall the host.",
        )
    if settings["gpudirect"] == "peermem" and wanted != "doca" and not has_ofed:
        yield "gpudirect=peermem needs OFED, which it lacks.", "Set rdma_driver=doca, or gpudirect=dmabuf."
    if settings["gpudirect"] == "dmabuf" and (lack := dmabuf_lack(host, probe)):
        yield f"gpudirect=dmabuf cannot work: {lack}.", "Set gpudirect=peermem with rdma_driver=doca."


def acs(host: Host, probe: Probe) -> Iterator[Finding]:
    if host.settings["pcie_acs_off"] and probe["gpu"] and probe["gpu"]["hardware"]["secure_boot"]:
        yield (
            "Secure Boot keeps the OS from changing PCIe ACS.",
            "Turn ACS off in the firmware, and drop pcie_acs_off.",
        )


def _doca(survey: Survey, host: Host) -> Iterator[Finding]:
    settings, probe = host.settings, survey.probe(host)
    if not re.fullmatch(r"\d+\.\d+\.\d+", settings["doca_version"]):
        yield "rdma_driver=doca needs an exact release.", "Set doca_version, such as 3.2.3."
    if settings["roce_software"] or all(a["vendor"] != MELLANOX for a in probe["rdma"]["adapters"]):
        yield "DOCA-OFED drives only NVIDIA's adapters.", "Set rdma_driver=inbox for this host."
    firmware = probe["gpu"] and probe["gpu"]["hardware"]
    if firmware and firmware["secure_boot"] and not firmware["dkms_key_enrolled"]:
        yield (
            "Secure Boot is on and no DKMS key is enrolled, so DOCA-OFED would leave its adapters driverless.",
            "Enrol the key with `mokutil --import`, or set rdma_driver=inbox.",
        )
    if not probe["rdma"]["ofed"] and (survey.is_member(host) or "nvidia_driver" in probe["receipts"]):
        yield (
            "DOCA-OFED has to be installed before the GPU driver and the join, and cannot be rolled back.",
            "Keep rdma_driver=inbox, or take the host out of the cluster and reinstall it.",
        )


def _rails(role: str, survey: Survey, host: Host) -> tuple[list[Rail], list[Finding]]:
    settings = {**host.settings, "ip": survey.address(host)}
    faults = fabric_rails.faults(role, settings)
    return [] if faults else fabric_rails.rails(role, settings), faults


@once_per_survey
def _address_holders(survey: Survey) -> dict[str, list[str]]:
    holders: dict[str, list[str]] = {}
    for host in survey.inventory.hosts.values():
        for role, setting in ADDRESSES.items():
            for rail in _rails(role, survey, host)[0] if host.settings[setting] else ():
                if rail.address:
                    holders.setdefault(str(rail.address.ip), []).append(host.name)
    return holders


def _lifelines(survey: Survey, host: Host) -> Lifelines:
    probe = survey.probe(host)
    interfaces, networks = (dict(probe["rdma"]["lifelines"][key]) for key in ("interfaces", "networks"))
    users = {host.connection.address: "SSH", survey.address(host): "the kubelet"}
    for entry in probe["network"]["addresses"]:
        if user := users.get(entry["address"]):
            interfaces[entry["interface"]] = user
            networks[f"{entry['address']}/{subnet_of(entry).prefixlen}"] = f"the network of {user}"
    networks.update({host.settings[name]: name for name in ("pod_subnet", "service_subnet")})
    # Protect the API's addresses too: an RDMA subnet that covered one would cut the kubelet off from the API. They are
    # listed separately because they may be behind a router, outside all of this host's subnets.
    for address in filter(None, (host.settings["api_vip"], *survey.control_plane_addresses)):
        networks.setdefault(address, "the API")
    return {"interfaces": interfaces, "networks": networks}


def rails(role: str, survey: Survey, host: Host) -> Iterator[Finding]:
    if not survey.interface(host):
        return  # Another check refuses this host. Rail addresses cannot be derived without the node's address.
    wanted, faults = _rails(role, survey, host)
    yield from faults
    if role == "infiniband" and host.settings["subnet_manager"] and not host.settings["infiniband_ports"]:
        yield "subnet_manager runs on the first of infiniband_ports, which is empty.", "Name a port."
    if not wanted:
        return
    ports = survey.probe(host)["rdma"]["ports"]
    yield from fabric_rails.conflicts(role, wanted, ports, _lifelines(survey, host))
    for rail in wanted:
        if rail.address and len(holders := _address_holders(survey)[str(rail.address.ip)]) > 1:
            yield (
                f"{rail.address.ip} would go to both {holders[0]} and {holders[1]}.",
                f"In {ADDRESSES[role]}, use subnets as wide as the nodes' subnet, or give each host its own list.",
            )
            return
