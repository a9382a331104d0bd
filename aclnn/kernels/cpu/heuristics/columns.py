"""Reductions across rows that lie side by side. Each pass walks down a block of such columns."""

from __future__ import annotations

from collections.abc import Sequence

from attrs import evolve

from aclnn.kernels.contiguity import contiguity, moving_in_row
from aclnn.kernels.cpu.heuristics.section import STACK_BYTES, Draft, Section, nested, work_of
from aclnn.kernels.cpu.heuristics.traffic import REGISTERS, TINY_ROW, Traffic
from aclnn.kernels.cpu.machine import Machine
from aclnn.kernels.cpu.schedule import (
    Accumulate,
    Compute,
    Fill,
    Loop,
    LoopKind,
    Reduce,
    Stage,
    Statement,
    Statements,
    Tile,
    Totals,
    X,
    Y,
)
from aclnn.kernels.ir.loops import Nest, inputs_of, needed
from aclnn.kernels.ir.reductions import terms_of
from aclnn.kernels.ir.row_passes import reduction_passes, varying

MAX_COLUMNS = 1024
# How many terms a lane adds in the reduction's own dtype before they join the total.
COLUMN_BLOCK = 8
# A value that costs no more is computed again for every row.
STAGE_ABOVE_COST = 2


def lies_in_columns(nest: Nest) -> bool:
    if not nest.parallel or nest.rows_per_sum:
        return False
    last = nest.parallel - 1
    if nest.row_length <= TINY_ROW < nest.extents[last]:
        return True
    traffic = {access: nest.footprint(access) for access in nest.accesses}
    along, across = contiguity(nest, traffic, (1,))
    # Results lie side by side in every reduction, which alone is no reason to walk columns.
    inputs = moving_in_row(nest).intersection(nest.loads)
    return across > along and any(load.strides[last] == 1 for load in inputs)


def schedule_columns(nest: Nest, machine: Machine) -> Section:
    draft = Draft(nest, machine, nest.parallel - 1, range(nest.parallel - 1))
    traffic = Traffic(draft)
    columns = _Columns(traffic)
    tasks = draft.tasks(nested([Y], *columns.statements()), columns.block)
    return traffic.section((tasks,), work_of(nest, traffic.gathers), columns.block)


class _Columns:
    def __init__(self, traffic: Traffic) -> None:
        self.traffic = traffic
        self.draft = draft = traffic.draft
        self.body = body = draft.nest.body
        self.passes = reduction_passes(body)
        # Each reduction needs its total and its result, and about one value that follows from it.
        column_bytes = 32 * max(1, sum(map(len, self.passes)))
        self.block = min(MAX_COLUMNS, max(64, STACK_BYTES // column_bytes // 64 * 64))
        filled = draft.extents[X] // draft.machine.lanes
        lanes = traffic.lanes(min(filled, 2) if 0 < filled < REGISTERS else REGISTERS)
        self.loop = Loop(X, LoopKind.VECTOR, lanes)
        self.capacity = self.block + lanes
        moving = [access for access, strides in enumerate(draft.strides) if strides[X]]
        self.across = varying(body, moving, reductions=True)
        self.down = varying(body, traffic.in_row)
        self.staged: set[int] = set()

    def statements(self) -> Statements:
        statements = list[Statement]()
        for reductions in map(tuple, self.passes):
            statements += self._per_column(terms_of(self.body.instructions, reductions))
            statements += [Stage(self._tiles(reductions), Fill.KEPT), self._pass(reductions)]
        in_row = [each for each in self.body.stores if each.access in self.traffic.in_row]
        if in_row:
            statements += self._per_column(inputs_of(in_row))
            statements += nested(self.draft.reduced, self.traffic.writing(self.loop, in_row))
        if once := [each for each in self.body.stores if each not in in_row]:
            statements.append(self.traffic.writing(self.loop, once))
        return tuple(statements)

    def _tiles(self, numbers: Sequence[int]) -> tuple[Tile, ...]:
        self.staged.update(numbers)
        return tuple(Tile.dense(number, x=self.capacity) for number in numbers)

    def _per_column(self, roots: Sequence[int]) -> Statements:
        """Stages what a walk down the rows would otherwise compute again for each."""
        instructions = self.body.instructions

        def cost(number: int) -> int:
            return sum(instructions[n].op.cost for n in needed(instructions, [number], self.staged))

        walked = self.down.intersection(needed(instructions, roots, self.staged))
        wanted = {operand for number in walked for operand in instructions[number].operands}
        costly = tuple(
            n for n in sorted(wanted & self.across - self.down) if cost(n) > STAGE_ABOVE_COST
        )
        if not costly:
            return ()
        loop = evolve(self.loop, body=(Compute(costly),))
        return (Stage(self._tiles(costly), Fill.COMPUTED, body=(loop,)),)

    def _pass(self, reductions: tuple[int, ...]) -> Reduce:
        draft, (*outer, rows) = self.draft, self.draft.reduced
        prefetch: Statements = ()
        if self.traffic.past_cache:
            prefetch = self.traffic.prefetch(lambda n: COLUMN_BLOCK * draft.stride_bytes(n, rows))
        terms = nested([rows], *prefetch, Accumulate(reductions))
        loop = evolve(self.loop, body=(Reduce(reductions, Totals.REGISTERS, body=terms),))
        blocks = nested(outer, Loop(rows, LoopKind.SERIAL, COLUMN_BLOCK, body=(loop,)))
        return Reduce(reductions, Totals.COLUMNS, reductions, self.capacity, body=blocks)
