"""How long a nest's packs are, and how each access moves them."""

from __future__ import annotations

import math
from collections.abc import Collection

from aclnn.kernels.contiguity import displaced
from aclnn.kernels.cuda.functors import reductions_of, state_bytes
from aclnn.kernels.cuda.registers import fits_registers
from aclnn.kernels.cuda.schedule import AccessPattern, Schedule, Stride, Style
from aclnn.kernels.ir.loops import POSITION, STATUS, Access, Nest
from aclnn.kernels.ir.row_passes import varying
from aclnn.layout import DEVICE_ALIGNMENT
from aclnn.opcodes import Opcode

VECTOR_BYTES = DEVICE_ALIGNMENT
# A spelt distance costs no instruction. This admits a window's row, but few of a tensor's sizes.
MAX_SPELT_DISTANCE = 8


def _reach(nest: Nest, access: Access) -> int:
    return sum((extent - 1) * abs(stride) for extent, stride in zip(nest.extents, access.strides))


def bulky(nest: Nest, ratio: int = 4) -> dict[Access, int]:
    """The bytes of the accesses that make up most of the traffic.

    The caches serve the others, which have at most one element for `ratio` of the largest.
    """
    elements = {each: nest.footprint(each) // each.dtype.itemsize for each in nest.accesses}
    elements.update(dict.fromkeys(displaced(nest), math.prod(nest.extents)))
    most = max(elements.values())
    return {
        each: count * each.dtype.itemsize
        for each, count in elements.items()
        if ratio * count > most
    }


def _leaders(nest: Nest) -> list[tuple[int | None, int | None]]:
    """Each access's `follows` and `distance`. With them a window's taps share one address."""
    if not nest.is_irregular or nest.rows_per_sum:
        return [(None, None)] * len(nest.accesses)
    stored = {store.access for store in nest.body.stores}
    families: dict[object, list[int]] = {}  # the members that no spelt distance leads to
    found: list[tuple[int | None, int | None]] = []
    for number, (buffer, dtype, offset, strides, *_) in enumerate(nest.accesses):
        if buffer == STATUS:
            found.append((None, None))
            continue
        family = families.setdefault((buffer, dtype, strides, number in stored), [])
        distances = ((each, offset - nest.accesses[each].offset) for each in family)
        near = next((pair for pair in distances if abs(pair[1]) <= MAX_SPELT_DISTANCE), None)
        found.append(near or (family[0] if family else None, None))
        if not near:
            family.append(number)
    return found


def guarded_accesses(nest: Nest, axis: int) -> tuple[set[Access], dict[Access, int]]:
    """Those whose lanes need a guard each, and for others what divides every displacement."""
    instructions = nest.body.instructions
    moving = {number for number, access in enumerate(nest.accesses) if access.strides[axis]}
    changing = varying(nest.body, moving, reductions=axis < nest.parallel)

    def factor(number: int) -> int:
        op, dtype, operands, payload = instructions[number]
        if op is Opcode.CONSTANT:
            return int(dtype.from_bits(payload))
        if op is Opcode.SCALAR:
            return int(dtype.from_bits(nest.scalars[payload].bits))
        return math.prod(map(factor, operands)) if op is Opcode.MUL else 1

    scattered: set[Access] = set()
    factors: dict[Access, int] = {}
    loads = [(each.payload, each.operands) for each in instructions if each.op is Opcode.LOAD]
    for number, operands in (*loads, *((each.access, each.operands) for each in nest.body.stores)):
        access = nest.accesses[number]
        if not changing.isdisjoint(operands):
            scattered.add(access)
        factors[access] = math.gcd(factors.get(access, 0), *map(factor, operands[1:]))
    return scattered, factors


def packed(nest: Nest, style: Style, misaligned: Collection[int]) -> Schedule:
    """With the longest packs that the bulky accesses can move whole, and that registers hold."""
    axis = len(nest.extents) - 1 if style is Style.ROWS else nest.parallel - 1
    leaders = _leaders(nest)
    wide = any(_reach(nest, access) >= 1 << 31 for access in nest.accesses)
    scattered, displacements = guarded_accesses(nest, axis)

    def stride(access: Access, lanes: int) -> Stride:
        if lanes == 1:
            return Stride.OTHER  # so that all layouts share a kernel
        if access in scattered:
            return Stride.OTHER
        if access.strides[axis] == 0:
            return Stride.STILL
        starts = [access.offset, *access.strides[:axis], *access.strides[axis + 1 :]]
        starts += [nest.row_length] * bool(access.rows_per_sum)
        starts.append(displacements.get(access, 0))
        size = access.dtype.itemsize
        whole = (
            access.strides[axis] == 1
            and access.buffer not in (*misaligned, POSITION)
            and lanes * size >= 4
            and math.gcd(*starts) * size % min(lanes * size, VECTOR_BYTES) == 0
        )
        return Stride.VECTOR if whole else Stride.OTHER

    has_rows = style is Style.ROWS and nest.rows > 1

    def with_lanes(lanes: int) -> Schedule:
        patterns = tuple(
            AccessPattern(
                each.dtype,
                stride(each, lanes),
                not nest.reduced or any(each.strides[nest.parallel :]),
                each.buffer == POSITION,
                each.buffer == STATUS,
                *leader,
                has_rows and not any(each.strides[: nest.parallel]),
            )
            for each, leader in zip(nest.accesses, leaders)
        )
        ragged = nest.extents[axis] % lanes != 0
        axes = nest.parallel, nest.reduced
        return Schedule(nest.body, style, patterns, *axes, lanes, ragged, wide=wide)

    # Small tensors count too where they are read at many places, as a filter's taps are.
    taps = [
        access
        for access, (leader, _) in zip(nest.accesses, leaders)
        if leader is not None and access.buffer != POSITION
    ]
    # A copy of overlapping windows can store whole packs, though it must load single elements.
    heavy = bulky(nest, 2) if nest.slides and style is Style.MAP and not taps else bulky(nest)
    streams = [
        access
        for access in (*heavy, *taps)
        if access.strides[axis] and not (style is Style.TILES and access.strides[axis] != 1)
    ]
    sizes = [access.dtype.itemsize for access in streams] or [VECTOR_BYTES]
    reduced = list(map(state_bytes, reductions_of(nest.body)))
    # The narrowest type gets a whole vector, unless the widest would then need more than two.
    lanes = min(VECTOR_BYTES // min(sizes), 2 * VECTOR_BYTES // max(sizes + reduced))
    while lanes > 1 and style not in (Style.PRODUCT, Style.SCAN, Style.SORT):
        schedule = with_lanes(lanes)
        if all(stride(access, lanes) is Stride.VECTOR for access in streams) and fits_registers(
            schedule
        ):
            return schedule
        lanes //= 2
    return with_lanes(1)
