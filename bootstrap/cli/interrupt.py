"""What Ctrl-C and SIGTERM do. No code below `cli` handles a signal."""

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterator

from bootstrap.adapters import session
from bootstrap.errors import Exit
from bootstrap.run import Run

_SECONDS_TO_TIDY_UP = 1


_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextlib.contextmanager
def _handling(handler: Callable[[], None]) -> Iterator[None]:
    usual = {number: signal.signal(number, lambda *_: handler()) for number in _SIGNALS}
    try:
        yield
    finally:
        for number, earlier in usual.items():
            signal.signal(number, earlier)


def ending_promptly() -> contextlib.AbstractContextManager[None]:
    """For a command that only reads. It leaves nothing half done, so it need not wait for its requests."""

    def end() -> None:
        for number in _SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        session.end_all()
        # Python would wait at exit for every thread of a pool.
        leave = threading.Timer(_SECONDS_TO_TIDY_UP, os._exit, [Exit.INTERRUPTED])
        leave.daemon = True
        leave.start()
        raise KeyboardInterrupt

    return _handling(end)


def winding_down_first(run: Run) -> contextlib.AbstractContextManager[None]:
    """For a command that changes hosts. A rollout gets to finish its changed nodes, unless a second signal comes."""

    def stop() -> None:
        if not run.can_wind_down or run.winding_down.is_set():
            raise KeyboardInterrupt
        run.winding_down.set()
        run.progress.say("Stopping once no node is in mid-change. Ctrl-C again stops now.")

    return _handling(stop)
