"""QEMU's command line."""

import functools
import os
import re
from pathlib import Path

PROGRAM = "qemu-system-x86_64"


@functools.cache
def has_kvm() -> bool:
    """Whether KVM is usable.

    Some cloud machines have /dev/kvm without the processor's support for it, and a guest then hangs.
    """
    supported = re.search(r"^flags\s*:.*\b(vmx|svm)\b", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return bool(supported) and os.access("/dev/kvm", os.R_OK | os.W_OK)


def machine(cpus: int, memory_mib: int) -> list[str]:
    # Without KVM, the CPU model is qemu64, since newer vector instructions are slower to emulate than plain ones.
    emulation = ["-accel", "tcg,tb-size=1024"]
    # QEMU falls back to emulation if KVM cannot start, as when VirtualBox is using the CPU's virtualization extensions.
    processor = ["-accel", "kvm", *emulation, "-cpu", "max"] if has_kvm() else [*emulation, "-cpu", "qemu64"]
    return [
        *(PROGRAM, "-nodefaults", "-display", "none", *processor, "-smp", str(cpus), "-m", str(memory_mib)),
        *("-sandbox", "on,spawn=deny,elevateprivileges=deny", "-device", "virtio-rng-pci"),
    ]


def _drive(file: Path, options: str) -> list[str]:
    """Returns a -drive option. Commas in the path are escaped."""
    return ["-drive", f"file={str(file).replace(',', ',,')},format=raw,{options}"]


def disk(file: Path) -> list[str]:
    """Returns QEMU's options for a disk on which the guest's fsync takes effect."""
    return _drive(file, "if=virtio,cache=writeback")


def disk_with_serial(file: Path, serial: str) -> list[str]:
    """Like `disk`. The firmware boots the first of these disks on the command line."""
    device = f"virtio-blk-pci,drive={serial},serial={serial}"
    return [*_drive(file, f"if=none,id={serial},cache=writeback"), "-device", device]


def boot_once_from_cd(iso: Path) -> list[str]:
    """Returns QEMU's options to boot the ISO. When the guest reboots, it starts from its disk."""
    return [*_drive(iso, "if=ide,media=cdrom,readonly=on"), "-boot", "once=d,order=c"]


def interface(tap: str, mac: str) -> list[str]:
    backend = f"tap,id={tap},ifname={tap},script=no,downscript=no"
    return ["-netdev", backend, "-device", f"virtio-net-pci,netdev={tap},mac={mac},romfile="]
