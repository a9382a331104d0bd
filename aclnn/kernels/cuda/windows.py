"""Choosing what to unroll of a nest that has windows."""

from __future__ import annotations

import math
from collections.abc import Collection

from aclnn.kernels.cuda.lanes import bulky, packed
from aclnn.kernels.cuda.registers import loaded_words, unrolls
from aclnn.kernels.cuda.schedule import Style
from aclnn.kernels.ir.loops import Nest
from aclnn.kernels.unrolling import in_strips, loads_per_point, unroll_rows
from aclnn.kernels.windows import can_unroll

# 7 by 7. A larger window is a row for a team.
MAX_TAPS = 49
MAX_INSTRUCTIONS = 800
# With its windows further apart than this, a warp would use little of each line that it loads.
MAX_SLIDE = 4

MAX_STRIP = 4
# Strips must leave threads enough for a large GPU, and runs long enough to fill a sector.
MIN_STRIP_THREADS = 1 << 16
MIN_RUN = 8
# What a strip may fill of a thread's code and registers. A large window gets a third more.
STRIP_WORDS = 80
STRIP_CODE_SIZE = 1536
# A strip that is not needed to share indexing must save a fifth of the loads.
WORTHWHILE_LOADS = 0.8


def most_copies(nest: Nest) -> int:
    """How many times unrolling can repeat an access of a nest that shares its launch."""
    if nest.reduced:
        return nest.row_length * MAX_STRIP if _is_window(nest) else 1
    return MAX_STRIP if nest.is_irregular else 1


def _is_window(nest: Nest) -> bool:
    """Two reduced axes that do not join are one too, as in an adaptive pool."""
    shaped = nest.reduced and (nest.is_irregular or nest.reduced > 1) and can_unroll(nest)
    size = nest.row_length * len(nest.body.instructions)
    return bool(shaped) and nest.row_length <= MAX_TAPS and size <= 2 * MAX_INSTRUCTIONS


def with_windows_unrolled(nest: Nest) -> Nest:
    """One thread for each small window, if neighbouring threads then read neighbouring cells."""
    if not _is_window(nest):
        return nest
    in_row = (each for each in bulky(nest) if any(each.strides[nest.parallel :]))
    slides = (map(abs, each.strides[: nest.parallel]) for each in in_row)
    if not all(any(0 < step <= MAX_SLIDE for step in steps) for steps in slides):
        return nest
    flat = unroll_rows(nest).in_memory_order()
    fits = flat.extents and unrolls(packed(flat, Style.MAP, ()), 2 * STRIP_CODE_SIZE)
    return flat if fits and len(flat.body.instructions) <= MAX_INSTRUCTIONS else nest


def with_strips(nest: Nest, misaligned: Collection[int], *, alone: bool) -> Nest:
    """Give each thread of a map several points, which share their indexing and perhaps loads."""
    plain = packed(nest, Style.MAP, misaligned)
    lanes, words = plain.lanes, max(STRIP_WORDS, loaded_words(plain) * 4 // 3)
    for turn in range(2 if alone else 1):
        limit = len(nest.loads) * (1 if lanes == 1 and turn == 0 else WORTHWHILE_LOADS)
        for loads, length, axis in _strips(nest, lanes):
            if loads > limit:
                return nest
            candidate = in_strips(nest, axis, length)
            schedule = packed(candidate, Style.MAP, misaligned)
            if (
                candidate.extents
                and schedule.lanes == lanes
                and loaded_words(schedule) <= words
                and len(candidate.body.instructions) <= MAX_INSTRUCTIONS
                and unrolls(schedule, STRIP_CODE_SIZE)
            ):
                nest = candidate
                break
        else:
            break
    return nest


def _strips(nest: Nest, lanes: int) -> list[tuple[float, int, int]]:
    """The choices, best first: the loads for each point, the length, and the axis."""
    threads, heavy = math.prod(nest.extents) // lanes, bulky(nest)
    choices = [
        (loads_per_point(nest, axis, length), length, axis)
        for axis, extent in enumerate(nest.extents)
        if math.prod(nest.extents[axis + 1 :]) >= MIN_RUN
        and not any(abs(access.strides[axis]) == 1 for access in heavy)
        for length in range(2, MAX_STRIP + 1)
        if extent % length == 0 and threads // length >= MIN_STRIP_THREADS
    ]
    return sorted(choices, key=lambda choice: (choice[0], -choice[1], -choice[2]))
