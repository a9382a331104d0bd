"""The bounded mappings behind every in-memory cache, and an attribute computed once."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

Item = TypeVar("Item")

_clock = itertools.count()


class _Entry(Generic[Item]):
    __slots__ = ("item", "key", "used")

    def __init__(self, key: Hashable, item: Item) -> None:
        self.key, self.item, self.used = key, item, next(_clock)


class LruCache(Generic[Item]):
    """Drops the least recently used entries when full.

    It takes no lock, so `fork` cannot leave one held. Threads that race may both build an entry,
    which is harmless. Each step is one operation on a plain dict, which is atomic with or without
    the interpreter lock. An OrderedDict's are not, and a race can corrupt its links.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._entries: dict[Hashable, _Entry[Item]] = {}

    def get(self, key: Hashable) -> Item | None:
        entry = self._entries.get(key)
        if entry is None:
            return None
        entry.used = next(_clock)
        return entry.item

    def put(self, key: Hashable, item: Item) -> Item:
        self._entries[key] = _Entry(key, item)
        if len(self._entries) > self._capacity:
            entries = list(self._entries.values())
            entries.sort(key=operator.attrgetter("used"), reverse=True)
            # Several go at once, to share the cost of sorting.
            for entry in entries[self._capacity - self._capacity // 16 :]:
                self._entries.pop(entry.key, None)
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
