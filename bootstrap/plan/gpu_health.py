"""Whether a host's GPUs are fit for work, from its probe alone."""

from bootstrap.host import gpu_state
from bootstrap.host.probe import Probe
from bootstrap.model import Host
from bootstrap.plan.gpu import in_use


def _expected(host: Host) -> int:
    """A control plane that takes no work needs no GPUs, whatever [all:vars] says."""
    return int(host.settings["gpu_count"]) if host.worker and not host.settings["gpus_ignored"] else 0


def missing_from_bus(host: Host, probe: Probe) -> str:
    present = len(probe["gpu"]["hardware"]["gpus"]) if probe["gpu"] else 0
    return (
        f"gpu_count is {_expected(host)}, but its PCI bus has {present}." if present < _expected(host) else ""
    )


def shortfalls(host: Host, probe: Probe) -> list[str]:
    state, expected = probe["gpu"], _expected(host)
    if lack := missing_from_bus(host, probe):
        return [lack]
    if state and 0 < len(state["gpus"]) < expected:
        return [f"Only {len(state['gpus'])} of its GPUs answer, and gpu_count is {expected}."]
    return []


def faults(host: Host, probe: Probe) -> list[str]:
    """The wanted version is the one that the driver role last completed, so a pending upgrade is no fault."""
    found = shortfalls(host, probe)
    if state := in_use(host, probe):
        receipt = probe["receipts"].get("nvidia_driver")
        inputs = receipt["inputs"] if receipt else {}
        is_ours = inputs.get("nvidia_driver_source", host.settings["nvidia_driver_source"]) != "preinstalled"
        found += gpu_state.driver_faults(state, inputs.get("nvidia_driver_version", ""), persistent=is_ours)
        found += gpu_state.fabric_faults(state) if state["loaded"] else []
    return found


def serious_xids(probe: Probe) -> list[str]:
    """Those in the kernel log since each GPU's last reset."""
    return [
        f"The GPU at {xid['bus']} reported {xid['name']}; the advice is to {xid['action']}."
        for xid in (probe["gpu"]["xids"] if probe["gpu"] else ())
        if xid["serious"]
    ]
