"""The order of a temporary's axes in memory: that of its sources, so that nothing is transposed."""

from __future__ import annotations

import enum
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from aclnn.kernels.products import LIBRARY_DOT
from aclnn.l0ops.graph import INPUT, Concat, Elementwise, Reduce, Value, View, postorder
from aclnn.l0ops.movement import BROADCAST
from aclnn.l0ops.products import DOT
from aclnn.l0ops.windows import PAD, UNWINDOW, WINDOWS
from aclnn.layout import Shape, dense_strides, is_dense, reshape_groups


class Grain(NamedTuple):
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


def find_grains(
    order: Sequence[Value], inputs: Mapping[Value, Shape]
) -> tuple[dict[Value, Grain], list[Value]]:
    """Each value's grain, and the values that should be stored row-major against their own.

    `order` has operands before their users, and `inputs` gives the callers' strides.
    """
    grains: dict[Value, Grain] = {}
    copied, turned = _copied_as_columns(order), []
    for value in order:
        grain = _grain_of(value, grains, inputs)
        if (
            value in copied
            and value.size
            and strides_along(grain, value.shape)[-1] > 1 < value.shape[-1]
        ):
            grain = Grain(value.shape, dense_strides(value.shape))
            turned.append(value)
        grains[value] = grain
    return grains, turned


def _grain_of(value: Value, grains: Mapping[Value, Grain], inputs: Mapping[Value, Shape]) -> Grain:
    op, operands = value.node.op, value.operands
    grain = Grain(value.shape, dense_strides(value.shape) if operands else (0,) * value.rank)
    if not all(each.size for each in (value, *operands)):
        grain = Grain(value.shape, (0,) * value.rank)
    elif op is INPUT:
        grain = Grain(value.shape, tuple(map(abs, inputs[value])))
    elif value.source is not None or isinstance(op, Elementwise):
        grain = max((grains[each] for each in operands), key=lambda each: each.elements)
    elif op is DOT and value.node.attrs["direct"]:
        # Not yet opened. Its batch axes and its columns are those of the windows.
        grain = Grain(value.shape, grains[operands[1]].along(operands[1].shape))
    elif isinstance(op, Reduce | Concat):
        grain = Grain(value.shape, grains[operands[0]].along(operands[0].shape))
    elif isinstance(op, View):
        distances = [0] * value.rank
        source = grains[operands[0]].along(operands[0].shape)
        for distance, (_, steps) in zip(source, op.coordinates(value.node)):
            for axis, step in steps:
                distances[axis] += distance * abs(step)
        grain = Grain(value.shape, tuple(distances))
    return grain


def _copied_as_columns(order: Sequence[Value]) -> set[Value]:
    """The maps whose overlapping windows are stored. Transposing the map first is cheaper."""
    summed: set[Value] = set()
    maps = set()
    for value in reversed(order):
        if _sums(value) or (value in summed and value.node.op is not LIBRARY_DOT):
            summed.update(value.operands)
        elif _overlaps(value):
            (padded,) = value.operands
            maps.add(padded.operands[0] if padded.node.op is PAD else padded)
    return {each for each in maps if each.node.op is not INPUT}


def _sums(value: Value) -> bool:
    op = value.node.op
    return isinstance(op, Reduce) or (op is DOT and value.node.attrs["direct"])


def _overlaps(value: Value) -> bool:
    return value.node.op is WINDOWS and value.size > value.operands[0].size


class _Work(enum.IntEnum):
    """What it takes to compute a value. The highest under it counts."""

    NONE = 0
    ELEMENTWISE = 1
    OTHER = 2
    WINDOWS = 3


def _own_work(value: Value) -> _Work:
    op = value.node.op
    if value.source is not None or not value.operands or op is BROADCAST:
        return _Work.NONE
    if op in (WINDOWS, UNWINDOW):
        return _Work.WINDOWS
    return _Work.ELEMENTWISE if isinstance(op, Elementwise) else _Work.OTHER


class _OutputOrders:
    """For the outputs of one call, which may be thousands that share most of their graph."""

    def __init__(self, inputs: Mapping[Value, Shape]) -> None:
        self.inputs = inputs
        self._all_dense = all(is_dense(each.shape, strides) for each, strides in inputs.items())
        self._grains: dict[Value, Grain] = {}
        self._work: dict[Value, _Work] = {}
        self._over_columns: set[Value] = set()  # with no sum between it and overlapping windows

    def strides(self, result: Value) -> Shape | None:
        if not result.size or self._all_dense:
            return None
        grains, work, columns = self._grains, self._work, self._over_columns
        for value in postorder([result], lambda value: () if value in work else value.operands):
            if value not in work:
                work[value] = max([_own_work(value), *(work[each] for each in value.operands)])
                grains[value] = _grain_of(value, grains, self.inputs)
                if _overlaps(value) or not (_sums(value) or columns.isdisjoint(value.operands)):
                    columns.add(value)
        strides = strides_along(grains[result], result.shape)
        if work[result] is _Work.ELEMENTWISE:
            return strides
        if work[result] is not _Work.WINDOWS or result.rank != 4 or result.shape[1] == 1:
            return None
        if strides[1] == 1 and result in columns:
            # Which maps are transposed for their windows depends on all that lies above them.
            order = postorder([result], lambda value: value.operands)
            strides = strides_along(find_grains(order, self.inputs)[0][result], result.shape)
        return strides if strides[1] == 1 else None


_latest = _OutputOrders({})


def output_strides(result: Value, inputs: Mapping[Value, Shape]) -> Shape | None:
    """Strides for an output that the one-call form makes, or None for row-major.

    As in PyTorch, elementwise work keeps its input's order of axes, and windows keep channels-last.
    Successive calls with the same `inputs` share their work.
    """
    global _latest
    orders = _latest
    if orders.inputs is not inputs:
        orders = _latest = _OutputOrders(inputs)
    return orders.strides(result)


def strides_along(grain: Grain, shape: Shape) -> Shape:
    """Dense strides with the axes in the grain's order, or row-major if it does not say."""
    distances, strides = grain.along(shape), list(dense_strides(shape))
    axes = [axis for axis in reversed(range(len(shape))) if shape[axis] > 1]
    if all(distances[axis] for axis in axes):
        step = 1
        for axis in sorted(axes, key=distances.__getitem__):
            strides[axis] = step
            step *= shape[axis]
    return tuple(strides)
