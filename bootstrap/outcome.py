"""What a command did, or plans to do, to each host and add-on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from bootstrap.errors import Exit
from bootstrap.observation import RoleEffect


@dataclass
class HostOutcome:
    changes: list[str] = field(default_factory=list)
    pending: list[str] = field(default_factory=list)
    error: str | None = None
    set_aside: bool = False
    # How rolling out the change disturbs the node and its workloads.
    disturbs: list[str] = field(default_factory=list)
    # The address that a new node gets in the cluster. It may differ from the address that SSH uses.
    address: str = ""

    @property
    def result(self) -> Literal["set_aside", "failed", "changed", "pending", "unchanged"]:
        if self.error:
            return "set_aside" if self.set_aside else "failed"
        return "changed" if self.changes else "pending" if self.pending else "unchanged"

    def record(self, effects: Mapping[str, RoleEffect]) -> None:
        for role, effect in effects.items():
            self.changes += [f"{role}: {change}" for change in effect.changes]
            if effect.error:
                self.error = f"{role}: {effect.error}"


@dataclass
class Outcome:
    hosts: dict[str, HostOutcome]
    warnings: list[str] = field(default_factory=list)
    # A failure that does not belong to any single host.
    error: str | None = None
    interrupted: bool = False
    # Add-on results, in the same form as host results.
    addons: dict[str, HostOutcome] = field(default_factory=dict)
    # The command that applies the pending changes.
    pending_for: str = "upgrade"

    def follow_with(self, later: "Outcome") -> None:
        """Merges in the outcome of a later pass over some of the hosts. Later results win, but all changes are kept."""
        for results, later_results in ((self.hosts, later.hosts), (self.addons, later.addons)):
            for name, result in later_results.items():
                result.changes[:0] = results[name].changes if name in results else []
                results[name] = result
        self.warnings += [warning for warning in later.warnings if warning not in self.warnings]
        self.error = later.error or self.error

    @property
    def exit_code(self) -> Exit:
        if self.interrupted:
            return Exit.INTERRUPTED
        results = {each.result for each in (*self.hosts.values(), *self.addons.values())}
        if self.error or "failed" in results:
            return Exit.FAILED
        return Exit.SET_ASIDE if "set_aside" in results else Exit.DONE
