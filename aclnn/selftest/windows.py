"""What the rows of pools and convolutions share.

Their references visit the windows one at a time, where the library takes a view of all of them.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from aclnn.layout import Shape
from aclnn.selftest.rows import (
    Input,
)

# A row holds two vectors and a tail, and with channels last a pixel holds one and a tail.
MAP = (2, 19, 7, 37)
SMALL_MAP = (1, 3, 10, 10)


def maps_like(shape: Shape, channels: int = 2, height: int = 4, shrink: int = 1) -> Input:
    """For a row's `call`: [N, W] becomes [N, C, H, W]."""
    return Input((*shape[:-1], channels, height, shape[-1] // shrink))


class _Window(NamedTuple):
    """One window along one axis."""

    place: int
    taps: list[int]  # those that land on the map
    cells: list[int]  # where they land
    padded: int  # how many land on the map or its padding


def pair(value: Any) -> list[Any]:
    entries: list[Any] = np.broadcast_to(value, 2).tolist()
    return entries


def _along(
    extent: int, kernel: int, stride: int, sides: Shape, dilation: int, ceil_mode: bool
) -> list[_Window]:
    before, after = sides
    steps = (extent + before + after - dilation * (kernel - 1) - 1) / stride
    count = (math.ceil if ceil_mode else math.floor)(steps) + 1
    if ceil_mode and (count - 1) * stride >= extent + before:
        count -= 1
    windows = []
    for place in range(count):
        cells = [place * stride - before + tap * dilation for tap in range(kernel)]
        taps = [tap for tap in range(kernel) if 0 <= cells[tap] < extent]
        padded = sum(cell < extent + after for cell in cells)
        windows.append(_Window(place, taps, [cells[tap] for tap in taps], padded))
    return windows


class Sweep:
    """Every window of a map. A padding is 1 or 2 numbers, maybe fractional, or 4 whole ones."""

    def __init__(
        self,
        extents: Shape,
        kernel: Any,
        stride: Any,
        padding: Any,
        dilation: Any = 1,
        ceil_mode: bool = False,
    ) -> None:
        if np.size(padding) == 4:
            sides = [padding[:2], padding[2:]]
        else:
            sides = [(int(each), int(2 * each) - int(each)) for each in pair(padding)]
        self.kernel = pair(kernel)
        strides = pair(stride if np.size(stride) else kernel)
        axes = zip(extents, self.kernel, strides, sides, pair(dilation))
        self._axes = [_along(*axis, ceil_mode) for axis in axes]
        self.counts = tuple(map(len, self._axes))

    def __iter__(self) -> Iterator[tuple[Any, Any, Any, int]]:
        """The indices of a window's result, cells and taps, and its area with its padding."""
        for row, column in itertools.product(*self._axes):
            yield (
                (..., row.place, column.place),
                (..., *np.ix_(row.cells, column.cells)),
                (..., *np.ix_(row.taps, column.taps), row.place, column.place),
                row.padded * column.padded,
            )
