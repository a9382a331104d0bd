"""Keeping Ctrl-C out of code that cannot survive an exception between two of its lines."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Iterator

# Those whose handlers commonly raise: Ctrl-C, a request to stop, and a time limit.
_RAISING = [getattr(signal, name, signal.SIGINT) for name in ("SIGINT", "SIGTERM", "SIGALRM")]


@contextlib.contextmanager
def signals_deferred() -> Iterator[None]:
    """A Python handler of those signals runs when the block ends, and not inside it."""
    if threading.current_thread() is not threading.main_thread():  # where alone handlers run
        yield
        return
    handlers = {each: handler for each in _RAISING if callable(handler := signal.getsignal(each))}
    arrived: set[int] = set()
    with contextlib.ExitStack() as afterwards:
        afterwards.callback(_deliver, arrived)
        for number, handler in handlers.items():
            afterwards.callback(signal.signal, number, handler)
            signal.signal(number, lambda number, _: arrived.add(number))
        yield


def _deliver(numbers: set[int]) -> None:
    # Raising the signal again would wake an event loop for it a second time.
    with contextlib.ExitStack() as calls:
        for number in numbers:
            if callable(handler := signal.getsignal(number)):
                calls.callback(handler, number, None)
