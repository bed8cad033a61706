"""`bootstrap validate` and `collect`."""

from collections.abc import Callable

COMMANDS: tuple[Callable[..., None], ...] = ()
