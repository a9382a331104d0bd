"""Placing temporaries in one workspace, so that those never alive together share bytes."""

from __future__ import annotations

import bisect
from collections.abc import Mapping


def place(
    sizes: Mapping[int, int], lifetimes: Mapping[int, tuple[int, int]], alignment: int
) -> dict[int, int]:
    """The offset of each buffer: in order of birth, the lowest gap that holds it."""
    offsets: dict[int, int] = {}
    alive: list[tuple[int, int, int]] = []  # start, end and last launch, by start
    for buffer in sorted(lifetimes, key=lambda buffer: (lifetimes[buffer][0], -sizes[buffer])):
        first, last = lifetimes[buffer]
        size = -(-sizes[buffer] // alignment) * alignment
        alive = [span for span in alive if span[2] >= first]
        offset = 0
        for start, end, _ in alive:
            if offset + size <= start:
                break
            offset = end
        bisect.insort(alive, (offset, offset + size, last))
        offsets[buffer] = offset
    return offsets
