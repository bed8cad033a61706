"""What this process is waiting for. Code that blocks registers a wait, and the progress display shows it.

The list is global, like a logger, so that the display need not be passed to every adapter.
"""

import contextlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass


@dataclass(eq=False)
class Wait:
    # Completes "waiting for", as in "an SSH login". If it is empty, the title of the phase is shown.
    what: str
    # The display reads this at each report, so the waiting code may remove the hosts that are done.
    hosts: Collection[str] = ()

    def end(self) -> None:
        _current.pop(self, None)


_current: dict[Wait, None] = {}


@contextlib.contextmanager
def waiting(what: str, hosts: Collection[str] = ()) -> Iterator[Wait]:
    wait = Wait(what, hosts)
    _current[wait] = None
    try:
        yield wait
    finally:
        wait.end()


def current() -> list[Wait]:
    """Returns the current waits, oldest first, so a nested wait comes after the wait around it."""
    return list(_current.copy())
