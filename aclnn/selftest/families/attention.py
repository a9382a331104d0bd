"""Attention."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from aclnn.dtypes import BOOL, FLOATS, INT32, INT64, UINT8, DType
from aclnn.layout import Shape
from aclnn.selftest.attention import by_heads, sequences, tensors_by_heads
from aclnn.selftest.oracles import torch
from aclnn.selftest.references import widened
from aclnn.selftest.rows import (
    Arguments,
    Array,
    Chips,
    Input,
    Row,
    Sample,
    among,
    between,
    dtype_of,
    promoted,
    statistic_of,
)

UNIT = between(-1, 1)
# With a mean far from 0, an average's relative error means something.
MOSTLY_POSITIVE = between(-1, 2)


def _results(call: Arguments, zeros: Callable[[Shape], Any]) -> tuple[list[Any], list[Any]]:
    """The result and the two statistics, each also as a view by heads."""
    layout, (query, _, value) = call.get("layout", "BNSD"), tensors_by_heads(call)
    (batch, heads, tokens, _), size = query.shape, value.shape[3]
    out = zeros((*call["query"].shape[:-1], size * heads if layout.endswith("H") else size))
    rows = (tokens, heads, 1) if layout == "TND" else (batch, heads, tokens, 1)
    statistics = [zeros(rows) - math.inf, zeros(rows)]
    views = (by_heads(each, "TND" if layout == "TND" else "BNSD", heads) for each in statistics)
    return [out, *statistics], [by_heads(out, layout, heads), *views]


def attention(call: Arguments, *, trains: bool = False) -> list[Array]:
    results, (out, peaks, totals) = _results(call, np.zeros)
    for each in sequences(call, scales_bias=trains):
        scores = np.einsum("nid,njd->nij", each.query, each.key) * each.scale + each.bias
        peak = np.max(scores, -1, keepdims=True, initial=-np.inf, where=~each.hidden)
        weights = np.where(each.hidden, 0, np.exp(scores - peak))
        total = weights.sum(-1, keepdims=True)
        out[each.queries] = np.where(total == 0, 0, weights @ each.value / total)
        peaks[each.queries], totals[each.queries] = peak, total
    return results


def _scores_in_torch(sequence: Any) -> Any:
    scores = sequence.query @ sequence.key.mT * sequence.scale + sequence.bias
    return scores.masked_fill(torch.from_numpy(sequence.hidden), -math.inf)


def attention_in_torch(call: Arguments, *, trains: bool = False) -> list[Any]:
    results, (out, peaks, totals) = _results(call, call["query"].new_zeros)
    for each in sequences(call, scales_bias=trains):
        if each.hidden.size:
            is_empty = torch.from_numpy(each.hidden.all(-1, keepdims=True))
            scores = _scores_in_torch(each).masked_fill(is_empty, 0).to(out.dtype)
            out[each.queries] = scores.softmax(-1).masked_fill(is_empty, 0) @ each.value
            peak = scores.amax(-1, keepdim=True)
            peaks[each.queries] = peak.masked_fill(is_empty, -math.inf)
            total = (scores - peak).exp().sum(-1, keepdim=True)
            totals[each.queries] = total.masked_fill(is_empty, 0)
    return results


def _training(formula: Callable[..., list[Any]], **call: Any) -> tuple[Any, ...]:
    out, peak, total = formula(call, trains=True)
    return peak[..., [0] * 8], total[..., [0] * 8], out


def fused(**call: Any) -> tuple[Array, Array]:
    out, peak, total = attention(call)
    return out, np.where(total == 0, np.inf, peak + np.log(total))


def fused_in_torch(**call: Any) -> tuple[Any, Any]:
    out, peak, total = attention_in_torch(call)
    return out, (peak + total.masked_fill(total == 0, 1).log()).masked_fill(total == 0, math.inf)


def _backward(
    call: Arguments, zeros: Callable[[Shape], Any], weights_of: Callable[..., Any]
) -> tuple[Any, ...]:
    """From the statistics as given, which need not be those of these tensors."""
    layout, (query, key, _) = call.get("layout", "BNSD"), tensors_by_heads(call)
    heads, key_heads = query.shape[1], key.shape[1]
    gradients = {name: zeros(call[name].shape) for name in ("query", "key", "value")}
    grad_query, grad_key, grad_value = tensors_by_heads({**call, **gradients})
    results, _ = _results(call, zeros)
    if call["grad_out"].shape != results[0].shape:
        raise ValueError("`grad_out` does not have the result's shape")
    if call["softmax_max"].shape != (*results[1].shape[:-1], 8):
        raise ValueError("the statistics do not have their shape")
    grad, out = (by_heads(call[name], layout, heads) for name in ("grad_out", "output"))
    peak, total = (
        by_heads(call[name][..., :1], "TND" if layout == "TND" else "BNSD", heads)
        for name in ("softmax_max", "softmax_sum")
    )

    def summed(x: Any) -> Any:
        return x.reshape(key_heads, heads // key_heads, *x.shape[1:]).sum(1)

    for each in sequences(call, scales_bias=True):
        rows = each.queries
        weights = weights_of(each, peak[rows], total[rows])
        projection = (grad[rows] * out[rows]).sum(-1)[..., None]
        slopes = weights * (grad[rows] @ each.value.swapaxes(1, 2) - projection) * each.scale
        grad_query[rows] = slopes @ each.key
        grad_key[each.keys] = summed(slopes.swapaxes(1, 2) @ each.query)
        grad_value[each.keys] = summed(weights.swapaxes(1, 2) @ grad[rows])
    return tuple(gradients.values())


def backward(**call: Any) -> tuple[Array, ...]:
    def weights(each: Any, peak: Array, total: Array) -> Array:
        scores = np.einsum("nid,njd->nij", each.query, each.key) * each.scale + each.bias
        return np.where(each.hidden, 0, np.exp(scores - peak) / total)

    return _backward(call, np.zeros, weights)


def backward_in_torch(**call: Any) -> tuple[Any, ...]:
    def weights(each: Any, peak: Any, total: Any) -> Any:
        return ((_scores_in_torch(each) - peak).exp() / total).to(each.query.dtype)

    return _backward(call, call["query"].new_zeros, weights)


def _tensors(query: Shape, key: Shape, value: Shape | None = None) -> dict[str, Any]:
    values = Input(value or key, MOSTLY_POSITIVE)
    return {"query": Input(query, UNIT), "key": Input(key, UNIT), "value": values}


def _call(
    name: str, query: Shape, key: Shape, value: Shape | None = None, /, **rest: Any
) -> Sample:
    return Sample(name, {**_tensors(query, key, value), **rest})


def _mask(*shape: int, dtype: DType = BOOL) -> Input:
    return Input(shape, among(0, 0, 1), dtype)


def _numbers(*numbers: int, dtype: DType = INT32) -> Input:
    return Input((len(numbers),), lambda random, shape, _: np.resize(numbers, shape), dtype)


def _shared(heads: str) -> list[Sample]:
    """Calls with several queries. `heads` names the parameter that counts them."""
    query, key, count = (2, 6, 37, 19), (2, 2, 150, 19), {heads: 3}
    packed = {"actual_seq_qlen": [5, 5, 40], "actual_seq_kvlen": [9, 11, 70], "layout": "TND"}
    return [
        _call("odd", query, key, (2, 2, 150, 11)),
        _call("causal", (1, 2, 140, 32), (1, 2, 140, 32), sparse_mode=2, scale=0.3),
        _call("masked", query, key, pse=Input((1, 6, 37, 150)), atten_mask=_mask(2, 1, 37, 150)),
        _call(
            "window",
            (2, 45, 48),
            (2, 30, 16),
            layout="BSH",
            sparse_mode=4,
            pre_tokens=7,
            next_tokens=2,
            **count,
        ),
        _call(
            "banded",
            (9, 2, 48),
            (9, 2, 48),
            layout="SBH",
            atten_mask=_mask(9, 9),
            pre_tokens=3,
            **count,
        ),
        _call(
            "ragged",
            (3, 20, 4, 16),
            (3, 50, 2, 16),
            layout="BSND",
            sparse_mode=3,
            actual_seq_qlen=_numbers(20, 3, 7),
            actual_seq_kvlen=_numbers(33, 50, 0, dtype=INT64),
        ),
        _call("packed", (42, 4, 16), (70, 2, 16), sparse_mode=3, **packed),
        _call("no_keys", (2, 3, 5, 16), (2, 3, 0, 16)),
        _call("empty", (2, 3, 0, 16), (2, 3, 5, 16)),
    ]


def _decoding() -> list[Sample]:
    query, key = (2, 6, 1, 32), (2, 2, 300, 32)
    table = {"block_table": Input((2, 3), between(0, 6), INT32)}
    return [
        _call("odd_cache", (2, 5, 1, 19), (2, 1, 77, 19), (2, 1, 77, 11)),
        _call("cache", query, key, actual_seq_kvlen=_numbers(290, 17)),
        _call(
            "padded", query, key, pse=Input((2, 6, 1, 300)), atten_mask=_mask(2, 300, dtype=UINT8)
        ),
        _call(
            "paged",
            (2, 1, 128),
            (7, 16, 64),
            layout="BSH",
            num_heads=4,
            actual_seq_kvlen=[48, 21],
            **table,
        ),
        _call("paged_heads", query, (7, 6, 16, 32), actual_seq_kvlen=_numbers(5, 40), **table),
    ]


def _with_results(forward: Sample) -> Sample:
    """The call of the backward operator."""
    call = forward.arguments
    models = {name: np.empty(call[name].shape) for name in ("query", "key", "value")}
    (out, peak, _), _ = _results({**call, **models}, np.zeros)
    rows = (*peak.shape[:-1], 8)
    saved = {
        "grad_out": Input(out.shape, MOSTLY_POSITIVE),
        "output": Input(out.shape, UNIT),
        "softmax_max": Input(rows, between(1, 2), statistic_of),
        "softmax_sum": Input(rows, between(1, 9), statistic_of),
    }
    return Sample(forward.name, {**call, **saved})


def _valid(shape: Shape, dtype: DType, queries: int = 3) -> Arguments:
    return _tensors((shape[0], 2, queries, shape[-1]), (shape[0], 2, 5, shape[-1]))


def _statistic(arguments: Arguments) -> DType:
    return statistic_of(dtype_of(arguments["query"]))


_LIKE_QUERY = promoted("query")
_SMALL = _call("small", (2, 4, 3, 5), (2, 2, 6, 5), (2, 2, 6, 3))
_BIASED = _call("biased", (1, 2, 3, 4), (1, 2, 5, 4), pse=Input((1, 2, 3, 5), UNIT))
_PACKED = _call(
    "packed",
    (5, 2, 4),
    (7, 1, 4),
    layout="TND",
    sparse_mode=3,
    actual_seq_qlen=[2, 5],
    actual_seq_kvlen=[3, 7],
)
_PAGED = _call(
    "paged",
    (2, 2, 1, 4),
    (3, 1, 2, 4),
    block_table=Input((2, 2), between(0, 2), INT32),
    actual_seq_kvlen=[3, 4],
)
_row = functools.partial(Row, tolerance=16, least_rank=None, sums=True)

ROWS = [
    _row(
        "flash_attention_score",
        widened(functools.partial(_training, attention)),
        FLOATS,
        _shared("head_num"),
        {"softmax_max": _statistic, "softmax_sum": _statistic, "out": _LIKE_QUERY},
        oracle=functools.partial(_training, attention_in_torch),
        chips=Chips("H", lacking="old"),
        call=_valid,
        gradients=[_BIASED],
    ),
    _row(
        "flash_attention_score_backward",
        widened(backward),
        FLOATS,
        list(map(_with_results, _shared("head_num"))),
        dict.fromkeys(("grad_query", "grad_key", "grad_value"), _LIKE_QUERY),
        oracle=backward_in_torch,
        chips=Chips("H", lacking="old"),
        call=lambda shape, dtype: _with_results(Sample("", _valid(shape, dtype))).arguments,
        gradients=[_with_results(_SMALL)],
        gradient_roundings=2,
    ),
    _row(
        "fused_infer_attention_score",
        widened(fused),
        FLOATS,
        [
            *_shared("num_heads"),
            *_decoding()[1:4],
            _call("without_lse", (1, 2, 4, 16), (1, 1, 600, 16), sparse_mode=3, lse=None),
            _call(
                "packed_pages",
                (9, 4, 16),
                (5, 16, 32),
                layout="TND",
                sparse_mode=3,
                actual_seq_qlen=_numbers(1, 8),
                actual_seq_kvlen=_numbers(30, 7),
                block_table=Input((2, 2), between(0, 4), INT32),
            ),
        ],
        {"out": _LIKE_QUERY, "lse": _statistic},
        oracle=fused_in_torch,
        chips=Chips("f16 bf16", lacking="old"),
        call=_valid,
        gradients=[_SMALL],
    ),
    _row(
        "prompt_flash_attention",
        widened(lambda **call: attention(call)[0]),
        FLOATS,
        [*_shared("num_heads")[:3], _call("plain", (2, 2, 9, 16), (2, 2, 9, 16))],
        {"out": _LIKE_QUERY},
        oracle=lambda **call: attention_in_torch(call)[0],
        chips=Chips("f16 bf16", lacking="910 310b 950"),
        call=_valid,
        gradients=[_PACKED],
    ),
    _row(
        "incre_flash_attention",
        widened(lambda **call: attention(call)[0]),
        FLOATS,
        _decoding(),
        {"out": _LIKE_QUERY},
        oracle=lambda **call: attention_in_torch(call)[0],
        chips=Chips("f16 bf16", lacking="910 310b 950"),
        call=functools.partial(_valid, queries=1),
        gradients=[_PAGED],
        gradient_roundings=2,
    ),
]

_FORWARD = "flash_attention_score fused_infer_attention_score prompt_flash_attention"
_TRAINING = "flash_attention_score flash_attention_score_backward"
_FUSED, _PROMPT = "fused_infer_attention_score", "prompt_flash_attention"
_INCRE = "incre_flash_attention"
_TOTALS = "layout='TND' actual_seq_kvlen=[4,9]"
_PAGES = "actual_seq_kvlen=[9] block_table=i32[2,3]"


def _sized(query: str, key: str) -> str:
    return f"query=f16[{query}] key=f16[{key}] value=f16[{key}] out=..."


RULES = f"""
{_FORWARD} f16 | layout='bnsd' | layout
{_FORWARD} f16 | key=bf16[2,2,5,64] | key
{_FORWARD} f16 | key=f16[2,3,5,64] | key
{_FORWARD} f16 | value=f16[2,2,6,64] | value
{_FORWARD} f16 | query=f16[2,3,128] | query
{_FORWARD} f16 | sparse_mode=5 | sparse_mode
{_FORWARD} f16 | sparse_mode=3 | atten_mask on all
{_FORWARD} f16 | sparse_mode=3 atten_mask=bool[2048,2048] | sparse_mode on 310p
{_FORWARD} f16 | sparse_mode=3 atten_mask=bool[3,5] | atten_mask
{_FORWARD} f16 | sparse_mode=4 atten_mask=bool[2048,2048] pre_tokens=1 next_tokens=-2 | pre_tokens
{_FORWARD} f16 | atten_mask=f16[2,1,3,5] | atten_mask
{_FORWARD} f16 | atten_mask=bool[2,1,1,5] | atten_mask on all
{_FORWARD} f16 | atten_mask=bool[2,1,3,4] | atten_mask
{_FORWARD} f16 | pse=f32[2,2,3,5] | pse on all
{_FORWARD} f16 | actual_seq_kvlen=[6] | actual_seq_kvlen
{_FORWARD} f16 | actual_seq_kvlen=f32[2] | actual_seq_kvlen
{_FORWARD} f16 | value=f16[2,2,5,192] out=... | value on all
{_TRAINING} f16 | head_num=3 | head_num
{_TRAINING} f16 | atten_mask=bool[2,2,3,5] pse=f16[2,2,1,5] |
{_TRAINING} f16 | atten_mask=bool[2,3,5] | atten_mask on all
{_TRAINING} f16 | atten_mask=i8[3,5] | atten_mask on all
{_TRAINING} f16 | atten_mask=bool[4,6] | atten_mask
{_TRAINING} f16 | actual_seq_kvlen=[4,5] | actual_seq_kvlen on all
{_TRAINING} f16[2,776] | | query on all
flash_attention_score_backward f16 | softmax_max=f32[2,2,3,1] | softmax_max
flash_attention_score_backward f16 | grad_out=f16[2,2,3,32] | grad_out
{_FUSED} f16 | {_sized("7,2,64", "9,2,64")} {_TOTALS} actual_seq_qlen=[5,4] | actual_seq_qlen
{_FUSED} f16 | {_sized("2,3,128", "2,5,128")} layout='BSH' | num_heads
{_FUSED} f16 | {_sized("3,2,128", "5,2,128")} layout='SBH' num_heads=2 | layout on all
{_FUSED} f16 | atten_mask=bool[2,2,3,5] | atten_mask on all
{_FUSED} f16 | atten_mask=i8[1,4,8] |
{_FUSED} f16 | atten_mask=bool[3,5] | atten_mask on 950
{_FUSED} f16 | value=f16[2,2,5,32] out=... | value on A2
{_FUSED} f16 | {_sized("1,128,3,16", "1,1,5,16")} | query on A2
{_FUSED} f16 | {_sized("1,2,1,16", "1,1,262145,16")} | key on A2
{_FUSED} f16[129,24] | | query on A2
{_FUSED} f16 | {_sized("2,2,3,64", "4,16,128")} {_PAGES} | key on A2
{_FUSED} f16 | {_sized("2,2,3,32", "4,1024,64")} {_PAGES} | key on A2
{_FUSED} {_INCRE} f16 | {_sized("2,2,1,32", "4,24,64")} {_PAGES} | key on all
{_FUSED} {_INCRE} f16 | {_sized("2,2,1,32", "4,16,64")} {_PAGES} block_size=32 | block_size
{_FUSED} f16 | {_sized("2,1,2,32", "4,2,16,32")} {_PAGES} layout='BSND' | layout on A2
{_PROMPT} f16 | {_sized("1,4,3,16", "1,2,5,16")} | query on 310p
{_PROMPT} f16[129,16] | | query on 310p
{_INCRE} f16 | query=f16[2,2,2,64] | query
{_INCRE} f16[2,24] | | query on 310p
{_INCRE} f16 | {_sized("1,1,4,16", "1,5,2,16")} layout='BSND' | layout on 310p
"""
