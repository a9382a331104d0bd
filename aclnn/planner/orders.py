"""The order of a temporary's axes in memory: that of its sources, so that nothing is transposed."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from aclnn.l0ops.graph import INPUT, Concat, Elementwise, Reduce, Value, View
from aclnn.layout import Shape, dense_strides, reshape_groups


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


def find_grains(order: Sequence[Value], inputs: Mapping[Value, Shape]) -> dict[Value, Grain]:
    """`order` has operands before their users, and `inputs` gives the callers' strides."""
    grains: dict[Value, Grain] = {}
    for value in order:
        op, operands = value.node.op, value.operands
        grain = Grain(value.shape, dense_strides(value.shape) if operands else (0,) * value.rank)
        if not all(each.size for each in (value, *operands)):
            grain = Grain(value.shape, (0,) * value.rank)
        elif op is INPUT:
            grain = Grain(value.shape, tuple(map(abs, inputs[value])))
        elif value.source is not None or isinstance(op, Elementwise):
            grain = max((grains[each] for each in operands), key=lambda each: each.elements)
        elif isinstance(op, Reduce | Concat):
            grain = Grain(value.shape, grains[operands[0]].along(operands[0].shape))
        elif isinstance(op, View):
            distances = [0] * value.rank
            source = grains[operands[0]].along(operands[0].shape)
            for distance, (_, steps) in zip(source, op.coordinates(value.node)):
                for axis, step in steps:
                    distances[axis] += distance * abs(step)
            grain = Grain(value.shape, tuple(distances))
        grains[value] = grain
    return grains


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
