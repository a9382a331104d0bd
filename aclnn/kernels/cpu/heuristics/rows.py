"""Reductions along contiguous rows. Each pass sweeps a row, which is then in the cache."""

from __future__ import annotations

import math
from collections.abc import Sequence

from attrs import evolve

from aclnn.dtypes import FLOAT32
from aclnn.kernels.cpu.heuristics.section import STACK_BYTES, Draft, Section, nested, work_of
from aclnn.kernels.cpu.heuristics.traffic import REGISTERS, TRANSPOSED_BLOCK, Traffic, plain_loads
from aclnn.kernels.cpu.machine import CACHE_LINE, Machine
from aclnn.kernels.cpu.schedule import (
    Accumulate,
    Argument,
    Clear,
    Compute,
    Fill,
    Loop,
    LoopKind,
    PartialSums,
    Reduce,
    Stage,
    Statement,
    Statements,
    Tail,
    Tile,
    Totals,
    Write,
    X,
    Y,
)
from aclnn.kernels.ir.loops import Access, Nest, inputs_of, needed
from aclnn.kernels.ir.reductions import Reduction, terms_of
from aclnn.kernels.ir.row_passes import passes_before, reduction_passes, varying, worth_keeping
from aclnn.opcodes import Opcode

# How many terms a lane adds in the reduction's own dtype before they join the total.
ROW_BLOCK = 16
# How many rows take each pass together, where there are three passes or more.
MAX_BATCH = 8
# A batch of rows stays in the first level of the cache, beside the next one. So its kept values
# also fit in their tiles.
BATCH_BYTES = STACK_BYTES // 4
# Longer rows gain a little in the cache from being folded together, and lose past it. The limit is
# the same for both, so that a row's bits do not depend on the number of rows.
SHORT_ROW = 128
# The tile of a transposed load holds whole rows.
MAX_TRANSPOSED_ROW = 4096
# In rows, of a call that transposes: whole tiles, and whole cache lines.
TRANSPOSED_HEIGHT = 32


def transposes(nest: Nest, machine: Machine) -> bool:
    """Whether to write whole rows from a tile of one transposed input."""
    if nest.reduced != 1 or not nest.parallel or nest.rows_per_sum or nest.is_irregular:
        return False
    loads = [load for load in nest.loads if _is_transposed(load)]
    return (
        len(loads) == 1
        and loads[0].dtype.itemsize <= 4
        and TRANSPOSED_BLOCK // 2 <= nest.row_length <= MAX_TRANSPOSED_ROW
        and nest.extents[-2] >= machine.lanes
        and max(nest.stores, key=nest.footprint).strides[-1] == 1
    )


def _is_transposed(access: Access) -> bool:
    """Whether neighbours in memory belong to neighbouring rows."""
    return access.strides[-1] not in (0, 1) and access.strides[-2] == 1


def schedule_rows(nest: Nest, machine: Machine) -> Section:
    draft = Draft(nest, machine, len(nest.extents) - 1, range(nest.parallel))
    loads = plain_loads(nest).values() if transposes(nest, machine) else ()
    staged = [access for access in loads if _is_transposed(nest.accesses[access])]
    traffic = Traffic(draft, staged, sees_repeats=True)
    rows = _Rows(traffic)
    # Long rows are padded, or they would all fall into the same sets of the cache.
    tasks = draft.tasks(traffic.transposing(MAX_TRANSPOSED_ROW + CACHE_LINE, rows.statements()))
    work, height = work_of(nest, traffic.gathers), TRANSPOSED_HEIGHT if staged else 1
    return traffic.section((*rows.partial_sums(), tasks), work, height=height)


