"""Computing a long sort from sorts of spans that a kernel can hold."""

from __future__ import annotations

import math

from aclnn.dtypes import INT32, INT64
from aclnn.kernels.target import Target
from aclnn.l0ops.graph import Value, elementwise, scalar
from aclnn.l0ops.indexing import Places, gather_at, position
from aclnn.l0ops.integers import BIT_AND
from aclnn.l0ops.movement import broadcast_to, concat, narrow, reshape
from aclnn.l0ops.pointwise import convert, greater_equal, less, less_equal, minimum, select
from aclnn.l0ops.reduction import row_sum
from aclnn.l0ops.sorting import MERGE, SORT, sort_words
from aclnn.l0ops.windows import pad
from aclnn.layout import Shape
from aclnn.planner.graph import Graph, rewrite

# How many places each step of a search tries at once.
PROBES = 32


def split_sorts(graph: Graph, target: Target) -> Graph:
    def split(old: Value, value: Value) -> Value:
        is_sort = value.node.op is SORT
        return _sorted(value.node.inputs[0], value.shape[-1], target) if is_sort else value

    return rewrite(graph, split) if any(each.node.op is SORT for each in graph.values) else graph


def _sorted(words: Value, keep: int, target: Target) -> Value:
    (*rows, length), last = words.shape, words.rank - 1
    span = target.sort_span(math.prod(rows), length, keep)
    if span >= length:
        return sort_words(words, keep)
    if 2 * keep <= span:
        # The best of each span go on to another round.
        count, rest = divmod(length, span)
        spans = reshape(narrow(words, last, 0, count * span), (*rows, count, span))
        best = reshape(sort_words(spans, keep), (*rows, count * keep))
        if rest:
            tail = sort_words(narrow(words, last, count * span, rest), min(keep, rest))
            best = concat([best, tail], last)
        return _sorted(best, keep, target)
    count = -(-length // span)
    padded = pad(words, [(0, count * span - length)], INT64.highest)
    spans = sort_words(reshape(padded, (*rows, count, span)), span)
    for level in range((count - 1).bit_length()):
        spans = sort_words(_next_spans(spans, span << level), span, MERGE)
    return narrow(reshape(spans, (*rows, count * span)), last, 0, keep)


def _number(number: int, shape: Shape) -> Value:
    """It is passed at run time, so that every level has the same kernels."""
    return scalar(number, shape, INT64)


def _words_at(spans: Value, places: Value, *, in_range: bool = False) -> Value:
    *rows, count, span = spans.shape
    dims = *range(len(rows)), *[None] * (places.rank - len(rows))
    chosen = Places(places.shape, dims, (len(rows),))
    return gather_at(reshape(spans, (*rows, count * span)), [places], chosen, in_range=in_range)


def _pair_of(spans: Value, run: int, shape: Shape) -> tuple[Value, Value, Value, Value]:
    """Where a span starts, and where the two runs that merge into it start and then end."""
    *rows, count, span = spans.shape
    own = position(shape, len(rows), INT64) * _number(span, shape)
    first = elementwise(BIT_AND, own, _number(-2 * run, shape))
    second, end = (
        minimum(first + _number(each, shape), _number(count * span, shape))
        for each in (run, 2 * run)
    )
    return own, first, second, end


def _from_first_run(spans: Value, run: int) -> Value:
    """How many words the first run of its pair gives before each span's start, and before its end.

    Word n is among them unless it comes after the last that the second run would then give.
    """
    *rows, count, span = spans.shape
    shape, last = (*rows, count, 2, PROBES), spans.rank
    own, first, second, end = _pair_of(spans, run, shape)
    merged = own - first + position(shape, last - 1, INT64) * _number(span, shape)
    found = _number(0, (*shape[:-1], 1))
    for step in (PROBES**n for n in reversed(range(run.bit_length())) if PROBES**n < run):
        taken = broadcast_to(found, shape) + (position(shape, last, INT64) + 1) * _number(
            step, shape
        )
        ours, theirs = first + taken - 1, second + merged - taken
        is_earlier = less_equal(_words_at(spans, ours), _words_at(spans, theirs))
        holds = (
            less(ours, second)
            * less_equal(taken, merged)
            * (greater_equal(theirs, end) + is_earlier)
        )
        passed = convert(row_sum(convert(holds, INT32), (last,)), INT64)
        found += passed * _number(step, found.shape)
    return reshape(found, shape[:-1])


def _next_spans(spans: Value, run: int) -> Value:
    """The words of each span once neighbouring runs are merged: the first run's, then the second's
    backwards.
    """
    shape, last, counts = spans.shape, spans.rank - 1, _from_first_run(spans, run)
    before, through = (broadcast_to(narrow(counts, last, each, 1), shape) for each in (0, 1))
    own, first, second, _ = _pair_of(spans, run, shape)
    place = position(shape, last, INT64)
    latest = second + (own - first - before) + _number(shape[-1] - 1, shape)
    sources = select(less(place, through - before), first + before + place, latest - place)
    return _words_at(spans, sources, in_range=True)
