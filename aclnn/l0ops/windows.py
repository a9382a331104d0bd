"""Padding, and windows that slide over the last axes. Both are views, and store nothing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from aclnn.dtypes import Number
from aclnn.l0ops.graph import (
    Alias,
    Coordinate,
    Node,
    Value,
    View,
    composite,
    constant,
    scalar,
    vjp_of,
    with_vjp,
)
from aclnn.l0ops.movement import concat, reshape, strided_slice
from aclnn.l0ops.pointwise import convert, widen
from aclnn.l0ops.reduction import row_sum
from aclnn.layout import Shape, with_extent

# The cells to add before and after each of the last axes. A negative number removes cells.
Widths = Sequence[tuple[int, int]]


class Window(NamedTuple):
    """How a window slides along one axis."""

    kernel: int
    stride: int = 1
    before: int = 0
    after: int = 0
    dilation: int = 1
    ceil_mode: bool = False

    @property
    def span(self) -> int:
        return self.dilation * (self.kernel - 1) + 1

    def count(self, extent: int) -> int:
        """How many windows there are. It is below 1 where none fits."""
        room = extent + self.before + self.after - self.span
        if not self.ceil_mode:
            return room // self.stride + 1
        count = -(-room // self.stride) + 1
        return count - ((count - 1) * self.stride >= extent + self.before)

    def reach(self, extent: int) -> int:
        """How many cells of the padded axis the windows cover."""
        return (self.count(extent) - 1) * self.stride + self.span


def _pad_coordinates(node: Node) -> list[Coordinate]:
    widths = enumerate(node.attrs["widths"])
    return [Coordinate(-before, ((axis, 1),)) for axis, (before, _) in widths]


# Its second input is what shows where the coordinates fall outside the first.
PAD = View("Pad", _pad_coordinates)


def pad(x: Value, widths: Widths, fill: Number = 0, *, from_user: bool = False) -> Value:
    """A fill `from_user` is passed at run time, so that another reuses the kernel."""
    widths = (*[(0, 0)] * (x.rank - len(widths)), *widths)
    shape = tuple(extent + sum(pair) for extent, pair in zip(x.shape, widths))
    assert min(shape, default=0) >= 0
    if not any(map(any, widths)):
        return x
    filler = (scalar if from_user else constant)(fill, shape, x.dtype)
    kept = [
        range(max(-before, 0), extent + min(after, 0))
        for extent, (before, after) in zip(x.shape, widths)
    ]
    if not all(kept):
        return filler
    if max(map(max, widths)) <= 0:
        return strided_slice(x, kept)
    return Value(Node(PAD, (x, filler), {"widths": widths}), shape, x.dtype)


@vjp_of(PAD, any_dtype=True)
def _pad_vjp(grad: Value, out: Value, x: Value, filler: Value, *, widths: Widths) -> Value:
    return pad(grad, [(-before, -after) for before, after in widths])


@composite("PadV3")
def constant_pad(x: Value, *, widths: Widths, value: Number) -> Value:
    return pad(x, widths, value, from_user=True)


def _affine_coordinates(node: Node) -> Sequence[Coordinate]:
    coordinates: Sequence[Coordinate] = node.attrs["coordinates"]
    return coordinates


# A view that may show one element many times. `unfold` and `fold` are each other's transposes.
WINDOWS = View("Windows", _affine_coordinates)
UNWINDOW = View("Unwindow", _affine_coordinates)
# Some of a kernel's taps, each at most once.
TAPS = View("Taps", _affine_coordinates)


# A padded map that is stored, so that a contraction's windows need no guards.
PADDED_MAP = Alias("PaddedMap")


def padded_map(padded: Value, *, channels_last: bool) -> Value:
    """As a concatenation, so that whatever computes the map can write it straight into place."""
    (x, filler), widths = padded.operands, padded.node.attrs["widths"]
    x = pad(x, [(min(before, 0), min(after, 0)) for before, after in widths])
    for axis, (before, after) in reversed(list(enumerate(widths))):
        ends = (
            constant(filler.node.attrs["value"], with_extent(x.shape, axis, max(cells, 0)), x.dtype)
            for cells in (before, after)
        )
        pieces = [each for each in (next(ends), x, next(ends)) if each.shape[axis]]
        x = concat(pieces, axis) if len(pieces) > 1 else x
    return Value(Node(PADDED_MAP, (x,), {"channels_last": channels_last}), x.shape, x.dtype)


# A matrix that is stored row-major, so that a library can read overlapping runs of its rows.
STRIPS = Alias("Strips")


def stored_strips(matrix: Value) -> Value:
    return Value(Node(STRIPS, (matrix,), {}), matrix.shape, matrix.dtype)


def leading_coordinates(count: int) -> list[Coordinate]:
    return [Coordinate(0, ((axis, 1),)) for axis in range(count)]


# Its input as it is. A short last axis is then written as windows are, with the vectors of the
# axis before it interleaved.
INTERLEAVE = View("Interleave", lambda node: leading_coordinates(node.inputs[0].rank))

vjp_of(INTERLEAVE, any_dtype=True)(lambda grad, out, x: grad)


def interleave(x: Value) -> Value:
    return Value(Node(INTERLEAVE, (x,), {}), x.shape, x.dtype)


def unfold(x: Value, windows: Sequence[Window], fill: Number = 0) -> Value:
    """[..., H, W] as [..., kH, kW, oH, oW], and likewise for any other number of windows."""
    rank = len(windows)
    lead, extents = x.rank - rank, x.shape[-rank:]
    pairs = list(zip(windows, extents))
    # Cells that no window covers are left in place, which needs no view.
    widths = [(each.before, max(each.reach(n) - each.before - n, 0)) for each, n in pairs]
    coordinates = leading_coordinates(lead) + [
        Coordinate(0, ((lead + axis, each.dilation), (lead + axis + rank, each.stride)))
        for axis, each in enumerate(windows)
    ]
    shape = (*x.shape[:lead], *(each.kernel for each in windows), *(w.count(n) for w, n in pairs))
    attrs = {"coordinates": coordinates, "windows": tuple(windows), "extents": extents}
    cells = Value(Node(WINDOWS, (pad(x, widths, fill),), attrs), shape, x.dtype)
    return with_vjp(cells, [x], lambda grad, x: fold(grad, windows, extents))


def fold(cells: Value, windows: Sequence[Window], extents: Shape) -> Value:
    """[..., kH, kW, oH, oW] summed into the [..., H, W] that `unfold` would take it from."""
    if cells.size == 0:
        return constant(0, (*cells.shape[:-4], *extents), cells.dtype)
    total = _sum_of_taps(cells, windows, extents)
    return with_vjp(total, [cells], lambda grad, cells: unfold(grad, windows))


def _sum_of_taps(cells: Value, windows: Sequence[Window], extents: Shape) -> Value:
    """Each element gathers its own terms, so nothing is scattered and the sums repeat exactly.

    With a stride s, cell `q * s + r` takes tap `j * s + r` of window `q - j`, for every j.
    Zero taps before the kernel make the padding a multiple of s, so that r is 0 at the map's edge.
    """
    lead = cells.rank - 4
    taps, whole, groups, widths, coordinates = [], [], [], [], []
    for axis, (window, extent) in enumerate(zip(windows, extents)):
        stride, step = window.stride, window.dilation
        if stride > 1 and step > 1:
            cells, step = _spread_out(cells, lead + axis, step), 1
        kernel, count = cells.shape[lead + axis], cells.shape[lead + axis + 2]
        shift = -window.before % stride
        taps.append((-(-(shift + kernel) // stride), stride))
        whole.append((shift, math.prod(taps[-1]) - shift - kernel))
        groups.append((-(-extent // stride), min(stride, extent)))
        first, behind = (window.before + shift) // stride, (taps[-1][0] - 1) * step
        widths.append((behind - first, first + groups[-1][0] - count))
        coordinates.append(Coordinate(behind, ((lead + axis, -step), (lead + 2 + 2 * axis, 1))))

    outer = cells.shape[:lead]
    cells = pad(cells, [*whole, (0, 0), (0, 0)])
    cells = pad(reshape(cells, (*outer, *taps[0], *taps[1], *cells.shape[-2:])), widths)
    source = [Coordinate(0, ((lead + axis, 1),)) for axis in (0, 3, 1, 5)]
    node = Node(
        UNWINDOW, (cells,), {"coordinates": leading_coordinates(lead) + source + coordinates}
    )
    terms = Value(node, (*outer, taps[0][0], taps[1][0], *groups[0], *groups[1]), cells.dtype)
    total = convert(row_sum(widen(terms), (lead, lead + 1)), cells.dtype)
    crops = [(0, extent - math.prod(pair)) for extent, pair in zip(extents, groups)]
    return pad(reshape(total, (*outer, *map(math.prod, groups))), crops)


def _spread_out(x: Value, axis: int, step: int) -> Value:
    """With `step - 1` zeros after each element along `axis`."""
    before, after = x.shape[: axis + 1], x.shape[axis + 1 :]
    spaced = pad(reshape(x, (*before, 1, *after)), [(0, step - 1), *[(0, 0)] * len(after)])
    return reshape(spaced, (*before[:-1], before[-1] * step, *after))


@composite("Im2col")
def im2col(x: Value, *, windows: Sequence[Window]) -> Value:
    """[..., C, H, W] as [..., C * kH * kW, oH * oW]."""
    cells = unfold(x, windows)
    *outer, channels, kernel_height, kernel_width, height, width = cells.shape
    return reshape(cells, (*outer, channels * kernel_height * kernel_width, height * width))


@composite("Col2im")
def col2im(columns: Value, *, windows: Sequence[Window], extents: Shape) -> Value:
    """The transpose of `im2col`."""
    kernel = [each.kernel for each in windows]
    counts = [each.count(extent) for each, extent in zip(windows, extents)]
    shape = (*columns.shape[:-2], columns.shape[-2] // math.prod(kernel), *kernel, *counts)
    return fold(reshape(columns, shape), windows, extents)


vjp_of(im2col)(lambda grad, out, x, windows: col2im(grad, windows=windows, extents=x.shape[-2:]))
vjp_of(col2im)(lambda grad, out, columns, windows, extents: im2col(grad, windows=windows))
