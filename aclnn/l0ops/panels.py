"""The layout of a packed weight: panels of a few columns, one after another.

To a graph, a packed weight is an input like any other. Only its loads know of the panels.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from aclnn.l0ops.graph import INPUT, Alias, Node, Value
from aclnn.l0ops.movement import narrow, reshape, transpose
from aclnn.l0ops.windows import pad
from aclnn.layout import Shape, dense_strides


class Panels(NamedTuple):
    """`axis` is cut into panels of `width`, a power of two. Zeros fill up the last one.

    In memory come the axes `outside`, then the panels, the axes `inside`, and a panel's own.
    """

    axis: int
    width: int
    outside: Shape
    inside: Shape

    def stored_shape(self, shape: Shape) -> Shape:
        outer, inner = ([shape[axis] for axis in axes] for axes in (self.outside, self.inside))
        return (*outer, -(-shape[self.axis] // self.width), *inner, self.width)

    def strides(self, shape: Shape) -> Shape:
        """Those that hold within the first panel."""
        stored = dense_strides(self.stored_shape(shape))
        by_axis = dict(zip((*self.outside, -1, *self.inside, self.axis), stored))
        return tuple(by_axis[axis] for axis in range(len(shape)))

    def gap(self, shape: Shape) -> int:
        """How much further on each panel lies than those strides would put it."""
        return (math.prod(shape[axis] for axis in self.inside) - 1) * self.width

    def _order(self) -> Shape:
        """The axes in memory's order, once `axis` has become two."""
        outer, inner = (
            [axis + (axis > self.axis) for axis in axes] for axes in (self.outside, self.inside)
        )
        return (*outer, self.axis, *inner, self.axis + 1)

    def _split(self, shape: Shape) -> Shape:
        count = -(-shape[self.axis] // self.width)
        return (*shape[: self.axis], count, self.width, *shape[self.axis + 1 :])

    def packed(self, x: Value) -> Value:
        widths = [(0, -x.shape[self.axis] % self.width)] + [(0, 0)] * (x.rank - 1 - self.axis)
        return transpose(reshape(pad(x, widths), self._split(x.shape)), self._order())

    def unpacked(self, stored: Value, shape: Shape) -> Value:
        order, split = self._order(), self._split(shape)
        x = transpose(stored, tuple(map(order.index, range(stored.rank))))
        x = reshape(
            x, (*shape[: self.axis], split[self.axis] * self.width, *shape[self.axis + 1 :])
        )
        return narrow(x, self.axis, 0, shape[self.axis])


def panels_of(value: Value) -> Panels | None:
    return value.node.attrs.get("panels") if value.node.op is INPUT else None


# A packed weight that no operator has taken as its weight. No plan may hold one.
SEALED = Alias("Sealed")


def sealed(weight: Value, kind: str) -> Value:
    return Value(Node(SEALED, (weight,), {"kind": kind}), weight.shape, weight.dtype)
