"""What the primitives of attention mean, in products and rows that store every score.

Sequences are first padded to one length with zeros, so that nothing past a length can reach a sum.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence

from aclnn.dtypes import BOOL, INT64, DType
from aclnn.l0ops.attention.primitives import (
    ATTEND,
    ATTEND_GRAD,
    Mode,
    Operands,
    operands_of,
    sequence_count,
)
from aclnn.l0ops.backward import backpropagate
from aclnn.l0ops.graph import Value, constant, scalar, vjp_of
from aclnn.l0ops.indexing import gather, index_dtype, position
from aclnn.l0ops.movement import broadcast_to, concat, contiguous, reshape, transpose
from aclnn.l0ops.pointwise import (
    clip,
    convert,
    equal,
    exp,
    greater,
    greater_equal,
    less,
    less_equal,
    select,
    widen,
)
from aclnn.l0ops.products import dot, swap_last_axes
from aclnn.l0ops.reduction import row_max, row_sum, spread
from aclnn.l0ops.windows import pad
from aclnn.layout import Shape

_HEADS_AND_TOKENS = 0, 2, 1, 3


def _at_most(lengths: Value, limit: int) -> Value:
    return clip(lengths, 0, scalar(limit, lengths.shape, INT64))


def _by_sequence(numbers: Value, shape: Shape, dtype: DType) -> Value:
    column = reshape(convert(numbers, dtype), (numbers.size, *(1,) * (len(shape) - 1)))
    return broadcast_to(column, shape)


def _tokens_at(x: Value, indices: Value) -> Value:
    """[B, heads, S, size], where `indices` is [B, S] and counts all the tokens of `x`."""
    batch, heads, tokens, size = x.shape
    rows = reshape(transpose(x, _HEADS_AND_TOKENS), (batch * tokens, heads * size))
    found = reshape(gather(rows, indices), (*indices.shape, heads, size))
    return transpose(found, _HEADS_AND_TOKENS)


class _Sequences:
    """Where the queries or the keys of each sequence lie. `packed` tokens lie end to end."""

    def __init__(self, lengths: Value | None, longest: int, packed: int | None) -> None:
        self.longest, self._packed = longest, packed
        self._ends = self._starts = None
        lengths = lengths and convert(lengths, INT64)
        if lengths and packed is not None:
            self._ends = _at_most(lengths, packed)
            self._starts = _at_most(pad(lengths, [(1, -1)]), packed)
            lengths = self._ends - self._starts
        self.lengths = lengths and _at_most(lengths, longest)

    def length(self, shape: Shape, dtype: DType) -> Value:
        if self.lengths is None:
            return scalar(self.longest, shape, dtype)
        return _by_sequence(self.lengths, shape, dtype)

    def padded(self, x: Value) -> Value:
        if self.lengths is None:
            return x
        if self._starts is None:
            dtype = index_dtype(self.longest)
            return select(less(position(x.shape, 2, dtype), self.length(x.shape, dtype)), x, 0)
        shape = self._starts.size, self.longest
        place, start = position(shape, 1, INT64), _by_sequence(self._starts, shape, INT64)
        return _tokens_at(x, select(less(place, self.length(shape, INT64)), start + place, -1))

    def restored(self, x: Value) -> Value:
        """The inverse of `padded`. Tokens of no sequence get zeros."""
        if self._packed is None or self._ends is None or self._starts is None:
            return x
        shape = self._packed, self._ends.size
        token = position(shape, 0, INT64)
        place = token - broadcast_to(self._starts, shape)
        is_own = greater_equal(place, 0) * less(token, broadcast_to(self._ends, shape))
        longest = scalar(self.longest, shape, INT64)
        index = select(
            is_own * less(place, longest), position(shape, 1, INT64) * longest + place, -1
        )
        return _tokens_at(x, reshape(row_max(index, (1,)), (1, self._packed)))


def _unpaged(cache: Value, table: Value) -> Value:
    blocks, heads, tokens, size = cache.shape
    rows = reshape(transpose(cache, _HEADS_AND_TOKENS), (blocks, tokens * heads * size))
    shape = table.shape[0], table.shape[1] * tokens, heads, size
    return transpose(reshape(gather(rows, table), shape), _HEADS_AND_TOKENS)


def or_zero(peak: Value) -> Value:
    """What to take from the scores of a row, which may see no key."""
    return select(equal(peak, -math.inf), 0, peak)


class _Batch:
    """The padded sequences. A group's queries are the rows of one matrix."""

    def __init__(self, operands: Operands[Value], mode: Mode) -> None:
        query, key, value, table = operands.query, operands.key, operands.value, operands.table
        self._operands, self._mode = operands, mode
        self._key_heads = key.shape[1]
        self.shape = sequence_count(operands, mode), query.shape[1], mode.queries, mode.keys
        tokens = query.shape[2] if mode.packed else None
        self.queries = _Sequences(operands.query_lengths, mode.queries, tokens)
        tokens = key.shape[2] if mode.packed and table is None else None
        self.keys = _Sequences(operands.key_lengths, mode.keys, tokens)
        if table:
            key, value = _unpaged(key, table), _unpaged(value, table)
        self.query = self.grouped(self.queries.padded(query))
        self.key, self.value = self.keys.padded(key), self.keys.padded(value)

    def grouped(self, x: Value) -> Value:
        batch, heads, tokens, size = x.shape
        return reshape(x, (batch, self._key_heads, heads // self._key_heads * tokens, size))

    def by_head(self, x: Value) -> Value:
        return reshape(x, (*self.shape[:3], x.shape[3]))

    def scores(self) -> Value:
        """[B, N, Sq, Sk], with minus infinity for a key that is hidden."""
        scores = self.by_head(dot(self.query, swap_last_axes(self.key)))
        scale, bias = spread(self._operands.scale, scores), self._operands.bias
        if bias is None:
            scores *= scale
        else:
            bias = spread(convert(bias, scores.dtype), scores)
            scores = (scores + bias) * scale if self._mode.scales_bias else scores * scale + bias
        hidden = self._hidden()
        if not hidden:
            return scores
        return select(functools.reduce(operator.add, hidden), -math.inf, scores)

    def _hidden(self) -> list[Value]:
        mode, shape, mask = self._mode, self.shape, self._operands.mask
        dtype = index_dtype(2 * (mode.queries + mode.keys))
        row, column = position(shape, 2, dtype), position(shape, 3, dtype)
        queries, keys = self.queries.length(shape, dtype), self.keys.length(shape, dtype)
        hidden = [broadcast_to(convert(mask, BOOL), shape)] if mask else []
        hidden += [greater_equal(row, queries)] * (self.queries.lengths is not None)
        hidden += [greater_equal(column, keys)] * (self.keys.lengths is not None)
        ahead = column - (row + (keys - queries) if mode.from_end else row)
        if mode.before is not None:
            hidden.append(less(ahead, scalar(-mode.before, shape, dtype)))
        if mode.after is not None:
            hidden.append(greater(ahead, scalar(mode.after, shape, dtype)))
        return hidden


def _attend(operands: Operands[Value], mode: Mode, like: Value) -> Value:
    batch = _Batch(operands, mode)
    scores = batch.scores()
    peak = row_max(scores, (3,))
    weights = exp(scores - spread(or_zero(peak), scores))
    sums = batch.by_head(dot(batch.grouped(weights), widen(batch.value)))
    return batch.queries.restored(concat([sums, row_sum(weights, (3,)), peak], 3))


def _attend_grad(operands: Operands[Value], mode: Mode, like: Value) -> Value:
    batch = _Batch(operands, mode)
    grad, peak, total, projection = (batch.queries.padded(each) for each in operands[-4:] if each)
    grad, scores = batch.grouped(convert(grad, like.dtype)), batch.scores()
    is_empty = less_equal(total, 0)
    inverse = select(is_empty, 0, 1 / select(is_empty, 1, total))
    weights = exp(scores - spread(select(is_empty, 0, peak), scores)) * spread(inverse, scores)
    grad_weights = batch.by_head(dot(grad, swap_last_axes(widen(batch.value))))
    grad_scores = weights * (grad_weights - spread(projection, scores))
    grad_scores = batch.grouped(grad_scores * spread(operands.scale, scores))
    gradients = (
        batch.grouped(batch.queries.restored(batch.by_head(dot(grad_scores, widen(batch.key))))),
        batch.keys.restored(dot(swap_last_axes(grad_scores), widen(batch.query))),
        batch.keys.restored(dot(swap_last_axes(batch.grouped(weights)), grad)),
    )
    return concat([pad(each, [(0, like.shape[3] - each.shape[3])]) for each in gradients], 2)


def opened(result: Value, inputs: Sequence[Value]) -> Value:
    """The result of either primitive, on those inputs."""
    attrs = result.node.attrs
    operands, mode = operands_of(inputs, attrs["roles"]), attrs["mode"]
    if not (mode.queries and mode.keys and operands.query.size):
        return constant(0, result.shape, result.dtype)
    return (_attend if result.node.op is ATTEND else _attend_grad)(operands, mode, result)


@vjp_of(ATTEND)
@vjp_of(ATTEND_GRAD)
def _opened_vjp(grad: Value, out: Value, *inputs: Value, **attrs: object) -> list[Value | None]:
    # An alias keeps apart two operands that are one value.
    own = [contiguous(each) for each in inputs]
    wanted = {each: each.dtype.is_float for each in own}
    found = backpropagate([(opened(out, own), grad)], wanted, rounds_once=True)
    return [found.get(each) for each in own]
