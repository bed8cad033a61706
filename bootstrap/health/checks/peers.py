"""Finds the usual values among peers: hosts that have the same pool and GPU model."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from bootstrap.health.checks.facts import Facts
from bootstrap.host.fabric.rdma_sysfs import INFINIBAND


@dataclass(frozen=True)
class Norm:
    """The most common value of a trait among peers.

    In a tie, the greatest value wins. `holders` is the number of hosts with that value, and `hosts` is the number that
    report the trait at all.
    """

    value: Any
    holders: int
    hosts: int

    @property
    def is_firm(self) -> bool:
        return self.holders * 2 > self.hosts

    @property
    def source(self) -> str:
        return (
            "as on its one peer" if self.hosts == 2 else f"as on {self.holders} of its {self.hosts - 1} peers"
        )


def traits(facts: Facts) -> Iterator[tuple[str, Hashable, Any]]:
    """Yields (trait, part, value) for each property that is compared between hosts, such as a port's rate."""
    yield "kernel", "", facts.host["kernel"] if facts.host else None
    yield "driver", "", facts.driver_version or None
    yield "gpus", "", facts.gpu_count
    yield "buses", "", (len(facts.gpus), tuple(gpu.bus for gpu in facts.gpus)) if facts.gpus else None
    for gpu in facts.gpus:
        yield "vbios", gpu.index, gpu["vbios"] or None
        yield "power_limit", gpu.index, gpu.number("power_limit")
        yield "width", gpu.index, gpu.number("width")
        yield "persistence", gpu.index, gpu.says("persistence") if gpu["persistence"] else None
    for index, links in (facts.nvlinks or {}).items():
        yield "nvlinks", index, links.active
    for port in facts.ports or ():
        yield "active", (port.key, port.adapter), port.is_active
        yield "firmware", (port.key, port.adapter), port.firmware or None
        if port.is_active:
            yield "rail", port.key, port.link_layer == INFINIBAND or None
            yield "rate", (port.key, port.adapter, port.link_layer), port.rate or None
            yield "mtu", port.key, (port.wiring and port.wiring["mtu"]) or None
    if facts.ports is not None:
        yield "ports", "", (len(facts.ports), tuple(sorted(port.key for port in facts.ports)))
    for address, place in facts.host["places"].items() if facts.host else ():
        yield "lanes", address, place["width"] or None


class Peers:
    def __init__(self, hosts: Iterable[Facts]) -> None:
        votes: dict[tuple[str, Hashable], Counter[Any]] = defaultdict(Counter)
        self.names = []
        for facts in hosts:
            self.names.append(facts.name)
            for trait, part, value in traits(facts):
                if value is not None:
                    votes[trait, part][value] += 1
        self._norms = {}
        for key, counts in votes.items():
            if counts.total() > 1:
                holders, value = max((holders, value) for value, holders in counts.items())
                self._norms[key] = Norm(value, holders, counts.total())

    def norm(self, trait: str, part: Hashable = "") -> Norm | None:
        """Returns the usual value of a trait, or None if fewer than two hosts report the trait."""
        return self._norms.get((trait, part))


def group(hosts: Iterable[Facts]) -> dict[str, Peers]:
    """Maps each host's name to its group of peers. The group includes the host itself."""
    groups: dict[tuple[str, str], list[Facts]] = defaultdict(list)
    for facts in hosts:
        # Dedicated control planes get their own group, so they are not compared with workers that have no pool.
        pool = facts.subject.pool or ("" if facts.subject.worker else "control plane")
        groups[pool, facts.model].append(facts)
    return {name: peers for peers in map(Peers, groups.values()) for name in peers.names}
