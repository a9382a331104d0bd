"""Keeping `fork` out of code that many threads may be in at once."""

from __future__ import annotations

import os
import threading
import weakref

_register = threading.RLock()
_locks: weakref.WeakSet[threading.RLock] = weakref.WeakSet()
_held: list[threading.RLock] = []


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.lock = threading.RLock()
        with _register:
            _locks.add(self.lock)


# A `fork` waits while any other thread is inside `with no_fork.lock:`. Threads do not wait for each
# other, and Ctrl-C cannot leave a plain lock held.
no_fork = _PerThread()


def _before_fork() -> None:
    _register.acquire()
    for lock in list(_locks):
        lock.acquire()
        _held.append(lock)


def _after_fork() -> None:
    while _held:
        _held.pop().release()
    _register.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )
