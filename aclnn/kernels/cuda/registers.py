"""What a schedule costs in registers and in code: estimates that keep kernels from spilling."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

from aclnn.dtypes import BOOL, DType
from aclnn.kernels.cuda.schedule import (
    LONG_ROW_THREADS,
    MAX_THREADS,
    THREADS,
    Schedule,
    Stride,
    Style,
)
from aclnn.kernels.ir.loops import inputs_of, needed
from aclnn.kernels.ir.reductions import terms_of
from aclnn.kernels.ir.row_passes import reduction_passes
from aclnn.opcodes import Opcode

# What a thread may fill with data, of the 255, 128 or 64 registers that its block size leaves it.
DATA_REGISTERS = {THREADS: 160, LONG_ROW_THREADS: 80, MAX_THREADS: 56}


def unrolls(schedule: Schedule, code_size: int) -> bool:
    """Whether it fits in registers, and in about `code_size` instructions."""
    size = sum(
        each.op.cost * (3 if each.dtype.itemsize == 8 and each.op.cost > 1 else 1)
        for each in schedule.body.instructions
    )
    axes = schedule.inner_axes or schedule.outer_axes
    indexing = (axes - 1) * (4 + _addresses(schedule)) * (4 if schedule.wide else 1)
    total = (size * schedule.lanes + indexing) * schedule.items
    return total <= code_size and fits_registers(schedule)


def is_light(schedule: Schedule) -> bool:
    """Whether a group of rows, whose sums wait in registers, can be held to 64 of those."""
    if not (schedule.grouped and schedule.resident and schedule.items == 1):
        return False
    # The estimate leaves out what a function needs while it is computed.
    instructions = schedule.body.instructions
    is_plain = all(instructions[each].op.cost < Opcode.DIV.cost for each in schedule.in_row)
    is_plain &= all(each.dtype.itemsize < 8 for each in instructions) and not schedule.ragged
    return is_plain and fits_registers(schedule._replace(threads=MAX_THREADS))


def _addresses(schedule: Schedule) -> int:
    """How many a thread works out from its coordinates."""
    return sum(pattern.follows is None for pattern in schedule.accesses)


def _words(dtype: DType, count: int) -> int:
    return count * -(-dtype.itemsize // 4)


def _held(schedule: Schedule, number: int) -> int:
    """The registers that a pack of an instruction's values takes."""
    op, dtype, _, access = schedule.body.instructions[number]
    stride = schedule.accesses[access].stride if op is Opcode.LOAD else Stride.OTHER
    if stride is Stride.VECTOR:
        return schedule.lanes * dtype.itemsize // 4
    return _words(dtype, 1 if stride is Stride.STILL else schedule.lanes)


def loaded_words(schedule: Schedule) -> int:
    """The registers that all the loads of one item fill, with the guards that wait beside them."""
    instructions = schedule.body.instructions
    loads = (number for number, each in enumerate(instructions) if each.op is Opcode.LOAD)
    guards = sum(each.dtype is BOOL for each in instructions)
    return sum(_held(schedule, number) for number in loads) + guards // 2


def fits_registers(schedule: Schedule) -> bool:
    body, lanes, patterns = schedule.body, schedule.lanes, schedule.accesses
    instructions, in_row = body.instructions, schedule.in_row
    columns = schedule.style is Style.COLUMNS
    held = functools.partial(_held, schedule)

    passes = reduction_passes(body)
    walks = [terms_of(instructions, group) for group in passes]
    walks.append(inputs_of(store for store in body.stores if patterns[store.access].in_row))
    per_item = max(sum(map(held, values)) for values in _held_in_walks(schedule, walks))
    index_words = 2 if schedule.wide else 1
    # Its place, and the products that give each tensor's address there.
    axes = schedule.inner_axes or schedule.outer_axes
    per_item += 1 + index_words * (axes + (axes > 1 or schedule.wide) * _addresses(schedule))

    loads = (number for number, each in enumerate(instructions) if each.op is Opcode.LOAD)
    fixed = sum(held(number) for number in loads if number not in in_row)
    for store in body.stores:
        if store.is_partial_sum:
            per_item += _words(patterns[store.access].dtype, lanes)
        elif columns or patterns[store.access].in_row:
            fixed += _words(patterns[store.access].dtype, lanes)
    # The compiler keeps each tensor's address in a register. The budget allows for a few.
    fixed += (2 + index_words) * max(0, _addresses(schedule) - 10)
    # Down columns each lane has a partial sum, a total, its error and a result.
    partials = [
        sum(
            _words(instructions[term].dtype, schedule.partials)
            for term in terms_of(instructions, group)
        )
        for group in passes
    ]
    fixed += 4 * sum(partials) if columns else max(partials, default=0) + 2 * sum(map(len, passes))
    return fixed + schedule.items * per_item <= DATA_REGISTERS[schedule.threads]


def _held_in_walks(schedule: Schedule, walks: Sequence[Sequence[int]]) -> Iterator[set[int]]:
    """For each walk over a row, the loaded and kept values that wait in registers as it starts."""
    instructions, in_row = schedule.body.instructions, schedule.in_row
    kept = schedule.kept if schedule.resident else []
    known = set(range(len(instructions))) - in_row
    uses, computed = [], []
    for roots in walks:
        computed.append(known & in_row)
        fresh = needed(instructions, roots, known)
        operands = {*roots, *(each for number in fresh for each in instructions[number].operands)}
        loads = {number for number in fresh if instructions[number].op is Opcode.LOAD}
        uses.append(loads | operands & known & in_row)
        known.update(set(fresh).intersection(kept))
    for index, used in enumerate(uses):
        if schedule.resident:
            later = set[int]().union(*uses[index:])
            used = used | later & computed[index].union(*uses[:index])
        yield used
