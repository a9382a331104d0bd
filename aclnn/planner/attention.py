"""Deciding who does each attention: a tiled kernel, or products that store the scores."""

from __future__ import annotations

import functools

from attrs import evolve

from aclnn.kernels.attention import TILED_ATTENTION
from aclnn.kernels.ir.attention import Attention
from aclnn.kernels.target import Target
from aclnn.l0ops.attention.meaning import opened, or_zero
from aclnn.l0ops.attention.primitives import ATTEND, ATTEND_GRAD, operands_of
from aclnn.l0ops.graph import SCALAR, Node, Value
from aclnn.l0ops.movement import concat, contiguous, narrow, reshape
from aclnn.l0ops.pointwise import exp
from aclnn.l0ops.reduction import row_max, row_sum, spread
from aclnn.planner.graph import Graph, rewrite


def assign_attention(graph: Graph, target: Target) -> Graph:
    if not any(value.node.op in (ATTEND, ATTEND_GRAD) for value in graph.values):
        return graph
    notes = dict.fromkeys(graph.notes)

    @functools.cache
    def operand(value: Value) -> Value:
        """One that may be given a buffer of its own, and that layers share."""
        return value if value.node.op is SCALAR and not value.rank else contiguous(value)

    def assign(old: Value, value: Value) -> Value:
        if old.node.op not in (ATTEND, ATTEND_GRAD):
            return value
        inputs, attrs = value.node.inputs, value.node.attrs
        shapes = operands_of((each.shape for each in inputs), attrs["roles"])
        attention = Attention(shapes, value.dtype, attrs["mode"])
        if not (graph.fuse and value.size and attention.mode.queries and attention.mode.keys):
            return opened(value, inputs)
        parts = target.attention_parts(attention)
        if isinstance(parts, str):
            notes[parts] = None
        if isinstance(parts, str) or not parts:
            return opened(value, inputs)
        attention = attention._replace(parts=parts)
        node = Node(TILED_ATTENTION, tuple(map(operand, inputs)), {"attention": attention})
        tiled = Value(node, attention.result_shape, value.dtype)
        return (_summed if attention.is_gradient else _merged)(tiled, attention, value)

    return evolve(rewrite(graph, assign), notes=tuple(notes))


def _merged(tiled: Value, attention: Attention, whole: Value) -> Value:
    """Each part's sums and total are relative to its own peak."""
    if attention.parts > 1:
        width = tiled.shape[4] - 1
        sums, peaks = narrow(tiled, 4, 0, width), narrow(tiled, 4, width, 1)
        peak = row_max(peaks, (3,))
        weights = exp(peaks - spread(or_zero(peak), peaks))
        tiled = concat([row_sum(sums * spread(weights, sums), (3,)), peak], 4)
    return reshape(tiled, whole.shape)


def _summed(tiled: Value, attention: Attention, whole: Value) -> Value:
    batch, heads, rows, width = whole.shape
    tiled = narrow(tiled, 3, 0, width)
    if attention.parts == 1:
        return tiled
    shared = 2 * attention.shapes.key[2]
    own, parts = rows - shared, attention.parts
    by_part = reshape(narrow(tiled, 2, own, parts * shared), (batch, heads, parts, shared, width))
    total = reshape(row_sum(by_part, (2,)), (batch, heads, shared, width))
    return concat([narrow(tiled, 2, 0, own), total], 2)
