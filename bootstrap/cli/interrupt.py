"""Handles Ctrl-C and SIGTERM for the commands, whose own code installs no signal handler."""

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterator

from bootstrap.adapters import session
from bootstrap.errors import Exit
from bootstrap.run import Run

_SECONDS_TO_TIDY_UP = 1
# After a second signal, `watch` is forced to exit after this many seconds. That leaves a running repair and a running
# rollout a few seconds each to end their Ansible processes.
_SECONDS_TO_CANCEL = 20

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
# The longest that a signal can go unnoticed.
_WAKE_SECONDS = 1


def _keep_waking_main_thread(done: threading.Event) -> None:
    """Interrupts the main thread's waits now and then, with a signal that has no other effect.

    Python runs signal handlers only in the main thread. A signal that arrives just as that thread begins to wait for
    another thread does not wake it, so the handler would run only when the wait ends. That can take hours.
    """
    main_thread = threading.get_ident()
    signal.signal(signal.SIGURG, lambda *_: None)

    def wake() -> None:
        while not done.wait(_WAKE_SECONDS):
            signal.pthread_kill(main_thread, signal.SIGURG)

    threading.Thread(target=wake, daemon=True).start()


@contextlib.contextmanager
def _handling(handler: Callable[[], None]) -> Iterator[None]:
    usual = {number: signal.signal(number, lambda *_: handler()) for number in _SIGNALS}
    done = threading.Event()
    try:
        _keep_waking_main_thread(done)
        yield
    finally:
        done.set()
        for number, earlier in usual.items():
            signal.signal(number, earlier)


def _exit_after(seconds: float) -> None:
    """Forces the process to exit after `seconds`. Python would otherwise wait for every thread of a thread pool."""
    leave = threading.Timer(seconds, os._exit, [Exit.INTERRUPTED])
    leave.daemon = True
    leave.start()


def ending_promptly() -> contextlib.AbstractContextManager[None]:
    """Makes a signal end a read-only command at once.

    Such a command leaves nothing half done, so its open requests need not be waited for.
    """

    def end() -> None:
        for number in _SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        session.end_all()
        _exit_after(_SECONDS_TO_TIDY_UP)
        raise KeyboardInterrupt

    return _handling(end)


def winding_down_first(run: Run) -> contextlib.AbstractContextManager[None]:
    """Handles signals for a command that changes hosts.

    After the first signal, a rollout finishes the nodes that it has begun to change. A second signal stops the
    rollout at once. Outside a rollout, the first signal stops the command.
    """

    def stop() -> None:
        if not run.can_wind_down or run.winding_down.is_set():
            raise KeyboardInterrupt
        run.winding_down.set()
        run.progress.say("Stopping once no node is in mid-change. Ctrl-C again stops now.")

    return _handling(stop)


def stopping_first(
    stop: Callable[[], None], stop_now: Callable[[], None]
) -> contextlib.AbstractContextManager[None]:
    """Handles signals for `watch`.

    The first signal calls `stop`. A second signal calls `stop_now`, and ends the command.
    """
    is_first = True

    def handle() -> None:
        nonlocal is_first
        if is_first:
            is_first = False
            # `stop` runs in its own thread, because the code that the signal interrupted may hold a lock that `stop`
            # needs, such as the log's lock.
            threading.Thread(target=stop, daemon=True).start()
            return
        _exit_after(_SECONDS_TO_CANCEL)
        stop_now()
        raise KeyboardInterrupt

    return _handling(handle)
