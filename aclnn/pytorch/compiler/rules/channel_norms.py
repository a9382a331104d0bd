"""Batch and group normalisation."""

from __future__ import annotations

import math
from typing import Any

from aclnn.api.traced import Traced
from aclnn.dtypes import DType
from aclnn.l0ops.graph import Value, composite
from aclnn.l0ops.movement import broadcast_to, precomputed, reshape
from aclnn.l0ops.pointwise import convert, fma, widen
from aclnn.pytorch.compiler.rules.conversions import filled, to
from aclnn.pytorch.compiler.rules.table import dtype_of, ops, reference, require, rule, traced


@rule("_native_batch_norm_legit_no_training")
def _frozen_batch_norm(dtype: DType, x: Traced, *arguments: Any) -> Any:
    weight, bias, *_ = arguments
    result, mean, rstd = ops.batch_norm(x, *arguments[:4], False, *arguments[4:])
    if reference() == "cpu" and mean is not None:
        # As PyTorch does. A convolution's epilogue then takes one instruction for it.
        scale = rstd if weight is None else rstd * to(weight, dtype_of(rstd))
        shift = (0 if bias is None else to(bias, dtype_of(rstd))) - mean * scale
        result = traced(_scaled_and_shifted(x._value, scale._value, shift._value))
    # The CPU saves no statistics here, and CUDA saves those that it used.
    return result, *[filled(0, (0,), dtype)] * 2


@composite("BNInferFolded")
def _scaled_and_shifted(x: Value, scale: Value, shift: Value) -> Value:
    shape = (scale.size, *[1] * (x.rank - 2))
    vectors = (broadcast_to(reshape(precomputed(each), shape), x.shape) for each in (scale, shift))
    return convert(fma(widen(x), *vectors), x.dtype)


@rule("_native_batch_norm_legit.no_stats")
def _batch_norm(
    dtype: DType, x: Traced, weight: Any, bias: Any, training: bool, momentum: float, eps: float
) -> Any:
    require(training, "it uses its running statistics")
    require(math.prod(x.shape) > x.shape[1], "it has too few values in each channel")
    return ops.batch_norm(x, weight, bias, None, None, True, momentum, eps)


@rule("_native_batch_norm_legit_functional")
def _updating_batch_norm(dtype: DType, x: Traced, *arguments: Any) -> Any:
    """A region writes nothing in place. Fusion finds that the two operators have the same sums."""
    weight, bias, old_mean, old_variance, training, momentum, eps = arguments
    results = _batch_norm(dtype, x, weight, bias, training, momentum, eps)
    variance = ops.var(to(x, dtype.compute), (0, *range(2, x.ndim)))
    return *results, *(
        to(to(old, dtype.compute) * (1 - momentum) + new * momentum, dtype_of(old))
        for old, new in ((old_mean, results[1]), (old_variance, variance))
    )


rule("native_batch_norm_backward")(lambda dtype, *given: ops.batch_norm_backward(*given))
rule("native_group_norm")(lambda dtype, *given: ops.group_norm(*given))
rule("native_group_norm_backward")(lambda dtype, *given: ops.group_norm_backward(*given))
