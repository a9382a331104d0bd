"""Products of integer codes, of weights that are held as codes, and of rows in groups."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable

from aclnn.dtypes import FLOAT32, FLOAT64, INT8, INT32, INT64, DType, promote
from aclnn.l0ops.bounds import Bound, bounds_of
from aclnn.l0ops.graph import Elementwise, Value, composite, elementwise, scalar, vjp_of
from aclnn.l0ops.indexing import gather, index_dtype, position
from aclnn.l0ops.movement import broadcast_to, narrow, reshape, transpose
from aclnn.l0ops.pointwise import convert, equal, less, less_equal, minimum, select, widen
from aclnn.l0ops.products import dot, in_one_dtype, matmul, swap_last_axes
from aclnn.l0ops.quantizers import NIBBLES, to_codes
from aclnn.l0ops.reduction import SUM, reduce
from aclnn.l0ops.windows import pad
from aclnn.layout import Shape, with_extent
from aclnn.opcodes import Opcode

# A longer sum of products of int8 could overflow int32. It is a whole number of int4 words.
MAX_INT8_DEPTH = (1 << 17) - 128
NIBBLE = Elementwise("Nibble", Opcode.NIBBLE)


@composite("UnpackInt4")
def unpack_int4(words: Value, *, axis: int) -> Value:
    """Each int32 as eight int8 along `axis`. Element j is in bits 4j to 4j + 3."""
    assert words.dtype is INT32 and 0 <= axis < words.rank
    before, after = words.shape[: axis + 1], words.shape[axis + 1 :]
    shape = (*before, NIBBLES, *after)
    repeated = broadcast_to(reshape(words, (*before, 1, *after)), shape)
    values = convert(elementwise(NIBBLE, repeated, position(shape, axis + 1, INT32)), INT8)
    return reshape(values, with_extent(words.shape, axis, NIBBLES * words.shape[axis]))


@composite("DequantizeWeight")
def dequantize_weight(
    weight: Value, scale: Value, offset: Value | None, *, group_size: int
) -> Value:
    """(weight + offset) * scale for int8 [..., K, N], in float32, or in float64 if they are.

    `scale` and `offset` have the weight's rank, and broadcast to [..., groups, N]. A group is
    `group_size` rows, of which the last may have fewer. With 0, all rows are one group.
    """
    assert weight.dtype is INT8 and scale.rank == weight.rank
    dtype = promote(FLOAT32, scale.dtype, (offset or scale).dtype)
    result = convert(weight, dtype)
    if offset is not None:
        result += _for_each_row(convert(offset, dtype), weight.shape, group_size)
    return result * _for_each_row(convert(scale, dtype), weight.shape, group_size)


def _for_each_row(numbers: Value, shape: Shape, group_size: int) -> Value:
    *outer, groups, columns = numbers.shape
    depth = shape[-2]
    if groups == 1:
        return broadcast_to(numbers, shape)
    if groups * group_size == depth:
        spread = (*outer, groups, group_size, columns)
        rows = broadcast_to(reshape(numbers, (*outer, groups, 1, columns)), spread)
        return broadcast_to(reshape(rows, (*outer, depth, columns)), shape)
    # No view ends inside a group, so each row looks its own up. Only those indices are stored.
    count = math.prod(outer) * groups
    indices = position((count, group_size), 0, index_dtype(count))
    indices = narrow(reshape(indices, (*outer, groups * group_size)), len(outer), 0, depth)
    return broadcast_to(gather(reshape(numbers, (count, columns)), indices), shape)


def _as_int8(weight: Value, depth: int) -> Value:
    """int32 words hold int4: along the columns if they have `depth` rows, and else along those."""
    if weight.dtype is not INT32:
        return weight
    return unpack_int4(weight, axis=weight.rank - 1 - (weight.shape[-2] != depth))


@composite("WeightQuantBatchMatmul")
def weight_quant_matmul(
    x: Value,
    weight: Value,
    scale: Value,
    offset: Value | None,
    bias: Value | None,
    *,
    group_size: int,
    dtype: DType,
) -> Value:
    """Nothing is rounded to 16 bits before the result is."""
    depth = x.shape[-1]
    codes, whole = _as_int8(weight, depth), depth - depth % (group_size or 1)
    parts = [(x, codes, scale, offset)]
    if 0 < whole < depth and group_size % NIBBLES == 0:
        # A last, shorter group is a product of its own, so that the others keep their one scale.
        count, rows = whole // group_size, codes.rank - 2
        parts = [
            (
                narrow(x, x.rank - 1, *span),
                narrow(codes, rows, *span),
                narrow(scale, rows, *groups),
                offset and narrow(offset, rows, *groups),
            )
            for span, groups in (((0, whole), (0, count)), ((whole, depth - whole), (count, 1)))
        ]
    factors = (_dequantized_beside(*each, group_size) for each in parts)
    products = (matmul(left, right, dtype=left.dtype) for left, right in factors)
    return convert(_plus(functools.reduce(operator.add, products), bias), dtype)


def _dequantized_beside(
    x: Value, weight: Value, scale: Value, offset: Value | None, group_size: int
) -> tuple[Value, Value]:
    """Both factors, in one float type."""
    scale = convert(scale, FLOAT64) if x.dtype is FLOAT64 else scale
    matrix = dequantize_weight(_as_int8(weight, x.shape[-1]), scale, offset, group_size=group_size)
    return convert(x, matrix.dtype), matrix


def _plus(total: Value, addend: Value | None) -> Value:
    if addend is None:
        return total
    total, addend = in_one_dtype(total, addend)
    return total + broadcast_to(addend, total.shape)


@composite("QuantBatchMatmul")
def quant_matmul(
    x: Value,
    weight: Value,
    row_scale: Value | None,
    scale: Value,
    offset: Value | None,
    bias: Value | None,
    *,
    dtype: DType,
) -> Value:
    """int8 by int8 or int4. All the rest broadcast to the result."""
    sums = _integer_sums(functools.partial(matmul, dtype=INT32), x, weight)
    return _scaled(sums, row_scale, scale, offset, bias, dtype)


def _integer_sums(
    multiply: Callable[[Value, Value], Value], x: Value, weight: Value
) -> list[Value]:
    """The product in parts, none of which can overflow int32. Nearly always there is one."""
    depth = x.shape[-1]
    weight = _as_int8(weight, depth)
    if depth <= MAX_INT8_DEPTH:
        return [multiply(x, weight)]
    spans = [(at, min(MAX_INT8_DEPTH, depth - at)) for at in range(0, depth, MAX_INT8_DEPTH)]
    return [
        multiply(narrow(x, x.rank - 1, *span), narrow(weight, weight.rank - 2, *span))
        for span in spans
    ]


def _scaled(
    sums: list[Value],
    row_scale: Value | None,
    scale: Value,
    offset: Value | None,
    bias: Value | None,
    dtype: DType,
) -> Value:
    """An integer `bias` joins the sums, and a float one the scaled result. int32 is not scaled."""
    shape = sums[0].shape
    if bias is not None and not bias.dtype.is_float:
        sums, bias = [*sums, broadcast_to(bias, shape)], None
    if dtype is INT32:
        return functools.reduce(operator.add, sums)
    if len(sums) > 1:  # float64 adds them exactly
        sums = [functools.reduce(operator.add, [convert(each, FLOAT64) for each in sums])]
    working = promote(FLOAT32, dtype, scale.dtype, (row_scale or scale).dtype)
    result = convert(sums[0], working)
    for factor in filter(None, (scale, row_scale)):
        result *= broadcast_to(convert(factor, working), shape)
    result = _plus(_plus(result, bias), offset)
    return convert(result, dtype) if dtype.is_float else to_codes(result, dtype)


def group_of_each_row(ends: Value, rows: int) -> Value:
    """How many groups end at or before each row. It lies in [0, groups] whatever `ends` holds."""
    shape = rows, ends.size
    has_ended = less_equal(broadcast_to(ends, shape), position(shape, 0, INT64))
    return reshape(reduce(SUM, convert(has_ended, INT64), (1,), divisible=False), (rows,))


def _zeros_past_the_groups(result: Value, groups: Value, count: int) -> Value:
    """Those rows may hold anything, so multiplying them by 0 would not do."""
    inside = less(groups, scalar(count, groups.shape, groups.dtype))
    return select(broadcast_to(reshape(inside, (groups.size, 1)), result.shape), result, 0)


def _for_each_of(rows: int, ends: Value) -> Callable[[Value], Value]:
    """A function that turns [E, ...] into [M, ...]. Rows past the groups take the last one's."""
    groups = group_of_each_row(ends, rows)
    chosen = minimum(groups, scalar(ends.size - 1, groups.shape, groups.dtype))
    return lambda table: gather(table, chosen, in_range=ends.size > 0)


@composite("GroupedDot")
def grouped_dot(x: Value, weights: Value, ends: Value, by_row: Value | None = None) -> Value:
    """[M, K] by [E, K, N], delivered as `dot` would. Rows up to `ends[e]` take `weights[e]`.

    `ends` is int64, and is read when the plan runs. Rows past the last group give zeros.
    `by_row` is each row's weights, [M, K, N], as a formula that needs none of `weights` stored.
    """
    assert ends.dtype is INT64 and ends.shape == weights.shape[:1]
    rows, depth = x.shape
    by_row = by_row or _for_each_of(rows, ends)(weights)
    sums = reshape(dot(reshape(x, (rows, 1, depth)), by_row), (rows, by_row.shape[-1]))
    return _zeros_past_the_groups(sums, group_of_each_row(ends, rows), ends.size)


def _group_bounds(
    x: Value, weights: Value, ends: Value, by_row: Value | None = None
) -> list[Bound]:
    rows = x.shape[0]
    sizes = ends - pad(ends, [(1, -1)]) if ends.size else ends
    return [
        Bound(ends, rows + 1, "group_list", f"must end each group within the {rows} rows"),
        Bound(sizes, rows + 1, "group_list", f"must give each group from 0 to {rows} rows"),
    ]


bounds_of(grouped_dot, _group_bounds)


