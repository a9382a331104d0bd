"""The strides of the outputs that the one-call form makes.

As in PyTorch, elementwise work keeps its input's order of axes, and windows keep channels-last.
"""

from __future__ import annotations

import enum
from collections.abc import Mapping

from aclnn.l0ops.graph import Alias, Composite, Elementwise, Value, postorder
from aclnn.l0ops.movement import BROADCAST
from aclnn.l0ops.windows import INTERLEAVE, UNWINDOW, WINDOWS
from aclnn.layout import Shape, is_dense
from aclnn.planner.stride_orders import (
    StrideOrder,
    find_stride_orders,
    has_overlapping_windows,
    is_sum,
    stride_order_of,
)


class _Work(enum.IntEnum):
    """What it takes to compute a value. The highest under it counts."""

    NONE = 0
    ELEMENTWISE = 1
    OTHER = 2
    WINDOWS = 3


def _own_work(value: Value) -> _Work:
    op = value.node.op
    if isinstance(op, Alias | Composite) or not value.operands or op is BROADCAST:
        return _Work.NONE
    if op in (WINDOWS, UNWINDOW, INTERLEAVE) or value.node.attrs.get("resamples"):
        return _Work.WINDOWS
    return _Work.ELEMENTWISE if isinstance(op, Elementwise) else _Work.OTHER


class OutputStrides:
    """For the outputs of one call, which may be thousands that share most of their graph."""

    def __init__(self, inputs: Mapping[Value, Shape]) -> None:
        self.inputs = inputs
        self._all_dense = all(is_dense(each.shape, strides) for each, strides in inputs.items())
        self._orders: dict[Value, StrideOrder] = {}
        self._work: dict[Value, _Work] = {}
        self._over_columns: set[Value] = set()  # with no sum between it and overlapping windows

    def of(self, result: Value) -> Shape | None:
        """None stands for row-major."""
        if not result.size or self._all_dense:
            return None
        orders, work, columns = self._orders, self._work, self._over_columns
        for value in postorder([result], lambda value: () if value in work else value.operands):
            if value not in work:
                work[value] = max([_own_work(value), *(work[each] for each in value.operands)])
                orders[value] = stride_order_of(value, orders, self.inputs)
                if has_overlapping_windows(value) or not (
                    is_sum(value) or columns.isdisjoint(value.operands)
                ):
                    columns.add(value)
        strides = orders[result].strides(result.shape)
        if work[result] is _Work.ELEMENTWISE:
            return strides
        if work[result] is not _Work.WINDOWS or result.rank != 4 or result.shape[1] == 1:
            return None
        if strides[1] == 1 and result in columns:
            # Which maps are transposed for their windows depends on all that lies above them.
            values = postorder([result], lambda value: value.operands)
            strides = find_stride_orders(values, self.inputs).strides(result)
        return strides if strides[1] == 1 else None
