"""Choosing the loops of a nest on the CPU: the vector axis, the blocks and the tasks."""

from __future__ import annotations

import math

from attrs import evolve

from aclnn.dtypes import FLOAT32
from aclnn.kernels.cpu.machine import Machine
from aclnn.kernels.cpu.periods import block_for, joined_rows
from aclnn.kernels.cpu.stencil_schedule import schedule_stencil
from aclnn.kernels.cpu.streaming import MIN_STREAMING_ROW_BYTES
from aclnn.kernels.cpu.structure import (
    BATCH_BYTES,
    CACHE_LINE,
    MAX_PANEL_ROW,
    TASK_WORK,
    TRANSPOSED_BLOCK,
    Rows,
    Section,
    Stride,
    Structure,
    Style,
    pack_parameters,
    stack_length,
    work_of,
)
from aclnn.kernels.cpu.tabulation import tabulated
from aclnn.kernels.ir.loops import Access, Nest
from aclnn.kernels.ir.reductions import Reduction
from aclnn.kernels.passes import varying, worth_keeping
from aclnn.opcodes import Opcode

MAX_PANELS = 3
# Up to this length, gathering across rows beats a mostly empty vector for each.
TINY_ROW = 4
# Longer rows gain a little in the cache from being folded together, and lose past it. The limit is
# the same for both, so that a row's bits do not depend on the number of rows.
SHORT_ROW = 128


