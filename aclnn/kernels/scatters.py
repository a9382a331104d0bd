"""What both back ends need to know of an ordered scatter."""

from __future__ import annotations

from aclnn.kernels.ir.loops import Nest
from aclnn.kernels.ir.row_passes import varying


def moves_together(nest: Nest, axis: int) -> bool:
    """Whether all the points along an axis have one guard and one displacement."""
    (store,) = nest.body.stores
    moving = {number for number, access in enumerate(nest.accesses) if access.strides[axis]}
    return varying(nest.body, moving).isdisjoint(store.operands)
