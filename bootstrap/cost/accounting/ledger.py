"""Books each step of each physical GPU once, however many series tell of it."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from bootstrap.cost.accounting.series import Stretch

_FOUR_SLICES = re.compile(r"\bA30\b|RTX.PRO")


class Account(NamedTuple):
    node: str
    model: str
    # Empty while no pod holds the GPU.
    team: str
    shared: bool


@dataclass
class Booked:
    """In GPUs times steps."""

    time: float = 0
    used: float = 0


class Ledger:
    def __init__(self) -> None:
        self.accounts: defaultdict[Account, Booked] = defaultdict(Booked)
        # For each node, by how much the number of its reporting GPUs changes at a step.
        self.arrivals: defaultdict[str, Counter[int]] = defaultdict(Counter)

    def add(self, stretches: Iterable[Stretch]) -> None:
        """Takes everything that is known of some steps."""
        gpus = defaultdict(list)
        for stretch in stretches:
            gpus[stretch.uuid].append(stretch)
        for waiting in gpus.values():
            waiting.sort(key=lambda stretch: stretch.first, reverse=True)
            current: list[Stretch] = []
            for first, end in itertools.pairwise(sorted({n for s in waiting for n in (s.first, s.end)})):
                current = [stretch for stretch in current if stretch.end > first]
                while waiting and waiting[-1].first == first:
                    current.append(waiting.pop())
                if current:
                    self._book_gpu(current, first, end)

    def _book_gpu(self, current: Sequence[Stretch], first: int, end: int) -> None:
        node, model = current[-1].node, current[-1].model
        self.arrivals[node][first] += 1
        self.arrivals[node][end] -= 1
        instances = defaultdict(list)
        for stretch in current:
            if stretch.slices:
                instances[stretch.instance].append(stretch)
        if not instances:
            self._book_device(node, model, current, 1, first, end)
            return
        partitioned = sum(device_series[0].slices for device_series in instances.values())
        slices = max(partitioned, 4 if _FOUR_SLICES.search(model) else 7)
        for device_series in instances.values():
            self._book_device(node, model, device_series, device_series[0].slices / slices, first, end)
        if partitioned < slices:
            self.accounts[Account(node, model, "", True)].time += (end - first) * (1 - partitioned / slices)

    def _book_device(
        self, node: str, model: str, device_series: Sequence[Stretch], share: float, first: int, end: int
    ) -> None:
        # Each series repeats the device's use, or gives one pod's part of it.
        readings = [stretch.use[first - stretch.first : end - stretch.first] for stretch in device_series]
        used = sum(map(max, *readings)) if len(readings) > 1 else sum(readings[0])
        holders = {stretch.holder for stretch in device_series if stretch.holder} or {("", "", "")}
        for team, _, time_slice in holders:
            booked = self.accounts[
                Account(node, model, team, bool(share < 1 or time_slice or len(holders) > 1))
            ]
            booked.time += (end - first) * share / len(holders)
            booked.used += used * share / len(holders)
