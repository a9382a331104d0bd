"""Choosing the loops of a nest on the CPU: the vector axis, the blocks and the tasks."""

from __future__ import annotations

import array
import enum
import math
from typing import NamedTuple

from aclnn.kernels.cpu.machine import Machine
from aclnn.kernels.loops import Access, Body, Nest, cost
from aclnn.kernels.passes import reduction_passes, varying, worth_keeping

# Work is counted in bytes moved, and an arithmetic instruction on one element as a fraction of one.
INSTRUCTIONS_PER_BYTE = 3
# About two microseconds: long beside claiming a task, short enough to balance threads.
TASK_WORK = 64 << 10
# What one kernel may keep on its thread's stack.
STACK_BYTES = 64 << 10
MAX_COLUMNS = 1024
# Walking down a block of this many columns uses up each cache line that a transposed access loads.
TRANSPOSED_BLOCK = 128
MAX_PANELS = 3
CACHE_LINE = 64
# A shorter row would be mostly the partial cache lines at its ends, unless it has none.
MIN_STREAMING_ROW_BYTES = 1024


class Style(enum.Enum):
    MAP = "map"
    ROWS = "rows"  # vectors run along the reduced row
    COLUMNS = "columns"  # vectors run across rows that lie side by side


class Stride(enum.Enum):
    """How an access moves along the vector axis."""

    STILL = "still"
    UNIT = "unit"
    OTHER = "other"


class Structure(NamedTuple):
    """All that a kernel's code depends on.

    A kernel does a range of units. Unit axes count them: the last but one steps through blocks of
    the vector axis, and the last is walked without a division. Within a unit, loop axes are the
    reduced axes other than the vector axis.
    """

    body: Body
    style: Style
    unit_axes: int
    loop_axes: int
    strides: tuple[Stride, ...]
    in_row: frozenset[int]  # the accesses that move along a reduced axis
    kept: tuple[int, ...]  # the instructions that one pass leaves on the stack for a later one
    far: bool  # whether the data is too large for the cache
    streams: bool  # whether to store around the cache
    panels: frozenset[int] = frozenset()  # transposed loads, which read as UNIT from a panel


