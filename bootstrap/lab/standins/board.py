"""Bringing the parts in line with the faults."""

from . import driver, faults, pci, rdma
from .hardware import fitted


def strike() -> None:
    """Lets every planted fault take effect."""
    _apply(faults.planted())


def follow_faults() -> None:
    """Cleared faults end at once. While the driver is loaded, new losses wait for its next load."""
    if not driver.loaded_version():
        strike()
        return
    _apply([fault for fault in faults.planted() if fault in (*faults.struck(), faults.SLOW_LINK)])
    driver.attach_gpus(fitted())


def _apply(active: list[str]) -> None:
    faults.record(active)
    pci.seat_gpus(fitted())
    rdma.update_links(fitted())