class _Rows:
    def __init__(self, traffic: Traffic) -> None:
        self.traffic = traffic
        self.draft = draft = traffic.draft
        self.body = body = draft.nest.body
        machine, length = draft.machine, draft.extents[X]
        self.passes = reduction_passes(body)
        self.in_row = [each for each in body.stores if each.access in traffic.in_row]
        self.sweeps = max(1, len(self.passes) + bool(self.in_row))
        self.varying = varying(body, traffic.in_row)
        self.kept, self.capacity = self._worth_keeping()
        # In a short row, folding its register would be most of the work. So rows fold together.
        states = {Reduction.of(body.instructions, n).dtypes for each in self.passes for n in each}
        self.is_short = not draft.reduced and states == {(FLOAT32,)} and length <= SHORT_ROW
        if self.is_short and length < REGISTERS * machine.lanes:
            self.loop = Loop(X, LoopKind.VECTOR, machine.lanes, Tail.ONE_MASKED)
        else:
            # A short row is all tail, in every pass, and only AVX-512 masks for nothing.
            tail = Tail.MASKED if machine.has_avx512 or traffic.gathers else Tail.REGISTERS
            self.loop = Loop(X, LoopKind.VECTOR, traffic.lanes(), tail)
        self.pitch = -(-length // machine.lanes) * machine.lanes
        # A pass ends in a long chain of dependent instructions, for which the same row's next sweep
        # would wait. With only one such chain, it is better to keep loads and stores side by side.
        self.max_batch = machine.lanes if self.is_short else MAX_BATCH if self.sweeps > 2 else 1
        row_bytes = self.pitch * self._element_bytes() * (draft.nest.row_length // length)
        self.batch = max(1, min(self.max_batch, BATCH_BYTES // row_bytes))

    def _worth_keeping(self) -> tuple[list[int], int]:
        """What one pass leaves for a later one, and how many elements each tile holds."""
        if self.draft.reduced or self.sweeps == 1:
            return [], 0
        final = [store.value for store in self.in_row]
        kept = worth_keeping(self.body, self.varying, final, self.traffic.strided)
        element_bytes = sum(self.body.instructions[number].dtype.itemsize for number in kept)
        capacity = STACK_BYTES // max(1, element_bytes) // 64 * 64
        return (kept, capacity) if self.draft.extents[X] <= capacity else ([], 0)

    def _element_bytes(self) -> int:
        """What one element of a row takes in the cache."""
        instructions, draft = self.body.instructions, self.draft
        touched = {each.payload for each in instructions if each.op is Opcode.LOAD}
        touched = touched.union(each.access for each in self.in_row) - self.traffic.repeated
        dtypes = [draft.nest.accesses[n].dtype for n in touched if draft.strides[n][X]]
        dtypes += [instructions[number].dtype for number in self.kept]
        return max(1, sum(each.itemsize for each in dtypes))

    def partial_sums(self) -> Statements:
        nest, draft = self.draft.nest, self.draft
        stores = tuple(store for store in self.body.stores if store.is_partial_sum)
        if not stores:
            return ()
        rows = draft.argument("rows_per_sum", nest.rows_per_sum)
        pitch = draft.argument("sum_pitch", nest.row_length)
        clear = nested(draft.reduced, evolve(self.loop, body=(Clear(stores),)))
        return (PartialSums(stores, rows, pitch, body=clear),)

    def statements(self) -> Statements:
        """The loop over a run of rows."""
        sweeps = range(len(self.passes))
        if self.max_batch == 1:
            passes = (self._pass(sweep, ()) for sweep in sweeps)
            return nested([Y], *self._stage([], (X, 1)), *passes, *self._writes())
        # Several rows take each sweep together, and what a pass finds waits in a tile.
        results, body = list[int](), list[Statement]()
        for sweep in sweeps:
            found = self._results_of(sweep, results)
            results += found
            reduce = self._pass(sweep, found)
            if self.is_short:
                body.append(reduce)
            elif sweep < self.sweeps - 1:
                body += nested([Y], reduce)
            else:
                body += nested([Y], reduce, *self._writes())
        if self.is_short or self.in_row:
            body += nested([Y], *self._writes())
        stage = self._stage(results, (Y, self.draft.argument("pitch", self.pitch)), (X, 1))
        batch = self.draft.argument("batch", self.batch)
        return (Loop(Y, LoopKind.SERIAL, batch, body=(*stage, *body)),)

    def _stage(self, results: Sequence[int], *strides: tuple[str, int | Argument]) -> Statements:
        tiles = [Tile(n, strides, self.capacity + self.traffic.lanes()) for n in self.kept]
        tiles += [Tile.dense(number, y=self.max_batch) for number in results]
        return (Stage(tuple(tiles), Fill.KEPT),) if tiles else ()

    def _results_of(self, sweep: int, earlier: Sequence[int]) -> tuple[int, ...]:
        """What that pass makes known of a whole row, for later ones to use."""
        instructions, reductions = self.body.instructions, self.passes[sweep]
        ready = {n for n, count in enumerate(passes_before(self.body)) if count == sweep + 1}
        ready -= self.varying
        others = (each for number, each in enumerate(instructions) if number not in ready)
        used = {n for each in others for n in each.operands}.union(inputs_of(self.body.stores))
        if not self.is_short:
            return tuple(sorted(ready & used)) if sweep < self.sweeps - 1 else ()
        # What needs a row's own address is left to the sweep that wants it.
        known = {*earlier, *reductions}
        return tuple(
            number
            for number in sorted((ready & used).union(reductions))
            if not any(instructions[n].op.has_access for n in needed(instructions, [number], known))
        )

    def _pass(self, sweep: int, results: tuple[int, ...]) -> Reduce:
        instructions, reductions = self.body.instructions, tuple(self.passes[sweep])
        earlier = needed(instructions, [n for each in self.passes[:sweep] for n in each])
        computed = needed(instructions, terms_of(instructions, reductions), earlier)
        accumulate = Accumulate(reductions, tuple(n for n in self.kept if n in computed))
        loop = evolve(self.loop, body=(*self._prefetch(sweep), accumulate))
        block = Reduce(reductions, Totals.REGISTERS, body=(loop,))
        if self.is_short:
            return Reduce(reductions, Totals.BATCH, results, body=nested([Y], block))
        blocks = Loop(X, LoopKind.SERIAL, ROW_BLOCK * self.traffic.lanes(), body=(block,))
        return Reduce(reductions, Totals.ROW, results, body=nested(self.draft.reduced, blocks))

    def _writes(self) -> Statements:
        once = tuple(each for each in self.body.stores if each not in self.in_row)
        if not self.in_row:
            return (Write(once),)
        may_align, prefetch = (
            not (self.is_short or self.traffic.staged),
            self._prefetch(len(self.passes)),
        )
        loop = self.traffic.writing(
            self.loop, self.in_row, prefetch, may_align=may_align, kept=self.kept
        )
        in_row = nested(self.draft.reduced, loop)
        # The others are computed before anything is written, since an output may be an input.
        return (Compute(tuple(inputs_of(once))), *in_row, Write(once)) if once else in_row

    def _sums_one_stream(self) -> bool:
        """Whether it only adds up what it loads, from rows that lie end to end."""
        draft, instructions = self.draft, self.body.instructions
        totals = [instructions[number] for each in self.passes for number in each]
        only_sums = all(
            each.op is Opcode.REDUCE_SUM and instructions[each.operands[0]].op is Opcode.LOAD
            for each in totals
        )
        return only_sums and all(
            draft.stride_bytes(access, Y) == draft.extents[X] * draft.stride_bytes(access, X)
            for access in self.traffic.fresh
        )

    def _prefetch(self, sweep: int) -> Statements:
        """The first sweep waits for memory. The second keeps it busy with the next batch."""
        draft, traffic, nest = self.draft, self.traffic, self.draft.nest
        if draft.reduced or sweep != min(1, self.sweeps - 1):
            return ()
        if self.sweeps == 1:
            is_unaided = not draft.machine.tuning.prefetches_sums and self._sums_one_stream()
            return () if is_unaided else traffic.prefetch_ahead(draft.extents[X])
        is_vast = nest.bytes_moved > BATCH_BYTES * math.prod(nest.extents[:-1])
        if is_vast and not (self.is_short or traffic.past_cache):
            return ()  # it would only evict this row
        return traffic.prefetch(lambda access: self.batch * draft.stride_bytes(access, Y))
