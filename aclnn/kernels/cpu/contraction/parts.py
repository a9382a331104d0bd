"""A contraction taken apart. Each factor and the epilogue is a map over a batch of matrices.

A matrix's rows may be several axes, as a convolution's pixels are, and so may its columns. Each
part joins the axes that its own accesses allow, so a plain weight stays a plain matrix.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from aclnn.dtypes import DType
from aclnn.kernels.contraction import Axes
from aclnn.kernels.cpu.schedule import Movement
from aclnn.kernels.ir.loops import (
    Access,
    Body,
    Instruction,
    Nest,
    Scalar,
    Store,
    inputs_of,
    needed,
)
from aclnn.layout import Shape
from aclnn.opcodes import Opcode


class Segment(NamedTuple):
    """Axes that count as one, in row-major order. There is at least one."""

    extents: Shape
    strides: tuple[Shape, ...]  # for each axis, of each access

    @property
    def size(self) -> int:
        return math.prod(self.extents)


class Formula(NamedTuple):
    """All of a part that its code depends on.

    A factor's value is its last instruction. An epilogue's first ones load the sums, as accesses
    that come after its own.
    """

    body: Body
    ranks: tuple[int, int, int]  # of the batch, the outer and the inner segment
    movements: tuple[Movement, ...]  # along the last inner axis, which vectors follow
    uniform: frozenset[int]  # instructions that move along it, but never within one vector


class Part(NamedTuple):
    body: Body
    accesses: tuple[Access, ...]
    scalars: tuple[Scalar, ...]
    batch: Segment
    outer: Segment
    inner: Segment

    @property
    def value(self) -> int:
        return len(self.body.instructions) - 1

    def swapped(self) -> Part:
        return self._replace(outer=self.inner, inner=self.outer)

    def formula(self, lanes: int) -> Formula:
        ranks = len(self.batch.extents), len(self.outer.extents), len(self.inner.extents)
        movements = (Movement(each.dtype, (step,)) for each, step in zip(self.accesses, self.steps))
        return Formula(self.body, ranks, tuple(movements), self.uniform(lanes))

    @property
    def dtype(self) -> DType:
        return self.body.instructions[-1].dtype

    @property
    def steps(self) -> list[int | None]:
        """What the code relies on. An axis of one element counts as contiguous."""
        if self.inner.extents[-1] == 1:
            return [1] * len(self.accesses)
        return [step if step in (0, 1, 2) else None for step in self.inner.strides[-1]]

    def own_strides(self, segment: Segment) -> Shape:
        """Of the load that is its value."""
        return tuple(each[self.body.instructions[-1].payload] for each in segment.strides)

    def uniform(self, lanes: int) -> frozenset[int]:
        """The number of a packed weight's panel, where no vector of `lanes` lies across two."""
        instructions, found = self.body.instructions, set()
        *outer, inner = (*self.batch.strides, *self.outer.strides, *self.inner.strides)
        whole_runs = len(self.inner.extents) == 1 or self.inner.extents[-1] % lanes == 0
        for number, (op, _, operands, _) in enumerate(instructions):
            if op is Opcode.SHIFT_RIGHT and whole_runs:
                index, bits = (instructions[each] for each in operands)
                if index.op is Opcode.INDEX and bits.op is Opcode.CONSTANT:
                    access = index.payload
                    starts = self.accesses[access].offset, *(each[access] for each in outer)
                    aligned = all(each % lanes == 0 for each in (*starts, 1 << bits.payload))
                    if aligned and inner[access] == 1:
                        found.add(number)
        return frozenset(found)

    def words(self) -> list[int]:
        """Its parameters: extents, then each access's slot, offset and strides, then scalars."""
        segments = self.batch, self.outer, self.inner
        words = [extent for segment in segments for extent in segment.extents]
        for number, access in enumerate(self.accesses):
            strides = (each[number] for segment in segments for each in segment.strides)
            size = access.dtype.itemsize
            words += [access.buffer, access.offset * size, *(each * size for each in strides)]
        return words + [scalar.bits for scalar in self.scalars]

    @property
    def pointers(self) -> range:
        """Where among its `words` each access's slot is."""
        axes = sum(len(each.extents) for each in (self.batch, self.outer, self.inner))
        return range(axes, axes + len(self.accesses) * (2 + axes), 2 + axes)


def factor(nest: Nest, value: int, dtype: DType, axes: tuple[Axes, Axes, Axes]) -> Part:
    """An instruction's value, as `dtype`, over the batch, outer and inner `axes`."""
    part = _part(nest, [value], (), {}, axes)
    if part.body.instructions[-1].dtype is dtype:
        return part
    converted = (*part.body.instructions, Instruction(Opcode.CONVERT, dtype, (part.value,)))
    return part._replace(body=part.body._replace(instructions=converted))


def epilogue(nest: Nest, totals: Sequence[int], axes: tuple[Axes, Axes, Axes]) -> Part:
    stores = nest.body.stores
    return _part(nest, inputs_of(stores), stores, {n: at for at, n in enumerate(totals)}, axes)


def _part(
    nest: Nest,
    roots: Sequence[int],
    stores: Sequence[Store],
    tiles: Mapping[int, int],
    axes: tuple[Axes, Axes, Axes],
) -> Part:
    """Its instructions, accesses and scalars are numbered afresh, so equal parts are equal."""
    old = nest.body.instructions
    wanted = needed(old, roots, tiles)
    used = [old[number].payload for number in wanted if old[number].op.has_access]
    accesses = {n: at for at, n in enumerate(dict.fromkeys(used + [s.access for s in stores]))}
    scalars = [old[number].payload for number in wanted if old[number].op is Opcode.SCALAR]
    numbers = {number: at for at, number in enumerate((*tiles, *wanted))}
    instructions = [
        Instruction(Opcode.LOAD, old[number].dtype, (), len(accesses) + at)
        for number, at in tiles.items()
    ]
    for op, dtype, operands, payload in (old[number] for number in wanted):
        if op.has_access:
            payload = accesses[payload]
        elif op is Opcode.SCALAR:
            payload = scalars.index(payload)
        instructions.append(Instruction(op, dtype, tuple(numbers[n] for n in operands), payload))
    stores = [each.renumbered(numbers)._replace(access=accesses[each.access]) for each in stores]
    own = tuple(nest.accesses[number] for number in accesses)
    batch, outer, inner = (
        _joined(
            [nest.extents[axis] for axis in chosen],
            [tuple(access.strides[axis] for access in own) for axis in chosen],
            len(own),
        )
        for chosen in axes
    )
    body = Body(tuple(instructions), tuple(stores), nest.body.tables)
    return Part(body, own, tuple(nest.scalars[n] for n in scalars), batch, outer, inner)


def _joined(extents: Sequence[int], strides: Sequence[Shape], accesses: int) -> Segment:
    kept: list[tuple[int, Shape]] = []
    for extent, steps in zip(extents, strides):
        if kept and kept[-1][1] == tuple(step * extent for step in steps):
            extent *= kept.pop()[0]
        kept.append((extent, steps))
    joined_extents, joined_strides = zip(*(kept or [(1, (0,) * accesses)]))
    return Segment(joined_extents, joined_strides)
