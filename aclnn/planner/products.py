"""Deciding who does each matrix product: the target's library, or a generated kernel."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from aclnn.dtypes import DType
from aclnn.kernels.products import LIBRARY_DOT, MAX_EXTENT
from aclnn.kernels.target import Library, Target
from aclnn.l0ops.graph import Node, Value
from aclnn.l0ops.movement import contiguous
from aclnn.l0ops.pointwise import convert
from aclnn.l0ops.products import DOT, sum_of_products

# In multiplications. Below this, calling a library costs more than it saves.
MIN_LIBRARY_WORK = 1 << 13
# With fewer rows or columns, converting the other operand first costs more than the product.
MIN_CONVERTED_EXTENT = 5


def assign_products(values: Sequence[Value], target: Target) -> list[str]:
    """Give each Dot a `source`. Returns notes for the plan."""
    notes = []

    @functools.cache
    def operand(value: Value, dtype: DType) -> Value:
        """One that may be given a home of its own, and that products share."""
        return contiguous(convert(value, dtype))

    for value in (each for each in values if each.node.op is DOT):
        x, y = value.node.inputs
        (rows, depth), columns = x.shape[-2:], y.shape[-1]
        extents = rows, columns, depth
        large = rows * columns * depth >= MIN_LIBRARY_WORK and min(extents) > 1
        wanted = large and max(extents) <= MAX_EXTENT and not value.node.attrs["direct"]
        library = target.library(x.dtype) if wanted else None
        if isinstance(library, Library) and (
            library.operands is x.dtype or min(rows, columns) >= MIN_CONVERTED_EXTENT
        ):
            operands = operand(x, library.operands), operand(y, library.operands)
            node = Node(LIBRARY_DOT, operands, {})
            value.source = Value(node, value.shape, value.dtype)
        else:
            value.source = sum_of_products(value)
            notes += [library] if isinstance(library, str) else []
    return notes
