"""What a host's GPUs and RDMA ports mean for its node: labels, taints, and whether it may take work."""

import re
from collections.abc import Mapping

from bootstrap.errors import Problem
from bootstrap.host.cluster_view import Node
from bootstrap.host.probe import Probe
from bootstrap.model import Host
from bootstrap.plan import fabric, gpu, gpu_health

GPU_TAINT = "nvidia.com/gpu=present:NoSchedule"
SHORT_TAINT = "bootstrap/hardware-missing:NoSchedule"
_FROM_DRIVER = ("bootstrap/gpu-model", "bootstrap/gpu-memory-mb", "bootstrap/gpu-driver")


def matters(host: Host, probe: Probe) -> bool:
    return bool(gpu.in_use(host, probe) or fabric.summary(probe) or shortfalls(host, probe))


def shortfalls(host: Host, probe: Probe) -> list[str]:
    return [*gpu_health.shortfalls(host, probe), *(f"Its {lack}." for lack in fabric.shortfalls(host, probe))]


def warnings(host: Host, probe: Probe) -> list[str]:
    """What is wrong, other than its shortfalls."""
    short = gpu_health.shortfalls(host, probe)
    return [*(f for f in gpu_health.faults(host, probe) if f not in short), *fabric.warnings(host, probe)]


def grouped_warnings(by_host: Mapping[str, list[str]]) -> list[str]:
    hosts: dict[str, list[str]] = {}
    for name, found in by_host.items():
        for warning in found:
            hosts.setdefault(warning, []).append(name)
    return [str(Problem(warning, hosts=tuple(names))) for warning, names in hosts.items()]


def short_problem(host: Host, found: list[str]) -> Problem:
    step = "It takes no new work. Mend the hardware or correct the inventory, and run this again."
    return Problem(" ".join(found), step, (host.name,))


def _label_value(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.]+", "-", text)[:63].strip("-_.")


def labels(host: Host, probe: Probe, node: Node | None) -> dict[str, str]:
    found = dict(fabric.labels(host, probe))
    if not (state := gpu.in_use(host, probe)):
        return found
    found |= {gpu.PRESENT_LABEL: "true", "bootstrap/gpu-count": str(len(state["hardware"]["gpus"]))}
    if not state["gpus"]:
        # A driver that does not answer now has not changed the GPUs.
        return found | {
            name: node["labels"][name] for name in _FROM_DRIVER if node and name in node["labels"]
        }
    models = {each["model"] for each in state["gpus"]}
    model = _label_value(models.pop()) if len(models) == 1 else "mixed"
    memory = min(each["memory_mb"] for each in state["gpus"])
    return found | dict(zip(_FROM_DRIVER, (model, str(memory), state["loaded"]), strict=True))


def taints(host: Host, probe: Probe, is_short: bool) -> list[str]:
    has_gpus = probe["gpu"] and not host.settings["gpus_ignored"]
    return [GPU_TAINT] * bool(host.settings["gpu_taint"] and has_gpus) + [SHORT_TAINT] * is_short
