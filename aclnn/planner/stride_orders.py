"""The order of a temporary's axes in memory: that of its sources, so that nothing is transposed."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from aclnn.kernels.products import LIBRARY_DOT
from aclnn.l0ops.graph import (
    CONSTANT,
    INPUT,
    Alias,
    Composite,
    Concat,
    Elementwise,
    Reduce,
    Rowwise,
    Value,
    View,
)
from aclnn.l0ops.indexing import GATHER
from aclnn.l0ops.products import DOT
from aclnn.l0ops.updates import PRIVATE, Update
from aclnn.l0ops.windows import PAD, PADDED_MAP, STRIPS, WINDOWS
from aclnn.layout import Shape, dense_strides, reshape_groups
from aclnn.opcodes import Group


class StrideOrder(NamedTuple):
    """How far a step along each axis moves through a value's largest source.

    It keeps the shape that it was made for, so that a reshape and its inverse lose nothing.
    """

    shape: Shape
    distances: Shape

    def along(self, shape: Shape) -> Shape:
        if shape == self.shape:
            return self.distances
        distances = [0] * len(shape)
        for axes, new_axes in reshape_groups(self.shape, shape) if all(shape) else ():
            step = min((self.distances[axis] for axis in axes if self.distances[axis]), default=0)
            for axis in reversed(new_axes):
                distances[axis] = step
                step *= shape[axis]
        return tuple(distances)

    @property
    def elements(self) -> int:
        return math.prod(extent for extent, step in zip(self.shape, self.distances) if step)

    def strides(self, shape: Shape) -> Shape:
        """Dense strides with the axes in this order, or row-major if it does not say."""
        distances, strides = self.along(shape), list(dense_strides(shape))
        axes = [axis for axis in reversed(range(len(shape))) if shape[axis] > 1]
        if all(distances[axis] for axis in axes):
            step = 1
            for axis in sorted(axes, key=distances.__getitem__):
                strides[axis] = step
                step *= shape[axis]
        return tuple(strides)


class StrideOrders(NamedTuple):
    orders: Mapping[Value, StrideOrder]
    transposed: Sequence[Value]  # to be stored row-major, though their sources are not

    def strides(self, value: Value) -> Shape:
        """Those that a value should have if it is stored."""
        order = self.orders.get(value)
        return dense_strides(value.shape) if order is None else order.strides(value.shape)


def find_stride_orders(values: Sequence[Value], inputs: Mapping[Value, Shape]) -> StrideOrders:
    """`values` has operands before their users, and `inputs` gives the callers' strides."""
    orders: dict[Value, StrideOrder] = {}
    copied, transposed = _copied_as_columns(values), []
    for value in values:
        order = stride_order_of(value, orders, inputs)
        if value in copied and value.size and order.strides(value.shape)[-1] > 1 < value.shape[-1]:
            order = StrideOrder(value.shape, dense_strides(value.shape))
            transposed.append(value)
        orders[value] = order
    return StrideOrders(orders, transposed)


def stride_order_of(
    value: Value, orders: Mapping[Value, StrideOrder], inputs: Mapping[Value, Shape]
) -> StrideOrder:
    """From those of its operands. It also serves the level-0 graph, which has composites."""
    op, operands = value.node.op, value.operands
    if 0 in value.shape or any(0 in each.shape for each in operands):
        return StrideOrder(value.shape, (0,) * value.rank)
    if not operands:
        distances = tuple(map(abs, inputs[value])) if op is INPUT else (0,) * value.rank
        return StrideOrder(value.shape, distances)
    if op is PADDED_MAP and value.node.attrs["channels_last"]:
        images, channels, *extents = value.shape
        image, *spatial, _ = dense_strides((images, *extents, channels))
        return StrideOrder(value.shape, (image, 1, *spatial))
    if op is STRIPS:
        return StrideOrder(value.shape, dense_strides(value.shape))
    first = orders[operands[0]]
    if isinstance(op, Update):
        is_row_major = operands[0].node.op is PRIVATE
        return StrideOrder(value.shape, dense_strides(value.shape)) if is_row_major else first
    if op is GATHER and value.node.attrs["resamples"]:
        return StrideOrder(value.shape, first.along(operands[0].shape))
    if isinstance(op, Alias | Composite | Elementwise):
        if len(operands) == 1:
            return first
        return max((orders[each] for each in operands), key=lambda each: each.elements)
    if op is DOT and value.node.attrs["direct"]:
        # Not yet opened. Its batch axes and its columns are those of the windows.
        return StrideOrder(value.shape, orders[operands[1]].along(operands[1].shape))
    if op is DOT and value.node.attrs["over_map"] and _has_channels_last(orders[operands[1]]):
        _, groups, filters, places = value.shape
        channels = groups * filters
        return StrideOrder(value.shape, (places * channels, filters, 1, channels))
    if isinstance(op, Reduce | Concat) or (
        isinstance(op, Rowwise) and op.opcode.group is Group.SCAN
    ):
        model = next((each for each in operands if each.node.op is not CONSTANT), operands[0])
        return StrideOrder(value.shape, orders[model].along(model.shape))
    if isinstance(op, View):
        moved = [0] * value.rank
        for distance, (_, steps) in zip(first.along(operands[0].shape), op.coordinates(value.node)):
            for axis, step in steps:
                moved[axis] += distance * abs(step)
        return StrideOrder(value.shape, tuple(moved))
    return StrideOrder(value.shape, dense_strides(value.shape))


def _has_channels_last(windows: StrideOrder) -> bool:
    """Of a map's windows, which are [N, C, *taps, *places]."""
    others = zip(windows.shape[2:], windows.distances[2:])
    nearest = min((step for extent, step in others if extent > 1), default=0)
    return windows.shape[1] > 1 and 0 < windows.distances[1] < nearest


def _copied_as_columns(values: Sequence[Value]) -> set[Value]:
    """The maps whose overlapping windows are stored. Transposing the map first is cheaper."""
    if not any(value.node.op is WINDOWS for value in values):
        return set()
    summed: set[Value] = set()
    maps = set()
    for value in reversed(values):
        if is_sum(value) or (value in summed and value.node.op is not LIBRARY_DOT):
            summed.update(value.operands)
        elif has_overlapping_windows(value):
            (padded,) = value.operands
            maps.add(padded.operands[0] if padded.node.op is PAD else padded)
    return {each for each in maps if each.node.op is not INPUT and not _shows_strips(each)}


def _shows_strips(value: Value) -> bool:
    return isinstance(value.node.op, View) and value.operands[0].node.op is STRIPS


def is_sum(value: Value) -> bool:
    op = value.node.op
    return isinstance(op, Reduce) or op is DOT


def has_overlapping_windows(value: Value) -> bool:
    return value.node.op is WINDOWS and value.size > value.operands[0].size
