"""Writing to the elements that indices name. Where indices repeat, they take effect in order."""

from __future__ import annotations

import math

from aclnn.api.checks import Call, check_dtype, check_shape, common_shape, same
from aclnn.api.definition import REQUIRED, operator
from aclnn.api.indices import along_axis, by_axis, by_element, chosen_by, from_the_start
from aclnn.api.parameters import Auxiliary, Indices, Operand, Tensor
from aclnn.api.preparation import Output
from aclnn.dtypes import ALL, BOOL, INT64, UINT8, Number
from aclnn.errors import brief, invalid
from aclnn.l0ops import counting
from aclnn.l0ops.graph import constant, scalar
from aclnn.l0ops.indexing import Places
from aclnn.l0ops.integers import floor_div
from aclnn.l0ops.movement import broadcast_to, reshape, strided_slice
from aclnn.l0ops.pointwise import convert, maximum, widen
from aclnn.l0ops.scatters import put, put_add, put_reduce
from aclnn.l0ops.updates import Combine
from aclnn.layout import Shape, broadcast_shapes

_SCATTERS: dict[str, Combine] = {"none": "replace", "add": "add", "multiply": "mul"}
_REDUCTIONS: dict[str, Combine] = {
    "sum": "add",
    "prod": "mul",
    "mean": "add",
    "amax": "max",
    "amin": "min",
}


def _named(reduce: str, choices: dict[str, Combine]) -> Combine:
    if reduce not in choices:
        raise invalid("reduce", f"must be one of {', '.join(map(repr, choices))}", brief(reduce))
    return choices[reduce]


def _written(x: Tensor, source: Tensor, index: Tensor, places: Places, combine: Combine) -> Tensor:
    if combine in ("replace", "add"):
        step = put if combine == "replace" else put_add
        return step(x, source, index, places=places, argument="index")
    return put_reduce(x, source, index, places=places, combine=combine, argument="index")


def _corner(src: Operand, x: Tensor, shape: Shape) -> Tensor:
    """The elements of `src` that have an index."""
    if not isinstance(src, Tensor) or not math.prod(shape):
        return scalar(0 if isinstance(src, Tensor) else src, shape, x.dtype)
    own = src.shape or (1,)
    if len(own) != len(shape) or any(have < need for have, need in zip(own, shape)):
        rule = f"must have the rank of `index`, and be no smaller than {list(shape)}"
        raise invalid("src", rule, f"shape {list(src.shape)}")
    src = reshape(src, own)
    return src if own == shape else strided_slice(src, list(map(range, shape)))


@operator("Scatter", "ScatterValue", dtypes=ALL, relation=same)
def scatter(
    call: Call,
    input: Tensor,
    dim: int,
    index: Auxiliary,
    src: Operand,
    reduce: str = "none",
    out: Output = REQUIRED,
) -> Tensor:
    """`input` with `src` at the elements that `gather` reads. `reduce` may "add" or "multiply"."""
    combine, (x, places, chosen) = _named(reduce, _SCATTERS), by_element(input, dim, index)
    result = _written(x, _corner(src, x, places.shape), chosen, places, combine)
    return reshape(result, input.shape)


@operator("ScatterAdd", dtypes=ALL, relation=same)
def scatter_add(
    call: Call, input: Tensor, dim: int, index: Auxiliary, src: Tensor, out: Output = REQUIRED
) -> Tensor:
    """`input` with `src` added to the elements that `gather` reads."""
    x, places, chosen = by_element(input, dim, index)
    return reshape(_written(x, _corner(src, x, places.shape), chosen, places, "add"), input.shape)


