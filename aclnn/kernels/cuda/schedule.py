"""Choosing how the threads of a GPU share a nest."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import NamedTuple

from aclnn.kernels.cuda.registers import fits_registers, unrolls
from aclnn.kernels.cuda.structure import (
    LONG_ROW_THREADS,
    THREADS,
    TILE_HEIGHT,
    Operand,
    Stride,
    Structure,
    Style,
)
from aclnn.kernels.loops import POSITION, REDUCTIONS, Access, Axis, Nest
from aclnn.kernels.passes import reduction_passes, varying
from aclnn.layout import Shape

VECTOR_BYTES = 16
# A block beyond this many does several units, so no size is limited by the grid.
MAX_BLOCKS = 1 << 25
# About as many threads as the largest GPUs keep resident.
WANTED_THREADS = 1 << 18
# What a thread of a map should have in flight to cover the latency of memory.
BYTES_IN_FLIGHT = 48
# Unrolling past these many instructions costs compile time and gains nothing.
MAP_CODE_SIZE = 640
ROW_CODE_SIZE = 4096
MIN_TILED_EXTENT = 16


class Section(NamedTuple):
    """One nest, scheduled. A unit is what one block does."""

    structure: Structure
    nest: Nest  # with at least one outer axis
    steps: Shape  # the extents, counted in packs or tiles
    team: int
    units: int

    @property
    def blocks(self) -> int:
        return min(self.units, MAX_BLOCKS)


def schedule(nest: Nest, misaligned: Collection[int], *, alone: bool) -> Section:
    """Only a nest that is `alone` in its launch may choose the size of the blocks."""
    nest, style = _arranged(nest.in_memory_order())
    structure = _packed(nest, style, misaligned)
    steps = list(nest.extents)
    steps[structure.vector_axis] = _divide_up(steps[structure.vector_axis], structure.lanes)
    if style is Style.TILES:
        steps[-2:] = _divide_up(steps[-2], TILE_HEIGHT), _divide_up(steps[-1], structure.tile_width)
    outer, inner = math.prod(steps[: nest.parallel]), math.prod(steps[nest.parallel :])

    if style is Style.ROWS:
        structure, team = _along_rows(structure, inner, alone)
    elif style is Style.COLUMNS:
        structure, team = _down_columns(structure, steps[nest.parallel - 1], outer, inner)
    else:
        structure, team = structure._replace(items=_map_items(structure)), 1
        outer *= TILE_HEIGHT * structure.tile_width if style is Style.TILES else 1
    per_unit = structure.threads // team if nest.reduced else structure.threads * structure.items
    units = _divide_up(outer, nest.group or per_unit)

    # Idle threads compute positions a little past the end, so half the range is left for them.
    wide = (
        structure.wide
        or units > MAX_BLOCKS
        or max(outer, inner) * structure.lanes > 1 << 30
        or (nest.group and units * nest.row_length > 1 << 30)
    )
    return Section(structure._replace(wide=bool(wide)), nest, tuple(steps), team, units)


def _divide_up(count: int, size: int) -> int:
    return -(-count // size)


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def _reach(nest: Nest, access: Access) -> int:
    return sum((extent - 1) * abs(stride) for extent, stride in zip(nest.extents, access.strides))


def _bulky(nest: Nest) -> list[Access]:
    """The accesses that make up most of the traffic. The others are served by the caches."""
    elements = {each: nest.footprint(each) // each.dtype.itemsize for each in nest.accesses}
    most = max(elements.values())
    return [access for access, count in elements.items() if 4 * count > most]


def _arranged(nest: Nest) -> tuple[Nest, Style]:
    """The style, and the nest with its axes where that style expects them."""
    axes = [Axis(extent, axis, 1) for axis, extent in enumerate(nest.extents)]
    if not nest.parallel:
        nest = nest.with_axes([Axis(1, None, 0), *axes], nest.reduced)
        return nest, Style.ROWS if nest.reduced else Style.MAP

    bulky = _bulky(nest)
    if nest.reduced:
        in_row = [access for access in bulky if any(access.strides[nest.parallel :])]
        across, along = (
            sum(nest.footprint(each) for each in in_row if abs(each.strides[axis]) == 1)
            for axis in (nest.parallel - 1, -1)
        )
        # A window that slides by one element is contiguous both ways, but only briefly along.
        columns = across > along or (nest.windows and across == along > 0)
        return nest, Style.COLUMNS if columns and not nest.group else Style.ROWS

    for access in bulky:
        if abs(access.strides[-1]) > 1 and 1 in access.strides:
            across = access.strides.index(1)
            if min(nest.extents[across], nest.extents[-1]) >= MIN_TILED_EXTENT:
                axes.insert(-1, axes.pop(across))
                return nest.with_axes(axes, 0), Style.TILES
    return nest, Style.MAP


def _leaders(nest: Nest) -> list[int]:
    """For each access, the first that moves as it does. A window's taps then share one address."""
    if not nest.windows or nest.group:
        return list(range(len(nest.accesses)))
    stored = {store.access for store in nest.body.stores}
    first: dict[object, int] = {}
    return [
        first.setdefault((access.buffer, access.dtype, access.strides, number in stored), number)
        for number, access in enumerate(nest.accesses)
    ]


