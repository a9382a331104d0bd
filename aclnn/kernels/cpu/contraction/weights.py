"""Finding the load under a factor, so that the microkernel can read it where it lies."""

from __future__ import annotations

import math
from typing import NamedTuple

from aclnn.dtypes import BFLOAT16, FLOAT16, FLOAT32, INT8, INT32, DType
from aclnn.kernels.contraction import Axes
from aclnn.kernels.cpu.contraction.formats import NIBBLES, Format, Int4
from aclnn.kernels.cpu.contraction.parts import Part, factor
from aclnn.kernels.ir.loops import Nest
from aclnn.opcodes import Opcode

# So many terms are summed in registers, whatever the blocks. It bounds the error of a long sum.
RUN = 256
# A scale that changes more often is part of the factor's formula.
_MIN_RUN = 16
_TYPICAL_GROUPS = 8


class Arrangement(NamedTuple):
    """A contraction's axes by role, each list with the fastest last."""

    nest: Nest
    batch: Axes
    rows: Axes
    columns: Axes
    depth: Axes
    selector: int | None = None  # the load of each row's group, which chooses its right factor

    @property
    def right_batch(self) -> Axes:
        return self.batch if self.selector is None else self.rows

    @property
    def rows_together(self) -> int:
        """How many share a right factor. Of groups, only the plan's data could say."""
        return -(-self.size(self.rows) // (1 if self.selector is None else _TYPICAL_GROUPS))

    def size(self, axes: Axes) -> int:
        return math.prod(self.nest.extents[axis] for axis in axes)

    @property
    def sizes(self) -> tuple[int, int, int]:
        return self.size(self.rows), self.size(self.columns), self.size(self.depth)


class Weights(NamedTuple):
    """A right factor whose slivers lie in memory, in some format."""

    load: Part
    format: Format
    shift: Part | None
    scale: Part | None
    run: int  # how many steps of the depth share a shift and a scale
    is_packed: bool  # in panels, of which the last is padded

    @property
    def step(self) -> int:
        """In bytes, from one row of a sliver to the next."""
        return self.load.own_strides(self.load.outer)[0] * self.format.stored.itemsize


def _unwidened(nest: Nest, value: int) -> int:
    """What a value is an exact copy of."""
    instructions = nest.body.instructions
    op, dtype, operands, _ = instructions[value]
    if op is Opcode.CONVERT and dtype in (FLOAT32, INT32):
        source = instructions[operands[0]].dtype
        if source is INT8 or (source in (FLOAT16, BFLOAT16) and dtype is FLOAT32):
            return operands[0]
    return value


def _is_load(nest: Nest, value: int) -> bool:
    """Whether it is one that needs no guard."""
    instructions = nest.body.instructions
    op, _, operands, _ = instructions[value]
    guards = (instructions[each] for each in operands[:1])
    return op is Opcode.LOAD and all(each.op is Opcode.CONSTANT and each.payload for each in guards)


def _displacement_moves(nest: Nest, load: int, axes: Axes) -> bool:
    distance = nest.body.instructions[load].operands[1:]
    return any(not nest.axes_moving(each).isdisjoint(axes) for each in distance)


def as_lines(order: Arrangement, value: int, dtype: DType, batch: Axes, lines: Axes) -> Part | None:
    """If each element is at its line's address, plus an offset that only its depth decides."""
    nest = order.nest
    load = _unwidened(nest, value)
    if not _is_load(nest, load) or nest.body.instructions[load].dtype is not dtype:
        return None
    if _displacement_moves(nest, load, order.depth):
        return None
    return factor(nest, load, dtype, (batch, lines, order.depth))


def as_weights(order: Arrangement, value: int, sums: DType, sliver: int) -> Weights | None:
    nest, instructions = order.nest, order.nest.body.instructions
    group = order.size(order.depth)
    peeled: dict[Opcode, int] = {}
    for op in (Opcode.MUL, Opcode.ADD) if sums is FLOAT32 else ():
        if instructions[value].op is op:
            spans = {each: _still_span(order, each) for each in instructions[value].operands}
            value, peeled[op] = min(spans, key=spans.__getitem__), max(spans, key=spans.__getitem__)
            if value == peeled[op]:
                return None
            group = math.gcd(group, spans[peeled[op]])
    run = RUN if group == order.size(order.depth) else math.gcd(group, RUN)
    load, int4 = _stored(order, _unwidened(nest, value), sums)
    if load is None or run < _MIN_RUN:
        return None
    found = Format(instructions[load].dtype, int4, Opcode.ADD in peeled, Opcode.MUL in peeled)
    depth = order.depth[:-1] if int4 is Int4.DEPTH else order.depth
    columns = order.columns[:-1] if int4 is Int4.COLUMNS else order.columns
    part = factor(nest, load, found.stored, (order.right_batch, depth, columns))
    elements, is_packed = divmod(sliver, found.columns_per_element)[0], False
    if not elements or len(part.outer.extents) > 1 or part.own_strides(part.inner) != (1,):
        return None
    if _displacement_moves(nest, load, columns):
        is_packed = bool(part.uniform(elements))
        if not is_packed:
            return None
    # The last sliver must not reach past the tensor.
    if _displacement_moves(nest, load, depth) or (part.inner.size % elements and not is_packed):
        return None
    shift, scale = (
        _by_runs(order, peeled[op], run) if op in peeled else None
        for op in (Opcode.ADD, Opcode.MUL)
    )
    return Weights(part, found, shift, scale, run, is_packed)


def _stored(order: Arrangement, value: int, sums: DType) -> tuple[int | None, Int4]:
    """The load that holds a value, whole or as one of eight int4 along the last of some axes."""
    nest, instructions = order.nest, order.nest.body.instructions
    op, dtype, operands, _ = instructions[value]
    if _is_load(nest, value):
        return None if dtype is INT32 else value, Int4.NONE
    if op is Opcode.CONVERT and dtype is INT8 and sums is FLOAT32:
        op, _, operands, _ = instructions[operands[0]]
        if op is Opcode.NIBBLE and _is_load(nest, operands[0]):
            word, position = operands[0], instructions[operands[1]]
            for int4, axes in ((Int4.DEPTH, order.depth), (Int4.COLUMNS, order.columns)):
                if position.op is Opcode.INDEX and axes and nest.extents[axes[-1]] == NIBBLES:
                    _, _, offset, strides, *_ = nest.accesses[position.payload]
                    counts = tuple(int(axis == axes[-1]) for axis in range(len(strides)))
                    if (offset, strides) == (0, counts) and axes[-1] not in nest.axes_moving(word):
                        return word, int4
    return None, Int4.NONE


def _still_span(order: Arrangement, value: int) -> int:
    """How many steps along the depth a value stays the same for."""
    moving = order.nest.axes_moving(value)
    last = max((at for at, axis in enumerate(order.depth) if axis in moving), default=-1)
    return order.size(order.depth[last + 1 :])


def _by_runs(order: Arrangement, value: int, run: int) -> Part:
    """With a row for each run of the depth, along which the value does not change."""
    part = factor(order.nest, value, FLOAT32, (order.right_batch, order.depth, order.columns))
    (*extents, span), strides = part.outer
    runs = -(-span // run)
    if runs > 1 or not extents:
        return part._replace(outer=part.outer._replace(extents=(*extents, runs)))
    return part._replace(outer=part.outer._replace(extents=tuple(extents), strides=strides[:-1]))
