"""Ordered scatters. Threads share the rows, and each does the points of its own in order."""

from __future__ import annotations

from aclnn.kernels.contiguity import contiguity
from aclnn.kernels.cpu.heuristics.section import TASK_WORK, Draft, Section, nested, work_of
from aclnn.kernels.cpu.heuristics.traffic import REGISTERS
from aclnn.kernels.cpu.machine import CACHE_LINE, Machine
from aclnn.kernels.cpu.schedule import Loop, LoopKind, Tail, Write, X, Y
from aclnn.kernels.ir.loops import Nest
from aclnn.kernels.scatters import moves_together

MIN_VECTOR = 4
# Of each row that a thread updates. Memory serves shorter pieces slowly.
MIN_BLOCK_BYTES = 4 * CACHE_LINE


def schedule_scatter(nest: Nest, machine: Machine, threads: int) -> Section:
    """The number of `threads` sizes the tasks, which changes no result."""
    strides = nest.stores[0].strides
    order = sorted(range(nest.parallel), key=lambda axis: -abs(strides[axis]))
    nest = nest.collapsed([*order, *range(nest.parallel, len(nest.extents))])
    x = nest.parallel - 1
    is_dense = x >= 0 and nest.stores[0].strides[x] == 1 and nest.extents[x] >= MIN_VECTOR
    if is_dense and moves_together(nest, x):
        return _in_vectors(Draft(nest, machine, x, range(x)), threads)
    return _point_by_point(Draft(nest, machine, None, range(nest.parallel)), threads)


def _in_vectors(draft: Draft, threads: int) -> Section:
    """One index moves a whole run of elements, as in an embedding's gradient."""
    nest, length, lanes = draft.nest, draft.extents[X], draft.machine.lanes
    gathers = sum(strides[X] not in (0, 1) for strides in draft.strides)
    blocks, multiple = (
        -(-threads // draft.units()),
        MIN_BLOCK_BYTES // nest.stores[0].dtype.itemsize,
    )
    block = min(length, -(-length // (blocks * multiple)) * multiple)
    write = (Write(nest.body.stores),)
    if gathers or length < REGISTERS * lanes:
        vectors = Loop(X, LoopKind.VECTOR, lanes, body=write)
    else:
        vectors = Loop(X, LoopKind.VECTOR, REGISTERS * lanes, Tail.REGISTERS, body=write)
    tasks = draft.tasks(nested([Y, *draft.reduced], vectors), block)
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
