"""A limit on the whole of a network request."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

R = TypeVar("R")


def within(seconds: float, request: Callable[[], R]) -> R:
    """Raises TimeoutError when the time is up, and leaves the request to end by itself.

    An HTTP library's timeout starts anew with every byte, so a server that answers slowly enough never reaches it.
    """
    answer: Future[R] = Future()

    def ask() -> None:
        try:
            answer.set_result(request())
        except Exception as error:
            answer.set_exception(error)

    asking = threading.Thread(target=ask, daemon=True)
    asking.start()
    asking.join(seconds)
    if not answer.done():
        raise TimeoutError(f"no complete answer within {seconds:.0f} s")
    return answer.result()
