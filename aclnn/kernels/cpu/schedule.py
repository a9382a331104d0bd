"""Choosing the loops of a nest on the CPU: the vector axis, the blocks and the tasks."""

from __future__ import annotations

import math

from aclnn.kernels.cpu.machine import Machine
from aclnn.kernels.cpu.stencil_schedule import schedule_stencil
from aclnn.kernels.cpu.structure import (
    CACHE_LINE,
    TASK_WORK,
    TRANSPOSED_BLOCK,
    Section,
    Stride,
    Structure,
    Style,
    pack_parameters,
    stack_length,
    work_of,
)
from aclnn.kernels.loops import Access, Nest
from aclnn.kernels.passes import varying, worth_keeping

MAX_PANELS = 3
# A shorter row would be mostly the partial cache lines at its ends, unless it has none.
MIN_STREAMING_ROW_BYTES = 1024


def schedule(nest: Nest, machine: Machine) -> Section:
    if nest.windows and (section := schedule_stencil(nest, machine)):
        return section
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
    strides = tuple(map(Stride.of, steps))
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
    work = work_of(nest, strides)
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

    parameters, units = pack_parameters(nest, vector, block, [*outer, run], len(outer), loops)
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
        # A gather moves along the row by its indices, which no stride shows.
        loads = (each for each in nest.body.instructions if each.op == "load")
        inputs += [nest.accesses[each.payload] for each in loads if each.operands[1:]]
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
