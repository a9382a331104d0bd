"""Which attentions `attention.cuh` takes, with the constants and the arguments of its launch."""

from __future__ import annotations

import math
import struct
from collections.abc import Collection
from importlib import resources
from typing import NamedTuple

from attrs import frozen

from aclnn.dtypes import DType
from aclnn.kernels.attention import tensors_of
from aclnn.kernels.cuda.arguments import WORD, Arguments
from aclnn.kernels.cuda.instructions import constant, memory_type
from aclnn.kernels.cuda.lanes import VECTOR_BYTES
from aclnn.kernels.cuda.library import definitions_for
from aclnn.kernels.ir.attention import Attention
from aclnn.kernels.ir.loops import Access, Nest
from aclnn.layout import Shape

WARPS, WARP = 4, 32
# Beyond this, a tile of keys and the queries do not fit 48 KiB of shared memory.
MAX_HEAD_BYTES = 1024
# Up to this size, the scores of whole sequences are stored, so that cuBLAS does the products.
MAX_SCORE_BYTES = 64 << 20
# The kernel counts in 32 bits, and adds a few such counts.
MAX_COUNT = 1 << 28
MAX_PARTS, MIN_PART_KEYS = 64, 64
# The most columns whose queries and sums fit in the registers of a thread that streams a cache.
MAX_STREAMED_COLUMNS = 4
# In the order of the kernel's `Arguments`.
_ROLES = (
    *("query", "key", "value", "bias", "mask"),
    *("query_lengths", "key_lengths", "table", "result"),
)
_STRIDES = 4


@frozen
class AttentionSignature:
    """All that the kernel's source depends on."""

    dtype: DType
    bias: DType | None
    has_mask: bool
    head: int  # room for the wider head, in elements
    height: int  # the columns of one warp
    streams: bool  # whether the cache goes straight to registers, and not through tiles

    entry = "aclnn_attention"
    threads = WARPS * WARP

    @property
    def source(self) -> str:
        real = self.dtype.compute
        lines = [
            f"using Real = {memory_type(real)};",
            f"using Stored = {memory_type(self.dtype)};",
            f"constexpr int WARPS = {WARPS}, HEAD = {self.head}, HEIGHT = {self.height};",
            f"constexpr bool HAS_BIAS = {int(bool(self.bias))}, HAS_MASK = {int(self.has_mask)};",
            f"#define LOWEST ({constant(real, real.to_bits(-math.inf))})",
        ]
        for name, dtype in (("stored", self.dtype), ("bias", self.bias or real)):
            element = f"*(const {memory_type(dtype)} *)address"
            element = f"from_{dtype}({element})" if dtype.is_half else element
            head = f"__device__ __forceinline__ Real read_{name}(const char *address)"
            lines.append(f"{head} {{ return {element}; }}")
        wide = f"from_{self.dtype}(x)" if self.dtype.is_half else "x"
        lines.append(f"__device__ __forceinline__ Real widened(Stored x) {{ return {wide}; }}")
        names = "attention.cuh", f"attention_{'decoding' if self.streams else 'tiles'}.cuh"
        files = (resources.files(__package__).joinpath(name).read_text("utf-8") for name in names)
        text = "\n".join([*lines, "", *files])
        return definitions_for(text) + text


class AttentionLaunch(NamedTuple):
    signature: AttentionSignature
    blocks: int
    arguments: Arguments


def _head(attention: Attention) -> int:
    return max(WARP, 1 << (attention.widest_head - 1).bit_length())


def parts_of(attention: Attention, wanted_blocks: int) -> int | str:
    shapes, mode, size = attention.shapes, attention.mode, attention.dtype.itemsize
    if attention.is_gradient:
        return "on CUDA, the gradient of attention stores its scores"
    if _head(attention) * size > MAX_HEAD_BYTES:
        return f"on CUDA, attention stores its scores if a head has over {MAX_HEAD_BYTES} bytes"
    rows = math.prod(shapes.query[:3])
    if max(rows, attention.sequences, mode.keys, *shapes.key[:3]) > MAX_COUNT:
        return f"on CUDA, attention stores its scores beyond {MAX_COUNT} queries or keys"
    if not attention.decodes:
        is_whole = shapes.query_lengths is None and shapes.key_lengths is None
        return 0 if is_whole and rows * mode.keys * size <= MAX_SCORE_BYTES else 1
    heads = attention.sequences * attention.key_heads
    parts = min(wanted_blocks // heads, mode.keys // MIN_PART_KEYS, MAX_PARTS, MAX_COUNT // rows)
    return 1 << max(1, parts).bit_length() - 1


def _has_whole_packs(cache: Access, shape: Shape, misaligned: Collection[int]) -> bool:
    starts = (stride for stride, extent in zip(cache.strides[:3], shape) if extent > 1)
    is_aligned = (
        math.gcd(cache.offset, shape[3], *starts) * cache.dtype.itemsize % VECTOR_BYTES == 0
    )
    return is_aligned and cache.strides[3] == 1 and cache.buffer not in misaligned


def attention_launch(nest: Nest, misaligned: Collection[int]) -> AttentionLaunch:
    attention, tensors = nest.attention, tensors_of(nest)
    assert attention is not None
    shapes, mode, group, head = attention.shapes, attention.mode, attention.group, _head(attention)
    # A thread's sums and terms each take at most 16 registers.
    height = min(8, 16 * 4 * WARP // (head * attention.dtype.itemsize))
    columns = WARPS * height
    streams = (
        attention.decodes
        and head * tensors["key"].dtype.itemsize <= WARP * VECTOR_BYTES
        and _has_whole_packs(tensors["key"], shapes.key, misaligned)
        and _has_whole_packs(tensors["value"], shapes.value, misaligned)
    )
    if streams:
        columns = min(group, MAX_STREAMED_COLUMNS)
        height = 1 << (columns - 1).bit_length()
    elif attention.decodes:
        height = min(height, 1 if group <= WARPS else 2)
        columns = min(group, WARPS * height)
    blocks = -(-shapes.query[2] * group // columns)

    data, pointers = b"", []
    for role in _ROLES:
        access = tensors.get(role, tensors["query"])
        places = access.offset, *(*access.strides, *[0] * _STRIDES)[:_STRIDES]
        pointers.append((len(data) // WORD, access.buffer))
        data += struct.pack("<5q", *(each * access.dtype.itemsize for each in places))
    (scale,), reach = nest.scalars, mode.queries + mode.keys
    scalars = ((len(data) // WORD, scale.identity),)
    entries = ("query_lengths", "key_lengths", "table")
    sizes = (
        *(mode.scales_bias, attention.key_heads, group, shapes.key[3], shapes.value[3]),
        *(attention.sequences, mode.packed, shapes.query[2], shapes.key[2], shapes.key[0]),
        *(mode.queries, mode.keys),
        *(reach if each is None else each for each in (mode.before, mode.after)),
        mode.from_end,
        *(tensors[role].dtype.itemsize if role in tensors else 0 for role in entries),
        *(attention.parts, columns, blocks),
    )
    data += struct.pack(f"<Q{len(sizes)}i", scale.bits, *sizes)
    bias = tensors["bias"].dtype if "bias" in tensors else None
    return AttentionLaunch(
        AttentionSignature(tensors["query"].dtype, bias, "mask" in tensors, head, height, streams),
        shapes.query[0] * attention.key_heads * blocks * attention.parts,
        Arguments(data + bytes(-len(data) % WORD), tuple(pointers), scalars),
    )
