"""Where a tensor's elements lie: shapes, strides, and the arithmetic on them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from aclnn.dtypes import DType
from aclnn.errors import Refusal, invalid

Shape = tuple[int, ...]

MAX_RANK = 16
# Leaves room to add offsets and sizes in signed 64-bit arithmetic.
MAX_BYTES = 1 << 60
# How many columns of a packed weight lie side by side: a cache line of float32.
PANEL = 16
# A GPU's widest access. A plan for CUDA knows which tensors do not start at a multiple of it.
DEVICE_ALIGNMENT = 16


class Layout(NamedTuple):
    """All that planning knows of a tensor. Build it with `checked_layout`."""

    shape: Shape
    strides: Shape  # in elements
    dtype: DType
    device: str  # "cpu", "cuda:N", or "meta" for a tensor that follows the others
    low: int  # the bytes touched, relative to the first element, are [low, high)
    high: int

    @property
    def is_dense(self) -> bool:
        return self.strides == (1,) or is_dense(self.shape, self.strides)

    def __str__(self) -> str:
        strides = "" if self.is_dense else f" with strides {list(self.strides)}"
        return f"{describe(self.dtype, self.shape)}{strides} on {self.device}"


def checked_layout(
    argument: str, shape: Shape, strides: Shape | None, dtype: DType, device: str
) -> Layout:
    """A layout within the library's limits. Strides that cannot matter are made dense."""
    check_size(argument, shape, dtype)
    dense = dense_strides(shape)
    if 0 in shape:
        return Layout(shape, dense, dtype, device, 0, 0)
    strides = tuple(
        natural if extent == 1 else stride
        for extent, stride, natural in zip(shape, strides or dense, dense)
    )
    reaches = [(extent - 1) * stride * dtype.itemsize for extent, stride in zip(shape, strides)]
    low = sum(reach for reach in reaches if reach < 0)
    high = sum(reach for reach in reaches if reach > 0) + dtype.itemsize
    if high - low > MAX_BYTES:
        raise invalid(argument, "must span at most 2^60 bytes", f"strides {list(strides)}")
    return Layout(shape, strides, dtype, device, low, high)


def check_size(argument: str, shape: Shape, dtype: DType) -> None:
    if len(shape) > MAX_RANK:
        raise invalid(
            argument, f"must have rank at most {MAX_RANK}", f"rank {len(shape)}", Refusal.RANK
        )
    if any(extent < 0 for extent in shape):
        raise invalid(argument, "must have no negative extent", f"shape {list(shape)}")
    if math.prod(extent or 1 for extent in shape) * dtype.itemsize > MAX_BYTES:
        raise invalid(argument, "must hold at most 2^60 bytes", f"shape {list(shape)}")


def describe(dtype: DType, shape: Sequence[int]) -> str:
    """The notation of plans and of the command line: `f16[4,64]`."""
    return f"{dtype.short}[{','.join(map(str, shape))}]"


def dense_strides(shape: Shape) -> Shape:
    strides = []
    step = 1
    for extent in reversed(shape):
        strides.append(step)
        step *= extent or 1
    return tuple(reversed(strides))


def is_dense(shape: Shape, strides: Shape) -> bool:
    pairs = zip(shape, strides, dense_strides(shape))
    return all(extent == 1 or stride == dense for extent, stride, dense in pairs)


def with_extent(shape: Shape, axis: int, extent: int) -> Shape:
    return (*shape[:axis], extent, *shape[axis + 1 :])


def broadcast_shapes(*shapes: Shape) -> Shape | None:
    """NumPy's rule, or None where the shapes disagree."""
    rank = max(map(len, shapes))
    result = []
    for extents in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes)):
        stretched = set(extents) - {1}
        if len(stretched) > 1:
            return None
        result.append(stretched.pop() if stretched else 1)
    return tuple(result)


def reshape_groups(first: Shape, second: Shape) -> list[tuple[list[int], list[int]]]:
    """Pair the shortest runs of axes that hold equally many elements, leaving out extents of 1."""
    left = [axis for axis in reversed(range(len(first))) if first[axis] != 1]
    right = [axis for axis in reversed(range(len(second))) if second[axis] != 1]
    groups = []
    while left:
        ours, theirs = [left.pop()], [right.pop()]
        our_size, their_size = first[ours[0]], second[theirs[0]]
        while our_size != their_size:
            if our_size < their_size:
                ours.append(left.pop())
                our_size *= first[ours[-1]]
            else:
                theirs.append(right.pop())
                their_size *= second[theirs[-1]]
        groups.append((ours, theirs))
    return groups


def view_strides(shape: Shape, strides: Shape, target: Shape) -> Shape | None:
    """Strides that show the same elements in row-major order as `target`, if there are any."""
    if shape == target:
        return strides
    result = [0] * len(target)
    for axes, new_axes in reshape_groups(shape, target):
        if any(strides[a] != strides[b] * shape[b] for a, b in itertools.pairwise(axes)):
            return None
        step = strides[axes[-1]]
        for axis in reversed(new_axes):
            result[axis] = step
            step *= target[axis]
    return tuple(result)
