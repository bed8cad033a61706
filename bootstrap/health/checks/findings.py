"""What a check finds, before it is tied to a host and a name."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from bootstrap.health.checks.facts import Facts
from bootstrap.health.checks.peers import Norm, Peers
from bootstrap.health.checks.verdict import FLAWED, Status, Verdict


class Finding(NamedTuple):
    status: Status
    found: str
    part: str = ""
    expected: str = ""
    next_step: str = ""


Findings = Iterator[Finding]
Check = Callable[[Facts, Peers], Iterable[Finding]]


class CannotRun(Exception):
    """Makes the check a skip, with this reason."""


def fail(part: str, found: str, expected: str, next_step: str) -> Finding:
    return Finding(Status.FAIL, found, part, expected, next_step)


def warn(part: str, found: str, expected: str, next_step: str) -> Finding:
    return Finding(Status.WARN, found, part, expected, next_step)


def skip(reason: str) -> Finding:
    return Finding(Status.SKIP, reason)


def passed(found: str) -> Finding:
    """Counts only if the check finds nothing else."""
    return Finding(Status.PASS, found)


def verdicts(host: str, check: str, findings: Iterable[Finding]) -> list[Verdict]:
    found = []
    try:
        for finding in findings:
            found.append(finding)
    except CannotRun as reason:
        found.append(skip(str(reason)))
    faults = [each for each in found if each.status in FLAWED]
    chosen = faults or [each for each in found if each.status is Status.SKIP][:1] or found[-1:]
    return [Verdict(host, check, *finding) for finding in chosen]


def shortfall(value: float, norm: Norm | None, siblings: Sequence[float]) -> tuple[Status, float, str] | None:
    """How a figure that nobody stated compares with the same part elsewhere, and with its like in this host.

    Only other hosts can make it fail: most of them, or half of them and most of its siblings.
    """
    usual = max(siblings, key=lambda each: (siblings.count(each), each), default=0)
    if norm and value < norm.value:
        is_sure = norm.is_firm or (
            norm.holders * 2 == norm.hosts and siblings.count(norm.value) * 2 > len(siblings)
        )
        return Status.FAIL if is_sure else Status.WARN, norm.value, norm.source
    if not norm and value < usual:
        return Status.WARN, usual, "as on the others in this host"
    return None


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
