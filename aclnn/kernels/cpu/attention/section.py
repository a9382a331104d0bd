"""From an attention to its tasks and blocks. Nothing here depends on the number of threads."""

from __future__ import annotations

import array
import itertools

from aclnn.kernels.attention import tensors_of
from aclnn.kernels.cpu.attention.schedule import (
    ROLES,
    STRIDES,
    TABLE_SLACK,
    AttentionSchedule,
    AttentionSection,
    Sizes,
    Style,
    Tiles,
)
from aclnn.kernels.cpu.contraction.schedule import SCRATCH_BYTES
from aclnn.kernels.cpu.machine import CACHE_LINE, Machine
from aclnn.kernels.ir.attention import ROW_MULTIPLE, Attention
from aclnn.kernels.ir.loops import Access, Nest

# The smallest blocks of a wider head would not fit the scratch.
MAX_HEAD_BYTES = 4096
# A larger group fills enough of a vector to be a panel.
MAX_DECODED_GROUP = 8
WANTED_TASKS, WANTED_GRADIENT_TASKS = 32, 8
MAX_PARTS, MIN_PART_KEYS = 16, 128
MIN_COLUMNS = 64


def parts_of(attention: Attention) -> int | str:
    if attention.widest_head * attention.dtype.itemsize > MAX_HEAD_BYTES:
        return f"attention stores its scores, as a head has more than {MAX_HEAD_BYTES} bytes"
    heads = attention.sequences * attention.key_heads
    if attention.is_gradient:
        blocks = attention.group * attention.mode.queries // (4 * MIN_COLUMNS)
        parts = min(WANTED_GRADIENT_TASKS // heads, blocks)
    else:
        parts = min(WANTED_TASKS // heads, attention.mode.keys // MIN_PART_KEYS, MAX_PARTS)
        parts *= attention.decodes
    return 1 << max(1, parts).bit_length() - 1


def _schedule(attention: Attention, tensors: dict[str, Access]) -> AttentionSchedule:
    bias, grad = (tensors[role].dtype if role in tensors else None for role in ("bias", "grad"))
    style = Style.GRADIENT if attention.is_gradient else Style.PANELS
    schedule = AttentionSchedule(style, tensors["query"].dtype, bias, "mask" in tensors, grad)
    group, shapes = attention.group, attention.shapes
    if not attention.decodes or group > MAX_DECODED_GROUP:
        return schedule
    is_dense = tensors["key"].strides[3] == tensors["value"].strides[3] == 1
    in_place = is_dense and shapes.key[3] % ROW_MULTIPLE == shapes.value[3] % ROW_MULTIPLE == 0
    height = 1 if group == 1 else 2 if group % 3 else 3
    return schedule._replace(style=Style.DECODING, height=height, in_place=in_place)


def _blocks(attention: Attention, schedule: AttentionSchedule) -> tuple[int, int]:
    """How many columns and keys are taken at a time."""
    head_bytes = attention.widest_head * attention.dtype.itemsize
    if schedule.style is Style.DECODING:
        return attention.group, 64 if attention.widest_head * schedule.dtype.itemsize <= 256 else 32
    # Whole vectors, and whole tiles of the microkernel.
    keys = 96 if head_bytes <= 1024 else 16
    if attention.decodes:
        return min(attention.group, MIN_COLUMNS), keys
    if attention.is_gradient:
        return 2 * MIN_COLUMNS if head_bytes <= 1024 else MIN_COLUMNS, keys
    # Each block of columns copies all the keys, so take the largest that leaves enough tasks.
    batch, heads, queries, _ = attention.shapes.query
    most = min(batch * heads * queries // (WANTED_TASKS // 2), (128 << 10) // head_bytes, 256)
    return max(MIN_COLUMNS, most // MIN_COLUMNS * MIN_COLUMNS), keys


def _tiles(attention: Attention, sizes: Sizes[int], panel: int) -> Tiles[int]:
    item, head = attention.dtype.itemsize, attention.widest_head
    columns, keys = -(-sizes.block_columns // panel) * panel, sizes.block_keys
    table = 8 * (max(columns, keys, head) + TABLE_SLACK)
    by_key, by_column = keys * sizes.head_pitch, columns * sizes.head_pitch
    scores, lines = (keys + ROW_MULTIPLE) * panel * item, panel * sizes.line_pitch
    panels, twice = columns * head * item, attention.is_gradient
    spans = (
        *[table] * 10,
        sizes.head_pitch,
        *[columns * CACHE_LINE] * 4,
        *(by_key, by_key, max(scores, lines), scores * twice),
        *(by_column, by_column * twice, lines, lines),
        *(panels, panels * twice, max(panels, MAX_DECODED_GROUP * sizes.head_pitch)),
    )
    aligned = (-(-each // CACHE_LINE) * CACHE_LINE for each in spans)
    *starts, end = itertools.accumulate(aligned, initial=0)
    assert end <= SCRATCH_BYTES
    return Tiles(*starts)


def schedule_attention(nest: Nest, machine: Machine) -> AttentionSection:
    attention, tensors = nest.attention, tensors_of(nest)
    assert attention is not None
    schedule, mode, shapes = _schedule(attention, tensors), attention.mode, attention.shapes
    columns, keys = _blocks(attention, schedule)
    (scale,), item, reach = nest.scalars, attention.dtype.itemsize, mode.queries + mode.keys
    query_lengths, key_lengths, table = (
        tensors[role].dtype.itemsize if role in tensors else 0
        for role in ("query_lengths", "key_lengths", "table")
    )
    sizes = Sizes(
        *(0, scale.bits, mode.scales_bias, attention.key_heads, attention.group),
        *(shapes.key[3], shapes.value[3], attention.sequences, mode.packed),
        *(shapes.query[2], shapes.key[2], shapes.key[0], mode.queries, mode.keys),
        reach if mode.before is None else mode.before,
        reach if mode.after is None else mode.after,
        mode.from_end,
        *(query_lengths, key_lengths, table),
        *(attention.parts, columns, keys),
        # An odd number of cache lines, so that a walk down a column meets every set of the cache.
        attention.widest_head * item | CACHE_LINE,
        (keys + ROW_MULTIPLE) * item,
    )
    words = [*sizes, *_tiles(attention, sizes, schedule.panel(machine))]
    pointers = []
    for role in ROLES:
        pointers.append(len(words))
        access = tensors.get(role, tensors["query"])
        places = access.offset, *(*access.strides, *[0] * STRIDES)[:STRIDES]
        words += [access.buffer, *(each * access.dtype.itemsize for each in places)]

    if attention.is_gradient:
        blocks = attention.sequences + mode.packed  # the last has the tokens of no sequence
    else:
        blocks = shapes.query[0] * -(-shapes.query[2] * attention.group // columns)
    # As for other kernels, it counts the bytes that would take as long to move.
    scores = shapes.query[0] * shapes.query[1] * shapes.query[2] * mode.keys
    work = scores * attention.widest_head * (4 if attention.is_gradient else 2) + nest.bytes_moved
    routines = () if schedule.style is Style.DECODING else ((0, schedule.microkernel(machine)),)
    return AttentionSection(
        schedule,
        sizes,
        array.array("Q", [word % (1 << 64) for word in words]).tobytes(),
        blocks * attention.key_heads * attention.parts,
        work,
        tuple(pointers),
        ((Sizes._fields.index("scale"), scale.identity),),
        routines,
    )
