"""The level-0 steps of attention, with their checks and their gradient."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from aclnn.dtypes import INT64, Number
from aclnn.l0ops.attention import meaning  # noqa: F401  (registers the primitives' gradients)
from aclnn.l0ops.attention.primitives import Mode, Operands, attend, attend_grad
from aclnn.l0ops.bounds import Bound, bounds_of
from aclnn.l0ops.graph import Value, composite, scalar, vjp_of
from aclnn.l0ops.indexing import position
from aclnn.l0ops.movement import broadcast_to, narrow, reshape
from aclnn.l0ops.pointwise import convert, equal, less, log, not_equal, select
from aclnn.l0ops.reduction import row_sum, spread
from aclnn.l0ops.windows import pad

QUERY_LENGTHS, KEY_LENGTHS = "actual_seq_qlen", "actual_seq_kvlen"


@composite("CheckLengths")
def _checked_lengths(lengths: Value, *, name: str, longest: int, packed: int | None) -> Value:
    return lengths


def _length_bounds(lengths: Value, *, name: str, longest: int, packed: int | None) -> list[Bound]:
    rule = f"must give each sequence from 0 to {longest} tokens"
    if packed is None:
        return [Bound(lengths, longest + 1, name, rule)]
    return [
        Bound(lengths, packed + 1, name, f"must end each sequence within the {packed} tokens"),
        Bound(lengths - pad(lengths, [(1, -1)]), longest + 1, name, rule),
    ]


@composite("CheckBlocks")
def _checked_table(table: Value, lengths: Value, *, blocks: int, block_size: int) -> Value:
    return table


def _table_bounds(table: Value, lengths: Value, *, blocks: int, block_size: int) -> list[Bound]:
    """An entry past the length is never read, and may hold anything."""
    first_token = position(table.shape, 1, INT64) * scalar(block_size, table.shape, INT64)
    length = broadcast_to(reshape(convert(lengths, INT64), (lengths.size, 1)), table.shape)
    rule = f"must name one of the cache's {blocks} blocks in each entry within the length"
    return [Bound(select(less(first_token, length), table, 0), blocks, "block_table", rule)]


bounds_of(_checked_lengths, _length_bounds)
bounds_of(_checked_table, _table_bounds)


def _operands(
    tensors: Sequence[Any], *, scale: Number, mode: Mode, checked: tuple[str, ...]
) -> Operands[Value]:
    """`checked` names the lengths that phase 1 has not seen."""
    query, key, value, bias, mask, query_lengths, key_lengths, table = tensors
    if QUERY_LENGTHS in checked:
        packed = query.shape[2] if mode.packed else None
        query_lengths = _checked_lengths(
            query_lengths, name=QUERY_LENGTHS, longest=mode.queries, packed=packed
        )
    if KEY_LENGTHS in checked:
        packed = key.shape[2] if mode.packed and table is None else None
        key_lengths = _checked_lengths(
            key_lengths, name=KEY_LENGTHS, longest=mode.keys, packed=packed
        )
    if table is not None and key_lengths is not None:
        table = _checked_table(table, key_lengths, blocks=key.shape[0], block_size=key.shape[2])
    factor = scalar(scale, (), query.dtype.compute)
    return Operands(query, key, value, factor, bias, mask, query_lengths, key_lengths, table)


def _attended(tensors: Sequence[Any], **attrs: Any) -> tuple[Value, Value, Value]:
    """The three parts of `ATTEND`'s rows."""
    state = attend(_operands(tensors, **attrs), attrs["mode"])
    size = state.shape[3] - 2
    return narrow(state, 3, 0, size), narrow(state, 3, size, 1), narrow(state, 3, size + 1, 1)


def _attention(*tensors: Value | None, **attrs: Any) -> Sequence[Value]:
    """The result, each query's largest score, and its sum of exp(score - that), all unrounded.

    The tensors are those of `Operands`, from the query to the table, without the scale.
    """
    sums, total, peak = _attended(tensors, **attrs)
    is_empty = equal(total, 0)
    result = select(spread(is_empty, sums), 0, sums / spread(select(is_empty, 1, total), sums))
    # A kernel's running maximum may pass over a NaN, which its total keeps.
    peak = select(is_empty, -math.inf, select(not_equal(total, total), total, peak))
    return result, peak, total


@composite("Attention")
def plain_attention(*tensors: Value | None, is_safe: bool, **attrs: Any) -> Sequence[Value]:
    """As PyTorch has it: the result, and the logarithm of each query's sum of exp(score).

    A query that sees no key gives NaN, or if the softmax `is_safe`, weights of 0.
    """
    sums, total, peak = _attended(tensors, **attrs)
    if is_safe:
        is_empty = equal(total, 0)
        total, peak = select(is_empty, 1, total), select(is_empty, 0, peak)
    return sums / spread(total, sums), peak + log(total)


@composite("FlashAttentionScoreGrad")
def attention_grad(
    grad: Value, result: Value, peak: Value, total: Value, *tensors: Value | None, **attrs: Any
) -> Sequence[Value]:
    """The gradients of the query, the key and the value, unrounded. The cache is not paged."""
    operands = _operands(tensors, **attrs)
    query, key, value = operands.query, operands.key, operands.value
    dtype = query.dtype.compute
    projection = row_sum(convert(grad, dtype) * convert(result, dtype), (3,))
    operands = operands._replace(grad=grad, peak=peak, total=total, projection=projection)
    joined = attend_grad(operands, attrs["mode"])
    keys = key.shape[2]
    queries = joined.shape[2] - 2 * keys
    spans = (0, queries), (queries, keys), (queries + keys, keys)
    return [
        reshape(narrow(narrow(joined, 2, *span), 3, 0, each.shape[3]), each.shape)
        for span, each in zip(spans, (query, key, value))
    ]


def _attention_vjp(
    grads: Sequence[Value], outs: Sequence[Value], *tensors: Value | None, **attrs: Any
) -> Sequence[Value]:
    result, peak, total = outs
    return attention_grad(grads[0], result, peak, total, *tensors, **attrs)


def _has_tiled_gradient(
    grads: Sequence[Value | None], wanted: Sequence[bool], tensors: Sequence[Value | None]
) -> bool:
    """The statistics, the bias and a paged cache are differentiated through the stored scores."""
    return not (grads[1] or grads[2] or wanted[3] or tensors[7])


def _step(name: str) -> Callable[..., Sequence[Value]]:
    step = composite(name)(_attention)
    vjp_of(step, several=True, any_dtype=True, covers=_has_tiled_gradient)(_attention_vjp)
    return step


flash_attention_score = _step("FlashAttentionScore")
fused_infer_attention_score = _step("FusedInferAttentionScore")
prompt_flash_attention = _step("PromptFlashAttention")
incre_flash_attention = _step("IncreFlashAttention")
