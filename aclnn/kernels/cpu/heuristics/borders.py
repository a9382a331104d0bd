"""Telling a window's borders from its interior, by bounds that a kernel checks when it runs."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator

from aclnn.kernels.cpu.heuristics.section import Draft
from aclnn.kernels.cpu.schedule import Bound, X
from aclnn.kernels.ir.index import bounds
from aclnn.kernels.ir.loops import Nest
from aclnn.layout import Shape
from aclnn.opcodes import Opcode

# Up to this step, a few whole vectors and a shuffle beat a gather.
MAX_SHUFFLED_STEP = 4


def border_tests(nest: Nest) -> dict[int, int]:
    """The instructions that hold everywhere but at the borders, each with the access it tests."""
    instructions = nest.body.instructions
    return {
        number: instructions[operands[0]].payload
        for number, (op, _, operands, _) in enumerate(instructions)
        if op is Opcode.WITHIN and instructions[operands[0]].op is Opcode.INDEX
    }


def inside_tensor(draft: Draft, number: int, length: int) -> Bound:
    """For that access to read `length` windows along x with no guard."""
    access, step = draft.nest.accesses[number], draft.strides[number][X]
    first, last = access.span or bounds((0, *access.strides), draft.nest.extents)
    low, high = _reach(draft, number, length)
    # A shuffled load starts and ends at a multiple of its step.
    slack = step - 1 if 1 < step <= MAX_SHUFFLED_STEP else 0
    room, size = max(0, (last - first + 1) - (high + slack - low)), access.dtype.itemsize
    return _bound(draft, number, (low - first) * size, room * size, None)


def inside_borders(draft: Draft, test: int, length: int) -> Bound:
    """For that test to hold at every tap of `length` windows along x."""
    access, limit = _tested(draft.nest, test)
    low, high = _reach(draft, access, length)
    return _bound(draft, access, low, max(0, limit - (high - low)), test)


def certain_taps(nest: Nest, test: int) -> Iterator[Shape]:
    """The taps that never fall in the padding, such as a window's centre."""
    (access, limit), split = _tested(nest, test), nest.parallel
    position = nest.accesses[access]
    low, high = bounds((position.offset, *position.strides[:split]), nest.extents[:split])
    for tap in itertools.product(*map(range, nest.extents[split:])):
        moved = sum(map(operator.mul, tap, position.strides[split:]))
        if low + moved >= 0 and high + moved < limit:
            yield tap


def _tested(nest: Nest, test: int) -> tuple[int, int]:
    """Its access and its limit."""
    index, limit = (nest.body.instructions[n] for n in nest.body.instructions[test].operands)
    return index.payload, nest.scalars[limit.payload].bits


def _bound(draft: Draft, access: int, low: int, room: int, test: int | None) -> Bound:
    arguments = draft.argument(f"low{access}", low), draft.argument(f"room{access}", room)
    return Bound(access, *arguments, test)


def _reach(draft: Draft, access: int, length: int) -> tuple[int, int]:
    """The least and the greatest distance from the first window's first tap."""
    strides = (draft.strides[access][axis] for axis in (X, *draft.reduced))
    return bounds((0, *strides), (length, *(draft.extents[axis] for axis in draft.reduced)))