def schedule(nest: Nest, machine: Machine) -> Section:
    if (nest.slides or nest.body.pads) and (section := schedule_stencil(nest, machine)):
        return section
    # AVX-512 computes twice as many lanes at a time, and a lookup gains nothing from it.
    body, formulas = (nest.body, ()) if machine.has_avx512 else tabulated(nest.body)
    nest = (evolve(nest, body=body) if formulas else nest).in_memory_order()
    far, separate = nest.bytes_moved > machine.usable_cache_bytes, nest
    nest, periodic = joined_rows(nest)
    axes = list(range(len(nest.extents)))
    style = _style(nest, machine)
    if style is Style.MAP and len(axes) > 1 and nest.extents[-1] <= TINY_ROW < nest.extents[-2]:
        axes[-2:] = axes[-1], axes[-2]
    vector = axes.pop(nest.parallel - 1 if style is Style.COLUMNS else -1) if axes else None
    loops = [axis for axis in axes if axis >= nest.parallel]
    if far and style is Style.MAP and vector is not None and len(axes) > 1:
        axes = _in_reading_order(nest, axes, vector)
    outer: list[int | None] = [axis for axis in axes if axis < nest.parallel]
    run = outer.pop() if outer else None

    def extent(axis: int | None) -> int:
        return 1 if axis is None else nest.extents[axis]

    def stride(access: Access, axis: int | None) -> int:
        return 0 if axis is None else access.strides[axis]

    length = extent(vector)
    steps = [1 if vector is None else access.strides[vector] for access in nest.accesses]
    steps = [1 if number in periodic else step for number, step in enumerate(steps)]
    strides = tuple(map(Stride.of, steps))
    in_row = frozenset(
        number
        for number, access in enumerate(nest.accesses)
        if any(access.strides[nest.parallel :])
    )
    streams = far and machine.is_x86 and _streams(separate, length, machine)
    structure = Structure(
        nest.body, style, len(outer) + 2, len(loops), strides, in_row, (), far, streams
    )
    loads = {
        each.payload
        for each in nest.body.instructions
        if each.op is Opcode.LOAD and not each.operands
    }
    structure = structure._replace(
        every_other=frozenset(n for n in loads if steps[n] == 2),
        periodic=periodic,
        formulas=formulas,
    )
    if run is not None and (style is Style.ROWS or (far and style is Style.MAP)):
        repeated = frozenset(n for n in loads if not stride(nest.accesses[n], run))
        structure = structure._replace(repeated=repeated)
    if style is Style.ROWS and _turns_rows(nest, machine):
        structure = _with_panels(
            structure, [n for n in loads if _is_turned(nest, nest.accesses[n])]
        )
    if style is Style.ROWS and not loops:
        keeping = structure._replace(kept=_kept(structure))
        structure = keeping if length <= stack_length(keeping) else structure
        structure = structure._replace(rows=_rows(nest, machine))
    if style is Style.COLUMNS and machine.lanes <= length < 4 * machine.lanes:
        structure = structure._replace(column_registers=1 if length < 2 * machine.lanes else 2)

    elements = math.prod(nest.extents)
    work = work_of(separate, structure.gathers)
    task_elements = max(1, TASK_WORK * elements // work)
    transposed = any(
        kind is Stride.OTHER and stride(access, run) == 1
        for access, kind in zip(nest.accesses, strides)
    )
    if style is Style.MAP and transposed and not periodic and extent(run) >= machine.lanes:
        turned = (
            n for n in loads if strides[n] is Stride.OTHER and stride(nest.accesses[n], run) == 1
        )
        structure = _with_panels(structure, sorted(turned)[:MAX_PANELS])
    period = separate.extents[-1:] if periodic else ()
    if periodic:
        block = block_for(*period)
    elif style is Style.MAP:
        block = TRANSPOSED_BLOCK if transposed else _map_block(length, elements, task_elements)
    else:
        block = length if style is Style.ROWS else stack_length(structure)

    unit_axes = [*outer, run]
    parameters, units, scalars = pack_parameters(
        nest, vector, block, unit_axes, len(outer), loops, period
    )
    units_per_call = nest.rows_per_sum or max(1, task_elements * units // elements)
    if structure.panels:
        height = 64 if style is Style.MAP else 32  # whole panels, and whole cache lines
        units_per_call = -(-units_per_call // height) * height
    return Section(structure, parameters, units, units_per_call, work, scalars)


def _map_block(length: int, elements: int, task_elements: int) -> int:
    """Whole rows where there are enough of them, since blocks are walked down the rows."""
    if elements // length >= 16 and length <= 16 * task_elements:
        return length
    return min(length, -(-task_elements // 64) * 64)


def _in_reading_order(nest: Nest, axes: list[int], vector: int) -> list[int]:
    """Where rows change places, it is the stores that jump: nothing waits for a store."""
    strided = any(each.strides[vector] not in (0, 1) for each in nest.accesses)
    if strided or nest.is_irregular or nest.rows_per_sum or not nest.loads:
        return axes
    source = max(nest.loads, key=nest.footprint)
    order = sorted(axes, key=lambda axis: -abs(source.strides[axis]))
    row_bytes = nest.extents[vector] * min(each.dtype.itemsize for each in nest.stores)
    reads_once = all(source.strides[axis] for axis in axes)
    long_runs = row_bytes >= 2 * CACHE_LINE and nest.extents[order[-1]] > TINY_ROW
    return order if reads_once and long_runs else axes


def _with_panels(structure: Structure, turned: list[int]) -> Structure:
    panels = frozenset(turned)
    strides = (Stride.UNIT if n in panels else kind for n, kind in enumerate(structure.strides))
    every_other = structure.every_other - panels
    return structure._replace(panels=panels, strides=tuple(strides), every_other=every_other)


def _is_turned(nest: Nest, access: Access) -> bool:
    """Whether neighbours in memory belong to neighbouring rows."""
    return access.strides[-1] not in (0, 1) and access.strides[nest.parallel - 1] == 1


def _turns_rows(nest: Nest, machine: Machine) -> bool:
    """Whether to write whole rows from a panel of one transposed input."""
    if nest.reduced != 1 or not nest.parallel or nest.rows_per_sum or nest.is_irregular:
        return False
    turned = [load for load in nest.loads if _is_turned(nest, load)]
    return (
        len(turned) == 1
        and turned[0].dtype.itemsize <= 4
        and TRANSPOSED_BLOCK // 2 <= nest.row_length <= MAX_PANEL_ROW
        and nest.extents[-2] >= machine.lanes
        and max(nest.stores, key=nest.footprint).strides[-1] == 1
    )


def _style(nest: Nest, machine: Machine) -> Style:
    if not nest.reduced:
        return Style.MAP
    if _turns_rows(nest, machine):
        return Style.ROWS
    if (
        nest.parallel
        and not nest.rows_per_sum
        and nest.row_length <= TINY_ROW < nest.extents[nest.parallel - 1]
    ):
        return Style.COLUMNS

    def contiguous(axis: int) -> int:
        return sum(nest.footprint(each) for each in nest.accesses if each.strides[axis] == 1)

    if nest.parallel and not nest.rows_per_sum and contiguous(nest.parallel - 1) > contiguous(-1):
        # Results lie side by side in every reduction, which alone is no reason to walk columns.
        inputs = [load for load in nest.loads if any(load.strides[nest.parallel :])]
        # A gather moves along the row by its indices, which no stride shows.
        loads = (each for each in nest.body.instructions if each.op is Opcode.LOAD)
        inputs += [nest.accesses[each.payload] for each in loads if each.operands[1:]]
        if any(load.strides[nest.parallel - 1] == 1 for load in inputs):
            return Style.COLUMNS
    return Style.ROWS


def _streams(nest: Nest, length: int, machine: Machine) -> bool:
    """Past the cache, an ordinary store first reads the line that it is about to overwrite."""
    if not nest.loads and nest.bytes_moved < machine.tuning.fill_caches * machine.cache_bytes:
        return False
    largest = max(nest.stores, key=nest.footprint)
    row_bytes = length * largest.dtype.itemsize
    whole_lines = row_bytes >= MIN_STREAMING_ROW_BYTES or row_bytes % (2 * CACHE_LINE) == 0
    return whole_lines and 8 * nest.footprint(largest) > nest.bytes_moved


def _rows(nest: Nest, machine: Machine) -> Rows:
    instructions = nest.body.instructions
    reductions = (number for number, each in enumerate(instructions) if each.op.is_reduction)
    states = {Reduction.of(instructions, number).dtypes for number in reductions}
    if states == {(FLOAT32,)} and nest.row_length <= SHORT_ROW:
        return Rows.NARROW if nest.row_length < 4 * machine.lanes else Rows.SHORT
    vast = nest.bytes_moved > BATCH_BYTES * math.prod(nest.extents[:-1])
    return Rows.VAST if vast else Rows.LONG


def _kept(structure: Structure) -> tuple[int, ...]:
    body = structure.body
    final = [store.value for store in body.stores if store.access in structure.in_row]
    gathered = {number for number, kind in enumerate(structure.strides) if kind is Stride.OTHER}
    return tuple(worth_keeping(body, varying(body, structure.in_row), final, gathered))
