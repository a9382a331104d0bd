"""Replacing a function of torch's for one thread, where no mode or hook can reach it."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

_lock = threading.Lock()
# For each patched name: what its owner held, and each thread's replacements, the innermost last.
_patched: dict[tuple[Any, str], tuple[Any, dict[int, list[Callable[..., Any]]]]] = {}


@contextlib.contextmanager
def patched(owner: Any, name: str, replacement: Callable[..., Any]) -> Iterator[None]:
    """In this thread, `owner.name(...)` calls `replacement(original, ...)`."""
    key, thread = (owner, name), threading.get_ident()
    with _lock:
        if key not in _patched:
            _patched[key] = vars(owner).get(name), {}
            setattr(owner, name, _switch(getattr(owner, name), _patched[key][1]))
        held, users = _patched[key]
        users.setdefault(thread, []).append(replacement)
    try:
        yield
    finally:
        with _lock:
            users[thread].pop()
            if not users[thread]:
                del users[thread]
            if not users:
                del _patched[key]
                delattr(owner, name) if held is None else setattr(owner, name, held)


def _switch(original: Any, users: dict[int, list[Callable[..., Any]]]) -> Any:
    def switch(*args: Any, **kwargs: Any) -> Any:
        if replacements := users.get(threading.get_ident()):
            return replacements[-1](original, *args, **kwargs)
        return original(*args, **kwargs)

    return switch
