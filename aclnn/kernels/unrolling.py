"""Turning short loops into straight-line code.

The builder shares equal instructions, so neighbouring windows load their common cells once.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence

from attrs import evolve

from aclnn.dtypes import DType
from aclnn.kernels.ir.builder import NestBuilder, keeping
from aclnn.kernels.ir.loops import Access, Axis, Instruction, Nest
from aclnn.kernels.ir.reductions import Reduction, contracted_factors
from aclnn.opcodes import Opcode


def _at_point(nest: Nest, first: int, point: Sequence[int]) -> Nest:
    """Without the axes from `first` on for which `point` gives a coordinate."""
    stop = first + len(point)

    def fixed(access: Access) -> Access:
        buffer, dtype, offset, strides, span, rows_per_sum = access
        moved = sum(map(operator.mul, strides[first:stop], point))
        span = span and (span[0] - moved, span[1] - moved)
        others = strides[:first] + strides[stop:]
        return Access(buffer, dtype, offset + moved, others, span, rows_per_sum)

    extents = nest.extents[:first] + nest.extents[stop:]
    return evolve(nest, extents=extents, accesses=tuple(map(fixed, nest.accesses)))


def unroll_axis(nest: Nest, axis: int) -> Nest:
    """Without a parallel axis: the body is repeated for each of its points, in order."""
    builder = NestBuilder()
    for point in range(nest.extents[axis]):
        builder.absorb(_at_point(nest, axis, [point]), nest.body.stores)
    return builder.finish(nest.extents[:axis] + nest.extents[axis + 1 :], nest.reduced)


def unroll_rows(nest: Nest) -> Nest:
    """The map that does a whole row at each of its points, if `windows.can_unroll` allows it."""
    builder, instructions = NestBuilder(), nest.body.instructions
    builder.slides = True
    points = itertools.product(*map(range, nest.extents[nest.parallel :]))
    taps = [_at_point(nest, nest.parallel, point) for point in points]
    # For each instruction, what it has become at each tap.
    copies: list[list[int]] = []

    def spell(instruction: Instruction, source: DType, operands: Sequence[int]) -> int:
        return builder.emit(instruction.op, instruction.dtype, tuple(operands))

    def chain(number: int) -> int:
        _, dtype, operands, _ = instructions[number]
        reduction = Reduction.of(instructions, number)
        factors = contracted_factors(instructions, number)
        fields = zip(reduction.dtypes, reduction.identity)
        total = [builder.emit(Opcode.CONSTANT, field, (), bits) for field, bits in fields]
        for terms in zip(*(copies[each] for each in factors or operands)):
            if factors:
                total = [builder.emit(Opcode.FMA, dtype, (*terms, *total))]
            else:
                total = reduction.combine(spell, terms, total)
        return reduction.finish(spell, total)

    for number, (op, _, operands, _) in enumerate(instructions):
        if op.is_reduction:
            copies.append([chain(number)] * len(taps))
        else:
            sources = zip(taps, *(copies[each] for each in operands))
            copies.append([builder.copy(tap, number, tuple(rest)) for tap, *rest in sources])
    for store in nest.body.stores:
        places = (tap.accesses[store.access] for tap in taps)
        for access, value in dict(zip(places, copies[store.value])).items():
            builder.store(access, value)
    return keeping(builder.finish(nest.extents[: nest.parallel], 0), lambda _: True).collapsed()


def in_strips(nest: Nest, axis: int, length: int) -> Nest:
    """The map that does `length` neighbours along `axis` at each point. They must divide it."""
    axes = [Axis(extent, old, 1) for old, extent in enumerate(nest.extents)]
    axes[axis] = Axis(nest.extents[axis] // length, axis, length)
    return unroll_rows(nest.with_axes([*axes, Axis(length, axis, 1)], 1))


def loads_per_point(nest: Nest, axis: int, length: int) -> float:
    """How many loads each point of a map would cost, after `in_strips`."""
    distinct = {
        (load.buffer, load.strides, load.offset + step * load.strides[axis])
        for load in nest.loads
        for step in range(length)
    }
    return len(distinct) / length