class Section(NamedTuple):
    """One nest, ready to run.

    `parameters` are 64-bit words: the vector axis's extent and block, the rows in a group and the
    length of one; the extents of the unit axes and loop axes; for each access its slot, its offset
    and its strides along the unit axes, loop axes and vector axis, in bytes; and the scalars.
    """

    structure: Structure
    parameters: bytes
    units: int
    units_per_call: int
    work: int

    @property
    def calls(self) -> int:
        return -(-self.units // self.units_per_call)


def stack_length(structure: Structure) -> int:
    """How many elements each of a kernel's stack arrays holds."""
    if structure.style is Style.COLUMNS:
        # Each reduction needs its total and its result, and about one value that follows from it.
        column_bytes = 32 * max(1, sum(map(len, reduction_passes(structure.body))))
        return min(MAX_COLUMNS, max(64, STACK_BYTES // column_bytes // 64 * 64))
    instructions = structure.body.instructions
    element_bytes = sum(instructions[number].dtype.itemsize for number in structure.kept)
    return STACK_BYTES // max(1, element_bytes) // 64 * 64


def schedule(nest: Nest, machine: Machine) -> Section:
    nest = nest.in_memory_order()
    axes = list(range(len(nest.extents)))
    style = _style(nest)
    vector = axes.pop(nest.parallel - 1 if style is Style.COLUMNS else -1) if axes else None
    loops = [axis for axis in axes if axis >= nest.parallel]
    outer: list[int | None] = [axis for axis in axes if axis < nest.parallel]
    run = outer.pop() if outer else None

    def extent(axis: int | None) -> int:
        return 1 if axis is None else nest.extents[axis]

    def stride(access: Access, axis: int | None) -> int:
        return 0 if axis is None else access.strides[axis]

    length = extent(vector)
    steps = [1 if vector is None else access.strides[vector] for access in nest.accesses]
    strides = tuple({0: Stride.STILL, 1: Stride.UNIT}.get(step, Stride.OTHER) for step in steps)
    in_row = frozenset(
        number
        for number, access in enumerate(nest.accesses)
        if any(access.strides[nest.parallel :])
    )
    far = nest.bytes_moved > machine.cache_bytes
    streams = far and machine.is_x86 and _streams(nest, length)
    structure = Structure(
        nest.body, style, len(outer) + 2, len(loops), strides, in_row, (), far, streams
    )
    if style is Style.ROWS and not loops:
        keeping = structure._replace(kept=_kept(structure))
        structure = keeping if length <= stack_length(keeping) else structure

    elements = math.prod(nest.extents)
    arithmetic = sum(cost(instruction.op) for instruction in nest.body.instructions)
    arithmetic += 8 * strides.count(Stride.OTHER)
    work = nest.bytes_moved + elements * arithmetic // INSTRUCTIONS_PER_BYTE
    task_elements = max(1, TASK_WORK * elements // work)
    transposed = any(
        kind is Stride.OTHER and stride(access, run) == 1
        for access, kind in zip(nest.accesses, strides)
    )
    if style is Style.MAP and transposed and extent(run) >= machine.lanes:
        structure = _with_panels(structure, [stride(access, run) for access in nest.accesses])
    if style is Style.ROWS:
        block = length
    elif style is Style.COLUMNS:
        block = stack_length(structure)
    elif transposed:
        block = TRANSPOSED_BLOCK
    else:
        # Whole rows where there are enough of them, since blocks are walked down the rows.
        block = length if length <= 16 * task_elements else -(-task_elements // 64) * 64
    if style is Style.MAP and not transposed and elements // length < 16:
        block = min(block, -(-task_elements // 64) * 64)

    unit_extents = [*map(extent, outer), -(-length // block), extent(run)]
    words = [length, block, nest.group, nest.row_length, *unit_extents, *map(extent, loops)]
    for access, step in zip(nest.accesses, steps):
        moves = [*(stride(access, axis) for axis in outer), step * block * (block < length)]
        moves += [stride(access, axis) for axis in (run, *loops)]
        size = access.dtype.itemsize
        words += [access.buffer, *(each * size for each in (access.offset, *moves, step))]
    words += [scalar.bits for scalar in nest.scalars]
    parameters = array.array("Q", [word % (1 << 64) for word in words]).tobytes()

    units = math.prod(unit_extents)
    units_per_call = nest.group or max(1, task_elements * units // elements)
    if structure.panels:
        units_per_call = -(-units_per_call // 64) * 64  # whole panels, and whole cache lines
    return Section(structure, parameters, units, units_per_call, work)


def _with_panels(structure: Structure, run_strides: list[int]) -> Structure:
    loads = [each.payload for each in structure.body.instructions if each.op == "load"]
    guarded = {
        each.payload for each in structure.body.instructions if each.op == "load" and each.operands
    }
    loads = [access for access in loads if access not in guarded]
    transposed = [n for n in loads if structure.strides[n] is Stride.OTHER and run_strides[n] == 1]
    panels = frozenset(transposed[:MAX_PANELS])
    strides = (Stride.UNIT if n in panels else kind for n, kind in enumerate(structure.strides))
    return structure._replace(panels=panels, strides=tuple(strides))


def _style(nest: Nest) -> Style:
    if not nest.reduced:
        return Style.MAP

    def contiguous(axis: int) -> int:
        return sum(nest.footprint(each) for each in nest.accesses if each.strides[axis] == 1)

    if nest.parallel and not nest.group and contiguous(nest.parallel - 1) > contiguous(-1):
        # Results lie side by side in every reduction, which alone is no reason to walk columns.
        inputs = [load for load in nest.loads if any(load.strides[nest.parallel :])]
        if any(load.strides[nest.parallel - 1] == 1 for load in inputs):
            return Style.COLUMNS
    return Style.ROWS


def _streams(nest: Nest, length: int) -> bool:
    """Past the cache, an ordinary store first reads the line that it is about to overwrite."""
    largest = max(nest.stores, key=nest.footprint)
    row_bytes = length * largest.dtype.itemsize
    whole_lines = row_bytes >= MIN_STREAMING_ROW_BYTES or row_bytes % (2 * CACHE_LINE) == 0
    return whole_lines and 8 * nest.footprint(largest) > nest.bytes_moved


def _kept(structure: Structure) -> tuple[int, ...]:
    body = structure.body
    final = [store.value for store in body.stores if store.access in structure.in_row]
    gathered = {number for number, kind in enumerate(structure.strides) if kind is Stride.OTHER}
    return tuple(worth_keeping(body, varying(body, structure.in_row), final, gathered))
