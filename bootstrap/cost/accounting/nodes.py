"""Which of the inventory's nodes a series' host name stands for."""

from collections import defaultdict
from collections.abc import Iterable

# In order of preference. Prometheus adds the first, and the exporter writes one of the others.
LABELS = ("node", "Hostname", "hostname")


class Nodes:
    def __init__(self, names: Iterable[str]) -> None:
        self._names = set(names)
        self._by_short_name = defaultdict(list)
        for name in self._names:
            self._by_short_name[name.partition(".")[0]].append(name)

    def __contains__(self, reported: str) -> bool:
        return self.name(reported) in self._names

    def name(self, reported: str) -> str:
        """The exporter may report what the OS calls the host: in other letter case, or with or without a domain."""
        name = reported.lower()
        if name in self._names:
            return name
        matches = self._by_short_name.get(name.partition(".")[0], [])
        # Two different domains mean two hosts.
        if len(matches) == 1 and ("." not in name or "." not in matches[0]):
            return matches[0]
        return reported
