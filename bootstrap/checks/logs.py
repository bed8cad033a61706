"""The faults in all of a host's kernel logs and Fabric Manager logs."""

import re
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath

from bootstrap.checks.outputs import Output
from bootstrap.host import kernel_log, nvswitch
from bootstrap.host.kernel_log import Fault

# A time stamp of dmesg or of syslog, or what only a kernel says.
_KERNEL_LINE = re.compile(
    r"\[[^\[\]\n]{0,40}\d[^\[\]\n]{0,40}\]| kernel: |NVRM|Linux version|\w{4}:\w\w:\w\w\.\d|\bmce: |EDAC "
)
_ROTATED = re.compile(r"(.*?)(?:\.(\d{1,3}))?(?:\.(?:gz|xz|bz2))?")
_MANAGER_STARTED = re.compile(r"Fabric Manager version|Successfully configured all")
MANAGER_CANNOT_START = re.compile(r"don't match with driver version|Failed to start .*[fF]abric ?[mM]anager")


def check_is_kernel_log(log: str) -> None:
    """Raises ValueError."""
    if log.lstrip().startswith("dmesg:") and not kernel_log.parse(log):
        raise ValueError(f"it holds only dmesg's complaint, {log.strip()[:100]!r}")
    if not _KERNEL_LINE.search(log) and not kernel_log.parse(log):
        raise ValueError(f"it is no kernel log: {log.strip()[:100]!r}")


def _rotation(output: Output) -> tuple[str, int]:
    """kern.log.2.gz is the second oldest of kern.log."""
    found = _ROTATED.fullmatch(str(PurePosixPath(output.file)))
    assert found
    return found[1], int(found[2] or 0)


def kernel_faults(logs: Sequence[Output]) -> list[Fault]:
    """Each once. A reset in one log says nothing of another, unless rotation and a date show that it came later."""
    last_boot: dict[str, int] = {}
    for log in logs if len(logs) > 1 else ():
        base, age = _rotation(log)
        if kernel_log.has_dated_boot(log.text):
            last_boot[base] = min(age, last_boot.get(base, age))
    found: dict[tuple[object, ...], Fault] = {}
    for log in logs:
        base, age = _rotation(log)
        for fault in kernel_log.parse(log.text):
            fault["history"] |= age > last_boot.get(base, age)
            key = fault["part"], fault["bus"], fault["name"], fault["action"], fault["history"]
            # Two logs often hold the same lines, so their counts are not added.
            if key not in found or fault["count"] > found[key]["count"]:
                found[key] = fault
    return list(found.values())


def fabric_errors(logs: Iterable[Output]) -> list[str]:
    """A log outlives a restart of Fabric Manager, which trains the links anew."""
    found = []
    for log in logs:
        latest = _MANAGER_STARTED.split(log.text)[-1]
        found += nvswitch.log_errors(latest)[-100:]
        of_journal = (line for line in latest.splitlines() if not line.startswith("["))
        found += [
            line
            for line in of_journal
            if MANAGER_CANNOT_START.search(line) or ("nv-fabricmanager[" in line and "fatal error" in line)
        ][-100:]
    return [line[:300] for line in found]