@operator("ScatterReduce", dtypes=ALL, relation=same)
def scatter_reduce(
    call: Call,
    input: Tensor,
    dim: int,
    index: Auxiliary,
    src: Tensor,
    reduce: str,
    include_self: bool = True,
    out: Output = REQUIRED,
) -> Tensor:
    """As `scatter_add`, for a "sum", "prod", "mean", "amax" or "amin"."""
    combine, (x, places, chosen) = _named(reduce, _REDUCTIONS), by_element(input, dim, index)
    if reduce == "mean" and x.dtype is BOOL:
        raise invalid("reduce", "must not be 'mean' for bools", brief(reduce))
    x, source = widen(x), widen(_corner(src, x, places.shape))
    if not include_self:
        low, high = (-math.inf, math.inf) if x.dtype.is_float else (x.dtype.lowest, x.dtype.highest)
        identity = {"add": 0, "mul": 1, "max": low, "min": high}[combine]
        x = _written(x, constant(identity, places.shape, x.dtype), chosen, places, "replace")
    result = _written(x, source, chosen, places, combine)
    if reduce == "mean":
        own, ones = constant(include_self, x.shape, INT64), constant(1, places.shape, INT64)
        count = maximum(_written(own, ones, chosen, places, "add"), 1)
        if x.dtype.is_float:
            result /= convert(count, x.dtype)
        else:
            result = floor_div(convert(result, INT64), count)
    return reshape(result, input.shape)


def _slices(source: Tensor, places: Places) -> Tensor:
    if source.rank or math.prod(places.shape) != 1:
        check_shape("source", source, places.shape, "with a slice of `input` for each index")
    return reshape(source, places.shape)


@operator("IndexAdd", dtypes=ALL, relation=same)
def index_add(
    call: Call,
    input: Tensor,
    dim: int,
    index: Auxiliary,
    source: Tensor,
    alpha: Number = 1,
    out: Output = REQUIRED,
) -> Tensor:
    """`input` with `alpha` times each slice of `source` added to the one that `index` names."""
    x, places, chosen = along_axis(input, dim, index)
    terms = _slices(source, places)
    if alpha != 1:
        x, terms = widen(x), widen(terms) * scalar(alpha, terms.shape, x.dtype.compute)
    return reshape(_written(x, terms, chosen, places, "add"), input.shape)


@operator("IndexCopy", dtypes=ALL, relation=same)
def index_copy(
    call: Call, input: Tensor, dim: int, index: Auxiliary, source: Tensor, out: Output = REQUIRED
) -> Tensor:
    """`input` with each slice of `source` in the place of the one that `index` names."""
    x, places, chosen = along_axis(input, dim, index)
    return reshape(_written(x, _slices(source, places), chosen, places, "replace"), input.shape)


@operator("IndexFill", dtypes=ALL, relation=same)
def index_fill(
    call: Call, input: Tensor, dim: int, index: Auxiliary, value: Number, out: Output = REQUIRED
) -> Tensor:
    """`input` with `value` in the slices that `index` names. A negative one counts from the end."""
    x, places, chosen = along_axis(input, dim, index)
    chosen = from_the_start(chosen, extent=x.shape[places.indexed[0]])
    result = _written(x, scalar(value, places.shape, x.dtype), chosen, places, "replace")
    return reshape(result, input.shape)


@operator("IndexPutImpl", dtypes=ALL, relation=same)
def index_put(
    call: Call,
    input: Tensor,
    indices: Indices,
    values: Tensor,
    accumulate: bool = False,
    unsafe: bool = False,
    out: Output = REQUIRED,
) -> Tensor:
    """`input` with `values` at, or added to, `input[indices]`. `unsafe` changes nothing."""
    places, chosen = chosen_by("indices", input, by_axis(input, indices))
    if broadcast_shapes(values.shape, places.shape) != places.shape:
        rule = f"must broadcast to the shape of `input[indices]`, {list(places.shape)}"
        raise invalid("values", rule, f"shape {list(values.shape)}")
    step, source = put_add if accumulate else put, broadcast_to(values, places.shape)
    return step(input, source, *chosen, places=places, argument="indices")


@operator("InplaceMaskedScatter", dtypes=ALL, relation=same)
def masked_scatter(
    call: Call, input: Tensor, mask: Auxiliary, source: Tensor, out: Output = REQUIRED
) -> Tensor:
    """`input` with the first elements of `source`, in row-major order, where `mask` is set."""
    check_dtype("mask", mask.dtype, (BOOL, UINT8), "that of a mask")
    shape = common_shape(input=input, mask=mask)
    x, flags = broadcast_to(input, shape), broadcast_to(convert(mask, BOOL), shape)
    return counting.masked_scatter(x, flags, source)
