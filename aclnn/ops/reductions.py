"""Sums, means, products, extremes and softmax."""

from __future__ import annotations

from aclnn.api.checks import Call, axes, castable, check_dtype, listed, matching, same
from aclnn.api.definition import REQUIRED, operator
from aclnn.api.notes import NoteKind
from aclnn.api.parameters import Ints, Tensor
from aclnn.api.preparation import Output
from aclnn.dtypes import ALL, BOOL, FLOATS, INT32, INT64, NUMBERS, UINT8, DType, can_cast
from aclnn.errors import Refusal, invalid
from aclnn.l0ops import normalization, reduction, scans, statistics
from aclnn.l0ops.movement import reshape
from aclnn.l0ops.pointwise import convert
from aclnn.ops.reducing import check_has_elements, reduced_axes, shaped, total_dtype
from aclnn.platform.declarations import Option

_CONVERTS_FIRST = Option(
    "converts_first", False, "Whether `input` is first converted to the dtype of `out`"
)

_EXACT_INT64 = Option(
    "exact_int64", True, "If false, a note says that int64 is compared as float32"
)
_GIVES_INDICES = "whose result is indices"
_GIVES_TRUTH = "whose result is bool"


@operator("ReduceSum", dtypes=ALL)
def reduce_sum(
    call: Call,
    input: Tensor,
    dims: Ints = (),
    keep_dims: bool = False,
    dtype: DType | None = None,
    out: Output = REQUIRED,
) -> Tensor:
    """The sum over `dims`, or over all axes, of the elements converted to `dtype`.

    `dtype` defaults to that of `out`, else to that of a float input, else to int64.
    """
    dtype = total_dtype(input, dtype, out)
    dims = reduced_axes(input, dims, "dims")
    return shaped(reduction.reduce_sum(convert(input, dtype), dims=dims), dims, keep_dims)


@operator("Mean", dtypes=NUMBERS)
def mean(
    call: Call,
    input: Tensor,
    dims: Ints = (),
    keep_dims: bool = False,
    dtype: DType | None = None,
    out: Output = REQUIRED,
) -> Tensor:
    """The mean over `dims`, or over all axes, of the elements converted to `dtype`.

    `dtype` defaults to that of a float input, else to that of a float `out`.
    An integer mean truncates.
    """
    call.check_listed("dtype", dtype)
    call.check_listed("out", out.dtype)
    if dtype is None:
        dtype = out.dtype if out.dtype and out.dtype.kind > input.dtype.kind else input.dtype
    if not can_cast(input.dtype, dtype):
        rule = f"must be one that `input`, of {input.dtype}, can be cast to"
        raise invalid("dtype", rule, dtype, Refusal.DTYPE)
    castable(call, dtype)
    dims = reduced_axes(input, dims, "dims")
    x = convert(input, dtype)
    if call.profile.rounds_once and out.dtype not in (dtype, None):
        x = convert(x, dtype.compute)
    return shaped(reduction.reduce_mean(x, dims=dims), dims, keep_dims)


@operator("Amax", dtypes=ALL, relation=same)
def amax(
    call: Call, input: Tensor, dims: Ints = (), keep_dims: bool = False, out: Output = REQUIRED
) -> Tensor:
    """The maximum over `dims`, or over all axes. NaN propagates."""
    dims = reduced_axes(input, dims, "dims")
    check_has_elements(input, dims)
    return shaped(reduction.reduce_max(input, dims=dims), dims, keep_dims)


@operator("Amin", dtypes=ALL, relation=same)
def amin(
    call: Call, input: Tensor, dim: Ints = (), keepdim: bool = False, out: Output = REQUIRED
) -> Tensor:
    """The minimum over `dim`, or over all axes. NaN propagates."""
    dims = reduced_axes(input, dim)
    check_has_elements(input, dims)
    return shaped(reduction.reduce_min(input, dims=dims), dims, keepdim)


@operator("ProdDim", dtypes=ALL)
def prod(
    call: Call,
    input: Tensor,
    dim: int | None = None,
    keepdim: bool = False,
    dtype: DType | None = None,
    out: Output = REQUIRED,
) -> Tensor:
    """The product along `dim`, or of all the elements, converted to `dtype` as in `reduce_sum`."""
    x, dims = convert(input, total_dtype(input, dtype, out)), reduced_axes(input, dim)
    if len(dims) == 1:
        return shaped(scans.reduce_prod(x, dim=dims[0]), dims, keepdim)
    return reshape(scans.reduce_prod(reshape(x, (x.size,)), dim=0), (1,) * x.rank * keepdim)


def _truth_axes(input: Tensor, dim: Ints | None, out: Output) -> Ints:
    check_dtype("out", out.dtype, (BOOL, UINT8), "that of a truth value")
    return reduced_axes(input, dim)


