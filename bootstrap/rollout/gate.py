"""Whether a node may go back into service: it must be no worse than it was."""

from collections.abc import Collection, Iterator, Mapping
from typing import NotRequired, TypedDict

from bootstrap.checks import quick
from bootstrap.checks.facts import Facts, Subject
from bootstrap.checks.peers import Peers
from bootstrap.checks.verdict import Status, Verdict
from bootstrap.host.cluster_view import Node
from bootstrap.host.probe import Probe
from bootstrap.model import Host

_VITAL = ("containerd.service", "kubelet.service")
# These hold the host to settings that may still be pending. The receipts' drift covers those that are rolled out.
_OF_SETTINGS = ("gpu.mig", "fabric.mtu", "fabric.roce_qos", "topology.acs", "topology.gpudirect")


class Baseline(TypedDict):
    gpus: list[str]
    # By GPU, its active NVLinks; by RDMA port, its rate.
    nvlinks: dict[str, int]
    ports: dict[str, float]
    xids: list[str]
    # The quick checks that failed, each with its part. Records of earlier versions lack it.
    failing: NotRequired[list[str]]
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


def _nvlinks(probe: Probe) -> dict[str, int]:
    return {str(gpu["index"]): gpu["nvlinks"] for gpu in probe["gpu"]["gpus"]} if probe["gpu"] else {}


def _failures(
    host: Host, probe: Probe, evidence: Mapping[str, str], known_xids: Collection[str]
) -> list[Verdict]:
    """The wanted driver is the one that its role last completed, so a pending upgrade is no fault."""
    receipt = probe["receipts"].get("nvidia_driver")
    inputs = receipt["inputs"] if receipt else {}
    driver = {
        "nvidia_driver_version": inputs.get("nvidia_driver_version", ""),
        "nvidia_driver_source": inputs.get("nvidia_driver_source", host.settings["nvidia_driver_source"]),
    }
    facts = Facts(Subject(host.name, {**host.settings, **driver}, worker=host.worker), evidence, {})
    # The log does not show every reset of a GPU.
    if facts.kernel_faults:
        facts.kernel_faults = [fault for fault in facts.kernel_faults if fault["line"] not in known_xids]
    found = quick.judge(facts, Peers([facts]))
    return [each for each in found if each.status is Status.FAIL and each.check not in _OF_SETTINGS]


def _key(failure: Verdict) -> str:
    return f"{failure.check} {failure.part}"


def _is_excused(failure: Verdict, before: Baseline) -> bool:
    """Hardware may stay as broken as it was. What the roles install must work, and a new Xid is never old."""
    if failure.check in ("gpu.driver", "gpu.persistence", quick.XIDS):
        return False
    if failure.check == "gpu.fabric" and not failure.part.startswith("NVSwitch"):
        return False
    return "failing" not in before or _key(failure) in before["failing"]


def baseline(host: Host, probe: Probe, node: Node, evidence: Mapping[str, str]) -> Baseline:
    gpu = probe["gpu"]
    xids = [xid["line"] for xid in gpu["xids"]] if gpu else []
    return {
        "gpus": [each["bus"] for each in gpu["gpus"]] if gpu else [],
        "nvlinks": _nvlinks(probe),
        "ports": _active_ports(probe),
        "xids": xids,
        "failing": list(map(_key, _failures(host, probe, evidence, xids))),
        "advertised_gpus": node["gpus"],
        "mig_devices": _mig_devices(probe),
        "kernel": probe["machine"]["kernel"],
    }


def blank_baseline(node: Node | None) -> Baseline:
    """For a host that could not be looked at before its change. Nothing is excused."""
    return {
        "gpus": [],
        "nvlinks": {},
        "ports": {},
        "xids": [],
        "failing": [],
        "advertised_gpus": node["gpus"] if node else 0,
        "mig_devices": [],
        "kernel": "",
    }


def host_faults(
    host: Host, before: Baseline, probe: Probe, evidence: Mapping[str, str], roles: Collection[str]
) -> list[str]:
    new: dict[tuple[str, str], list[str]] = {}
    for each in _failures(host, probe, evidence, before["xids"]):
        if not _is_excused(each, before):
            new.setdefault((each.check, each.found), []).append(each.part)
    found = [f"{check} fails for {', '.join(parts)}: {said}." for (check, said), parts in new.items()]
    found += _losses(before, probe)
    for role, receipt in probe["receipts"].items():
        found += [f"After {role}, {drift}." for drift in receipt["drift"] if role in roles]
        found += [f"{unit} is not running." for unit in receipt["stopped"] if role in roles or unit in _VITAL]
    return list(dict.fromkeys(found))


def _losses(before: Baseline, probe: Probe) -> Iterator[str]:
    """What it had and nobody stated, which only its earlier self can show."""
    nvlinks = _nvlinks(probe)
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
