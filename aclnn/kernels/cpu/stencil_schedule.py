"""Scheduling small windows: vectors run across outputs, and the taps are unrolled.

Borders are told from the interior by tests of the form `0 <= position + low < room`, where the
position is that of a vector's first lane and first tap. `low` and `room` are run-time parameters.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterable, Iterator, Sequence

from aclnn.kernels.cpu.machine import Machine
from aclnn.kernels.cpu.structure import (
    CACHE_LINE,
    STACK_BYTES,
    STRIP_ROWS,
    TASK_WORK,
    Section,
    Stencil,
    Stride,
    Strip,
    Structure,
    Style,
    pack_parameters,
    work_of,
)
from aclnn.kernels.ir.index import bounds
from aclnn.kernels.ir.loops import POSITION, Access, Axis, Nest, needed
from aclnn.kernels.passes import reduction_passes, varying
from aclnn.kernels.unrolling import unroll_axis
from aclnn.kernels.windows import MAX_TAPS, can_unroll, is_walked_once
from aclnn.layout import Shape
from aclnn.opcodes import Opcode

# Of the unrolled instructions, which compile time follows.
MAX_UNROLLED_COST = 1200
# Up to this step, a few whole vectors and a shuffle beat a gather.
MAX_SHUFFLED_STEP = 4
MIN_LENGTH = 4
# Half of a first-level cache.
STAGE_BYTES = 16 << 10
MAX_STAGED = 2
MIN_BLOCK = 128
MAX_BLOCK = 4096
# A smaller window has too little to share.
MIN_STRIP_TAPS = 6
# In rows. A band's lines are still in the cache when the rows between them are written.
MAX_BAND = 64


def schedule_stencil(nest: Nest, machine: Machine) -> Section | None:
    """None for a nest that is better left to the general schedule."""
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
    vector = long_axes[-1] if long_axes else nest.parallel - 1
    others = [axis for axis in range(nest.parallel) if axis != vector]
    run = next((axis for axis in reversed(others) if axis in long_axes), max(others, default=None))
    outer = [axis for axis in others if axis != run]
    loops = range(nest.parallel, len(nest.extents))

    length, accesses, instructions = nest.extents[vector], nest.accesses, nest.body.instructions
    steps = [access.strides[vector] for access in accesses]
    running = frozenset(
        n for n, each in enumerate(accesses) if run is not None and each.strides[run]
    )
    # Few vectors of a row may be borders, and a wider one would make more of it so.
    bordered = any(step and each.buffer == POSITION for each, step in zip(accesses, steps))
    lanes = min(machine.lanes, 1 << (length - 1).bit_length())
    # A vector that overhangs its row needs a next row to read from.
    rowless = any(
        steps[n] and n not in running for n, each in enumerate(accesses) if each.buffer != POSITION
    )
    if lanes > length and (phases > 1 or rowless):
        lanes //= 2
    strip = None if run is None else _strip(nest, vector, run, machine)
    while lanes < machine.lanes * (2 if bordered or strip else 4) and (
        length >= 8 * lanes or length % (2 * lanes) == 0
    ):
        lanes *= 2
    strides = tuple(map(Stride.of, steps))
    staged = _staged(nest, steps, running)
    tests = [
        number
        for number, (op, _, operands, _) in enumerate(instructions)
        if op is Opcode.WITHIN and instructions[operands[0]].op is Opcode.INDEX
    ]
    places = {test: instructions[instructions[test].operands[0]].payload for test in tests}
    masks = [test for test, place in places.items() if steps[place] and place not in running]
    stage_bytes = nest.row_length * sum(instructions[number].dtype.itemsize for number in staged)
    for test in masks:
        along = zip(nest.extents[nest.parallel :], accesses[places[test]].strides[nest.parallel :])
        stage_bytes += 4 * math.prod(extent for extent, stride in along if stride)
    if stage_bytes * MIN_BLOCK > STACK_BYTES:
        staged, masks, stage_bytes = (), [], 0
    longest = max(MIN_BLOCK, STAGE_BYTES // stage_bytes // 64 * 64) if stage_bytes else MAX_BLOCK
    block = _block(length, longest, lanes) if length > lanes else length

    loads = sorted({each.payload for each in instructions if each.op is Opcode.LOAD})
    risky = [n for n in loads if accesses[n].span or 1 < steps[n] <= MAX_SHUFFLED_STEP]
    if lanes > length:
        risky = [n for n in loads if accesses[n].span or steps[n]]
    words = []
    for access in (accesses[number] for number in risky):
        first, last = access.span or bounds((0, *access.strides), nest.extents)
        low, high = _reach(nest, access, vector, max(block, lanes))
        # A shuffled load starts and ends at a multiple of its step.
        slack = access.strides[vector] - 1 if 1 < access.strides[vector] <= MAX_SHUFFLED_STEP else 0
        room = max(0, (last - first + 1) - (high + slack - low))
        words += [(low - first) * access.dtype.itemsize, room * access.dtype.itemsize]
    certain = set()
    for test, place in places.items():
        limit = nest.scalars[instructions[instructions[test].operands[1]].payload].bits
        low, high = _reach(nest, accesses[place], vector, min(lanes, length))
        words += [low, max(0, limit - (high - low))]
        certain |= {(test, tap) for tap in _taps_within(nest, accesses[place], limit)}

    stencil = Stencil(
        taps=nest.extents[nest.parallel :],
        lanes=lanes,
        partial=lanes > length,
        steps=tuple(step if 0 <= step <= MAX_SHUFFLED_STEP else None for step in steps),
        tap_steps=tuple(
            tuple(step if abs(step) <= 1 else None for step in access.strides[nest.parallel :])
            for access in accesses
        ),
        running=running,
        risky=tuple(risky),
        tests=tuple(tests),
        certain=frozenset(certain),
        staged=staged,
        masks=tuple(masks),
        # With a power of two, the taps would all compete for a few sets of the cache.
        stage_length=longest + CACHE_LINE // 4,
        phases=phases,
        strip=strip,
    )
    structure = Structure(
        nest.body, Style.STENCIL, len(outer) + 2, len(loops), strides, frozenset(), (), False, False
    )._replace(stencil=stencil)
    parameters, units, scalars = pack_parameters(
        nest, vector, block, [*outer, run], structure.block_axis, loops, words
    )
    work = work_of(nest)
    per_call = max(1, TASK_WORK * units // work)
    if strip and run is not None:
        # A call's last rows may fill no strip, so short runs are not divided.
        is_short = nest.extents[run] <= 8 * max(per_call, STRIP_ROWS)
        per_call += -per_call % (nest.extents[run] if is_short else STRIP_ROWS)
    return Section(structure, parameters, units, per_call, work, scalars)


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


def _strip(nest: Nest, vector: int, run: int, machine: Machine) -> Strip | None:
    """If the next row's window on the largest input is this one's, some taps further on."""
    positions = (each for each in nest.accesses if each.buffer == POSITION)
    slanted = any(each.strides[vector] and each.strides[run] for each in positions)
    small = nest.extents[run] < STRIP_ROWS or nest.row_length < MIN_STRIP_TAPS
    if slanted or small or not nest.loads:
        return None
    strides = max(nest.loads, key=nest.footprint).strides
    loops = range(nest.parallel, len(nest.extents))
    far = nest.bytes_moved > machine.usable_cache_bytes
    for axis in (each for each in loops if strides[each] and strides[run] % strides[each] == 0):
        taps = strides[run] // strides[axis]
        # A strip reads memory out of order. Past the cache, only the closest windows repay that.
        if 0 < abs(taps) < min(nest.extents[axis], 2 if far else MAX_TAPS):
            sliding = frozenset(
                number
                for number, access in enumerate(nest.accesses)
                if access.strides[run] == taps * access.strides[axis]
            )
            along_channels = all(abs(strides[each]) != abs(strides[vector]) for each in loops)
            shift = tuple(taps * (each == axis) for each in loops)
            return Strip(shift, sliding, prefetches=far and along_channels)
    return None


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


def _staged(nest: Nest, steps: Sequence[int], running: Iterable[int]) -> tuple[int, ...]:
    """What is costly to gather and the same for every row, as a filter is for channels-last."""
    instructions, accesses = nest.body.instructions, nest.accesses
    fixed = {n for n, each in enumerate(accesses) if each.buffer != POSITION and not each.span}
    fixed -= set(running)
    changing = varying(nest.body, set(range(len(accesses))) - fixed, reductions=True)
    gathered = varying(nest.body, {n for n in fixed if steps[n] not in (0, 1)}) - changing
    used = {operand for number in changing for operand in instructions[number].operands}
    worthwhile = sorted(number for number in gathered & used if instructions[number].dtype.is_float)
    return tuple(worthwhile[:MAX_STAGED])


def _taps_within(nest: Nest, position: Access, limit: int) -> Iterator[Shape]:
    """The taps that never fall in the padding, such as a window's centre."""
    split = nest.parallel
    low, high = bounds((position.offset, *position.strides[:split]), nest.extents[:split])
    for tap in itertools.product(*map(range, nest.extents[split:])):
        moved = sum(map(operator.mul, tap, position.strides[split:]))
        if low + moved >= 0 and high + moved < limit:
            yield tap


def _block(length: int, longest: int, lanes: int) -> int:
    """Such that the last block holds a vector too."""
    count = -(-length // longest)
    block = min(length, -(-length // count // lanes) * lanes)
    while 0 < length % block < lanes:
        block -= 1
    return block


def _reach(nest: Nest, access: Access, vector: int, lanes: int) -> tuple[int, int]:
    """The least and the greatest distance from the first lane's first tap."""
    strides = (0, access.strides[vector], *access.strides[nest.parallel :])
    return bounds(strides, (lanes, *nest.extents[nest.parallel :]))
