"""Small windows: vectors run across outputs, and the taps are unrolled.

The interior has no tests, and the borders select. Both load whole vectors, so the few rows that
would reach outside a tensor take guarded loads instead. A row's last vector overlaps the one
before, so only a row shorter than one is masked. Where windows overlap, a strip of rows goes
together, and loads what they have in common once.
"""

from __future__ import annotations

import math

from attrs import evolve

from aclnn.dtypes import BOOL, INT8, INT16, INT32, INT64
from aclnn.kernels.cpu.heuristics.borders import (
    MAX_SHUFFLED_STEP,
    border_tests,
    certain_taps,
    inside_borders,
    inside_tensor,
)
from aclnn.kernels.cpu.heuristics.section import (
    STACK_BYTES,
    TASK_WORK,
    Draft,
    Section,
    nested,
    work_of,
)
from aclnn.kernels.cpu.heuristics.traffic import AHEAD_BYTES
from aclnn.kernels.cpu.machine import CACHE_LINE, Machine
from aclnn.kernels.cpu.schedule import (
    Accumulate,
    Bound,
    Branch,
    Compute,
    Fill,
    Loop,
    LoopKind,
    Prefetch,
    Reduce,
    Stage,
    Statement,
    Statements,
    Strip,
    Tail,
    Tile,
    Totals,
    Window,
    Write,
    X,
    Y,
)
from aclnn.kernels.ir.loops import POSITION, Axis, Nest, needed
from aclnn.kernels.ir.row_passes import reduction_passes, varying
from aclnn.kernels.unrolling import unroll_axis
from aclnn.kernels.windows import MAX_TAPS, can_unroll, is_walked_once
from aclnn.opcodes import Opcode

# Of the unrolled instructions, which compile time follows.
MAX_UNROLLED_COST = 1200
MIN_LENGTH = 4
# Half of a first-level cache.
STAGE_BYTES = 16 << 10
MAX_STAGED = 2
MIN_BLOCK = 128
MAX_BLOCK = 4096
# With two registers each, more rows would spill their sums.
STRIP_ROWS = 4
# A smaller window has too little to share.
MIN_STRIP_TAPS = 6
# In rows. A band's lines are still in the cache when the rows between them are written.
MAX_BAND = 64
_MASKS = {dtype.itemsize: dtype for dtype in (INT8, INT16, INT32, INT64)}


def schedule_windows(nest: Nest, machine: Machine) -> Section | None:
    """None for a nest that is better scheduled as any other."""
    largest = max(nest.stores, key=nest.footprint)
    order = sorted(range(nest.parallel), key=lambda axis: -abs(largest.strides[axis]))
    nest = nest.collapsed([*order, *range(nest.parallel, len(nest.extents))])
    if not _can_unroll(nest):
        return None
    phases = _phases(nest)
    if phases > 1:
        nest = unroll_axis(nest, nest.parallel - 1)
    nest = _in_bands(nest)
    long_axes = _long_axes(nest)
    x = long_axes[-1] if long_axes else nest.parallel - 1
    parallel = [axis for axis in range(nest.parallel) if axis != x]
    if long_axes[:-1]:
        parallel.sort(key=lambda axis: axis == long_axes[-2])
    section = _Windows(Draft(nest, machine, x, parallel), phases).section()
    return section._replace(rewritten=nest) if phases > 1 else section


