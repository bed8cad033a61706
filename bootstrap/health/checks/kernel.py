"""Checks the kernel log for hardware faults."""

from collections.abc import Iterable

from bootstrap.health.checks.facts import Facts
from bootstrap.health.checks.findings import CannotRun, Findings, count, fail, passed, warn
from bootstrap.health.checks.gpu import require_gpus
from bootstrap.health.checks.peers import Peers
from bootstrap.host import evidence
from bootstrap.host.os import fault_catalog
from bootstrap.host.os.kernel_log import Fault


def _faults_of(facts: Facts, *parts: str) -> list[Fault]:
    return [fault for fault in facts.kernel_faults or () if fault["part"] in parts]


def _findings(facts: Facts, faults: Iterable[Fault]) -> Findings:
    for fault in faults:
        if fault["history"] or fault["action"] == fault_catalog.NOTHING:
            continue
        part, bus, action = fault["part"], fault["bus"], fault["action"]
        if part == fault_catalog.GPU:
            part = facts.gpu_at(bus) if bus else "a GPU"
        elif bus:
            part = f"{part} at {bus}.0" if part == fault_catalog.NVSWITCH else f"{part} at {bus}"
        times = f" {fault['count']} times" if fault["count"] > 1 else ""
        is_xid = fault["name"].startswith("Xid")
        step = f"NVIDIA's advice: {action}." if is_xid else f"{action[0].upper()}{action[1:]}."
        judge = fail if fault["serious"] else warn
        yield judge(part, f"{fault['name']} is in the kernel log{times}", "none", step)


def _require_whole_log(facts: Facts) -> None:
    if facts.kernel_faults is None or evidence.DMESG in facts.damaged:
        raise CannotRun(facts.lack(evidence.DMESG))


def _history(faults: Iterable[Fault]) -> str:
    earlier = sum(fault["history"] and fault["serious"] for fault in faults)
    return f"; {count(earlier, 'fault')} from before the last reset" if earlier else ""


def xids(facts: Facts, peers: Peers) -> Findings:
    faults = _faults_of(facts, fault_catalog.GPU)
    if not faults or facts.settings["gpus_ignored"]:
        require_gpus(facts)
    yield from _findings(facts, faults)
    _require_whole_log(facts)
    codes = ", ".join(map(str, sorted({fault["code"] for fault in faults if not fault["history"]})))
    now = f"only Xid {codes}, for which NVIDIA advises no action" if codes else "no Xid"
    yield passed(now + _history(faults))


def switch_errors(facts: Facts) -> Findings:
    return _findings(facts, _faults_of(facts, fault_catalog.NVSWITCH))


def other_hardware(facts: Facts, peers: Peers) -> Findings:
    faults = _faults_of(facts, fault_catalog.PCIE, fault_catalog.MACHINE, fault_catalog.ADAPTER)
    yield from _findings(facts, faults)
    _require_whole_log(facts)
    yield passed("no fault of PCIe, a processor, memory or an adapter" + _history(faults))
