"""Reductions, softmax and layer norm."""

from __future__ import annotations

import functools
import math
from typing import Any

from aclnn.api.traced import Traced
from aclnn.dtypes import DType
from aclnn.layout import Shape
from aclnn.pytorch.compiler.rules.conversions import to
from aclnn.pytorch.compiler.rules.table import dtype_of, ops, rule


@rule("sum.dim_IntList")
def _sum(dtype: DType, x: Traced, dims: Shape | None, keep: bool, *_: Any) -> Any:
    return ops.reduce_sum(to(x, dtype) if dtype_of(x).is_float else x, dims or (), keep, dtype)


@rule("mean.dim")
def _mean(dtype: DType, x: Traced, dims: Shape | None, keep: bool, *_: Any) -> Any:
    # Asked for 16 bits, PyTorch still sums the unrounded elements.
    return to(
        ops.mean(x if dtype_of(x) is dtype else to(x, dtype.compute), dims or (), keep), dtype
    )


rule("sum")(lambda dtype, x, _: _sum(dtype, x, (), False))
rule("mean")(lambda dtype, x, _: _mean(dtype, x, (), False))
rule("amax max")(lambda dtype, x, *rest: ops.amax(x, *rest))


rule("amin min")(lambda dtype, x, *rest: ops.amin(x, *rest))
rule("aminmax")(
    lambda dtype, x, dim, keep: [
        each(x, () if dim is None else dim, keep) for each in (ops.amin, ops.amax)
    ]
)
rule("argmax")(lambda dtype, x, *rest: ops.argmax(x, *rest))
rule("argmin")(lambda dtype, x, *rest: ops.argmin(x, *rest))
rule("max.dim")(lambda dtype, x, *rest: ops.max_dim(x, *rest))
rule("min.dim")(lambda dtype, x, *rest: ops.min_dim(x, *rest))
rule("prod")(lambda dtype, x, _: ops.prod(to(x, dtype), None, False, dtype))
rule("prod.dim_int")(lambda dtype, x, dim, keep, _: ops.prod(to(x, dtype), dim, keep, dtype))
rule("logsumexp")(lambda dtype, x, *rest: ops.logsumexp(to(x, dtype), *rest))


def _truth(name: str, dtype: DType, x: Traced, dims: Any = None, keep: bool = False) -> Any:
    """An empty list reduces nothing."""
    return to(x != 0 if dims == () else getattr(ops, name)(x, dims, keep), dtype)


for _name in ("any", "all"):
    rule(f"{_name} {_name}.dim {_name}.dims")(functools.partial(_truth, _name))


def _spread(name: str, dtype: DType, x: Traced, dims: Any, correction: Any, keep: bool) -> Any:
    return getattr(ops, name)(x, dims, 1 if correction is None else correction, keep)


for _name in ("var", "std", "var_mean"):
    rule(f"{_name}.correction")(functools.partial(_spread, _name))
rule("std_mean.correction")(lambda *given: (_spread("std", *given), _spread("var_mean", *given)[1]))


@rule("linalg_vector_norm")
def _vector_norm(dtype: DType, x: Traced, order: Any, dims: Any, keep: bool, _: Any) -> Any:
    return ops.linalg_vector_norm(x, order, dims, keep, dtype)


@rule("_softmax")
def _softmax(dtype: DType, x: Traced, dim: int, *_: Any) -> Any:
    return ops.softmax(to(x, dtype), dim)


@rule("_safe_softmax")
def _safe_softmax(dtype: DType, x: Traced, dim: int, *_: Any) -> Any:
    """A row that is masked throughout gives zeros."""
    x = to(x, dtype)
    if 0 in x.shape:
        return x
    return ops.where(ops.amax(x, (dim,), True) == -math.inf, 0.0, ops.softmax(x, dim))


@rule("_log_softmax")
def _log_softmax(dtype: DType, x: Traced, dim: int, *_: Any) -> Any:
    return ops.log_softmax(to(x, dtype), dim)


@rule("_softmax_backward_data")
def _softmax_backward(dtype: DType, grad: Traced, output: Traced, dim: int, *_: Any) -> Any:
    return to(ops.softmax_backward(grad, output, dim), dtype)


@rule("_log_softmax_backward_data")
def _log_softmax_backward(dtype: DType, grad: Traced, output: Traced, dim: int, *_: Any) -> Any:
    return to(ops.log_softmax_backward(grad, output, dim), dtype)


@rule("native_layer_norm")
def _layer_norm(dtype: DType, x: Traced, *rest: Any) -> Any:
    return ops.layer_norm(x, *rest)


@rule("native_layer_norm_backward")
def _layer_norm_backward(
    dtype: DType, grad: Traced, x: Traced, shape: Shape, mean: Traced, rstd: Traced, *rest: Any
) -> Any:
    statistics = (to(each, dtype_of(x).compute) for each in (mean, rstd))
    return ops.layer_norm_backward(grad, x, shape, *statistics, *rest)
