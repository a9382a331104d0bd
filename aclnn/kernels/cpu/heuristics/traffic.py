"""How maps, rows and columns go through memory: what to rely on, prefetch, align and stream."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence

from attrs import evolve

from aclnn.kernels.cpu.heuristics.section import TASK_WORK, Draft, Section
from aclnn.kernels.cpu.machine import CACHE_LINE
from aclnn.kernels.cpu.schedule import (
    MIN_PEELED_BYTES,
    Fill,
    Loop,
    LoopKind,
    Peel,
    Prefetch,
    Stage,
    Statement,
    Statements,
    Tail,
    Tile,
    Write,
    X,
    Y,
)
from aclnn.kernels.ir.loops import Nest, Store, needed
from aclnn.kernels.ir.row_passes import varying
from aclnn.opcodes import Opcode

# How far ahead to prefetch past the cache. The processor's own prefetcher stops at each page's end.
AHEAD_BYTES = 4096
MAX_SHORT_ROW_BYTES = 2 * AHEAD_BYTES
# Up to this length, gathering across rows beats a mostly empty vector for each.
TINY_ROW = 4
# Several at a time hide latency, and fill a whole one with 16-bit floats.
REGISTERS = 4
# Walking down a block of this many columns uses up each cache line that a transposed access loads.
TRANSPOSED_BLOCK = 128


def plain_loads(nest: Nest) -> dict[int, int]:
    """The access of each load that has no guard."""
    return {
        number: access
        for number, (op, _, operands, access) in enumerate(nest.body.instructions)
        if op is Opcode.LOAD and not operands
    }


def task_elements(nest: Nest, work: int) -> int:
    return max(1, TASK_WORK * math.prod(nest.extents) // work)


class Traffic:
    def __init__(
        self,
        draft: Draft,
        staged: Collection[int] = (),
        *,
        sees_repeats: bool = False,
        measured: Nest | None = None,
    ) -> None:
        """`staged` are the accesses that are read from tiles.

        With `sees_repeats`, the code relies on which loads are the same for the next row.
        Footprints are those of `measured`, if the draft's nest overstates them.
        """
        self.draft = draft
        self.staged = staged
        nest, machine, strides = draft.nest, draft.machine, draft.strides
        self._measured = measured or nest
        self._plain = set(plain_loads(nest).values())
        self._plain_stores = {each.access for each in nest.body.stores if not each.operands}
        self.past_cache = self._measured.bytes_moved > machine.usable_cache_bytes
        self.in_row = {
            n for n, each in enumerate(nest.accesses) if any(each.strides[nest.parallel :])
        }
        self.strided = {n for n, each in enumerate(strides) if each[X] not in (0, 1)} - {*staged}
        self.repeated = set[int]()
        if sees_repeats and draft.has_rows:
            self.repeated = {n for n in self._plain if not strides[n][Y]}
        # How many accesses go lane by lane.
        self.gathers = sum(self.step(access, X) is None for access in self.strided)
        loads = [each for each in nest.body.instructions if each.op is Opcode.LOAD]
        stale = {*staged, *self.repeated, *(each.payload for each in loads if each.operands[1:])}
        accesses = dict.fromkeys(each.payload for each in loads)
        # The contiguous loads that bring in new data.
        self.fresh = tuple(n for n in accesses if strides[n][X] == 1 and n not in stale)

    def step(self, access: int, axis: str) -> int | None:
        if axis == X:
            stride = self.draft.strides[access][X]
            is_known = stride in (0, 1) or (stride in (-1, 2) and access in self._plain)
            is_known |= stride == -1 and access in self._plain_stores
            return stride if is_known and access not in self.staged else None
        if axis == Y:
            return 0 if access in self.repeated else None
        return 0 if axis in self.draft.reduced and access not in self.in_row else None

    def lanes(self, registers: int = REGISTERS) -> int:
        """Of a vector loop."""
        return self.draft.machine.lanes * (1 if self.gathers else registers)

    def stage(self, fill: Fill, size: int, **steps: int) -> Stage:
        """A tile for each staged load."""
        loads = (n for n, access in plain_loads(self.draft.nest).items() if access in self.staged)
        return Stage(tuple(Tile(number, tuple(steps.items()), size) for number in loads), fill)

    def transposing(self, pitch: int, body: Statements) -> Statements:
        """Around a loop over rows, whose staged loads lie side by side."""
        if not self.staged:
            return body
        lanes = self.draft.machine.lanes
        stage = self.stage(Fill.TRANSPOSED, lanes * pitch, y=pitch, x=1)
        return (Loop(Y, LoopKind.SERIAL, lanes, body=(stage, *body)),)

    def prefetch(self, distance: Callable[[int], int]) -> Statements:
        """That many bytes ahead of each fresh load."""
        distances = tuple((n, self.draft.argument(f"ahead{n}", distance(n))) for n in self.fresh)
        # Lines from memory would otherwise hold the first level's few buffers while they travel.
        return (Prefetch(distances, 2 if self.past_cache else 1),) if distances else ()

    def prefetch_ahead(self, length: int) -> Statements:
        """For a kernel that passes once: further along a long row, or some short rows on."""
        if not (self.past_cache and self.fresh):
            return ()
        row_bytes = length * max(self.draft.stride_bytes(access, X) for access in self.fresh)
        if row_bytes > MAX_SHORT_ROW_BYTES:
            return self.prefetch(lambda access: AHEAD_BYTES)
        rows = -(-AHEAD_BYTES // row_bytes)
        return self.prefetch(lambda access: rows * self.draft.stride_bytes(access, Y))

    def writing(
        self,
        loop: Loop,
        stores: Sequence[Store],
        before: Statements = (),
        *,
        may_align: bool = False,
        kept: Collection[int] = (),
    ) -> Loop:
        """A vector loop like `loop`, which writes those stores after the statements `before`."""
        body: tuple[Statement, ...] = (*before, Write(tuple(stores)))
        streams = tuple(
            store.access
            for store in (stores if self._streams() else ())
            if self.draft.strides[store.access][X] == 1
            and not (store.is_partial_sum or store.operands)
        )
        if streams:
            peel = Peel(streams[0], streams, self.fresh)
            return Loop(X, LoopKind.VECTOR, loop.block, Tail.MASKED, peel, body=body)
        aligns = may_align and self._gains_by_alignment(stores[0], kept)
        return evolve(loop, peel=Peel(stores[0].access) if aligns else None, body=body)

    def _streams(self) -> bool:
        """Past the cache, an ordinary store first reads the line that it is about to overwrite."""
        nest, machine = self._measured, self.draft.machine
        if not (self.past_cache and machine.is_x86):
            return False
        if not nest.loads and nest.bytes_moved < machine.tuning.fill_caches * machine.cache_bytes:
            return False
        largest = max(nest.stores, key=nest.footprint)
        row_bytes = self.draft.extents[X] * largest.dtype.itemsize
        whole_lines = row_bytes >= MIN_PEELED_BYTES or row_bytes % (2 * CACHE_LINE) == 0
        return whole_lines and 8 * nest.footprint(largest) > nest.bytes_moved

    def _gains_by_alignment(self, store: Store, kept: Collection[int]) -> bool:
        """Each of AVX-512's misaligned stores touches two lines, which a cheap loop notices."""
        body, strides = self.draft.nest.body, self.draft.strides
        if not self.draft.machine.has_avx512 or self.gathers or strides[store.access][X] != 1:
            return False
        moving = varying(body, [access for access, each in enumerate(strides) if each[X]])
        hoisted = set(range(len(body.instructions))) - moving
        left = needed(body.instructions, [store.value], {*kept, *hoisted})
        is_costly = any(body.instructions[number].op.is_transcendental for number in left)
        return body.instructions[store.value].dtype.itemsize >= 4 and not is_costly

    def section(
        self, statements: Statements, work: int, block: int | None = None, height: int = 1
    ) -> Section:
        """Each call takes a multiple of `height` units."""
        nest, units = self.draft.nest, self.draft.units(block)
        per_call = max(1, task_elements(nest, work) * units // math.prod(nest.extents))
        per_call = -(-(nest.rows_per_sum or per_call) // height) * height
        return self.draft.section(statements, self.step, units, per_call, work)
