"""Turning short loops into straight-line code, so that one thread does a window, or several.

The builder shares equal instructions, so neighbouring windows load their common cells once.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence

from aclnn.dtypes import DType
from aclnn.kernels.ir.builder import NestBuilder, keeping
from aclnn.kernels.ir.loops import Access, Axis, Instruction, Nest
from aclnn.kernels.ir.reductions import Reduction, contracted_factors
from aclnn.opcodes import Opcode


def unrolled(nest: Nest) -> Nest:
    """The map that does a whole row at each of its points."""
    builder, instructions = NestBuilder(), nest.body.instructions
    builder.slides = True
    points = list(itertools.product(*map(range, nest.extents[nest.parallel :])))
    # For each instruction, what it has become at each point of the row.
    copies: list[list[int]] = []

    def moved(access: int, point: Sequence[int]) -> Access:
        buffer, dtype, offset, strides, *_ = nest.accesses[access]
        distance = sum(map(operator.mul, strides[nest.parallel :], point))
        return Access(buffer, dtype, offset + distance, strides[: nest.parallel])

    def copy(number: int, point: Sequence[int], operands: tuple[int, ...]) -> int:
        op, dtype, _, payload = instructions[number]
        if op is Opcode.LOAD:
            return builder.load(moved(payload, point), operands)
        if op is Opcode.INDEX:
            return builder.index(moved(payload, point), dtype)
        return builder.copy(nest, number, operands)

    def spell(instruction: Instruction, source: DType, operands: Sequence[int]) -> int:
        return builder.emit(instruction.op, instruction.dtype, tuple(operands))

    def chain(number: int) -> int:
        reduction, factors = (
            Reduction.of(instructions, number),
            contracted_factors(instructions, number),
        )
        total = [
            builder.emit(Opcode.CONSTANT, dtype, (), bits)
            for dtype, bits in zip(reduction.dtypes, reduction.identity)
        ]
        for terms in zip(*(copies[each] for each in factors or instructions[number].operands)):
            if factors:
                total = [builder.emit(Opcode.FMA, instructions[number].dtype, (*terms, *total))]
            else:
                total = reduction.combine(spell, terms, total)
        return reduction.finish(spell, total)

    for number, (op, _, operands, _) in enumerate(instructions):
        if op.is_reduction:
            copies.append([chain(number)] * len(points))
        else:
            sources = zip(points, *(copies[each] for each in operands))
            copies.append([copy(number, point, tuple(rest)) for point, *rest in sources])
    for store in nest.body.stores:
        places = (moved(store.access, point) for point in points)
        for access, value in dict(zip(places, copies[store.value])).items():
            builder.store(access, value)
    return keeping(builder.finish(nest.extents[: nest.parallel], 0), lambda _: True).collapsed()


def in_strips(nest: Nest, axis: int, length: int) -> Nest:
    """The map that does `length` neighbours along `axis` at each point. They must divide it."""
    axes = [Axis(extent, old, 1) for old, extent in enumerate(nest.extents)]
    axes[axis] = Axis(nest.extents[axis] // length, axis, length)
    return unrolled(nest.with_axes([*axes, Axis(length, axis, 1)], 1))


def loads_per_point(nest: Nest, axis: int, length: int) -> float:
    """How many loads each point of a map would cost, after `in_strips`."""
    distinct = {
        (load.buffer, load.strides, load.offset + step * load.strides[axis])
        for load in nest.loads
        for step in range(length)
    }
    return len(distinct) / length
