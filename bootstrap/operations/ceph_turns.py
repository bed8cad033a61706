"""Lets one node with Ceph's data go at a time, and only while Ceph has every copy."""

import threading

from bootstrap.adapters.control_planes import ControlPlanes
from bootstrap.host import ceph
from bootstrap.host.local_volumes import HOSTNAME
from bootstrap.model import Host
from bootstrap.operations.node_steps import NodeSteps
from bootstrap.operations.stored_data import labels_of
from bootstrap.plan.survey import Survey
from bootstrap.rollout.engine import Failure, Result, Waiting

# Rook keeps Ceph from replacing a drained node's copies for 30 minutes.
_LEAST_PATIENCE = 3600


class CephTurns:
    def __init__(self, survey: Survey, api: ControlPlanes, steps: NodeSteps, patience: float) -> None:
        self._survey, self._api, self._steps = survey, api, steps
        self._patience = max(patience, _LEAST_PATIENCE)
        self._lock = threading.Lock()
        self._current = ""
        self._let_go: set[str] = set()
        # Rook's readings when the turn began. They may be from before the last node went.
        self._stale: dict[str, ceph.Health] = {}

    def wait(self, host: Host) -> Result:
        """Call it again for as long as it is `Waiting`, and call `end` whatever becomes of the host."""
        with self._lock:
            result = None if host.name in self._let_go else self._take_turn(host)
            if result is None:
                self._let_go.add(host.name)
            return result

    def end(self, name: str) -> None:
        with self._lock:
            if self._current == name:
                self._current = ""

    def _take_turn(self, host: Host) -> Result:
        # Asked anew for each node, since Rook moves a monitor that stays down.
        daemons, hostname = self._api.call(ceph.daemons), labels_of(self._survey, host).get(HOSTNAME)
        if not any(daemon["hostname"] == hostname for daemon in daemons):
            return None
        if not self._current:
            self._current, self._stale = host.name, self._api.call(ceph.health)
        if self._current != host.name:
            return Waiting(f"It waits for {self._current}, which has data of Ceph too.")
        # A node that is drained or broken already is all that Ceph lacks, and waiting would not bring it back.
        if all(daemon["is_ready"] == (daemon["hostname"] != hostname) for daemon in daemons):
            return None
        return self._wait_for_health(host)

    def _wait_for_health(self, host: Host) -> Result:
        obstacles = [
            now["obstacle"] or "Rook has not checked it again yet"
            for namespace, now in self._api.call(ceph.health).items()
            if now["obstacle"] or now == self._stale.get(namespace)
        ]
        if not obstacles:
            return None
        if self._steps.waited(host, "Ceph") > self._patience:
            step = "Mend Ceph, or raise --drain-timeout if it is still recovering."
            return Failure(f"Ceph cannot spare it after {self._patience:.0f} s: {obstacles[0]}. {step}")
        return Waiting(f"It waits for Ceph to be healthy: {obstacles[0]}.")
