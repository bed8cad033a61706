"""`bootstrap remove`, `backup` and `restore`."""

from collections.abc import Callable

COMMANDS: tuple[Callable[..., None], ...] = ()
