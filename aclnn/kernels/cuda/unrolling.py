"""Turning short loops into straight-line code, so that one thread does a window, or several.

The builder shares equal instructions, so neighbouring windows load their common cells once.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence

from aclnn.kernels.cuda.instructions import contracts, identity_bits
from aclnn.kernels.ir.builder import NestBuilder, keeping
from aclnn.kernels.ir.loops import REDUCTIONS, Access, Axis, Nest


def unrolled(nest: Nest) -> Nest:
    """The map that does a whole row at each of its points."""
    builder, instructions = NestBuilder(), nest.body.instructions
    builder.windows = True
    points = list(itertools.product(*map(range, nest.extents[nest.parallel :])))
    # For each instruction, what it has become at each point of the row.
    copies: list[list[int]] = []

    def moved(access: int, point: Sequence[int]) -> Access:
        buffer, dtype, offset, strides, _ = nest.accesses[access]
        distance = sum(map(operator.mul, strides[nest.parallel :], point))
        return Access(buffer, dtype, offset + distance, strides[: nest.parallel])

    def copy(number: int, point: Sequence[int], operands: tuple[int, ...]) -> int:
        op, dtype, _, payload = instructions[number]
        if op == "load":
            return builder.load(moved(payload, point), operands)
        if op == "index":
            return builder.index(moved(payload, point), dtype)
        if op == "scalar":
            return builder.scalar(nest.scalars[payload])
        return builder.emit(op, dtype, operands, payload)

    def chain(number: int) -> int:
        op, dtype, sources, _ = instructions[number]
        step = "add" if op == "reduce_sum" else "larger"
        if contracts(instructions, number):
            step, sources = "fma", instructions[sources[0]].operands
        total = builder.emit("constant", dtype, (), identity_bits(instructions[number]))
        for terms in zip(*(copies[each] for each in sources)):
            total = builder.emit(step, dtype, (*terms, total))
        return total

    for number, (op, _, operands, _) in enumerate(instructions):
        if op in REDUCTIONS:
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
