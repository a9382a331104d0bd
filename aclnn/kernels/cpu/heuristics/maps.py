"""Nests that reduce nothing."""

from __future__ import annotations

import math

from attrs import evolve

from aclnn.kernels.cpu.heuristics.section import Draft, Section, nested, work_of
from aclnn.kernels.cpu.heuristics.traffic import (
    REGISTERS,
    TINY_ROW,
    TRANSPOSED_BLOCK,
    Traffic,
    plain_loads,
    task_elements,
)
from aclnn.kernels.cpu.machine import CACHE_LINE, Machine
from aclnn.kernels.cpu.schedule import Fill, Loop, LoopKind, Statements, X, Y
from aclnn.kernels.ir.loops import Axis, Nest

MAX_TRANSPOSED = 3
# In rows, of a call that transposes: whole tiles, and whole cache lines.
TRANSPOSED_HEIGHT = 64
MAX_PERIODIC = 4
MAX_PERIODIC_BLOCK = 2048
MIN_PERIODIC_BLOCKS = 8  # so that repeating the row costs little
_WIDEST_STEP = 64  # of a vector loop, in elements


def schedule_map(nest: Nest, machine: Machine) -> Section:
    past_cache, periodic = nest.bytes_moved > machine.usable_cache_bytes, _periodic(nest)
    draft = _draft(_with_rows_joined(nest) if periodic else nest, machine, past_cache)
    traffic = Traffic(draft, periodic, sees_repeats=past_cache, measured=nest)
    work = work_of(nest, traffic.gathers)
    transposed = {access for access in traffic.strided if draft.strides[access][Y] == 1}
    if periodic:
        block = _periodic_block(nest.extents[-1])
        # A peeled loop's last register may start at the end of a block.
        stage = traffic.stage(Fill.REPEATED, MAX_PERIODIC_BLOCK + machine.lanes, x=1)
        stage = evolve(stage, period=draft.argument("period", nest.extents[-1]))
        return traffic.section((stage, draft.tasks(_rows(traffic, block), block)), work, block)
    block = TRANSPOSED_BLOCK if transposed else _block(draft, work)
    staged = sorted(transposed.intersection(plain_loads(nest).values()))[:MAX_TRANSPOSED]
    if not staged or draft.extents[Y] < machine.lanes:
        return traffic.section((draft.tasks(_rows(traffic, block), block),), work, block)
    traffic = Traffic(draft, staged, sees_repeats=past_cache)
    rows = nested([Y], traffic.writing(_vector_loop(traffic), nest.body.stores))
    tasks = draft.tasks(traffic.transposing(block, rows), block)
    return traffic.section((tasks,), work, block, TRANSPOSED_HEIGHT)


def _draft(nest: Nest, machine: Machine, past_cache: bool) -> Draft:
    axes = list(range(len(nest.extents)))
    if len(axes) > 1 and nest.extents[-1] <= TINY_ROW < nest.extents[-2]:
        axes[-2:] = axes[-1], axes[-2]
    x = axes.pop() if axes else None
    if past_cache and x is not None and len(axes) > 1:
        axes = _in_reading_order(nest, axes, x)
    return Draft(nest, machine, x, axes)


def _vector_loop(traffic: Traffic) -> Loop:
    instructions, machine = traffic.draft.nest.body.instructions, traffic.draft.machine
    only_bytes = all(each.dtype.itemsize == 1 for each in instructions)
    registers = 2 * REGISTERS if only_bytes and not machine.has_avx512 else REGISTERS
    return Loop(X, LoopKind.VECTOR, traffic.lanes(registers))


def _rows(traffic: Traffic, block: int) -> Statements:
    stores, prefetch = traffic.draft.nest.body.stores, traffic.prefetch_ahead(block)
    return nested([Y], traffic.writing(_vector_loop(traffic), stores, prefetch, may_align=True))


def _block(draft: Draft, work: int) -> int:
    """Whole rows where there are enough of them, since blocks are walked down the rows."""
    length, elements = draft.extents[X], task_elements(draft.nest, work)
    if draft.units() >= 16 and length <= 16 * elements:
        return length
    return min(length, -(-elements // _WIDEST_STEP) * _WIDEST_STEP)


def _in_reading_order(nest: Nest, axes: list[int], x: int) -> list[int]:
    """Where rows change places, it is the stores that jump: nothing waits for a store."""
    strided = any(each.strides[x] not in (0, 1) for each in nest.accesses)
    if strided or nest.is_irregular or nest.rows_per_sum or not nest.loads:
        return axes
    source = max(nest.loads, key=nest.footprint)
    order = sorted(axes, key=lambda axis: -abs(source.strides[axis]))
    row_bytes = nest.extents[x] * min(each.dtype.itemsize for each in nest.stores)
    reads_once = all(source.strides[axis] for axis in axes)
    long_runs = row_bytes >= 2 * CACHE_LINE and nest.extents[order[-1]] > TINY_ROW
    return order if reads_once and long_runs else axes


def _periodic(nest: Nest) -> set[int]:
    """The broadcast rows beside short rows, such as a mean for each colour beside pixels.

    The rows are then walked as one, and each of these is read from a tile that repeats it.
    """
    if nest.is_irregular or len(nest.extents) < 2:
        return set()
    rows, period = nest.extents[-2:]
    if (
        period >= _WIDEST_STEP
        or not 0 < _periodic_block(period) * MIN_PERIODIC_BLOCKS <= rows * period
    ):
        return set()
    apart = {
        n for n, each in enumerate(nest.accesses) if each.strides[-2] != each.strides[-1] * period
    }
    repeating = {n for n in plain_loads(nest).values() if not any(nest.accesses[n].strides[:-1])}
    return apart if len(apart) <= MAX_PERIODIC and apart <= repeating else set()


def _periodic_block(period: int) -> int:
    """Whole periods and whole steps, or 0 if there is no such length."""
    both = math.lcm(period, _WIDEST_STEP)
    return MAX_PERIODIC_BLOCK // both * both


def _with_rows_joined(nest: Nest) -> Nest:
    *outer, rows, period = nest.extents
    axes = [Axis(extent, axis, 1) for axis, extent in enumerate(outer)]
    return nest.with_axes([*axes, Axis(rows * period, len(outer) + 1, 1)], 0)
