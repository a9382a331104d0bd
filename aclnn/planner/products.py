"""Deciding who does each matrix product: a library, a contraction, or plain loops."""

from __future__ import annotations

import functools
import math

from attrs import evolve

from aclnn.kernels.products import LIBRARY_DOT, MAX_EXTENT
from aclnn.kernels.target import Library, Target
from aclnn.l0ops.graph import Alias, Node, Value, View, constant
from aclnn.l0ops.movement import concat, contiguous
from aclnn.l0ops.panels import panels_of
from aclnn.l0ops.products import DOT, sum_of_products
from aclnn.l0ops.windows import PAD, PADDED_MAP, UNWINDOW, WINDOWS, pad
from aclnn.layout import with_extent
from aclnn.planner.graph import Graph, rewrite

# In multiplications. Below this, tiles or a library cost more than they save.
MIN_LARGE_WORK = 1 << 13
# With fewer results, a tile would be mostly empty, and threads do better to share each sum.
MIN_CONTRACTED_RESULTS = 32
# A larger map is padded as its windows are read, which is slower and keeps the workspace bounded.
MAX_PADDED_BYTES = 16 << 20


def assign_products(graph: Graph, target: Target) -> Graph:
    """A Dot that stays is a contraction. The rest go to a library, or become sums of products."""
    dots = [value for value in graph.values if value.node.op is DOT]
    if not dots:
        return graph
    large = list(filter(_is_large, dots))
    contractions = set(filter(_fills_tiles, large if target.has_contraction else ()))
    suited = filter(_suits_a_library, () if target.has_contraction else large)
    libraries = {dot: target.library(dot.operands[0].dtype) for dot in suited}
    # For each, whether it meets a packed weight, whose depth has the channels last.
    pads = {
        _padding_under_windows(dot.operands[1]): _is_packed(dot.operands[0]) for dot in contractions
    }

    @functools.cache
    def operand(value: Value) -> Value:
        """One that may be given a buffer of its own, and that products share."""
        return contiguous(value)

    def assign(old: Value, value: Value) -> Value:
        if old in pads and old.size * old.dtype.itemsize <= MAX_PADDED_BYTES:
            return _padded_map(value, channels_last=pads[old])
        if old.node.op is not DOT or old in contractions:
            return value
        if isinstance(libraries.get(old), Library):
            operands = tuple(map(operand, value.operands))
            return Value(Node(LIBRARY_DOT, operands, {}), value.shape, value.dtype)
        return sum_of_products(value)

    notes = (*graph.notes, *(each for each in libraries.values() if isinstance(each, str)))
    return evolve(rewrite(graph, assign), notes=tuple(dict.fromkeys(notes)))


def _matrices(dot: Value) -> tuple[int, int, int]:
    """Its rows, columns and depth. A batch that only one factor has counts as that one's."""
    x, y = dot.operands
    shared = math.prod(map(min, x.shape[:-2], y.shape[:-2]))
    depth = x.shape[-1]
    return x.size // depth // shared, y.size // depth // shared, depth


def _is_large(dot: Value) -> bool:
    rows, columns, depth = _matrices(dot)
    return rows * columns * depth >= MIN_LARGE_WORK and depth > 1 and not dot.node.attrs["direct"]


def _fills_tiles(dot: Value) -> bool:
    rows, columns, _ = _matrices(dot)
    return rows * columns >= MIN_CONTRACTED_RESULTS


def _suits_a_library(dot: Value) -> bool:
    extents = *dot.shape[-2:], dot.operands[0].shape[-1]
    return min(extents) > 1 and max(extents) <= MAX_EXTENT and dot.dtype.is_float


def _padding_under_windows(factor: Value) -> Value | None:
    while isinstance(factor.node.op, Alias | View):
        view, factor = factor.node.op, factor.operands[0]
        if view in (WINDOWS, UNWINDOW):
            return factor if factor.node.op is PAD else None
    return None


def _is_packed(factor: Value) -> bool:
    while isinstance(factor.node.op, Alias):
        factor = factor.operands[0]
    return panels_of(factor) is not None


def _padded_map(padded: Value, *, channels_last: bool) -> Value:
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
