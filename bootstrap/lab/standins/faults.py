"""The faults that `lab fault` has injected (`planted`), and those that have taken effect (`struck`)."""

from .system import at, read, write

DRIVER_FAILS = "driver-fails"
GPU_MISSING = "gpu-missing"
LINK_DOWN = "link-down"
NO_BOOT = "no-boot"
SLOW_LINK = "slow-link"


def planted() -> list[str]:
    return read(at("/var/lib/lab/seed/faults")).split()


def struck() -> list[str]:
    return read(at("/run/lab/faults")).split()


def record(faults: list[str]) -> None:
    write(at("/run/lab"), {"faults": "\n".join(faults)})
