"""Choosing how the threads of a GPU share a nest."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import NamedTuple

from aclnn.kernels.contiguity import contiguity, moving_in_row
from aclnn.kernels.contraction import Contraction, as_contraction
from aclnn.kernels.cuda.contraction import (
    PRODUCT_ITEMS,
    TILE_SIDE,
    arranged_for_tiles,
    fills_tiles,
    loaded_along_depth,
)
from aclnn.kernels.cuda.lanes import bulky, packed
from aclnn.kernels.cuda.registers import is_light, unrolls
from aclnn.kernels.cuda.scatters import SCATTER_ITEMS, arranged_for_scatter, team_of
from aclnn.kernels.cuda.schedule import (
    LONG_ROW_THREADS,
    MAX_THREADS,
    MIN_BLOCK_ELEMENTS,
    SORTED_WORDS,
    THREADS,
    TILE_HEIGHT,
    Schedule,
    Stride,
    Style,
)
from aclnn.kernels.cuda.streaming import (
    choose_stream,
    counts_of,
    is_worth_streaming,
    with_fewer_rows,
)
from aclnn.kernels.cuda.windows import with_strips, with_windows_unrolled
from aclnn.kernels.ir.loops import Axis, Nest, NestKind
from aclnn.kernels.ir.row_passes import reduction_passes
from aclnn.kernels.merging import MAX_PRODUCTS
from aclnn.kernels.rowwise import ROWWISE_KINDS
from aclnn.kernels.target import Card
from aclnn.kernels.windows import can_unroll
from aclnn.layout import Shape
from aclnn.opcodes import Opcode

# A block beyond this many does several units, so no size is limited by the grid.
MAX_BLOCKS = 1 << 25
# The most threads that a multiprocessor keeps resident.
RESIDENT_THREADS = 2048
# A smaller nest is over in the time that its launch takes, however it is spread.
MIN_SPREAD_ELEMENTS = 1 << 14
# What a thread of a map should have in flight to cover the latency of memory.
BYTES_IN_FLIGHT = 48
MAX_ITEMS = 8
# Unrolling past these many instructions costs compile time and gains nothing.
MAP_CODE_SIZE = 640
ROW_CODE_SIZE = 4096
MIN_TILED_EXTENT = 16
SCAN_ITEMS = 4
# Smaller teams share one kernel.
MIN_SPELT_TEAM = 128
# With fewer columns, a thread for each would leave most of a block idle.
MIN_SCANNED_COLUMNS = 64


class Section(NamedTuple):
    """One nest, scheduled. A unit is what one block does."""

    schedule: Schedule
    nest: Nest  # with at least one outer axis
    steps: Shape  # the extents, counted in packs or tiles
    team: int
    units: int
    matrices: Shape = ()  # of a product: the batch, the height and the width

    @property
    def blocks(self) -> int:
        return min(self.units, MAX_BLOCKS)


def schedule_nest(nest: Nest, misaligned: Collection[int], card: Card, *, alone: bool) -> Section:
    """Only a nest that is `alone` in its launch may choose the size of the blocks."""
    if nest.body.is_ordered:
        return _scattered(*arranged_for_scatter(nest))
    nest = nest.in_memory_order()
    if nest.kind in ROWWISE_KINDS:
        return _rowwise(*_arranged(nest))
    contraction = as_contraction(nest)
    if contraction and len(contraction.products) <= MAX_PRODUCTS:
        few = with_fewer_rows(contraction)
        if nest.kind is NestKind.CONTRACTION and is_worth_streaming(few):
            return _streamed(few, misaligned, card)
        if fills_tiles(contraction):
            return _in_product_tiles(arranged_for_tiles(contraction))
    nest, style = _arranged(with_windows_unrolled(nest))
    if style is Style.MAP and nest.is_irregular and can_unroll(nest):
        nest = with_strips(nest, misaligned, alone=alone)
    schedule = packed(nest, style, misaligned)
    steps = list(nest.extents)
    steps[schedule.vector_axis] = _divide_up(steps[schedule.vector_axis], schedule.lanes)
    if style is Style.TILES:
        steps[-2:] = _divide_up(steps[-2], TILE_HEIGHT), _divide_up(steps[-1], schedule.tile_width)
    outer, inner = math.prod(steps[: nest.parallel]), math.prod(steps[nest.parallel :])

    if style is Style.ROWS:
        schedule, team = _along_rows(schedule, inner, alone)
        if not schedule.grouped:
            team = _spread(schedule, team, schedule.threads, outer, inner, card)
        if schedule.threads > THREADS or (team >= MIN_SPELT_TEAM and is_light(schedule)):
            schedule = schedule._replace(team=team)
    elif style is Style.COLUMNS:
        schedule, team = _down_columns(schedule, steps[nest.parallel - 1], outer, inner, card)
    else:
        schedule, team = schedule._replace(items=_map_items(schedule)), 1
        outer *= TILE_HEIGHT * schedule.tile_width if style is Style.TILES else 1
        is_small = outer < card.multiprocessors * schedule.threads * schedule.items
        if is_small and math.prod(nest.extents) >= MIN_SPREAD_ELEMENTS:
            schedule = schedule._replace(items=1)
    per_unit = schedule.threads // team if nest.reduced else schedule.threads * schedule.items
    units = _divide_up(outer, nest.rows_per_sum or per_unit)

    # Idle threads compute positions a little past the end, so half the range is left for them.
    wide = (
        schedule.wide
        or units > MAX_BLOCKS
        or max(outer, inner) * schedule.lanes > 1 << 30
        or (nest.rows_per_sum and units * nest.row_length > 1 << 30)
    )
    return Section(schedule._replace(wide=bool(wide)), nest, tuple(steps), team, units)


def _scattered(nest: Nest, style: Style) -> Section:
    schedule, team = packed(nest, Style.PRODUCT, ()), team_of(style)  # which has single lanes
    units = _divide_up(nest.rows * team, THREADS)
    wide = schedule.wide or units > MAX_BLOCKS or max(nest.rows, nest.row_length) > 1 << 30
    schedule = schedule._replace(style=style, items=SCATTER_ITEMS, wide=wide)
    return Section(schedule, nest, nest.extents, team, units)


def _rowwise(nest: Nest, lies: Style) -> Section:
    if nest.kind is NestKind.SORT:
        schedule = packed(nest, Style.SORT, ())._replace(items=SORTED_WORDS // THREADS)
    else:
        schedule = packed(nest, Style.SCAN, ())._replace(items=SCAN_ITEMS)
    team = min(THREADS, _power_of_two(_divide_up(nest.row_length, schedule.items)))
    if nest.kind is NestKind.SCAN and lies is Style.COLUMNS and nest.rows >= MIN_SCANNED_COLUMNS:
        team = 1  # so that neighbouring threads load neighbouring columns
    units = _divide_up(nest.rows, THREADS // team)
    wide = schedule.wide or units > MAX_BLOCKS or max(nest.rows, nest.row_length) > 1 << 30
    return Section(schedule._replace(wide=wide), nest, nest.extents, team, units)


def _streamed(contraction: Contraction, misaligned: Collection[int], card: Card) -> Section:
    nest, stream = choose_stream(contraction, misaligned, card)
    # Its epilogue takes one result at a time, as that of a product in tiles does.
    schedule, steps = packed(nest, Style.PRODUCT, ()), counts_of(nest, stream.sides)
    units = _divide_up(math.prod(steps[: nest.parallel]), stream.width)
    wide = schedule.wide or units > MAX_BLOCKS or max(nest.rows, nest.row_length) > 1 << 30
    schedule = schedule._replace(
        style=Style.STREAM, products=contraction.products, stream=stream, wide=wide
    )
    return Section(schedule, nest, steps, THREADS // stream.width, units)


def _in_product_tiles(contraction: Contraction) -> Section:
    nest, products, *groups = contraction
    batch, height, width = map(contraction.size, groups)
    schedule = packed(nest, Style.PRODUCT, ())
    units = batch * _divide_up(height, TILE_SIDE) * _divide_up(width, TILE_SIDE)
    wide = schedule.wide or units > MAX_BLOCKS or max(nest.rows, nest.row_length) > 1 << 30
    schedule = schedule._replace(
        items=PRODUCT_ITEMS,
        products=products,
        along_depth=loaded_along_depth(contraction),
        wide=wide,
    )
    return Section(schedule, nest, nest.extents, 1, units, (batch, height, width))


def _divide_up(count: int, size: int) -> int:
    return -(-count // size)


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def _arranged(nest: Nest) -> tuple[Nest, Style]:
    """The style, and the nest with its axes where that style expects them."""
    axes = [Axis(extent, axis, 1) for axis, extent in enumerate(nest.extents)]
    if not nest.parallel:
        nest = nest.with_axes([Axis(1, None, 0), *axes], nest.reduced)
        return nest, Style.ROWS if nest.reduced else Style.MAP

    heavy = bulky(nest)
    if nest.reduced:
        traffic = {each: heavy[each] for each in moving_in_row(nest) & heavy.keys()}
        along, across = contiguity(nest, traffic, (1, -1))
        # A window that slides by one element is contiguous both ways, but only briefly along.
        columns = across > along or (nest.is_irregular and across == along > 0)
        return nest, Style.COLUMNS if columns and not nest.rows_per_sum else Style.ROWS

    for access in heavy:
        if abs(access.strides[-1]) > 1 and 1 in access.strides:
            across = access.strides.index(1)
            if min(nest.extents[across], nest.extents[-1]) >= MIN_TILED_EXTENT:
                axes.insert(-1, axes.pop(across))
                return nest.with_axes(axes, 0), Style.TILES
    return nest, Style.MAP


def _most_items(schedule: Schedule, wanted: int, limit: int) -> int:
    while wanted > 1 and not unrolls(schedule._replace(items=wanted), limit):
        wanted //= 2
    return wanted


def _map_items(schedule: Schedule) -> int:
    loads = [each.payload for each in schedule.body.instructions if each.op is Opcode.LOAD]
    if len(loads) >= MAX_ITEMS:
        return 1
    moving = [schedule.accesses[number] for number in loads]
    loaded = sum(each.dtype.itemsize for each in moving if each.stride is not Stride.STILL)
    wanted = _power_of_two(_divide_up(BYTES_IN_FLIGHT, max(1, loaded * schedule.lanes)))
    most = MAX_ITEMS // 2 if schedule.lanes > 1 else MAX_ITEMS
    return _most_items(schedule, min(wanted, most), MAP_CODE_SIZE)


def _walks(schedule: Schedule) -> int:
    stores_in_row = any(schedule.accesses[each.access].in_row for each in schedule.body.stores)
    return len(reduction_passes(schedule.body)) + stores_in_row


def _streaming(schedule: Schedule) -> Schedule:
    wanted = 4 if schedule.lanes > 1 else 8
    return schedule._replace(items=_most_items(schedule, wanted, ROW_CODE_SIZE // 2))


def _resident_items(schedule: Schedule) -> list[int]:
    """The choices, best first. Fewer elements in a thread leave registers for more threads."""
    if schedule.lanes == 1:
        return [8, 16, 32]
    if schedule.lanes < 8:
        elements = [16, 32]
    elif schedule.grouped:
        can_be_light = is_light(schedule._replace(items=1, resident=True))
        elements = [8, 16, 32] if can_be_light else [16, 32]
    else:
        # One 16-bit row moves so few bytes that the instructions spent on combining would show.
        elements = [32, 16] if _streams(schedule) == 1 else [16, 32]
    return [count // schedule.lanes for count in elements if count >= schedule.lanes]


def _streams(schedule: Schedule) -> int:
    """How many loads bring each row something of its own."""
    loads = (each.payload for each in schedule.body.instructions if each.op is Opcode.LOAD)
    return sum(schedule.accesses[n].in_row and not schedule.accesses[n].is_shared for n in loads)


def _block_sizes(resident: Schedule) -> Shape:
    """The smallest first."""
    if is_light(resident):
        return THREADS, LONG_ROW_THREADS, MAX_THREADS
    # Only the longest rows are worth a kernel with larger blocks.
    return (THREADS, LONG_ROW_THREADS) if resident.items * resident.lanes > 8 else (THREADS,)


def _along_rows(schedule: Schedule, packs: int, alone: bool) -> tuple[Schedule, int]:
    sizes = (THREADS, LONG_ROW_THREADS) if alone else (THREADS,)
    rereads = _walks(schedule) > 1
    if rereads or schedule.grouped:
        for items in _resident_items(schedule):
            resident = schedule._replace(items=items, resident=True)
            for threads in _block_sizes(resident) if alone else sizes:
                resident = resident._replace(threads=threads)
                if packs <= threads * items and unrolls(resident, ROW_CODE_SIZE):
                    return resident, _power_of_two(_divide_up(packs, items))
        # Larger blocks mean fewer rows at a time, which are then still cached for the next pass.
        larger = schedule._replace(threads=sizes[-1], items=2)
        if packs > sizes[-1] * 4 and unrolls(larger, ROW_CODE_SIZE // 2):
            schedule = larger
    schedule = _streaming(schedule)
    if schedule.grouped:
        return schedule, schedule.threads  # each sum in memory then has a single owner
    return schedule, min(schedule.threads, _power_of_two(_divide_up(packs, schedule.items)))


def _down_columns(
    schedule: Schedule, side_by_side: int, packs: int, length: int, card: Card
) -> tuple[Schedule, int]:
    # Enough threads across a block to use whole cache lines.
    width = min(_power_of_two(side_by_side), 8 if schedule.lanes > 1 else 32)
    deepest = THREADS // width
    if _walks(schedule) > 1:
        for items in (4, 8) if schedule.lanes > 1 else (8, 16):
            resident = schedule._replace(items=items, resident=True)
            if length <= deepest * items and unrolls(resident, ROW_CODE_SIZE):
                team = _power_of_two(_divide_up(length, items))
                return resident, _spread(resident, team, deepest, packs, length, card)
    schedule = _streaming(schedule)
    wanted = _divide_up(card.multiprocessors * RESIDENT_THREADS, packs)
    team = min(deepest, _power_of_two(min(_divide_up(length, schedule.items), wanted)))
    return schedule, _spread(schedule, team, deepest, packs, length, card)


def _spread(schedule: Schedule, team: int, most: int, rows: int, steps: int, card: Card) -> int:
    """A larger team, and so more blocks, if multiprocessors would be idle."""
    elements = rows * steps * schedule.lanes
    while team < most and elements >= MIN_SPREAD_ELEMENTS:
        teams = schedule.threads // team
        is_full = _divide_up(rows, teams) >= card.multiprocessors
        if is_full or teams // 2 * steps * schedule.lanes < MIN_BLOCK_ELEMENTS:
            break
        team *= 2
    return team
