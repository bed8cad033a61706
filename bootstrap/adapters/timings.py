"""Records how long each phase and each role of a run took."""

import time
from collections import defaultdict
from itertools import pairwise


class Timings:
    def __init__(self) -> None:
        self._phases: list[tuple[str, float]] = []
        self._roles: defaultdict[str, defaultdict[str, float]] = defaultdict(lambda: defaultdict(float))

    def begin(self, phase: str) -> None:
        self._phases.append((phase, time.monotonic()))

    def add(self, role: str, host: str, seconds: float) -> None:
        self._roles[role][host] += seconds

    def summary(self) -> list[str]:
        """Returns a log line for each phase and role. Hosts run in parallel, so a role's time is its slowest host's."""
        marks = pairwise([*self._phases, ("", time.monotonic())])
        lines = [f"phase {end - start:6.1f} s  {title}" for (title, start), (_, end) in marks]
        for role, hosts in self._roles.items():
            slowest = max(hosts, key=hosts.__getitem__)
            lines.append(f"role  {hosts[slowest]:6.1f} s  {role}, on {slowest}")
        return lines
