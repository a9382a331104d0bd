"""Scans and sorts. A thread takes whole rows, and walks each from its start."""

from __future__ import annotations

import math

from aclnn.kernels.cpu.heuristics.columns import MAX_COLUMNS, lies_in_columns
from aclnn.kernels.cpu.heuristics.section import Draft, Section, nested, work_of
from aclnn.kernels.cpu.heuristics.traffic import Traffic
from aclnn.kernels.cpu.machine import Machine
from aclnn.kernels.cpu.schedule import (
    MAX_SORTED,
    Accumulate,
    Loop,
    LoopKind,
    Reduce,
    Sort,
    Tail,
    Totals,
    Write,
    X,
    Y,
)
from aclnn.kernels.ir.loops import Nest
from aclnn.kernels.rowwise import places_kept, rowwise_instruction

# A sort has room for this many words beyond those that it keeps, at the least.
MIN_SPARE_WORDS = 32
# The work of one word's way through a sorting network, in bytes moved.
WORD_WORK = 128


def schedule_scan(nest: Nest, machine: Machine) -> Section:
    scan, in_columns = (rowwise_instruction(nest),), lies_in_columns(nest)
    x = nest.parallel - in_columns
    draft = Draft(nest, machine, x, range(x))
    traffic, block = Traffic(draft), MAX_COLUMNS if in_columns else None
    prefetch = () if in_columns else traffic.prefetch_ahead(draft.extents[X])
    work = *prefetch, Accumulate(scan), Write(nest.body.stores)
    loop = Loop(X, LoopKind.VECTOR, machine.lanes, Tail.ONE_MASKED, body=work)
    if block:
        walk = Reduce(scan, Totals.DOWN, capacity=block, body=nested(draft.reduced, loop))
    else:
        walk = Reduce(scan, Totals.ALONG, body=(loop,))
    tasks = draft.tasks(nested([Y], walk), block)
    return traffic.section((tasks,), work_of(nest, traffic.gathers), block)


def schedule_sort(nest: Nest, machine: Machine) -> Section:
    draft = Draft(nest, machine, nest.parallel, range(nest.parallel))
    traffic, value, keep = Traffic(draft), rowwise_instruction(nest), places_kept(nest)
    room = min(MAX_SORTED, 1 << (keep + max(keep, MIN_SPARE_WORDS) - 1).bit_length())
    work = *traffic.prefetch_ahead(nest.row_length), Accumulate((value,))
    stores = tuple(store._replace(operands=()) for store in nest.body.stores)
    sort = Sort(
        value,
        draft.argument("keep", keep),
        draft.argument("room", room),
        body=(Loop(X, LoopKind.VECTOR, traffic.lanes(2), body=work),),
        then=(Loop(X, LoopKind.VECTOR, machine.lanes, Tail.ONE_MASKED, body=(Write(stores),)),),
    )
    # In a row of no particular order, each doubling of its length fills the tile once more.
    sorted_words = min(nest.row_length, room * int(1 + math.log2(1 + nest.row_length / room)))
    total = work_of(nest, traffic.gathers) + nest.rows * sorted_words * WORD_WORK
    return traffic.section((draft.tasks(nested([Y], sort)),), total)
