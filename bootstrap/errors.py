"""Errors meant for the operator, each with its exit code."""

from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path


class Exit(IntEnum):
    DONE = 0
    FAILED = 1
    REFUSED = 2
    SET_ASIDE = 3
    INTERRUPTED = 130


@dataclass(frozen=True)
class Problem:
    """What was found and needed, and what to do about it. `hosts` is empty if no host is at fault."""

    found: str
    next_step: str = ""
    hosts: tuple[str, ...] = ()

    @property
    def detail(self) -> str:
        return f"{self.found} {self.next_step}".strip()

    def __str__(self) -> str:
        return f"{name_hosts(self.hosts)}: {self.detail}" if self.hosts else self.detail


def name_hosts(hosts: tuple[str, ...] | list[str], most: int = 8) -> str:
    rest = f" and {len(hosts) - most} more" if len(hosts) > most else ""
    return ", ".join(hosts[:most]) + rest


class BootstrapError(Exception):
    exit_code = Exit.FAILED
    # That of the run which this ended, if one had begun.
    log: Path | None = None

    def __init__(self, *problems: Problem | str) -> None:
        self.problems = [Problem(p) if isinstance(p, str) else p for p in problems]
        super().__init__("\n".join(map(str, self.problems)))


class Failed(BootstrapError):
    """The work began and could not be finished."""


class Refused(BootstrapError):
    """Nothing was changed."""

    exit_code = Exit.REFUSED
