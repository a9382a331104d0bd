"""Attention one sequence at a time, for the references and the oracles.

Only slicing and reshaping are done here, which NumPy and PyTorch spell alike. A call that makes no
sense raises ValueError.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from aclnn.selftest.rows import Arguments, Array


class Sequence(NamedTuple):
    """Its tensors are [N, tokens, D], with a key head repeated for each head of its group."""

    query: Any
    key: Any
    value: Any
    bias: Any
    hidden: Array
    scale: float
    queries: tuple[Any, ...]  # its index in a tensor that `by_heads` gave
    keys: tuple[Any, ...]


def _require(condition: object) -> None:
    if not condition:
        raise ValueError("the arguments do not fit together")


def by_heads(x: Any, layout: str, heads: int) -> Any:
    """A view that is [B, N, S, D]."""
    if layout.endswith("H"):
        _require(heads and x.shape[2] % heads == 0)
        x = x.reshape(*x.shape[:2], heads, x.shape[2] // heads)
    x = x[None] if layout == "TND" else x.swapaxes(0, 1) if layout == "SBH" else x
    return x if layout == "BNSD" else x.swapaxes(1, 2)


def tensors_by_heads(call: Arguments) -> list[Any]:
    layout = call.get("layout", "BNSD")
    query = by_heads(call["query"], layout, call.get("num_heads") or call.get("head_num", 0))
    if "block_table" in call:
        layout = "BSH" if call["key"].ndim == 3 else "BNSD"
    heads = call["key"].shape[-1] // query.shape[3]
    key, value = (by_heads(call[name], layout, heads) for name in ("key", "value"))
    _require(query.shape[1] % key.shape[1] == 0 and query.shape[3] == key.shape[3])
    _require(key.shape[:3] == value.shape[:3])
    return [query, key, value]


def _spans(lengths: Any, count: int, tokens: int, *, totals: bool) -> list[slice]:
    ends = np.ravel(tokens if lengths is None else lengths).tolist()
    ends = ends * count if len(ends) == 1 and not totals else ends
    _require(len(ends) == count or (len(ends) > count and not totals))
    starts = [0, *ends] if totals else [0] * count
    spans = [slice(start, end) for start, end in zip(starts, ends)]
    _require(all(0 <= each.start <= each.stop <= tokens for each in spans))
    return spans


def _corner(x: Any, number: int, queries: int, keys: int) -> Any:
    """Of a mask or a bias of rank 4."""
    return x[number if x.shape[0] > 1 else 0, :, :queries, :keys]


def _hidden(call: Arguments, number: int, shape: tuple[int, int, int], one_query: bool) -> Array:
    mode, mask = call.get("sparse_mode", 0), call.get("atten_mask")
    before, after = call.get("pre_tokens", math.inf), call.get("next_tokens", math.inf)
    _, queries, keys = shape
    row, column = np.ogrid[:queries, :keys]
    row = row + (keys - queries) * (mode >= 3)
    hidden = np.zeros(shape, bool)
    if mode in (2, 3):
        hidden |= column > row
    elif mode == 4 or (mode == 0 and mask is not None):
        hidden |= (column < row - before) | (column > row + after)
    if mask is not None and mode < 2:
        mask = np.asarray(mask) != 0
        if mask.ndim == 2:
            mask = mask[:, None] if one_query else mask[None]
        hidden |= _corner(mask[:, None] if mask.ndim == 3 else mask, number, queries, keys)
    return hidden


def sequences(call: Arguments, *, scales_bias: bool) -> Iterator[Sequence]:
    query, key, value = tensors_by_heads(call)
    packed, table = call.get("layout") == "TND", call.get("block_table")
    count = len(call["actual_seq_qlen"]) if packed else query.shape[0]
    _require(count == len(table) if table is not None else key.shape[0] == query.shape[0])
    capacity = key.shape[2] * (1 if table is None else table.shape[1])
    rows = _spans(call.get("actual_seq_qlen"), count, query.shape[2], totals=packed)
    columns = _spans(call.get("actual_seq_kvlen"), count, capacity, totals=packed and table is None)
    heads = np.arange(query.shape[1]) // (query.shape[1] // key.shape[1])
    scale = call.get("scale", query.shape[3] ** -0.5)
    for number, (row, column) in enumerate(zip(rows, columns)):
        queries, keys = ((0 if packed else number, slice(None), each) for each in (row, column))
        if table is None:
            pair = key[keys], value[keys]
        else:
            places, size = np.arange(column.stop), key.shape[2]
            blocks = np.asarray(table)[number, places // size].astype(np.int64)
            _require(((blocks >= 0) & (blocks < key.shape[0])).all())
            pair = tuple(each[blocks, :, places % size].swapaxes(0, 1) for each in (key, value))
        shape = len(heads), row.stop - row.start, column.stop - column.start
        bias = _corner(call["pse"], number, *shape[1:]) if "pse" in call else 0
        hidden = _hidden(call, number, shape, query.shape[2] == 1 and not packed)
        own = query[queries], pair[0][heads], pair[1][heads], bias * scale if scales_bias else bias
        yield Sequence(*own, hidden, scale, queries, keys)
