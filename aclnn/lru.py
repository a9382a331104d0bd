"""The bounded mappings behind every in-memory cache, and an attribute computed once."""

from __future__ import annotations

import contextlib
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

Item = TypeVar("Item")


class LruCache(Generic[Item]):
    """Drops the least recently used entry when full.

    It takes no lock, so `fork` cannot leave one held. Threads that race may both build an entry,
    which is harmless.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._entries: OrderedDict[Hashable, Item] = OrderedDict()

    def get(self, key: Hashable) -> Item | None:
        try:
            self._entries.move_to_end(key)
            return self._entries[key]
        except KeyError:
            return None

    def put(self, key: Hashable, item: Item) -> Item:
        self._entries[key] = item
        while len(self._entries) > self._capacity:
            with contextlib.suppress(KeyError):
                self._entries.popitem(last=False)
        return item

    def clear(self) -> None:
        self._entries.clear()

    def __len__(self) -> int:
        return len(self._entries)


class cached_attribute(Generic[Item]):
    """`functools.cached_property` without its lock.

    In Python 3.11 all instances share that lock, and a `fork` while it is held hangs the child.
    """

    def __init__(self, compute: Callable[[Any], Item]) -> None:
        self._compute = compute

    def __get__(self, instance: Any, owner: type | None = None) -> Item:
        if instance is None:
            return self  # type: ignore[return-value]
        value: Item = vars(instance).setdefault(self._compute.__name__, self._compute(instance))
        return value


class Memo(dict[Hashable, Item]):
    """For entries so cheap that keeping their order would cost more: it empties when full."""

    def __init__(self, capacity: int = 4096) -> None:
        self._capacity = capacity

    def put(self, key: Hashable, item: Item) -> Item:
        if len(self) >= self._capacity:
            self.clear()
        self[key] = item
        return item
