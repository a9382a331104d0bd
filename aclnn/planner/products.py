"""Deciding who does each matrix product: a library, a contraction, or plain loops."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Collection

from attrs import evolve

from aclnn.dtypes import INT8, DType
from aclnn.kernels.products import LIBRARY_DOT, MAX_EXTENT
from aclnn.kernels.target import Library, ProductSizes, Target
from aclnn.l0ops.graph import Alias, Elementwise, Node, Value, View
from aclnn.l0ops.movement import RESHAPE, contiguous, reshape
from aclnn.l0ops.panels import panels_of
from aclnn.l0ops.products import DOT, dot_shape, sum_of_products
from aclnn.l0ops.windows import PAD, padded_map
from aclnn.opcodes import Opcode
from aclnn.planner.graph import Graph, rewrite
from aclnn.planner.product_parts import in_bounded_parts, windows_under, with_depth_split
from aclnn.planner.strips import in_strips, map_windows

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
    answers = {
        dot: target.library(dot.operands[0].dtype) for dot in large if is_for_a_library(dot, target)
    }
    by_library = {dot for dot, answer in answers.items() if isinstance(answer, Library)}
    rounded = _only_rounded(graph, by_library)
    contractions = {dot for dot in large if dot not in by_library and _fills_tiles(dot)}
    # For each, whether it meets a packed weight, whose depth has the channels last.
    pads = {
        _padding_under_windows(dot.operands[1]): _is_packed(dot.operands[0])
        for dot in (contractions if target.pads_maps else ())
    }

    @functools.cache
    def operand(value: Value) -> Value:
        """One that may be given a buffer of its own, and that products share."""
        return contiguous(value)

    def call_library(x: Value, y: Value, dtype: DType) -> Value:
        return Value(Node(LIBRARY_DOT, (operand(x), operand(y)), {}), dot_shape(x, y), dtype)

    def assign(old: Value, value: Value) -> Value:
        if old in pads and old.size * old.dtype.itemsize <= MAX_PADDED_BYTES:
            return padded_map(value, channels_last=pads[old])
        if old in by_library:
            dtype = old.operands[0].dtype if old in rounded else old.dtype
            strips = in_strips(value, dtype, call_library) if _has_dense_lines(graph, old) else None
            return strips or in_bounded_parts(value, dtype, call_library)
        if old in rounded:
            (source,) = value.operands
            if old.node.op is RESHAPE:
                return reshape(source, old.shape)
            return contiguous(source) if source.dtype is old.dtype else value
        if old in contractions:
            return with_depth_split(value, target.depth_parts(_sizes(old)))
        return sum_of_products(value) if old.node.op is DOT else value

    notes = (*graph.notes, *(each for each in answers.values() if isinstance(each, str)))
    return evolve(rewrite(graph, assign), notes=tuple(dict.fromkeys(notes)))


def _only_rounded(graph: Graph, dots: Collection[Value]) -> set[Value]:
    """Each product that is only rounded to its operands' 16 bits, and the values on the way."""
    users: defaultdict[Value, list[Value]] = defaultdict(list)
    for value in graph.values if dots else ():
        for operand in value.operands:
            users[operand].append(value)
    seen = {*graph.outputs, *graph.step_results.values()}
    found: set[Value] = set()
    for dot in (each for each in dots if each.operands[0].dtype.is_half):
        chain = [dot]
        while chain[-1] not in seen and len(users[chain[-1]]) == 1:
            chain += users[chain[-1]]
            op = chain[-1].node.op
            if op is not RESHAPE:
                converts = isinstance(op, Elementwise) and op.opcode is Opcode.CONVERT
                if converts and chain[-1].dtype is dot.operands[0].dtype:
                    found.update(chain)
                break
    return found


def _has_dense_lines(graph: Graph, dot: Value) -> bool:
    """Whether it is a convolution of a map whose width is innermost, as strips have it."""
    cells = map_windows(dot)
    return cells is not None and graph.stride_orders.strides(cells.operands[0])[-1] == 1


def _sizes(dot: Value) -> ProductSizes:
    x, y = dot.operands
    batch, depth = math.prod(map(min, x.shape[:-2], y.shape[:-2])), x.shape[-1]
    return ProductSizes(batch, x.size // depth // batch, y.size // depth // batch, depth)


def has_own_kernel(dot: Value) -> bool:
    """Whether it is a contraction or a library's work, and so starts a kernel."""
    return bool(dot.size and dot.operands[0].size) and _is_large(dot) and _fills_tiles(dot)


def is_for_a_library(dot: Value, target: Target) -> bool:
    """Whether the target would give this large product to a library, if it has one."""
    return _suits_a_library(dot) and target.wants_library(
        _sizes(dot), any(map(_is_quantized, dot.operands))
    )


def _is_large(dot: Value) -> bool:
    _, rows, columns, depth = _sizes(dot)
    return rows * columns * depth >= MIN_LARGE_WORK and depth > 1 and not dot.node.attrs["direct"]


def _fills_tiles(dot: Value) -> bool:
    _, rows, columns, _ = _sizes(dot)
    return rows * columns >= MIN_CONTRACTED_RESULTS


def _is_quantized(factor: Value) -> bool:
    """Whether it is computed from int8, as (codes + offset) * scale is."""
    while factor.dtype is not INT8 and isinstance(factor.node.op, Alias | View | Elementwise):
        factor = factor.operands[0]
    return factor.dtype is INT8


def _suits_a_library(dot: Value) -> bool:
    extents = *dot.shape[-2:], dot.operands[0].shape[-1]
    return min(extents) > 1 and max(extents) <= MAX_EXTENT and dot.dtype.is_float


def _padding_under_windows(factor: Value) -> Value | None:
    windows = windows_under(factor)
    return windows.operands[0] if windows and windows.operands[0].node.op is PAD else None


def _is_packed(factor: Value) -> bool:
    while isinstance(factor.node.op, Alias):
        factor = factor.operands[0]
    return panels_of(factor) is not None
