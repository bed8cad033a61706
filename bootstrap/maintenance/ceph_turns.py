"""Lets one node with Ceph's data go at a time, and only while Ceph has every copy."""

import threading

from bootstrap.adapters.control_planes import ControlPlanes
from bootstrap.host.api import ceph
from bootstrap.host.api.local_volumes import HOSTNAME
from bootstrap.maintenance.core.results import Failure, Result, Waiting
from bootstrap.maintenance.store import RolloutNode
from bootstrap.maintenance.stored_data import labels_of
from bootstrap.state.survey import Survey

# Rook keeps Ceph from replacing a drained node's copies for 30 minutes.
_LEAST_PATIENCE = 3600


class CephTurns:
    def __init__(self, survey: Survey, api: ControlPlanes, patience: float) -> None:
        self._survey, self._api = survey, api
        self._patience = max(patience, _LEAST_PATIENCE)
        self._lock = threading.Lock()
        self._current = ""
        self._let_go: set[str] = set()
        # Rook's readings when the turn began. They may be from before the last node went.
        self._stale: dict[str, ceph.Health] = {}

    def wait(self, node: RolloutNode) -> Result:
        """Call it again for as long as it is `Waiting`, and call `end` whatever becomes of the host."""
        with self._lock:
            result = None if node.name in self._let_go else self._take_turn(node)
            if result is None:
                self._let_go.add(node.name)
            return result

    def end(self, name: str) -> None:
        with self._lock:
            if self._current == name:
                self._current = ""

    def _take_turn(self, node: RolloutNode) -> Result:
        # Asked anew for each node, since Rook moves a monitor that stays down.
        daemons, hostname = self._api.call(ceph.daemons), labels_of(self._survey, node.host).get(HOSTNAME)
        if not any(daemon["hostname"] == hostname for daemon in daemons):
            return None
        if not self._current:
            self._current, self._stale = node.name, self._api.call(ceph.health)
        if self._current != node.name:
            return Waiting(f"It waits for {self._current}, which has data of Ceph too.")
        # A node that is drained or broken already is all that Ceph lacks, and waiting would not bring it back.
        if all(daemon["is_ready"] == (daemon["hostname"] != hostname) for daemon in daemons):
            return None
        return self._wait_for_health(node)

    def _wait_for_health(self, node: RolloutNode) -> Result:
        obstacles = [
            now["obstacle"] or "Rook has not checked it again yet"
            for namespace, now in self._api.call(ceph.health).items()
            if now["obstacle"] or now == self._stale.get(namespace)
        ]
        if not obstacles:
            return None
        if node.waited("Ceph") > self._patience:
            step = "Fix Ceph, or raise --drain-timeout if it is still recovering."
            return Failure(f"Ceph cannot spare it after {self._patience:.0f} s: {obstacles[0]}. {step}")
        return Waiting(f"It waits for Ceph to be healthy: {obstacles[0]}.")
