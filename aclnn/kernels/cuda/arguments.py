"""A nest's run-time arguments: the struct that declares them, and the bytes that fill it.

The two functions list the same fields in the same order. `Strided`, `Space` and `Divisor` are in
`indexing.cuh`.
"""

from __future__ import annotations

import array
import math
import struct
from typing import NamedTuple

from aclnn.kernels.cuda import lookup_tables
from aclnn.kernels.cuda.contraction import TILE_SIDE
from aclnn.kernels.cuda.heuristics import Section
from aclnn.kernels.cuda.instructions import memory_type, value_type
from aclnn.kernels.cuda.schedule import TILE_HEIGHT, Schedule, Stride, Style
from aclnn.kernels.cuda.windows import most_copies
from aclnn.kernels.ir.loops import STATUS, Nest
from aclnn.kernels.ir.relocation import Relocation
from aclnn.layout import Shape
from aclnn.opcodes import Opcode

WORD = 8
# Like a slot, whose "address" is the code that the runtime gave the plan's first check.
FIRST_CODE = STATUS - 1


class Arguments(NamedTuple):
    """Each word named in `pointers` holds a byte offset, to which a slot's address is added."""

    data: bytes
    pointers: tuple[tuple[int, int], ...]  # (word, slot)
    scalars: tuple[tuple[int, int], ...] = ()  # (word, identity)

    def relocated(self, relocation: Relocation) -> Arguments:
        words, pointers = array.array("Q", self.data), []
        for word, slot in self.pointers:
            # All checks share one status word, so it is their codes that move.
            if slot == FIRST_CODE:
                start = relocation.buffers.get(STATUS, (STATUS, 0))[1]
            elif slot == STATUS:
                start = 0
            else:
                slot, start = relocation.buffers.get(slot, (slot, 0))
            words[word] = (words[word] + start) % (1 << 64)
            pointers.append((word, slot))
        for word, identity in self.scalars:
            words[word] = relocation.bits.get(identity, words[word])
        return Arguments(words.tobytes(), tuple(pointers), relocation.of_scalar_words(self.scalars))


def index_type(schedule: Schedule) -> str:
    return "long long" if schedule.wide else "int"


def _scalar_count(schedule: Schedule) -> int:
    payloads = (each.payload for each in schedule.body.instructions if each.op is Opcode.SCALAR)
    return max(payloads, default=-1) + 1


def declare(schedule: Schedule) -> list[str]:
    stored = {store.access for store in schedule.body.stores}
    axes = schedule.outer_axes + schedule.inner_axes
    fields = [f"using Index = {index_type(schedule)};"]
    for number, pattern in enumerate(schedule.accesses):
        pointer = f"{'' if number in stored else 'const '}{memory_type(pattern.dtype)} *"
        start = "long long" if pattern.is_position else pointer
        if pattern.is_status:
            fields += [f"int *status{number};", f"long long code{number};"]
        elif pattern.follows is None:
            unit = schedule.vector_axis if pattern.stride is Stride.VECTOR else -1
            known = f"{unit}, {schedule.outer_axes * pattern.is_shared}"
            fields.append(f"Strided<{start}, Index, {axes}, {known}> tensor{number};")
    if count := _scalar_count(schedule):
        fields.append(f"unsigned long long scalars[{count}];")
    fields += [f"long long bytes_to{number};" for number in schedule.distant]
    for (dtype, number), name in lookup_tables.passed(schedule.body).items():
        fields.append(f"Entries<{value_type(dtype)}, {len(schedule.body.tables[number])}> {name};")
    fields += ["Index blocks, units;", f"Space<Index, {schedule.outer_axes}> outer;"]
    if schedule.inner_axes:
        fields += [f"Space<Index, {schedule.inner_axes}> inner;", "Index team_shift;"]
    if schedule.grouped:
        fields.append("Index group, row_length;")
    if schedule.style is Style.TILES:
        fields.append("Index height;")
    if schedule.style is Style.PRODUCT:
        fields += ["Space<Index, 3> tiles;", "Index height, width;"]
    if schedule.stream:
        fields.append(f"Index last[{schedule.outer_axes}];")
    return fields


def pack(section: Section) -> Arguments:
    schedule, nest = section.schedule, section.nest
    bits = 64 if schedule.wide else 32

    def indices(*values: int) -> bytes:
        code = "Q" if schedule.wide else "I"
        packed = struct.pack(f"<{len(values)}{code}", *(value % (1 << bits) for value in values))
        return packed + bytes(-len(packed) % WORD)

    def space(steps: Shape, length: int, each: int = 1) -> list[int]:
        divisors = (word for extent in steps for word in _divisor(extent, bits))
        return [math.prod(steps) * each, length, *divisors]

    data, pointers, scalars = b"", [], []
    for access, pattern in zip(nest.accesses, schedule.accesses):
        if pattern.follows is not None:
            continue
        if access.buffer == STATUS:
            pointers += [(len(data) // WORD, STATUS), (len(data) // WORD + 1, FIRST_CODE)]
            data += struct.pack("<2q", 0, access.offset)
            continue
        if not pattern.is_position:
            pointers.append((len(data) // WORD, access.buffer))
        data += struct.pack("<q", access.offset * access.dtype.itemsize) + indices(*access.strides)
    for scalar in nest.scalars[: _scalar_count(schedule)]:
        scalars.append((len(data) // WORD, scalar.identity))
        data += struct.pack("<Q", scalar.bits)
    for number in schedule.distant:
        access, leader = nest.accesses[number], schedule.accesses[number].follows
        assert leader is not None
        distance = access.offset - nest.accesses[leader].offset
        data += struct.pack("<q", distance * access.dtype.itemsize)
    data += lookup_tables.table_data(schedule.body)

    tiled, outer = schedule.style is Style.TILES, schedule.outer_axes
    tile = TILE_HEIGHT * schedule.tile_width if tiled else 1
    fields = [section.blocks, section.units]
    fields += space(section.steps[:outer], nest.extents[outer - 1], tile)
    if schedule.inner_axes:
        fields += [*space(section.steps[outer:], nest.extents[-1]), section.team.bit_length() - 1]
    if schedule.grouped:
        fields += [nest.rows_per_sum, nest.row_length]
    if tiled:
        fields.append(nest.extents[-2])
    if schedule.style is Style.PRODUCT:
        batch, *sides = section.matrices
        fields += [*space((batch, *(-(-side // TILE_SIDE) for side in sides)), 0), *sides]
    if schedule.stream:
        fields += [
            extent - side for extent, side in zip(nest.extents[:outer], schedule.stream.sides)
        ]
    return Arguments(data + indices(*fields), tuple(pointers), tuple(scalars))


def size_bound(nest: Nest) -> int:
    """The most bytes that `pack` gives for a nest that shares its launch."""
    axes = len(nest.extents) + 1
    each = 1 + axes + most_copies(nest)
    words = len(nest.accesses) * each + len(nest.scalars) + 4 * axes + 22
    return WORD * words + (len(lookup_tables.table_data(nest.body)) if nest.body.tables else 0)


def _divisor(extent: int, bits: int) -> tuple[int, int, int]:
    """For n below 2^(bits - 1), n // extent is (n + (n * multiplier >> bits)) >> shift."""
    shift = (extent - 1).bit_length()
    return extent, (((1 << shift) - extent) << bits) // extent + 1, shift