@vjp_of(grouped_dot, any_dtype=True)
def _grouped_dot_vjp(
    grad: Value, out: Value, x: Value, weights: Value, ends: Value, by_row: Value | None = None
) -> tuple[Value, Value]:
    count, rows = ends.size, x.shape[0]
    groups = reshape(group_of_each_row(ends, rows), (rows, 1))

    def by_group(matrix: Value) -> Value:
        """[E, M, columns], with zeros in the rows of other groups."""
        shape = (count, *matrix.shape)
        is_own = equal(broadcast_to(groups, shape), position(shape, 0, INT64))
        return select(is_own, broadcast_to(matrix, shape), 0)

    left, right = map(by_group, in_one_dtype(x, grad))
    grad_x = grouped_dot(*in_one_dtype(grad, swap_last_axes(weights)), ends)
    return grad_x, dot(transpose(left, (0, 2, 1)), right)


def _running_totals(counts: Value) -> Value:
    shape = counts.size, counts.size
    counted = less_equal(position(shape, 1, INT64), position(shape, 0, INT64))
    terms = select(counted, broadcast_to(counts, shape), 0)
    return reshape(reduce(SUM, terms, (1,), divisible=False), counts.shape)


@composite("GroupedMatmul")
def grouped_matmul(
    x: Value,
    weights: Value,
    bias: Value | None,
    scale: Value | None,
    offset: Value | None,
    row_scale: Value | None,
    group_list: Value,
    *,
    counts: bool,
    group_size: int,
    dtype: DType,
) -> Value:
    """Beside int8 rows `scale` is [E, N]. Beside floats, it and `offset` dequantise `weights`."""
    ends = convert(group_list, INT64)
    ends = _running_totals(ends) if counts else ends
    groups = group_of_each_row(ends, x.shape[0])
    bias, by_row = bias and gather(bias, groups), _for_each_of(x.shape[0], ends)
    if x.dtype is INT8:
        assert scale is not None
        sums = _integer_sums(
            lambda left, right: grouped_dot(left, weights, ends, right), x, by_row(weights)
        )
        result = _scaled(sums, row_scale, gather(widen(scale), groups), None, bias, dtype)
        return _zeros_past_the_groups(result, groups, ends.size) if row_scale else result
    if scale is None:
        (_, chosen), (x, weights) = in_one_dtype(x, by_row(weights)), in_one_dtype(x, weights)
    else:
        own = by_row(weights), by_row(scale), offset and by_row(offset)
        _, chosen = _dequantized_beside(x, *own, group_size)
        x, weights = _dequantized_beside(x, weights, scale, offset, group_size)
    return convert(_plus(grouped_dot(x, weights, ends, chosen), bias), dtype)