class _Windows:
    def __init__(self, draft: Draft, phases: int) -> None:
        self.draft = draft
        self.phases = phases
        self.nest = nest = draft.nest
        self.instructions = instructions = nest.body.instructions
        self.steps = [strides[X] for strides in draft.strides]
        self.running = {access for access, strides in enumerate(draft.strides) if strides[Y]}
        self.past_cache = nest.bytes_moved > draft.machine.usable_cache_bytes
        self.reductions = tuple(n for n, each in enumerate(instructions) if each.op.is_reduction)
        self.tests = border_tests(nest)
        self.shift = self._shift()
        self.lanes = self._lanes()
        self.is_partial = self.lanes > draft.extents[X]
        self.loop = Loop(
            X, LoopKind.VECTOR, self.lanes, Tail.ONLY if self.is_partial else Tail.OVERLAPPING
        )
        # The loads whose whole vectors may reach outside their tensor.
        self.risky = [
            access
            for access in sorted({each.payload for each in instructions if each.op is Opcode.LOAD})
            if nest.accesses[access].span
            or (
                self.steps[access]
                if self.is_partial
                else 1 < self.steps[access] <= MAX_SHUFFLED_STEP
            )
        ]

    def section(self) -> Section:
        draft, length, rows = self.draft, self.draft.extents[X], self.draft.extents[Y]
        gathered, masks = self._gathered(), self._masks()
        stage_bytes = self.nest.row_length * sum(
            self.instructions[n].dtype.itemsize for n in gathered
        )
        stage_bytes += sum(4 * math.prod(self._taps_of(test).values()) for test in masks)
        if stage_bytes * MIN_BLOCK > STACK_BYTES:
            gathered, masks, stage_bytes = [], [], 0
        longest = (
            max(MIN_BLOCK, STAGE_BYTES // stage_bytes // 64 * 64) if stage_bytes else MAX_BLOCK
        )
        block = _block(length, longest, self.lanes) if length > self.lanes else length
        body = (*self._stage([*gathered, *masks], longest), self._strips(block))
        # Moving to another block means gathering its values again.
        tasks = draft.tasks(body, block, x_first=bool(gathered))
        units, work = draft.units(block), work_of(self.nest)
        per_call = max(1, TASK_WORK * units // work)
        if self.shift:
            # A call's last rows may fill no strip, so short runs are not divided.
            per_call += -per_call % (rows if rows <= 8 * max(per_call, STRIP_ROWS) else STRIP_ROWS)
        return draft.section((tasks,), self._step, units, per_call, work, self._window())

    def _step(self, access: int, axis: str) -> int | None:
        stride = self.draft.strides[access][axis]
        if axis == X:
            return stride if 0 <= stride <= MAX_SHUFFLED_STEP else None
        if axis == Y:
            # A risky load counts as moving, so that it waits until its row is known to be safe.
            return None if stride or access in self.risky else 0
        return stride if axis in self.draft.reduced and abs(stride) <= 1 else None

    def _shift(self) -> tuple[str, int] | None:
        """The axis and the taps by which a window on the largest input slides to the next row."""
        draft, nest = self.draft, self.nest
        positions = (n for n, each in enumerate(nest.accesses) if each.buffer == POSITION)
        slanted = any(self.steps[access] and access in self.running for access in positions)
        small = draft.extents[Y] < STRIP_ROWS or nest.row_length < MIN_STRIP_TAPS
        if slanted or small or not nest.loads:
            return None
        strides = self._largest_input()
        # A strip reads memory out of order. Past the cache, only the closest windows repay that.
        limit = 2 if self.past_cache else MAX_TAPS
        for axis in (n for n in draft.reduced if strides[n] and strides[Y] % strides[n] == 0):
            if 0 < abs(taps := strides[Y] // strides[axis]) < min(draft.extents[axis], limit):
                return axis, taps
        return None

    def _largest_input(self) -> dict[str, int]:
        nest = self.nest
        return self.draft.strides[nest.accesses.index(max(nest.loads, key=nest.footprint))]

    def _lanes(self) -> int:
        length, register = self.draft.extents[X], self.draft.machine.lanes
        moving = [(n, each.buffer) for n, each in enumerate(self.nest.accesses) if self.steps[n]]
        lanes = min(register, 1 << (length - 1).bit_length())
        # A vector that overhangs its row needs a next row to read from.
        rowless = any(buffer != POSITION and n not in self.running for n, buffer in moving)
        if lanes > length and (self.phases > 1 or rowless):
            lanes //= 2
        # Few vectors of a row may be borders, and a wider one would make more of it so.
        bordered = any(buffer == POSITION for _, buffer in moving)
        widest = register * (2 if bordered or self.shift else 4)
        while lanes < widest and (length >= 8 * lanes or length % (2 * lanes) == 0):
            lanes *= 2
        return lanes

    def _gathered(self) -> list[int]:
        """What is costly to gather and the same for every row, as a filter is for channels-last."""
        instructions, body, accesses = self.instructions, self.nest.body, self.nest.accesses
        fixed = {n for n, each in enumerate(accesses) if each.buffer != POSITION and not each.span}
        fixed -= self.running
        changing = varying(body, set(range(len(accesses))) - fixed, reductions=True)
        gathered = varying(body, {n for n in fixed if self.steps[n] not in (0, 1)}) - changing
        used = {operand for number in changing for operand in instructions[number].operands}
        return sorted(n for n in gathered & used if instructions[n].dtype.is_float)[:MAX_STAGED]

    def _masks(self) -> list[int]:
        """The tests whose results are the same in each row."""
        return [test for test, n in self.tests.items() if self.steps[n] and n not in self.running]

    def _taps_of(self, number: int) -> dict[str, int]:
        """The reduced axes along which a value changes, with their extents."""
        sources = (self.instructions[each] for each in needed(self.instructions, [number]))
        strides = [self.draft.strides[each.payload] for each in sources if each.op.has_access]
        axes = (axis for axis in self.draft.reduced if any(each[axis] for each in strides))
        return {axis: self.draft.extents[axis] for axis in axes}

    def _stage(self, numbers: list[int], length: int) -> Statements:
        taps = {number: self._taps_of(number) for number in numbers}
        # With a power of two, the taps would all compete for a few sets of the cache.
        tiles = tuple(Tile.dense(n, **taps[n], x=length + CACHE_LINE // 4) for n in numbers)
        loops = tuple(evolve(self.loop, body=nested([*taps[n]], Compute((n,)))) for n in numbers)
        return (Stage(tiles, Fill.CACHED, body=loops),) if numbers else ()

    def _strips(self, block: int) -> Loop:
        draft, lanes = self.draft, self.lanes
        safe = tuple(inside_tensor(draft, access, max(block, lanes)) for access in self.risky)
        tests = [inside_borders(draft, test, min(lanes, draft.extents[X])) for test in self.tests]
        across = tuple(each for each in tests if self.steps[each.access])
        down = tuple(each for each in tests if each not in across)
        prefetch, write = self._prefetch(), Write(self.nest.body.stores, self.phases)
        straight: Statements = (*self._unrolled_taps(), write)
        border = evolve(self.loop, body=(*prefetch, *straight))
        interior = evolve(self.loop, body=(*prefetch, *_branch(across, straight, straight)))
        body = _branch(down, (interior,), (border,))
        guarded = (evolve(self.loop, body=(*self._looped_taps(), write)),) if safe else ()
        if not self.shift:
            return Loop(Y, LoopKind.UNROLLED, body=(Strip(safe, 1, body=body, otherwise=guarded),))
        # The rows that strips leave over are too few to deserve an interior of their own.
        single = Strip(safe, 1, body=(border,), otherwise=guarded)
        strip = Strip(safe, STRIP_ROWS, body=body, otherwise=(single,))
        return Loop(Y, LoopKind.UNROLLED, STRIP_ROWS, body=(strip,))

    def _unrolled_taps(self) -> Statements:
        taps: Statement = Accumulate(self.reductions, contracts=True)
        for axis in reversed(self.draft.reduced):
            taps = Loop(axis, LoopKind.UNROLLED, self.draft.extents[axis], body=(taps,))
        return (Reduce(self.reductions, Totals.UNROLLED, body=(taps,)),) if self.reductions else ()

    def _looped_taps(self) -> Statements:
        """The same operations in the same order."""
        taps = nested(self.draft.reduced, Accumulate(self.reductions, contracts=True))
        return (Reduce(self.reductions, Totals.REGISTERS, body=taps),) if self.reductions else ()

    def _prefetch(self) -> Statements:
        """What later strips will be the first to touch. The processor sees no stream in strips."""
        draft = self.draft
        if not (self.shift and self.past_cache):
            return ()
        strides = self._largest_input()
        if any(abs(strides[axis]) == abs(strides[X]) for axis in draft.reduced):
            return ()  # vectors run along the width, and not along the channels
        accesses = [each.payload for each in self.instructions if each.op is Opcode.LOAD]
        accesses += [store.access for store in self.nest.body.stores]
        distances = tuple(
            (
                n,
                draft.argument(
                    f"ahead{n}", max(2 * STRIP_ROWS * draft.stride_bytes(n, Y), AHEAD_BYTES // 2)
                ),
            )
            for n in dict.fromkeys(accesses)
            if n in self.running and self.steps[n] == 1
        )
        return (Prefetch(distances, 2),) if distances else ()

    def _window(self) -> Window:
        draft, instructions = self.draft, self.instructions
        along, taps = self.shift or (None, 0)
        fixed = [
            n for n, each in enumerate(draft.strides) if not along or each[Y] != taps * each[along]
        ]
        sliding = frozenset(range(len(instructions))) - varying(
            self.nest.body, fixed, reductions=True
        )
        conditions = set(self.tests)
        for number, (op, dtype, operands, _) in enumerate(instructions):
            if op is Opcode.MUL and dtype is BOOL and conditions.issuperset(operands):
                conditions.add(number)
        padded = (each for each in instructions if each.op is Opcode.SELECT)
        widths = [each.dtype.itemsize for each in padded if each.operands[0] in conditions]
        loads = (each for each in instructions if each.op is Opcode.LOAD)
        kinds = {(self.steps[n.payload], n.dtype.itemsize) for n in loads if self.steps[n.payload]}
        return Window(
            taps=tuple((axis, draft.extents[axis]) for axis in draft.reduced),
            shift=tuple(taps * (axis == along) for axis in draft.reduced),
            sliding=sliding,
            certain=frozenset(
                (test, tap) for test in self.tests for tap in certain_taps(self.nest, test)
            ),
            conditions=frozenset(conditions),
            mask=_MASKS[max(widths, default=4)],
            swaps_lanes=kinds == {(2, 4)} and draft.machine.lanes == 8 <= self.lanes,
        )


def _branch(tests: tuple[Bound, ...], body: Statements, otherwise: Statements) -> Statements:
    return (Branch(tests, body=body, otherwise=otherwise),) if tests else body


def _can_unroll(nest: Nest) -> bool:
    instructions, passes = nest.body.instructions, reduction_passes(nest.body)
    terms = needed(instructions, [number for group in passes for number in group])
    unrolled = nest.row_length * sum(instructions[number].op.cost for number in terms)
    return (
        nest.parallel > 0
        and can_unroll(nest)
        and is_walked_once(nest)
        and unrolled <= MAX_UNROLLED_COST
        and not nest.body.gathers
    )


def _phases(nest: Nest) -> int:
    """The extent of a short last axis, if vectors can run along the one before and interleave."""
    if nest.parallel < 2:
        return 1
    last = nest.parallel - 1
    length, phases = nest.extents[last - 1 : last + 1]
    dense = all(store.strides[last - 1 : last + 1] == (phases, 1) for store in nest.stores)
    small = phases * nest.row_length * len(nest.body.instructions) <= MAX_UNROLLED_COST
    return phases if dense and small and phases < MIN_LENGTH <= length else 1


def _long_axes(nest: Nest) -> list[int]:
    return [axis for axis in range(nest.parallel) if nest.extents[axis] >= MIN_LENGTH]


def _in_bands(nest: Nest) -> Nest:
    """Divides a long run of rows that a short axis interleaves with others.

    Or one thread would write the even rows and another the odd ones, in the same cache lines.
    """
    long_axes = _long_axes(nest)
    if len(long_axes) < 2 or long_axes[-2] + 1 == long_axes[-1]:
        return nest
    run = long_axes[-2]
    extent = nest.extents[run]
    band = next((n for n in range(MAX_BAND, MIN_LENGTH - 1, -1) if extent % n == 0), extent)
    if band == extent:
        return nest
    axes = [Axis(length, axis, 1) for axis, length in enumerate(nest.extents)]
    axes[run : run + 1] = Axis(extent // band, run, band), Axis(band, run, 1)
    return nest.with_axes(axes, nest.reduced)


def _block(length: int, longest: int, lanes: int) -> int:
    """Such that the last block holds a vector too."""
    count = -(-length // longest)
    block = min(length, -(-length // count // lanes) * lanes)
    while 0 < length % block < lanes:
        block -= 1
    return block
