"""`bootstrap power`."""

from collections.abc import Callable

COMMANDS: tuple[Callable[..., None], ...] = ()
