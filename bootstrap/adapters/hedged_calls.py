"""Urgent calls to the cluster's API, which ask another control plane rather than wait for a hung one to time out."""

import itertools
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any, ParamSpec, TypeVar

from bootstrap.adapters.control_planes import ControlPlanes
from bootstrap.adapters.fleet import Fleet
from bootstrap.errors import Failed, Problem, Stopped
from bootstrap.model import Host

P = ParamSpec("P")
R = TypeVar("R")

# How long one control plane gets to answer before the next one is asked too.
HEAD_START_SECONDS = 1.5


def _close_after(call: Future[Any], connection: ControlPlanes) -> None:
    call.add_done_callback(lambda _: connection.close())


class HedgedCalls:
    """Asks the control plane that answered the previous call. If it fails or is slow, asks the others in turn.

    A slow call is not cancelled, so a function must be safe to run on several control planes at once.
    """

    def __init__(self, fleet: Fleet, hosts: Sequence[Host]) -> None:
        self._names = tuple(host.name for host in hosts)
        self._head_start = HEAD_START_SECONDS * hosts[0].timeout_factor
        self._connections = [ControlPlanes(fleet, [host], patience=0) for host in hosts]
        self._latest_call: dict[ControlPlanes, Future[Any]] = {}
        self._starting = threading.Lock()
        self._is_closed = False

    def call(self, seconds: float, function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
        """Returns the result of the first call that succeeds. Raises `Failed` if none has after about `seconds`."""

        def ask(connection: ControlPlanes) -> R:
            return connection.call(function, *args, **kwargs)

        deadline = time.monotonic() + seconds
        error = Failed(
            Problem(f"The API gave no answer within {seconds:.0f} s.", "Check these hosts.", self._names)
        )
        running: dict[Future[R], ControlPlanes] = {}
        connections = self._connections
        for connection in itertools.cycle(connections):
            if self._is_closed or time.monotonic() >= deadline:
                break
            ends_round, turn_ends = connection is connections[-1], time.monotonic() + self._head_start
            if connection not in running.values() and (call := self._start(connection, ask)):
                running[call] = connection
            elif not ends_round:
                continue
            for ended in wait(running, self._head_start, FIRST_COMPLETED).done:
                answering = running.pop(ended)
                try:
                    answer = ended.result()
                except Stopped:
                    raise
                except Failed as failure:
                    error = failure
                else:
                    self._connections = [answering, *(each for each in connections if each is not answering)]
                    return answer
            if ends_round:
                time.sleep(max(0, turn_ends - time.monotonic()))
        raise error

    def close(self) -> None:
        """Closes each connection as soon as its call has ended, without waiting for that."""
        with self._starting:
            self._is_closed = True
        for connection, call in self._latest_call.items():
            _close_after(call, connection)

    def _start(self, connection: ControlPlanes, ask: Callable[[ControlPlanes], R]) -> Future[R] | None:
        """Starts the call in a thread. Returns None after `close`, or if the connection has a call running."""
        call: Future[R] = Future()

        def work() -> None:
            try:
                call.set_result(ask(connection))
            except Exception as error:
                call.set_exception(error)

        with self._starting:
            earlier = self._latest_call.get(connection)
            if self._is_closed or (earlier and not earlier.done()):
                return None
            self._latest_call[connection] = call
        # A daemon thread is used, because a thread pool would make the process wait at its exit for a hung call.
        threading.Thread(target=work, daemon=True).start()
        return call
