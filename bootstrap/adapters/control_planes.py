"""Reaches the cluster's API and etcd over SSH, through whichever control plane is healthy."""

import threading
import time
from collections.abc import Callable, Sequence
from typing import ParamSpec, TypeVar

from bootstrap.adapters.fleet import Fleet
from bootstrap.adapters.session import HostFailed, Session, Unreachable
from bootstrap.errors import Failed, Stopped
from bootstrap.host.api import kube
from bootstrap.model import Host
from bootstrap.waits import waiting

P = ParamSpec("P")
R = TypeVar("R")

# How long a call to the API is retried by default. That outlasts an etcd election and the restart of an API server.
PATIENCE_SECONDS = 90
# How long `upgrade`, `reimage`, `reboot` and `repair` keep retrying a call to the API. It is long because the cluster's
# only control plane may be restarting.
RESTART_SECONDS = 420


class ControlPlanes:
    """Runs functions from `bootstrap.host` over SSH on any healthy control plane.

    A function must be safe to repeat, because it is retried after an etcd election or the loss of a host.
    """

    def __init__(
        self,
        fleet: Fleet,
        hosts: Sequence[Host],
        patience: float = PATIENCE_SECONDS,
        call_seconds: float = 120,
        stop: threading.Event | None = None,
        before_retry: Callable[[], None] = lambda: None,
    ) -> None:
        """Once `stop` is set, no call is begun or retried, and `call` raises `Stopped`.

        `before_retry` may raise an error to end a call's retries. It does not prevent a call's first attempt.
        """
        self._before_retry = before_retry
        self._stop = stop or threading.Event()
        self._call_seconds = call_seconds
        self.patience = patience
        self._fleet = fleet
        self._hosts = list(hosts)
        self._session: Session | None = None
        self._busy = threading.Lock()

    def call(self, function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
        deadline = time.monotonic() + self.patience * self._hosts[0].timeout_factor
        refusals = 0
        with self._busy, waiting("the Kubernetes API to answer", [host.name for host in self._hosts]):
            while True:
                self._check_running()
                try:
                    if not self._session or not self._session.is_open:
                        self.close()
                        self._session = self._fleet.connect(self._hosts[0])
                        self._check_running()
                    return self._session.call(self._call_seconds, function, *args, **kwargs)
                except (HostFailed, Unreachable) as error:
                    # A call that fails although the API server is ready will probably keep failing. So the third such
                    # failure ends the retries.
                    refusals += isinstance(error, HostFailed) and self._is_ready()
                    if refusals > 2 or time.monotonic() > deadline:
                        raise
                self.close()
                self._hosts.append(self._hosts.pop(0))
                time.sleep(1)
                self._before_retry()

    def drop(self, host: Host) -> None:
        """Stops using a control plane that is about to leave the cluster."""
        with self._busy:
            self._hosts = [other for other in self._hosts if other.name != host.name]
            self.close()

    def avoid(self, host: Host) -> None:
        """If calls now go to this host, sends them to the next control plane. Call it before the host restarts."""
        with self._busy:
            if self._hosts[0].name == host.name:
                self._hosts.append(self._hosts.pop(0))
                self.close()

    def add(self, host: Host) -> None:
        with self._busy:
            if all(other.name != host.name for other in self._hosts):
                self._hosts.append(host)

    def _check_running(self) -> None:
        if self._stop.is_set():
            self.close()
            raise Stopped("The run has stopped, so it makes no more calls to the cluster.")

    def _is_ready(self) -> bool:
        try:
            return self._session is not None and self._session.call(self._call_seconds, kube.is_ready)
        except Failed:
            return False

    def close(self) -> None:
        session, self._session = self._session, None
        if session:
            session.close()
