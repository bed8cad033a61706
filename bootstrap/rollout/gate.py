"""Whether a node may go back into service: it must be no worse than it was."""

from collections.abc import Collection, Iterator
from typing import TypedDict

from bootstrap.host.cluster_view import Node
from bootstrap.host.probe import Probe
from bootstrap.model import Host
from bootstrap.plan import gpu_health, hardware

_VITAL = ("containerd.service", "kubelet.service")


class Baseline(TypedDict):
    gpus: list[str]
    # By GPU, its active NVLinks; by RDMA port, its rate.
    nvlinks: dict[str, int]
    ports: dict[str, float]
    xids: list[str]
    shortfalls: list[str]
    advertised_gpus: int
    mig_devices: list[list[str]]
    kernel: str


def _active_ports(probe: Probe) -> dict[str, float]:
    """By PCI address, since another RDMA stack may name a device differently."""
    return {
        f"{port['pci_address'] or port['device']}/{port['number']}": port["rate"]
        for port in probe["rdma"]["ports"]
        if port["state"] == "ACTIVE"
    }


def _mig_devices(probe: Probe) -> list[list[str]]:
    return [sorted(gpu["mig_devices"]) for gpu in probe["gpu"]["gpus"]] if probe["gpu"] else []


def baseline(host: Host, probe: Probe, node: Node, nvlinks: dict[str, int]) -> Baseline:
    gpu = probe["gpu"]
    return {
        "gpus": [each["bus"] for each in gpu["gpus"]] if gpu else [],
        "nvlinks": nvlinks,
        "ports": _active_ports(probe),
        "xids": [xid["line"] for xid in gpu["xids"]] if gpu else [],
        "shortfalls": hardware.shortfalls(host, probe),
        "advertised_gpus": node["gpus"],
        "mig_devices": _mig_devices(probe),
        "kernel": probe["machine"]["kernel"],
    }


def host_faults(
    host: Host, before: Baseline, probe: Probe, nvlinks: dict[str, int], roles: Collection[str]
) -> list[str]:
    found = [
        *gpu_health.faults(host, probe),
        *hardware.shortfalls(host, probe),
        *_losses(before, probe, nvlinks),
    ]
    found += gpu_health.serious_xids(probe, known=before["xids"])
    for role, receipt in probe["receipts"].items():
        found += [f"After {role}, {drift}." for drift in receipt["drift"] if role in roles]
        found += [f"{unit} is not running." for unit in receipt["stopped"] if role in roles or unit in _VITAL]
    return [fault for fault in dict.fromkeys(found) if fault not in before["shortfalls"]]


def _losses(before: Baseline, probe: Probe, nvlinks: dict[str, int]) -> Iterator[str]:
    answering = {gpu["bus"] for gpu in probe["gpu"]["gpus"]} if probe["gpu"] else set()
    if gone := [bus for bus in before["gpus"] if bus not in answering]:
        yield f"The GPU at {', '.join(gone)} was there before, and is gone."
    # MIG turns a GPU's NVLinks off.
    if not gone and _mig_devices(probe) == before["mig_devices"]:
        for gpu, count in before["nvlinks"].items():
            if nvlinks.get(gpu, 0) < count:
                yield f"GPU {gpu} has {nvlinks.get(gpu, 0)} active NVLinks, and had {count}."
    ports = _active_ports(probe)
    for port, rate in before["ports"].items():
        if ports.get(port, 0) < rate:
            now = f"runs at {ports[port]:g} Gb/s" if port in ports else "is down"
            yield f"The link of port {port} {now}, and ran at {rate:g} Gb/s."


def node_faults(before: Baseline, probe: Probe, node: Node, version: str) -> Iterator[str]:
    """What the cluster sees. Its view lags, so these clear with time if the host is well."""
    if version and node["version"] != version:
        yield f"Its kubelet reports {node['version']}, not {version}."
    if node["boot_id"] != probe["machine"]["boot_id"]:
        yield "Its kubelet has not reported since the reboot."
    had, has, layout = before["advertised_gpus"], node["gpus"], _mig_devices(probe)
    if layout == before["mig_devices"]:
        if has < had:
            yield f"It advertises {has} GPUs, and advertised {had}."
    elif had:
        devices = sum(len(gpu) or 1 for gpu in layout)
        # With sharing, each device is offered several times.
        if not has or has % max(1, devices):
            yield f"It advertises {has} GPUs, and its MIG layout gives {devices}."
