"""What looking at the hosts found."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from bootstrap.errors import Problem
from bootstrap.host.probe import Probe


class UnreachableReason(Enum):
    DOWN = auto()
    KEY_CHANGED = auto()
    # It answers, but a login, sudo or Python is wanting: a mistake to correct, not a dead host.
    UNUSABLE = auto()


@dataclass(frozen=True)
class Absence:
    kind: UnreachableReason
    problem: Problem


@dataclass(frozen=True)
class Observation:
    probes: Mapping[str, Probe]
    absent: Mapping[str, Absence] = field(default_factory=dict)
    # The least and the most seconds by which each host's clock can be ahead of the controller's.
    clock_offsets: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    time: float = 0


@dataclass(frozen=True)
class RoleEffect:
    """What a role changed on a host or, in check mode, would change."""

    changes: tuple[str, ...] = ()
    disturbs: tuple[str, ...] = ()
    error: str = ""
    lost_connection: bool = False
    reboots: bool = False
    # The failed task's own message. `error` has the task's name as well.
    message: str = ""


@dataclass(frozen=True)
class RoleSource:
    """A digest of a role's files, the variables that they mention, and the role's variables."""

    digest: str
    inputs: frozenset[str]
    data: Mapping[str, Any] = field(default_factory=dict)


RoleCatalog = Mapping[str, RoleSource]
