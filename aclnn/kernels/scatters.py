"""What both back ends need to know of an ordered scatter."""

from __future__ import annotations

from collections.abc import Callable

from aclnn.dtypes import BOOL, INT8, INT64
from aclnn.kernels.ir.builder import NestBuilder
from aclnn.kernels.ir.loops import POSITION, Access, Axis, Nest, Scalar
from aclnn.kernels.ir.row_passes import varying
from aclnn.opcodes import Opcode

# No scalar of a lowered nest has it.
_IDENTITY = -1 << 62


def in_storing_order(nest: Nest) -> Nest:
    """With its rows in the order of its store. The order within a row must stay."""
    strides = nest.stores[0].strides
    order = sorted(range(nest.parallel), key=lambda axis: -abs(strides[axis]))
    return nest.collapsed([*order, *range(nest.parallel, len(nest.extents))])


def moves_together(nest: Nest, axis: int) -> bool:
    """Whether all the points along an axis have one guard and one displacement."""
    (store,) = nest.body.stores
    moving = {number for number, access in enumerate(nest.accesses) if access.strides[axis]}
    return varying(nest.body, moving).isdisjoint(store.operands)


def with_owners_by_range(nest: Nest, count: int) -> Nest:
    """Each owner has one stretch of memory."""
    low, high = nest.stores[0].span or (0, 0)
    share = (high - low) // count + 1

    def is_own(builder: NestBuilder, distance: int, first: int) -> int:
        within = builder.emit(Opcode.SUB, INT64, (distance, first))
        limit = builder.scalar(Scalar(_IDENTITY, INT64, share))
        return builder.emit(Opcode.WITHIN, BOOL, (within, limit))

    return _with_owners(nest, count, low, share, is_own)


def with_owners_by_hash(nest: Nest, bits: int) -> Nest:
    """The 2^bits owners get about equal work even if the indices crowd together."""

    def is_own(builder: NestBuilder, distance: int, own: int) -> int:
        # 2^64 over the golden ratio. A product's high bits deal out any evenly spaced numbers.
        mixer = builder.emit(Opcode.CONSTANT, INT64, (), 0x9E3779B97F4A7C15)
        mixed = builder.emit(Opcode.MUL, INT64, (distance, mixer))
        shift = builder.scalar(Scalar(_IDENTITY, INT64, 64 - bits))
        owner = builder.emit(Opcode.SHIFT_RIGHT, INT64, (mixed, shift))
        return builder.emit(Opcode.EQ, BOOL, (owner, own))

    # The shift keeps the sign, so owners count from below zero.
    return _with_owners(nest, 1 << bits, -1 << bits - 1, 1, is_own)


def _with_owners(
    nest: Nest, count: int, first: int, step: int, is_own: Callable[[NestBuilder, int, int], int]
) -> Nest:
    """A new first axis counts *owners*. Each walks every row, and writes only its own elements.

    Within a row, an element is known by its displacement. `is_own` takes that and the owner's
    number, which counts from `first` by `step`.
    """
    axes = [Axis(extent, axis, 1) for axis, extent in enumerate(nest.extents)]
    nest = nest.with_axes([Axis(count, None, 0), *axes], nest.reduced)
    builder, (store,) = NestBuilder(), nest.body.stores
    store = store.renumbered(builder.take(nest, store.inputs))
    guard, distance = store.operands
    own = builder.index(Access(POSITION, INT8, first, (step, *[0] * len(axes))), INT64)
    guard = builder.emit(Opcode.MUL, BOOL, (guard, is_own(builder, distance, own)))
    builder.store(nest.stores[0], store.value, (guard, distance), store.kind)
    return builder.finish(nest.extents, nest.reduced)
