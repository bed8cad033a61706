"""Resetting GPUs without a reboot."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from .. import files
from ..os import fault_catalog, units
from ..shell import HostError, attempt, last_lines
from . import driver_lock, gpu_hardware, nvidia_module, nvidia_smi

KERNEL_LOG = Path("/dev/kmsg")
# This file lists the daemons that a GPU reset has stopped and not yet started again, and says whether the reset has
# unloaded nvidia_drm. If that reset is killed, the next one still knows what to start and load.
STOPPED = Path("/run/bootstrap/stopped-for-gpu-reset.json")
_MODESET = Path("/sys/module/nvidia_drm/parameters/modeset")
# The PCI device ids of Ampere and later GPUs sort after this one.
_AMPERE = "2080"
_RESET_SECONDS = 300


def _must_reset_all(hardware: gpu_hardware.Hardware) -> bool:
    """Whether the host's GPUs can only be reset all together.

    NVLink peers older than Ampere need that, so the result is True if any GPU is that old. It is also True with
    NVSwitches, whose GPUs need that while Fabric Manager is stopped, as it is during a reset.
    """
    return gpu_hardware.has_switches(hardware) or any(gpu["id"] < _AMPERE for gpu in hardware["gpus"])


def _stop_daemons() -> None:
    running = [unit for unit, state in units.show(*nvidia_module.DAEMONS).items() if units.is_running(state)]
    earlier = files.load_record(STOPPED) or {}
    has_modeset = files.read(_MODESET).strip() == "Y"
    stopped = sorted({*earlier.get("units", []), *running})
    files.save_record(STOPPED, {"units": stopped, "drm": has_modeset or earlier.get("drm", False)})
    nvidia_module.stop(nvidia_module.DAEMONS)
    # With mode setting on, nvidia_drm keeps every GPU open even if no display is attached.
    if has_modeset:
        attempt(["modprobe", "-r", "nvidia_drm"], 60)


def _start_daemons() -> None:
    """Starts the GPU daemons that are enabled or were stopped here. bootstrap-mig.service restores the MIG layout."""
    stopped = files.load_record(STOPPED) or {}
    nvidia_module.resume(also=stopped.get("units", []))
    # nvidia_drm is loaded last, because the MIG mode cannot change while that module keeps the GPUs open.
    if stopped.get("drm"):
        attempt(["modprobe", "nvidia_drm", "modeset=1"], 60)
    STOPPED.unlink(missing_ok=True)


def _log_reset(bus: str) -> None:
    # The kernel drops lines after the tenth that is written to one open /dev/kmsg, so each line opens the file anew.
    with driver_lock.opened(KERNEL_LOG, os.O_WRONLY | os.O_APPEND) as log:
        os.write(log, f"{fault_catalog.GPU_WAS_RESET} {nvidia_smi.slot(bus)}\n".encode())


def _reset(buses: Sequence[str], lock: Sequence[int]) -> None:
    hardware = gpu_hardware.describe(os.uname().release)
    present = {nvidia_smi.slot(gpu["bus"]): gpu["bus"] for gpu in (hardware["gpus"] if hardware else ())}
    missing = [bus for bus in buses if nvidia_smi.slot(bus) not in present]
    if missing or not hardware:
        raise HostError(
            f"No GPU is on the PCI bus{' at ' if missing else ''}{', '.join(missing)}, so a reset cannot help. "
            "Reboot the host."
        )
    chosen = [] if _must_reset_all(hardware) else sorted({present[nvidia_smi.slot(bus)] for bus in buses})
    nvidia_module.refuse_while_in_use()
    _stop_daemons()
    selection = ["-i", ",".join(chosen)] if chosen else []
    code, out, err = attempt(["nvidia-smi", "-r", *selection], _RESET_SECONDS, pass_fds=lock)
    if code:
        raise HostError(f"nvidia-smi cannot reset the GPUs (exit code {code}):{last_lines(out + err)}")
    for bus in chosen or present.values():
        _log_reset(bus)


def reset(buses: Sequence[str]) -> None:
    """Resets the GPUs at these PCI addresses, or all GPUs if there is no address or the board requires that.

    The caller must first stop every pod that has a GPU open, including those of DaemonSets such as the device plugin.
    The host's own GPU daemons are stopped here, and started again afterwards. If nvidia_drm has mode setting on, that
    module is likewise unloaded and loaded again.
    """
    with driver_lock.for_change() as lock:
        try:
            _reset(buses, lock)
        finally:
            _start_daemons()