def _guarded_accesses(nest: Nest, axis: int) -> tuple[set[Access], dict[Access, int]]:
    """Those whose lanes need a guard each, and for others what divides every displacement."""
    instructions = nest.body.instructions
    moving = {number for number, access in enumerate(nest.accesses) if access.strides[axis]}
    changing = varying(nest.body, moving, reductions=axis < nest.parallel)

    def factor(number: int) -> int:
        op, dtype, operands, payload = instructions[number]
        if op == "scalar":
            return int(dtype.from_bits(nest.scalars[payload].bits))
        return math.prod(map(factor, operands)) if op == "mul" else 1

    scattered: set[Access] = set()
    factors: dict[Access, int] = {}
    for _, _, operands, payload in (each for each in instructions if each.op == "load"):
        access = nest.accesses[payload]
        if not changing.isdisjoint(operands):
            scattered.add(access)
        factors[access] = math.gcd(factors.get(access, 0), *map(factor, operands[1:]))
    return scattered, factors


def _packed(nest: Nest, style: Style, misaligned: Collection[int]) -> Structure:
    """With the longest packs that the bulky accesses can move whole, and that registers hold."""
    axis = len(nest.extents) - 1 if style is Style.ROWS else nest.parallel - 1
    accumulating = {nest.accesses[each.access] for each in nest.body.stores if each.accumulates}
    leaders = _leaders(nest)
    wide = any(
        _reach(nest, access) + abs(access.offset - nest.accesses[leader].offset) >= 1 << 31
        for access, leader in zip(nest.accesses, leaders)
    )
    scattered, displacements = _guarded_accesses(nest, axis)

    def stride(access: Access, lanes: int) -> Stride:
        if lanes == 1:
            return Stride.OTHER  # so that all layouts share a kernel
        if access in scattered:
            return Stride.OTHER
        if access.strides[axis] == 0:
            return Stride.STILL
        starts = [access.offset, *access.strides[:axis], *access.strides[axis + 1 :]]
        starts += [nest.row_length] * (access in accumulating)
        starts.append(displacements.get(access, 0))
        size = access.dtype.itemsize
        whole = (
            access.strides[axis] == 1
            and access.buffer not in (*misaligned, POSITION)
            and lanes * size >= 4
            and math.gcd(*starts) * size % min(lanes * size, VECTOR_BYTES) == 0
        )
        return Stride.VECTOR if whole else Stride.OTHER

    def with_lanes(lanes: int) -> Structure:
        operands = tuple(
            Operand(
                each.dtype,
                stride(each, lanes),
                not nest.reduced or any(each.strides[nest.parallel :]),
                each.buffer == POSITION,
                None if leader == number else leader,
            )
            for number, (each, leader) in enumerate(zip(nest.accesses, leaders))
        )
        ragged = nest.extents[axis] % lanes != 0
        axes = nest.parallel, nest.reduced
        return Structure(nest.body, style, operands, *axes, lanes, ragged, wide=wide)

    streams = [
        access
        for access in _bulky(nest)
        if access.strides[axis] and not (style is Style.TILES and access.strides[axis] != 1)
    ]
    sizes = [access.dtype.itemsize for access in streams] or [VECTOR_BYTES]
    reduced = [each.dtype.itemsize for each in nest.body.instructions if each.op in REDUCTIONS]
    # The narrowest type gets a whole vector, unless the widest would then need more than two.
    lanes = min(VECTOR_BYTES // min(sizes), 2 * VECTOR_BYTES // max(sizes + reduced))
    while lanes > 1:
        structure = with_lanes(lanes)
        if all(stride(access, lanes) is Stride.VECTOR for access in streams) and fits_registers(
            structure
        ):
            return structure
        lanes //= 2
    return with_lanes(1)


def _most_items(structure: Structure, wanted: int, limit: int) -> int:
    while wanted > 1 and not unrolls(structure._replace(items=wanted), limit):
        wanted //= 2
    return wanted


def _map_items(structure: Structure) -> int:
    loads = [each.payload for each in structure.body.instructions if each.op == "load"]
    moving = [structure.operands[number] for number in loads]
    loaded = sum(each.dtype.itemsize for each in moving if each.stride is not Stride.STILL)
    wanted = _power_of_two(_divide_up(BYTES_IN_FLIGHT, max(1, loaded * structure.lanes)))
    return _most_items(structure, min(wanted, 4 if structure.lanes > 1 else 8), MAP_CODE_SIZE)


def _walks(structure: Structure) -> int:
    stores_in_row = any(structure.operands[each.access].in_row for each in structure.body.stores)
    return len(reduction_passes(structure.body)) + stores_in_row


def _streaming(structure: Structure) -> Structure:
    wanted = 4 if structure.lanes > 1 else 8
    return structure._replace(items=_most_items(structure, wanted, ROW_CODE_SIZE // 2))


def _resident_items(structure: Structure) -> list[int]:
    """The choices, best first. Fewer elements in a thread leave registers for more threads."""
    if structure.lanes == 1:
        return [8, 16, 32]
    # A 16-bit row moves so few bytes that the instructions spent on combining would show.
    elements = (32, 16) if structure.lanes >= 8 and not structure.grouped else (16, 32)
    return [count // structure.lanes for count in elements]


def _along_rows(structure: Structure, packs: int, alone: bool) -> tuple[Structure, int]:
    sizes = (THREADS, LONG_ROW_THREADS) if alone else (THREADS,)
    rereads = _walks(structure) > 1
    if rereads or structure.grouped:
        for items in _resident_items(structure):
            # Only the longest rows are worth a kernel with larger blocks.
            for threads in sizes if items * structure.lanes > 8 else sizes[:1]:
                resident = structure._replace(items=items, threads=threads, resident=True)
                if packs <= threads * items and unrolls(resident, ROW_CODE_SIZE):
                    return resident, _power_of_two(_divide_up(packs, items))
        # Larger blocks mean fewer rows at a time, which are then still cached for the next pass.
        larger = structure._replace(threads=sizes[-1], items=2)
        if packs > sizes[-1] * 4 and unrolls(larger, ROW_CODE_SIZE // 2):
            structure = larger
    structure = _streaming(structure)
    if structure.grouped:
        return structure, structure.threads  # each sum in memory then has a single owner
    return structure, min(structure.threads, _power_of_two(_divide_up(packs, structure.items)))


def _down_columns(
    structure: Structure, side_by_side: int, packs: int, length: int
) -> tuple[Structure, int]:
    # Enough threads across a block to use whole cache lines.
    width = min(_power_of_two(side_by_side), 8 if structure.lanes > 1 else 32)
    deepest = THREADS // width
    if _walks(structure) > 1:
        for items in (4, 8) if structure.lanes > 1 else (8, 16):
            resident = structure._replace(items=items, resident=True)
            if length <= deepest * items and unrolls(resident, ROW_CODE_SIZE):
                return resident, _power_of_two(_divide_up(length, items))
    structure = _streaming(structure)
    useful = min(_divide_up(length, structure.items), _divide_up(WANTED_THREADS, packs))
    return structure, min(deepest, _power_of_two(useful))
