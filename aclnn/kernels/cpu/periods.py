"""Short rows beside a broadcast row, such as pixels and a mean for each colour.

The rows are walked as one, and the broadcast row is read from a stack array that repeats it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from aclnn.kernels.cpu.evaluator import stored_element
from aclnn.kernels.cpu.ir import Register, Variable
from aclnn.kernels.cpu.sweep import Sweeper
from aclnn.kernels.ir.loops import Axis, Nest
from aclnn.opcodes import Opcode

MAX_BLOCK = 2048
MAX_PERIODIC = 4
_WIDEST_STEP = 64  # of a sweep, in elements
_MIN_BLOCKS = 8  # so that repeating the row costs little


def block_for(period: int) -> int:
    """Whole periods and whole steps, or 0 if there is no such length."""
    both = math.lcm(period, _WIDEST_STEP)
    return MAX_BLOCK // both * both


def joined_rows(nest: Nest) -> tuple[Nest, frozenset[int]]:
    """The nest with its last two axes as one, and the loads that then repeat. Or as it was."""
    # A gather may share a load's access, and would index the stack array.
    if nest.reduced or nest.is_irregular or len(nest.extents) < 2:
        return nest, frozenset()
    *outer, rows, period = nest.extents
    if period >= _WIDEST_STEP or not 0 < block_for(period) * _MIN_BLOCKS <= rows * period:
        return nest, frozenset()
    apart = frozenset(
        number
        for number, access in enumerate(nest.accesses)
        if access.strides[-2] != access.strides[-1] * period
    )
    repeating = {
        payload
        for op, _, operands, payload in nest.body.instructions
        if op is Opcode.LOAD and not operands and not any(nest.accesses[payload].strides[:-1])
    }
    if not (0 < len(apart) <= MAX_PERIODIC and apart <= repeating):
        return nest, frozenset()
    axes = [Axis(extent, axis, 1) for axis, extent in enumerate(outer)]
    return nest.with_axes([*axes, Axis(rows * period, len(outer) + 1, 1)], 0), apart


def repeat_rows(sweeper: Sweeper, starts: Sequence[Register], period: Register) -> list[Register]:
    """`starts`, with a filled array in the place of each periodic load."""
    function, pointers = sweeper.function, list(starts)
    for op, dtype, _, access in sweeper.instructions:
        if op is not Opcode.LOAD or access not in sweeper.structure.periodic:
            continue
        element = stored_element(dtype)
        pointers[access] = array = function.allocate(f"[{MAX_BLOCK} x {element}]")
        with function.count(0, period) as index:
            value = starts[access].offset(index * sweeper.steps[access]).load(element)
            array.offset(index, element).store(value)
        filled, size = Variable(period * dtype.itemsize), MAX_BLOCK * dtype.itemsize
        with function.repeat() as loop:
            done = filled.get()
            loop.proceed_if(done < size)
            more = done.intrinsic("smin", size - done)
            function.call("ptr", 0, "memcpy", [array.offset(done), array, more])
            filled.set(done + more)
    return pointers
