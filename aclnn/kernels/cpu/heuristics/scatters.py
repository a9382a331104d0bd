"""Ordered scatters. Threads share the rows, and each does the points of its own in order."""

from __future__ import annotations

from aclnn.kernels.contiguity import contiguity
from aclnn.kernels.cpu.heuristics.section import (
    MIN_PARALLEL_WORK,
    TASK_WORK,
    Draft,
    Section,
    nested,
    work_of,
)
from aclnn.kernels.cpu.heuristics.traffic import REGISTERS
from aclnn.kernels.cpu.machine import CACHE_LINE, Machine
from aclnn.kernels.cpu.schedule import Loop, LoopKind, Tail, Where, Write, X, Y
from aclnn.kernels.ir.loops import Nest
from aclnn.kernels.scatters import in_storing_order, moves_together, with_owners_by_range

MIN_VECTOR = 4
# Threads divide a run only into pieces this long. Each one's prefetcher reads on into the next.
BLOCK_BYTES = 16 << 10
# Every owner tests every index, which must cost little beside its share of the runs.
BYTES_PER_OWNER = 2 * CACHE_LINE


def schedule_scatter(nest: Nest, machine: Machine, threads: int) -> Section:
    """The number of `threads` sizes the tasks, which changes no result."""
    nest = in_storing_order(nest)
    x = nest.parallel - 1
    is_dense = x >= 0 and nest.stores[0].strides[x] == 1 and nest.extents[x] >= MIN_VECTOR
    if is_dense and moves_together(nest, x):
        run_bytes = nest.extents[x] * nest.stores[0].dtype.itemsize
        tasks = nest.rows // nest.extents[x] * -(-run_bytes // BLOCK_BYTES)
        owners = min(threads // tasks, run_bytes // BYTES_PER_OWNER, nest.row_length)
        if owners > 1 and work_of(nest) >= MIN_PARALLEL_WORK:
            nest, x = with_owners_by_range(nest, owners), x + 1
        return _in_vectors(Draft(nest, machine, x, range(x)))
    return _point_by_point(Draft(nest, machine, None, range(nest.parallel)), threads)


def _in_vectors(draft: Draft) -> Section:
    """One index moves a whole run of elements, as in an embedding's gradient."""
    nest, length, lanes = draft.nest, draft.extents[X], draft.machine.lanes
    gathers = sum(strides[X] not in (0, 1) for strides in draft.strides)
    block = min(length, BLOCK_BYTES // nest.stores[0].dtype.itemsize)
    write = (Write(nest.body.stores),)
    if gathers or length < REGISTERS * lanes:
        vectors = Loop(X, LoopKind.VECTOR, lanes, body=write)
    else:
        vectors = Loop(X, LoopKind.VECTOR, REGISTERS * lanes, Tail.REGISTERS, body=write)
    (store,) = nest.body.stores
    points = nested([Y, *draft.reduced], Where(store.operands[0], body=(vectors,)))
    tasks = draft.tasks(points, block)
    return _section(draft, tasks, draft.units(block), work_of(nest, gathers))


def _point_by_point(draft: Draft, threads: int) -> Section:
    nest, write = draft.nest, Write(draft.nest.body.stores)
    work, axes, run = work_of(nest, gathers=2), [Y, *draft.reduced], 1
    if nest.reduced:
        along, across = contiguity(nest, {each: nest.footprint(each) for each in nest.loads}, (1,))
        if across > along and draft.extents[Y] >= MIN_VECTOR:
            # Neighbouring rows share cache lines, so a task takes many, and they take turns.
            axes, line = [*draft.reduced, Y], CACHE_LINE // nest.stores[0].dtype.itemsize
            run = min(draft.extents[Y], -(-draft.units() // (threads * line)) * line)
    return _section(draft, draft.tasks(nested(axes, write)), draft.units(), work, run)


def _section(draft: Draft, tasks: Loop, units: int, work: int, run: int = 1) -> Section:
    def step(access: int, axis: str) -> int | None:
        stride = draft.strides[access][axis]
        return stride if stride == 0 or (axis == X and stride == 1) else None

    return draft.section((tasks,), step, units, max(run, TASK_WORK * units // work), work)
