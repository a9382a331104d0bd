"""The order of a temporary's axes in memory: that of its sources, so that nothing is transposed."""

from __future__ import annotations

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
        if (
            value in copied
            and value.size
            and strides_along(grain, value.shape)[-1] > 1 < value.shape[-1]
        ):
            grain = Grain(value.shape, dense_strides(value.shape))
            turned.append(value)
        grains[value] = grain
    return grains, turned


def _copied_as_columns(order: Sequence[Value]) -> set[Value]:
    """The maps whose overlapping windows are stored. Transposing the map first is cheaper."""
    summed: set[Value] = set()
    maps = set()
    for value in reversed(order):
        op = value.node.op
        direct = op is DOT and value.node.attrs["direct"]
        if direct or isinstance(op, Reduce) or (value in summed and op is not LIBRARY_DOT):
            summed.update(value.operands)
        elif op is WINDOWS and value.size > value.operands[0].size:
            (padded,) = value.operands
            maps.add(padded.operands[0] if padded.node.op is PAD else padded)
    return {each for each in maps if each.node.op is not INPUT}


def output_strides(result: Value, inputs: Mapping[Value, Shape]) -> Shape | None:
    """Strides for an output that the one-call form makes, or None for row-major.

    As in PyTorch, elementwise work keeps its input's order of axes, and windows keep channels-last.
    """
    if not result.size or all(is_dense(each.shape, strides) for each, strides in inputs.items()):
        return None
    order = postorder([result], lambda value: value.operands)
    ops = {value.node.op for value in order if value.source is None and value.operands}
    strides = strides_along(find_grains(order, inputs)[0][result], result.shape)
    if ops & {WINDOWS, UNWINDOW}:
        channels_last = result.rank == 4 and result.shape[1] > 1 and strides[1] == 1
        return strides if channels_last else None
    ops.discard(BROADCAST)
    return strides if ops and all(isinstance(op, Elementwise) for op in ops) else None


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
