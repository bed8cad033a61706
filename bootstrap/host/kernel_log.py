"""Finds the catalog's faults in a kernel log, as dmesg, the journal or syslog write it."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from typing import TypedDict

from . import fault_catalog as catalog

_ACTIONS = {
    code: action
    for action, codes in {**catalog.HARMLESS_XIDS, **catalog.SERIOUS_XIDS}.items()
    for code in codes
}
_MONTHS = "JanFebMarAprMayJunJulAugSepOctNovDec"
_DATE = re.compile(
    r"(?:\S+:)??\[?(?:\w{3} )?(?:(\d{4})-(\d\d)-(\d\d)[T ]|([A-Z][a-z]{2}) +(\d\d?) )(\d\d:\d\d:\d\d)"
)
_UPTIME = re.compile(r"\s*(<\d>)?\[ *\d+\.\d+\]")
# How a message starts in a log that has no time stamps.
_MESSAGE = re.compile(
    r"\s*(NVRM: (Xid|GPU |The NVIDIA|loading)|\S+ \w{4}:\w\w:\w\w\.\d: |mce: |EDAC |nvidia)"
)
_MOST_LINES_IN_A_MESSAGE = 6
_LONGEST_MESSAGE = 1000


class Fault(TypedDict):
    # One of the catalog's parts, and its PCI address without the function, if it has one.
    part: str
    bus: str
    name: str
    # Of an Xid or SXid, else 0.
    code: int
    action: str
    serious: bool
    count: int
    # The latest report. Its timestamp tells a new one from an old one.
    line: str
    # The part has been reset since.
    history: bool


@functools.cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern.replace(" ", r"\s*"))


def is_stamped(line: str) -> bool:
    return bool(_UPTIME.match(line) or _DATE.match(line))


def _date(line: str) -> tuple[int, int, int, str] | None:
    if not (found := _DATE.match(line[:200])):
        return None
    year, month, day, month_name, day_of_month, time = found.groups()
    if year:
        return int(year), int(month), int(day), time
    return 0, _MONTHS.find(month_name), int(day_of_month), time


def _messages(log: str) -> list[tuple[str, str]]:
    """Those that may matter, oldest first: the first line, and the whole with its wrapped lines joined."""
    messages: list[list[str]] = []
    for line in log.replace("\0", "").splitlines():
        # Each line of the driver's longer messages may have a time stamp of its own.
        goes_on = "NVRM: (PCI ID" in line or "NVRM: fallen off" in line
        starts = is_stamped(line[:200]) or _MESSAGE.match(line[:200])
        is_first_form = goes_on and "NVRM: The NVIDIA GPU" in line
        if (
            messages
            and len(messages[-1]) < _MOST_LINES_IN_A_MESSAGE
            and not is_first_form
            and (goes_on or not starts)
        ):
            messages[-1].append(line)
        else:
            messages.append([line])
    joined = ((lines[0], "".join(line[:_LONGEST_MESSAGE] for line in lines)) for lines in messages)
    kept = [(first, whole) for first, whole in joined if any(word in whole for word in catalog.KEYWORDS)]
    dates = [date for first, _ in kept if (date := _date(first))]
    # As `journalctl -r` prints it. Read in that order, a fault would seem older than the boot before it.
    steps = list(zip(dates, dates[1:]))
    return kept[::-1] if sum(a > b for a, b in steps) > sum(a < b for a, b in steps) else kept


def _address(match: re.Match[str]) -> str:
    domain, _, rest = (match.groupdict().get("bus") or "").lower().partition(":")
    return f"{domain.lstrip('0'):0>4}:{rest}" if rest else ""


def _xid(code: int, said: str) -> tuple[str, bool]:
    for wording in catalog.XID_WORDINGS:
        if code in wording.codes and _compiled(wording.pattern).search(said):
            return wording.action, wording.serious
    action = _ACTIONS.get(code, catalog.UNKNOWN_XID)
    return action, action in catalog.SERIOUS_XIDS


def _faults_in(message: str) -> Iterator[tuple[str, str, str, int, str, bool]]:
    """Each as its part, address, name, code, action, and whether it is serious."""
    xids = list(_compiled(catalog.XID).finditer(message))
    for xid, end in zip(xids, [*(each.start() for each in xids[1:]), len(message)]):
        code = int(xid["code"])
        yield (catalog.GPU, _address(xid), f"Xid {code}", code, *_xid(code, message[xid.end() : end]))
    if fallen := _compiled(catalog.FALLEN).search(message):
        code = catalog.FELL_OFF_THE_BUS
        yield (catalog.GPU, _address(fallen), f"Xid {code}", code, *_xid(code, ""))
    parts = set()
    for entry in catalog.FAULTS:
        if (entry.part, entry.serious) not in parts and (match := _compiled(entry.pattern).search(message)):
            parts.add((entry.part, entry.serious))
            code = int(match.groupdict().get("code") or 0)
            yield entry.part, _address(match), entry.name.format(code=code), code, entry.action, entry.serious


def parse(log: str) -> list[Fault]:
    """One entry for each part and fault, since a failing part repeats itself without end."""
    found: dict[tuple[str, str, str, int, str, bool], Fault] = {}
    for line, message in _messages(log):
        resets = [
            (reset, match) for reset in catalog.RESETS if (match := _compiled(reset.pattern).search(message))
        ]
        for key in _faults_in(message):
            part, bus, name, code, action, serious = key
            earlier = found.get(key)
            found[key] = {
                "part": part,
                "bus": bus,
                "name": name,
                "code": code,
                "action": action,
                "serious": serious,
                "count": earlier["count"] + 1 if earlier and not earlier["history"] else 1,
                "line": line.strip()[:200],
                "history": False,
            }
        for reset, match in resets:
            for fault in found.values():
                fault["history"] |= (
                    reset.part in ("", fault["part"])
                    and _address(match) in ("", fault["bus"])
                    and (not reset.actions or fault["action"] in reset.actions)
                    # A line without a time stamp may have been joined to the line of a reset.
                    and not (fault["serious"] and fault["line"] == line.strip()[:200])
                )
    return list(found.values())


def has_dated_boot(log: str) -> bool:
    return any(_date(line) and _compiled(catalog.BOOT.pattern).search(line) for line, _ in _messages(log))


def gpu_faults(log: str) -> list[Fault]:
    """Those since each GPU's last reset."""
    return [fault for fault in parse(log) if fault["part"] == catalog.GPU and not fault["history"]]
