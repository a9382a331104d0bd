"""Sorting, selecting, searching and counting. NaN is the largest, and ties keep their order."""

from __future__ import annotations

import math

from aclnn.api.checks import Call, axis, check_dtype, check_shape, promoted
from aclnn.api.definition import REQUIRED, operator
from aclnn.api.notes import NoteKind
from aclnn.api.parameters import Auxiliary, Operand, Tensor
from aclnn.api.preparation import Output
from aclnn.dtypes import ALL, BFLOAT16, FLOAT16, FLOAT32, INT32, INT64, NUMBERS, Number
from aclnn.errors import invalid
from aclnn.l0ops import histogram, sorting
from aclnn.l0ops.movement import reshape
from aclnn.l0ops.pointwise import convert
from aclnn.l0ops.variables import decided
from aclnn.layout import check_size
from aclnn.ops.limits import check_least_rank
from aclnn.platform.declarations import Option

_SORTS_FLOAT32 = Option(
    "sorts_float32", True, "If false, float32 is first rounded to float16, with a note"
)
_SORTS_LONE_BFLOAT16 = Option(
    "sorts_lone_bfloat16", True, "If false, bfloat16 along an axis of extent 1 gets a note"
)
_MAY_BE_UNSORTED = Option("may_be_unsorted", True, "If false, a call without `sorted` gets a note")
_GIVES_INDICES = "whose result is indices"


def _rows(input: Tensor, dim: int, values: Output | None, indices: Output) -> tuple[Tensor, int]:
    """`input` with an axis to sort along, and that axis."""
    check_dtype("values", values.dtype if values else None, (input.dtype,), "that of `input`")
    check_dtype(indices.name, indices.dtype, (INT64,), "that of an index")
    x, dim = reshape(input, input.shape or (1,)), axis("dim", dim, input.rank)
    check_size("input", x.shape, INT64)
    if x.shape[dim] > sorting.MAX_SORTED_EXTENT:
        raise invalid("input", "must have fewer than 2^31 elements along `dim`", x.shape[dim])
    return x, dim


def _sorted(
    call: Call, input: Tensor, dim: int, descending: bool, values: Output | None, indices: Output
) -> tuple[Tensor, Tensor]:
    x, dim = _rows(input, dim, values, indices)
    if x.dtype is FLOAT32 and not call.option("sorts_float32"):
        call.note(NoteKind.FLOAT16_OPERANDS, "this chip sorts float32 as float16")
        x = convert(x, FLOAT16)
    if x.dtype is BFLOAT16 and x.shape[dim] == 1 and not call.option("sorts_lone_bfloat16"):
        call.note(NoteKind.CAVEAT, "the vendor's manual excludes a bfloat16 axis of extent 1 here")
    results = sorting.sort(x, dim=dim, keep=x.shape[dim], descending=descending)
    return reshape(convert(results[0], input.dtype), input.shape), reshape(results[1], input.shape)


@operator("Sort", dtypes=ALL, options=[_SORTS_FLOAT32, _SORTS_LONE_BFLOAT16])
def sort(
    call: Call,
    input: Tensor,
    stable: bool = False,
    dim: int = -1,
    descending: bool = False,
    values: Output = REQUIRED,
    indices: Output = REQUIRED,
) -> tuple[Tensor, Tensor]:
    """The elements sorted along `dim`, and their indices. The sort is always stable."""
    return _sorted(call, input, dim, descending, values, indices)


@operator(
    "Argsort",
    dtypes=ALL,
    options=[_SORTS_FLOAT32, _SORTS_LONE_BFLOAT16],
    no_gradient=_GIVES_INDICES,
)
def argsort(
    call: Call, input: Tensor, dim: int = -1, descending: bool = False, out: Output = REQUIRED
) -> Tensor:
    """The indices of `sort`."""
    return _sorted(call, input, dim, descending, None, out)[1]


@operator("Topk", dtypes=NUMBERS, options=[_MAY_BE_UNSORTED])
def topk(
    call: Call,
    input: Tensor,
    k: int,
    dim: int = -1,
    largest: bool = True,
    sorted: bool = True,
    values: Output = REQUIRED,
    indices: Output = REQUIRED,
) -> tuple[Tensor, ...]:
    """The `k` largest or smallest elements along `dim`, always sorted, and their indices."""
    x, dim = _rows(input, dim, values, indices)
    if not 0 <= k <= x.shape[dim] or not (k or input.rank):
        raise invalid("k", f"must lie in [{int(not input.rank)}, {x.shape[dim]}], along `dim`", k)
    if not (sorted or call.option("may_be_unsorted")):
        call.note(NoteKind.CAVEAT, "the vendor's manual says that `sorted` must be set")
    results = sorting.top_k(x, dim=dim, keep=k, descending=largest)
    return tuple(reshape(each, each.shape if input.rank else ()) for each in results)


@operator("SearchSorted", "SearchSorteds", dtypes=NUMBERS, no_gradient=_GIVES_INDICES)
def searchsorted(
    call: Call,
    sorted_sequence: Tensor,
    input: Operand,
    out_int32: bool = False,
    right: bool = False,
    sorter: Auxiliary | None = None,
    out: Output = REQUIRED,
) -> Tensor:
    """Where to insert each element in its sorted row: before equal ones, or after if `right`.

    `sorted_sequence` is one row, or has a row for each of `input`. `sorter` puts it in order.
    """
    dtype = INT32 if out_int32 else INT64
    check_dtype("out", out.dtype, (dtype,), "which `out_int32` asks for")
    check_least_rank("sorted_sequence", sorted_sequence, 1)
    *rows, length = sorted_sequence.shape
    (x,) = call.broadcast(promoted(call), input=input)
    if rows and list(x.shape[:-1]) != rows:
        rule = f"must have the leading extents {rows}, which are those of `sorted_sequence`"
        raise invalid("input", rule, f"shape {list(x.shape)}")
    if length > dtype.highest:
        raise invalid("out_int32", "must not be set for a row of 2^31 or more", out_int32)
    if sorter is not None:
        check_dtype("sorter", sorter.dtype, (INT64,), "that of an index")
        check_shape("sorter", sorter, sorted_sequence.shape, "that of `sorted_sequence`")
    return convert(sorting.search(sorted_sequence, x, sorter, right=right), dtype)


@operator("Histc", dtypes=NUMBERS, no_gradient="whose result is counts")
def histc(
    call: Call,
    input: Tensor,
    bins: int = 100,
    min: Number = 0,
    max: Number = 0,
    out: Output = REQUIRED,
) -> Tensor:
    """How many elements lie in each of `bins` equal parts of [`min`, `max`].

    Where those two are equal, the range is that of the elements.
    """
    call.check_listed("out", out.dtype)
    if bins < 1:
        raise invalid("bins", "must be at least 1", bins)
    check_size("bins", (bins,), INT64)
    wide = histogram.edge_dtype(input)
    for name, edge in (("min", min), ("max", max)):
        if not decided(lambda number: math.isfinite(wide.convert(number)), edge):
            raise invalid(name, f"must be finite in {wide}", edge)
    if min > max:
        raise invalid("max", f"must not be below `min`, {min}", max)
    is_own = min == max and input.size
    edges = histogram.own_range(input) if is_own else histogram.given_range(input, min, max)
    return convert(histogram.histogram(input, *edges, bins=bins), out.dtype or input.dtype)
