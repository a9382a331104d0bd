"""Variances, norms, and the logarithm of a sum of exponentials."""

from __future__ import annotations

import math

from aclnn.api.checks import Call, castable, check_dtype, floating
from aclnn.api.definition import REQUIRED, operator
from aclnn.api.parameters import Ints, Tensor
from aclnn.api.preparation import Output
from aclnn.dtypes import ALL, FLOATS, DType, Number, promote
from aclnn.errors import invalid
from aclnn.l0ops import statistics
from aclnn.l0ops.pointwise import convert
from aclnn.l0ops.variables import decided
from aclnn.ops.reducing import check_has_elements, moments_dtype, reduced_axes, shaped
from aclnn.platform.declarations import Option

_ANY_CORRECTION = Option("any_correction", True, "Whether `correction` may have a fraction")


def _check_correction(call: Call, correction: Number) -> None:
    if not decided(math.isfinite, correction):
        raise invalid("correction", "must be finite", correction)
    if not call.option("any_correction") and correction % 1:
        raise invalid("correction", "must be a whole number on this chip", correction)


def _var_mean(
    call: Call, input: Tensor, dim: Ints | None, correction: Number, keepdim: bool
) -> tuple[Tensor, ...]:
    _check_correction(call, correction)
    (x,), dims = call.working(input=input), reduced_axes(input, dim)
    results = statistics.var_mean(x, dims=dims, correction=correction, dtype=moments_dtype(call, x))
    return tuple(shaped(each, dims, keepdim) for each in results)


@operator("VarCorrection", dtypes=FLOATS, relation=castable, options=[_ANY_CORRECTION])
def var(
    call: Call,
    input: Tensor,
    dim: Ints | None = None,
    correction: Number = 1,
    keepdim: bool = False,
    out: Output = REQUIRED,
) -> Tensor:
    """The sum of squared distances from the mean over `dim`, divided by count - `correction`."""
    return _var_mean(call, input, dim, correction, keepdim)[0]


@operator("VarMean", dtypes=FLOATS, relation=castable, options=[_ANY_CORRECTION])
def var_mean(
    call: Call,
    input: Tensor,
    dim: Ints | None = None,
    correction: Number = 1,
    keepdim: bool = False,
    var: Output = REQUIRED,
    mean: Output = REQUIRED,
) -> tuple[Tensor, ...]:
    """`var`, and the mean."""
    return _var_mean(call, input, dim, correction, keepdim)


@operator("Std", dtypes=FLOATS, relation=castable, options=[_ANY_CORRECTION])
def std(
    call: Call,
    input: Tensor,
    dim: Ints | None = None,
    correction: Number = 1,
    keepdim: bool = False,
    out: Output = REQUIRED,
) -> Tensor:
    """The square root of `var`."""
    _check_correction(call, correction)
    (x,), dims = call.working(input=input), reduced_axes(input, dim)
    result = statistics.std(x, dims=dims, correction=correction, dtype=moments_dtype(call, x))
    return shaped(result, dims, keepdim)


@operator("LogSumExp", dtypes=ALL, relation=floating)
def logsumexp(
    call: Call, input: Tensor, dim: Ints = (), keepdim: bool = False, out: Output = REQUIRED
) -> Tensor:
    """log(sum(exp(input))) over `dim`, or over all axes, without overflow."""
    dims = reduced_axes(input, dim)
    return shaped(statistics.log_sum_exp(*call.working(input=input), dims=dims), dims, keepdim)


@operator("LinalgVectorNorm", dtypes=FLOATS)
def linalg_vector_norm(
    call: Call,
    input: Tensor,
    ord: Number = 2,
    dim: Ints | None = None,
    keepdim: bool = False,
    dtype: DType | None = None,
    out: Output = REQUIRED,
) -> Tensor:
    """sum(abs(input)^ord)^(1/ord) over `dim`, or over all axes, in a `dtype` no narrower.

    An `ord` of 0 counts what is not 0, and one of infinity gives the largest magnitude.
    """
    wider = tuple(each for each in FLOATS if promote(each, input.dtype) is each)
    name, dtype = "dtype" if dtype else "out", dtype or out.dtype or input.dtype
    call.check_listed(name, dtype)
    check_dtype(name, dtype, wider, "which holds every value of `input`")
    check_dtype("out", out.dtype, (dtype,), "which `dtype` asks for")
    if decided(math.isnan, ord):
        raise invalid("ord", "must not be NaN", ord)
    dims = reduced_axes(input, dim)
    if ord < 0 or ord == math.inf:
        check_has_elements(input, dims)
    result = statistics.vector_norm(convert(input, dtype), dims=dims, order=ord)
    return shaped(result, dims, keepdim)
