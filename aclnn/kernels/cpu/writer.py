"""The LLVM function for a structure: read the parameters, find each unit, and do it."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

from aclnn.dtypes import DType
from aclnn.kernels.cpu.columns import ColumnWriter
from aclnn.kernels.cpu.conversions import element_of
from aclnn.kernels.cpu.evaluator import Cursor
from aclnn.kernels.cpu.formula_tables import fill_once
from aclnn.kernels.cpu.ir import SAME_WIDTH_INTEGER, Function, Register, Variable, module_text
from aclnn.kernels.cpu.machine import Machine
from aclnn.kernels.cpu.panels import write_panels
from aclnn.kernels.cpu.periods import repeat_rows
from aclnn.kernels.cpu.prefetching import ahead
from aclnn.kernels.cpu.rows import RowWriter
from aclnn.kernels.cpu.short_rows import ShortRowWriter
from aclnn.kernels.cpu.stencil import StencilWriter
from aclnn.kernels.cpu.structure import Structure, Style
from aclnn.kernels.cpu.sweep import Sweeper, nothing
from aclnn.kernels.cpu.units import LoopAxis, Unit, advance, walk
from aclnn.opcodes import Opcode

ENTRY = "kernel"


def write_kernel(structure: Structure, machine: Machine) -> str:
    """`kernel(parameters, bases, begin, end)` does the units from `begin` up to `end`.

    `bases` has an address for each slot. That of `STATUS`, which is negative, lies before it.
    """
    function = Function(machine)
    parameters, bases = function.arguments(parameters="ptr", bases="ptr")
    begin, end = function.arguments(begin="i64", end="i64")
    cursor = itertools.count()

    def words(count: int) -> list[Register]:
        return [parameters.word(next(cursor)) for _ in range(count)]

    length, block, group, row_length = words(4)
    unit_extents, loop_extents = words(structure.unit_axes), words(structure.loop_axes)
    starts, moves = [], []
    positions = {each.payload for each in structure.body.instructions if each.op is Opcode.INDEX}
    for access in range(len(structure.strides)):
        slot, offset = words(2)
        if access in positions:
            starts.append(offset.cast("inttoptr", "ptr"))  # it is walked like any address
        else:
            starts.append(bases.offset(slot, "ptr").load("ptr").offset(offset))
        moves.append(words(structure.unit_axes + structure.loop_axes + 1))
    *strides, steps = zip(*moves)
    unit_strides = strides[: structure.unit_axes]
    loops = list(map(LoopAxis, loop_extents, strides[structure.unit_axes :]))
    dtypes = {
        each.payload: each.dtype for each in structure.body.instructions if each.op is Opcode.SCALAR
    }
    scalars = {number: _from_word(words(1)[0], dtypes[number]) for number in sorted(dtypes)}

    if structure.formulas:
        fill_once(function, structure.formulas)
    sweeper = Sweeper(function, structure, steps, scalars)
    stencil = StencilWriter(sweeper, starts, words) if structure.stencil else None
    if structure.periodic:
        starts, zero = repeat_rows(sweeper, starts, *words(1)), function.constant(0)
        unit_strides = [
            tuple(
                zero if access in structure.periodic else each for access, each in enumerate(along)
            )
            for along in unit_strides
        ]
    for store in structure.body.stores:
        if store.is_partial_sum:
            dtype = structure.body.instructions[store.value].dtype
            part = begin.binary("udiv", group) * row_length
            starts[store.access] = starts[store.access].offset(part * dtype.itemsize)
            _clear(sweeper, store.access, dtype, Unit(starts, length, loops, ()))

    done = Variable(begin)
    with function.repeat() as loop:
        first = done.get()
        loop.proceed_if(first < end)
        coordinates = _unravel(first, unit_extents)
        pointers: Sequence[Register] = starts
        for coordinate, along in zip(coordinates, unit_strides):
            pointers = advance(pointers, along, coordinate)
        count = (length - coordinates[structure.block_axis] * block).intrinsic("smin", block)
        rows_left = unit_extents[-1] - coordinates[-1]
        run = rows_left.intrinsic("smin", end - first)
        unit = Unit(pointers, count, loops, unit_strides[-1])
        if stencil:
            stencil.write(unit, run)
        elif structure.panels:
            write_panels(sweeper, unit, run, rows_left, functools.partial(_write_units, sweeper))
        else:
            _write_units(sweeper, unit, run)
        done.set(first + run)
    if structure.streams:
        function.call("void", 0, "llvm.x86.sse.sfence", [])
    return module_text({f"void @{ENTRY}({parameters}, {bases}, {begin}, {end})": function})


def _write_units(sweeper: Sweeper, first: Unit, run: Register) -> None:
    structure = sweeper.structure
    if structure.style is Style.ROWS:
        (ShortRowWriter if structure.rows.fold_together else RowWriter)(sweeper).write(first, run)
        return
    with sweeper.function.count(0, run) as step:
        unit = first.later(step)
        if structure.style is Style.COLUMNS:
            ColumnWriter(sweeper, unit).write()
        else:
            also = nothing if structure.panels else ahead(sweeper, unit)
            sweeper.store_all(structure.body.stores, unit.pointers, {}, unit.length, also)


def _unravel(unit: Register, extents: Sequence[Register]) -> list[Register]:
    coordinates = []
    for extent in reversed(extents[1:]):
        coordinates.append(unit.binary("urem", extent))
        unit = unit.binary("udiv", extent)
    return [unit, *reversed(coordinates)]


def _from_word(word: Register, dtype: DType) -> Register:
    element = element_of(dtype)
    return word.cast("trunc", SAME_WIDTH_INTEGER.get(element, element)).cast("bitcast", element)


def _clear(sweeper: Sweeper, access: int, dtype: DType, unit: Unit) -> None:
    """Zero the partial sums that this call's rows will add to."""

    def step(cursor: Cursor) -> None:
        zeros = sweeper.function.constant(0, element_of(dtype), cursor.lanes)
        sweeper.store(access, zeros, pointers[access], cursor)

    with walk(unit.pointers, unit.loops) as pointers:
        sweeper.sweep(unit.length.like(0), unit.length, step)
