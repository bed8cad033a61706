"""Where a rollout keeps its records, so that another run can finish it."""

import time
from dataclasses import dataclass, field
from typing import Protocol

from bootstrap.adapters.control_planes import ControlPlanes
from bootstrap.host.api import rollout_records
from bootstrap.maintenance import repair_records
from bootstrap.model import Host
from bootstrap.state.rollout_record import Record


class Store(Protocol):
    def load(self) -> dict[str, Record]: ...

    def claim(self, node_name: str, record: Record, earlier_holder: str | None) -> str:
        """Saves the record unless another run has the node. Returns that run's command, or ""."""

    def save(self, node_name: str, record: Record) -> None: ...

    def remove(self, node_name: str) -> None: ...

    def dismiss(self, node_name: str) -> None:
        """Removes a record that no run is going to finish, and ends the record's repair in the node's history."""


class ClusterStore:
    """Keeps each node's record in a ConfigMap, because a reimage deletes the Node object."""

    def __init__(self, api: ControlPlanes) -> None:
        self._api = api

    def load(self) -> dict[str, Record]:
        stored = self._api.call(rollout_records.load)
        return {name: Record.from_stored(record) for name, record in stored.items()}

    def claim(self, node_name: str, record: Record, earlier_holder: str | None) -> str:
        return self._api.call(rollout_records.claim, node_name, record.to_stored(), earlier_holder)

    def save(self, node_name: str, record: Record) -> None:
        self._api.call(rollout_records.save, node_name, record.to_stored())

    def remove(self, node_name: str) -> None:
        self._api.call(rollout_records.remove, node_name)

    def dismiss(self, node_name: str) -> None:
        if (record := self.load().get(node_name)) and record.repair.current:
            repair_records.end_by_hand(self._api, node_name, record.repair.current)
        self.remove(node_name)


@dataclass
class RolloutNode:
    """A node that a rollout is working on. Only one step at a time uses it, so it needs no lock."""

    host: Host
    record: Record
    _store: Store
    _since: dict[str, float] = field(default_factory=dict)
    # Whether a test pod has passed during the gate that the node is in now.
    passed_pod_check: bool = False

    @property
    def name(self) -> str:
        return self.host.name

    def save(self) -> None:
        self._store.save(self.host.node_name, self.record)

    def waited(self, what: str) -> float:
        """Returns the seconds since the first call with this `what` for this node, in this run. The first gives 0."""
        return time.monotonic() - self._since.setdefault(what, time.monotonic())

    def start_afresh(self) -> None:
        """Makes every `waited` count from zero again, and the gate run its test pod again."""
        self._since.clear()
        self.passed_pod_check = False
