"""The driver's error reports in the kernel log, with NVIDIA's advice on each."""

from __future__ import annotations

import re
from typing import TypedDict

_FELL_OFF_THE_BUS = 79
# The immediate actions of NVIDIA's Xid catalog, as of October 2025.
_HARMLESS = {
    "restart the application": (
        *(8, 11, 13, 25, 31, 32, 39, 40, 41, 60, 68, 69, 70, 71, 72, 75, 76, 77, 80, 88, 89, 94, 139),
        *range(82, 87),
        *range(96, 106),
        *range(126, 136),
    ),
    "none": (37, 38, 43, 44, 63, 66, 67, 92, 93, 106, 107, 121, 137, 141, 152, 153, 157, 160, 161),
    "follow the accompanying Xid": (45, 154),
}
_SERIOUS = {
    "reset the GPU": (46, 62, 64, 95, 109, 110, 119, 120, 136, 140, 143, 155, 156, 158),
    "check the GPU's power cables": (54,),
    "drain the node and reset the GPU": (48, 74, 149),
    "reboot the host": (_FELL_OFF_THE_BUS,),
}
_ACTIONS = {code: action for action, codes in {**_HARMLESS, **_SERIOUS}.items() for code in codes}
_XID = re.compile(r"NVRM: Xid \((?:PCI:)?([0-9a-fA-F:]+)[.\d]*\): (\d+)")
# A GPU can do this without any Xid. The message has several lines, of which this is the first.
_FALLEN = re.compile(
    r"NVRM: (?:The NVIDIA GPU ([0-9a-fA-F:]+)\.\d\s*$|GPU ([0-9a-fA-F:]+)\.\d: .*fallen off)"
)


class Xid(TypedDict):
    bus: str
    code: int
    action: str
    serious: bool
    count: int
    # The latest report. Its timestamp tells a new one from an old one.
    line: str


def parse(log: str) -> list[Xid]:
    """One entry for each GPU and code, since a failing GPU repeats itself without end."""
    found: dict[tuple[str, int], Xid] = {}
    lines = log.splitlines()
    for number, line in enumerate(lines):
        if match := _XID.search(line):
            bus, code = match[1].lower(), int(match[2])
        elif (match := _FALLEN.search(line)) and "fallen off" in "".join(lines[number : number + 3]):
            bus, code = (match[1] or match[2]).lower(), _FELL_OFF_THE_BUS
        else:
            continue
        action = _ACTIONS.get(code, "look it up in NVIDIA's Xid catalog")
        found[bus, code] = {
            "bus": bus,
            "code": code,
            "action": action,
            "serious": action in _SERIOUS,
            "count": found[bus, code]["count"] + 1 if (bus, code) in found else 1,
            "line": line.strip()[:200],
        }
    return list(found.values())
