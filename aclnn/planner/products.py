"""Deciding who does each matrix product: the target's library, or a generated kernel."""

from __future__ import annotations

import functools

from attrs import evolve

from aclnn.dtypes import DType
from aclnn.kernels.products import LIBRARY_DOT, MAX_EXTENT
from aclnn.kernels.target import Library, Target
from aclnn.l0ops.graph import Node, Value
from aclnn.l0ops.movement import contiguous
from aclnn.l0ops.pointwise import convert
from aclnn.l0ops.products import DOT, sum_of_products
from aclnn.planner.graph import Graph, rewrite

# In multiplications. Below this, calling a library costs more than it saves.
MIN_LIBRARY_WORK = 1 << 13
# With fewer rows or columns, converting the other operand first costs more than the product.
MIN_CONVERTED_EXTENT = 5


def assign_products(graph: Graph, target: Target) -> Graph:
    """Replace each Dot by a library's product, or by a sum of products."""
    if not any(value.node.op is DOT for value in graph.values):
        return graph
    notes = list(graph.notes)

    @functools.cache
    def operand(value: Value, dtype: DType) -> Value:
        """One that may be given a home of its own, and that products share."""
        return contiguous(convert(value, dtype))

    def assign(_: Value, value: Value) -> Value:
        if value.node.op is not DOT:
            return value
        x, y = value.node.inputs
        (rows, depth), columns = x.shape[-2:], y.shape[-1]
        extents = rows, columns, depth
        large = rows * columns * depth >= MIN_LIBRARY_WORK and min(extents) > 1
        wanted = large and max(extents) <= MAX_EXTENT and not value.node.attrs["direct"]
        library = target.library(x.dtype) if wanted and x.dtype.is_float else None
        if isinstance(library, Library) and (
            library.operands is x.dtype or min(rows, columns) >= MIN_CONVERTED_EXTENT
        ):
            operands = operand(x, library.operands), operand(y, library.operands)
            return Value(Node(LIBRARY_DOT, operands, {}), value.shape, value.dtype)
        if isinstance(library, str):
            notes.append(library)
        return sum_of_products(value)

    assigned = rewrite(graph, assign)
    return evolve(assigned, notes=tuple(dict.fromkeys(notes)))
