"""Ctrl-C in a command that only reads."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator

from bootstrap.adapters import session
from bootstrap.errors import Exit

_SECONDS_TO_TIDY_UP = 1


@contextlib.contextmanager
def ending_promptly() -> Iterator[None]:
    """Nothing is half done in such a command, so it need not wait for the requests that are under way."""

    def on_ctrl_c(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        session.end_all()
        # Python would wait at exit for every thread of a pool.
        leave = threading.Timer(_SECONDS_TO_TIDY_UP, os._exit, [Exit.INTERRUPTED])
        leave.daemon = True
        leave.start()
        raise KeyboardInterrupt

    usual = signal.signal(signal.SIGINT, on_ctrl_c)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
