"""What this process is waiting for. Code that blocks notes it here, and the progress display reports it.

Like a log, the list belongs to the process, so that no adapter has to be handed a display.
"""

import contextlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass


@dataclass(eq=False)
class Wait:
    # Completes "waiting for", as in "an SSH login". If it is empty, the title of the phase is shown.
    what: str
    # Read at each report, so the code that waits may take out the hosts that are done.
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
    """In the order in which they began, so a wait inside another comes after it."""
    return list(_current.copy())