@operator("Any", dtypes=ALL, name="any", no_gradient=_GIVES_TRUTH)
def any_of(
    call: Call,
    input: Tensor,
    dim: Ints | None = None,
    keepdim: bool = False,
    out: Output = REQUIRED,
) -> Tensor:
    """Whether any element over `dim`, or over all axes, is not 0."""
    dims = _truth_axes(input, dim, out)
    return shaped(statistics.reduce_any(input, dims=dims), dims, keepdim)


@operator("All", dtypes=ALL, name="all", no_gradient=_GIVES_TRUTH)
def all_of(
    call: Call,
    input: Tensor,
    dim: Ints | None = None,
    keepdim: bool = False,
    out: Output = REQUIRED,
) -> Tensor:
    """Whether no element over `dim`, or over all axes, is 0."""
    dims = _truth_axes(input, dim, out)
    return shaped(statistics.reduce_all(input, dims=dims), dims, keepdim)


def _extreme(
    input: Tensor, dim: int | None, keepdim: bool, indices: Output, *, largest: bool
) -> tuple[Tensor, ...]:
    dims = reduced_axes(input, dim)
    check_has_elements(input, dims)
    fitting = (INT32, INT64) if reduction.reduced_count(input, dims) <= INT32.highest else (INT64,)
    check_dtype(indices.name, indices.dtype, fitting, "which holds every index")
    results = (statistics.largest if largest else statistics.smallest)(input, dims=dims)
    return tuple(shaped(each, dims, keepdim) for each in results)


@operator("ArgMax", dtypes=NUMBERS, no_gradient=_GIVES_INDICES)
def argmax(
    call: Call, input: Tensor, dim: int | None = None, keepdim: bool = False, out: Output = REQUIRED
) -> Tensor:
    """The index of the first maximum or NaN along `dim`, or in the flattened tensor."""
    return _extreme(input, dim, keepdim, out, largest=True)[1]


@operator("ArgMin", dtypes=NUMBERS, no_gradient=_GIVES_INDICES)
def argmin(
    call: Call, input: Tensor, dim: int | None = None, keepdim: bool = False, out: Output = REQUIRED
) -> Tensor:
    """The index of the first minimum or NaN along `dim`, or in the flattened tensor."""
    return _extreme(input, dim, keepdim, out, largest=False)[1]


@operator("MaxDim", dtypes=ALL, options=[_EXACT_INT64])
def max_dim(
    call: Call,
    input: Tensor,
    dim: int,
    keepdim: bool = False,
    values: Output = REQUIRED,
    indices: Output = REQUIRED,
) -> tuple[Tensor, ...]:
    """The maximum along `dim`, and its first index, which alone gets the gradient."""
    check_dtype("values", values.dtype, (input.dtype,), "that of `input`")
    if input.dtype is INT64 and not call.option("exact_int64"):
        call.note(NoteKind.CAVEAT, "on this chip, aclnnMaxDim compares int64 as float32")
    return _extreme(input, dim, keepdim, indices, largest=True)


@operator("MinDim", dtypes=ALL)
def min_dim(
    call: Call,
    input: Tensor,
    dim: int,
    keepdim: bool = False,
    values: Output = REQUIRED,
    indices: Output = REQUIRED,
) -> tuple[Tensor, ...]:
    """The minimum along `dim`, and its first index, which alone gets the gradient."""
    check_dtype("values", values.dtype, (input.dtype,), "that of `input`")
    return _extreme(input, dim, keepdim, indices, largest=False)


@operator("Softmax", dtypes=FLOATS, relation=listed)
def softmax(call: Call, input: Tensor, dim: int = -1, out: Output = REQUIRED) -> Tensor:
    """exp(input), scaled to sum to 1 along `dim`."""
    return normalization.softmax(*call.working(input=input), dims=axes("dim", (dim,), input.rank))


@operator("LogSoftmax", dtypes=FLOATS, relation=listed, options=[_CONVERTS_FIRST])
def log_softmax(call: Call, input: Tensor, dim: int = -1, out: Output = REQUIRED) -> Tensor:
    """The logarithm of `softmax`."""
    dtype = (out.dtype if call.option("converts_first") else None) or call.working_dtype()
    return normalization.log_softmax(convert(input, dtype), dims=axes("dim", (dim,), input.rank))


@operator("SoftmaxBackward", dtypes=FLOATS, relation=matching)
def softmax_backward(
    call: Call, grad_out: Tensor, output: Tensor, dim: int = -1, out: Output = REQUIRED
) -> Tensor:
    """The gradient of `softmax`, from its output."""
    grad, y = call.working(grad_out=grad_out, output=output)
    return normalization.softmax_grad(grad, y, dims=axes("dim", (dim,), output.rank))


@operator("LogSoftmaxBackward", dtypes=FLOATS, relation=matching)
def log_softmax_backward(
    call: Call, grad_out: Tensor, output: Tensor, dim: int = -1, out: Output = REQUIRED
) -> Tensor:
    """The gradient of `log_softmax`, from its output."""
    grad, y = call.working(grad_out=grad_out, output=output)
    return normalization.log_softmax_output_grad(grad, y, dims=axes("dim", (dim,), output.rank))
