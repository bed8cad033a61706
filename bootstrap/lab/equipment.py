"""A host's simulated hardware and injected faults. Both are kept in the host's seed folder, which survives a wipe."""

import json

from bootstrap.errors import Problem, Refused
from bootstrap.lab.artifacts.versions import NVIDIA_DRIVERS
from bootstrap.lab.layout import Host
from bootstrap.lab.standins.faults import DRIVER_FAILS, GPU_MISSING, LINK_DOWN, NO_BOOT, SLOW_LINK
from bootstrap.lab.standins.hardware import INTERFACE_PREFIXES, MODELS, MOST_GPUS, Hardware
from bootstrap.lab.standins.system import read
from bootstrap.lab.system import write_atomically

NO_FAULT = "none"


def order(gpus: int, gpu_model: str | None, fabric: str | None) -> Hardware:
    """Returns the hardware that the options of `lab up` describe, or refuses them."""
    if not 0 <= gpus <= MOST_GPUS:
        raise Refused(f"A lab host has room for 0 to {MOST_GPUS} GPUs, not {gpus}.")
    for option, value, known in (
        ("--gpu-model", gpu_model, MODELS),
        ("--fabric", fabric, INTERFACE_PREFIXES),
    ):
        if value is not None and value not in known:
            raise Refused(Problem(f"The lab has no {option} {value}.", f"Choose from {', '.join(known)}."))
    if gpu_model and not gpus:
        raise Refused(Problem("--gpu-model needs GPUs.", "Add --gpus 8."))
    return Hardware(gpus, gpu_model or Hardware().gpu_model, fabric or "")


def fit(host: Host, hardware: Hardware) -> None:
    host.seed.mkdir(mode=0o700, parents=True, exist_ok=True)
    if hardware != Hardware():
        write_atomically(host.seed / "hardware.json", json.dumps(hardware._asdict()))


def hardware(host: Host) -> Hardware:
    return Hardware.parse(read(host.seed / "hardware.json"))


def describe(fitted: Hardware) -> str:
    parts = []
    if fitted.gpus:
        parts.append(f"{fitted.gpus} x {fitted.model.name}")
    if fitted.has_nvswitch:
        parts.append("NVSwitches")
    if fitted.ports:
        parts.append(f"{len(fitted.ports)} x {'RoCE' if fitted.fabric == 'roce' else 'InfiniBand'}")
    return ", ".join(parts)


def faults(host: Host) -> list[str]:
    return read(host.seed / "faults").split()


def plant(host: Host, fault: str) -> None:
    """Adds a fault to the host. The fault `none` clears all of the host's faults."""
    _check(host, fault)
    planted = [] if fault == NO_FAULT else sorted({*faults(host), fault})
    write_atomically(host.seed / "faults", "\n".join(planted))


def _check(host: Host, fault: str) -> None:
    kind, _, version = fault.partition("=")
    if kind == DRIVER_FAILS and version not in NVIDIA_DRIVERS:
        step = f"Write {DRIVER_FAILS}=VERSION with one of {', '.join(NVIDIA_DRIVERS)}."
        raise Refused(Problem(f"The lab has no driver {version!r}.", step))
    if kind != DRIVER_FAILS and fault not in (GPU_MISSING, LINK_DOWN, SLOW_LINK, NO_BOOT, NO_FAULT):
        step = f"Choose {DRIVER_FAILS}=VERSION, {GPU_MISSING}, {LINK_DOWN}, {SLOW_LINK}, {NO_BOOT} or {NO_FAULT}."
        raise Refused(Problem(f"There is no fault {fault!r}.", step))
    if kind in (DRIVER_FAILS, GPU_MISSING) and not hardware(host).gpus:
        raise Refused(Problem("It has no GPUs.", "Choose a worker made with `lab up --gpus`.", (host.name,)))
    if kind in (LINK_DOWN, SLOW_LINK) and not hardware(host).ports:
        step = "Choose a worker made with `lab up --fabric`."
        raise Refused(Problem("It has no fabric ports.", step, (host.name,)))
