"""Sums, means, maxima and softmax."""

from __future__ import annotations

from aclnn.api.checks import Call, axes, castable, check_dtype, listed, matching, same
from aclnn.api.definition import REQUIRED, operator
from aclnn.api.parameters import Ints, Tensor
from aclnn.api.preparation import Output
from aclnn.dtypes import ALL, FLOATS, INT64, NUMBERS, DType, can_cast
from aclnn.errors import Refusal, invalid
from aclnn.l0ops import normalization, reduction
from aclnn.l0ops.movement import reshape
from aclnn.l0ops.pointwise import convert
from aclnn.platform.declarations import Option

_CONVERTS_FIRST = Option(
    "converts_first", False, "whether `input` is first converted to the dtype of `out`"
)


def _reduced_axes(input: Tensor, dims: Ints) -> Ints:
    return tuple(sorted(axes("dims", dims, input.rank))) or tuple(range(input.rank))


def _shaped(result: Tensor, dims: Ints, keep_dims: bool) -> Tensor:
    kept = tuple(extent for dim, extent in enumerate(result.shape) if dim not in dims)
    return result if keep_dims else reshape(result, kept)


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
    dtype = dtype or out.dtype or (input.dtype if input.dtype.is_float else INT64)
    check_dtype("out", out.dtype, (dtype,), "which `dtype` asks for")
    dims = _reduced_axes(input, dims)
    return _shaped(reduction.reduce_sum(convert(input, dtype), dims=dims), dims, keep_dims)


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
    dims = _reduced_axes(input, dims)
    x = convert(input, dtype)
    if call.profile.rounds_once and out.dtype not in (dtype, None):
        x = convert(x, dtype.compute)
    return _shaped(reduction.reduce_mean(x, dims=dims), dims, keep_dims)


@operator("Amax", dtypes=ALL, relation=same)
def amax(
    call: Call, input: Tensor, dims: Ints = (), keep_dims: bool = False, out: Output = REQUIRED
) -> Tensor:
    """The maximum over `dims`, or over all axes. NaN wins."""
    dims = _reduced_axes(input, dims)
    if reduction.reduced_count(input, dims) == 0:
        raise invalid(
            "input", "must not have extent 0 on a reduced axis", f"shape {list(input.shape)}"
        )
    return _shaped(reduction.reduce_max(input, dims=dims), dims, keep_dims)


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
