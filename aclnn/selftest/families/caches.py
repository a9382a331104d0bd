"""Writing into caches."""

from __future__ import annotations

from typing import Any

from aclnn.dtypes import ALL, INT32, INT64, DType
from aclnn.layout import Shape, with_extent
from aclnn.selftest.references import widened
from aclnn.selftest.rows import (
    Arguments,
    Array,
    Chips,
    Input,
    Row,
    Sample,
    between,
    promoted,
    wrapping,
)


def scatter_update(out: Array, indices: Array, updates: Array, axis: int = -2) -> Array:
    result, inner = out.copy(), axis % out.ndim - 1
    for row, (start, run) in enumerate(zip(indices, updates, strict=True)):
        places = slice(int(start), int(start) + updates.shape[axis])
        result[row].swapaxes(0, inner)[places] = run.swapaxes(0, inner)
    return result


def _torch_scatter_update(out: Any, indices: Any, updates: Any, axis: int = -2) -> Any:
    if len(updates) > len(out) or updates.shape[axis] > out.shape[axis]:
        raise IndexError("`updates` is larger than `out`")
    for row, start in enumerate(indices.tolist()):
        out[row : row + 1].narrow(axis, start, updates.shape[axis]).copy_(updates[row : row + 1])
    return out


def paged_write(
    key: Array, key_cache: Array, slot_mapping: Array, value: Array, value_cache: Array
) -> tuple[Array, Array]:
    keys, values = key_cache.copy(), value_cache.copy()
    for token, slot in enumerate(slot_mapping):
        if slot >= 0:
            place = divmod(int(slot), keys.shape[1])
            keys[place], values[place] = key[token], value[token]
    return keys, values


def _torch_paged_write(
    key: Any, key_cache: Any, slot_mapping: Any, value: Any, value_cache: Any
) -> Any:
    for cache, rows in ((key_cache, key), (value_cache, value)):
        for slot, row in zip(slot_mapping.tolist(), rows):
            if slot >= 0:
                cache.flatten(0, 1)[slot] = row
    return key_cache, value_cache


def _runs(out: Shape, rows: int, length: int, axis: int, dtype: DType = INT64) -> Arguments:
    return {
        "out": Input(out, wrapping),
        "indices": Input((rows,), between(0, out[axis] - length), dtype),
        "updates": Input(with_extent((rows, *out[1:]), axis % len(out), length), wrapping),
        "axis": axis,
    }


def _pages(tokens: int, cache: Shape, value_size: int, dtype: DType = INT64) -> Arguments:
    blocks, block_size, heads, size = cache
    return {
        "key": Input((tokens, heads, size), wrapping),
        "key_cache": Input(cache, wrapping),
        "slot_mapping": Input((tokens,), between(-2, blocks * block_size - 1), dtype),
        "value": Input((tokens, heads, value_size), wrapping),
        "value_cache": Input((blocks, block_size, heads, value_size), wrapping),
    }


ROWS = [
    Row(
        "inplace_scatter_update",
        widened(scatter_update),
        ALL,
        [
            Sample("odd", _runs((3, 2, 11, 37), 3, 4, -2)),
            Sample("one_token", _runs((1, 3, 20, 64), 1, 1, 2, INT32)),
            Sample("fewer_rows", _runs((5, 9, 2, 8), 2, 3, 1)),
            Sample("last_axis", _runs((4, 70), 4, 33, -1)),
            Sample("whole", _runs((2, 6, 5), 2, 6, 1)),
            Sample("empty", _runs((2, 6, 5), 2, 0, 1)),
        ],
        {"out": promoted("out")},
        tolerance=0,
        updates=True,
        oracle=_torch_scatter_update,
        chips=Chips(
            "H i8 u8 i32", lacking="310p 310b", own={"910": "f16 f32 i8 i32"}, takes_empty=False
        ),
        call=lambda shape, dtype: _runs(shape, shape[0], 1, -1),
        least_rank=None,
        gradients=[],
    ),
    Row(
        "scatter_pa_kv_cache",
        widened(paged_write),
        ALL,
        [
            Sample("odd", _pages(13, (5, 7, 3, 19), 6)),
            Sample("one_token", _pages(1, (4, 16, 2, 64), 64, INT32)),
            Sample("repeats", _pages(40, (2, 3, 1, 8), 8, INT32)),
            Sample("empty", _pages(0, (2, 3, 1, 8), 8)),
        ],
        {"key_cache": promoted("key_cache"), "value_cache": promoted("value_cache")},
        tolerance=0,
        updates=True,
        oracle=_torch_paged_write,
        chips=Chips(
            "f16 bf16 i8", lacking="old", own={"950": "H i8 u8 i16 i32"}, takes_empty=False
        ),
        call=lambda shape, dtype: _pages(shape[0], (3, 16, 2, shape[-1]), shape[-1]),
        least_rank=None,
        gradients=[],
    ),
]

RULES = """
inplace_scatter_update f16 | indices=i32[1] updates=f16[1,64] |
inplace_scatter_update f16 | axis=0 | axis
inplace_scatter_update f16 | axis=2 | axis
inplace_scatter_update f16 | out=f16[64] | out
inplace_scatter_update f16 | indices=i16[2] | indices
inplace_scatter_update f16 | indices=i32[3] | indices
inplace_scatter_update f16 | updates=f16[2,65] | updates
inplace_scatter_update f16 | updates=f16[3,1] | updates
inplace_scatter_update f16 | updates=f32[2,1] | updates
inplace_scatter_update f16 | updates=f16[2,0] | updates on all
scatter_pa_kv_cache f16 | value=f16[2,2,8] value_cache=f16[3,16,2,8] |
scatter_pa_kv_cache f16 | key=f16[2,128] | key
scatter_pa_kv_cache f16 | key_cache=f16[3,16,1,64] | key_cache
scatter_pa_kv_cache f16 | slot_mapping=i32[3] | slot_mapping
scatter_pa_kv_cache f16 | slot_mapping=f16[2] | slot_mapping
scatter_pa_kv_cache f16 | value=f16[1,2,64] | value
scatter_pa_kv_cache f16 | value_cache=f16[4,16,2,64] | value_cache
"""
