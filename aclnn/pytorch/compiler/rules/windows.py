"""Pools, resizing, and the gradients of padding."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from aclnn.api.traced import Traced
from aclnn.dtypes import FLOAT64, DType
from aclnn.l0ops.rearranging import bordered_grad
from aclnn.l0ops.resampling import MAX_TRIED, Scaling
from aclnn.layout import Shape
from aclnn.pytorch.compiler.rules.indexing import require_cpu_for_scatter
from aclnn.pytorch.compiler.rules.table import ops, reference, require, rule, traced


@rule("max_pool2d_with_indices")
def _max_pool(dtype: DType, x: Traced, *window: Any) -> Any:
    require(dtype.is_float, "aclnn finds the maxima of floats only")
    if reference() == "profile":
        ops.max_pool2d(x, *window)  # for its limits, which are those of most chips' route
    return ops.max_pool2d_with_indices(x, *window)


@rule("max_pool2d_with_indices_backward")
def _max_pool_backward(dtype: DType, grad: Traced, x: Traced, *rest: Any) -> Any:
    require_cpu_for_scatter()
    return ops.max_pool2d_with_indices_backward(grad, x, rest[-1], *rest[:-1])


@rule("adaptive_max_pool2d_backward")
def _adaptive_max_pool_backward(dtype: DType, *given: Any) -> Any:
    require_cpu_for_scatter()
    return ops.adaptive_max_pool2d_backward(*given)


rule("adaptive_max_pool2d")(lambda dtype, *given: ops.adaptive_max_pool2d(*given))
rule("_adaptive_avg_pool2d")(lambda dtype, *given: ops.adaptive_avg_pool2d(*given))
rule("im2col")(lambda dtype, *given: ops.im2col(*given))
rule("col2im")(lambda dtype, *given: ops.im2col_backward(*given))


@rule("avg_pool2d")
def _average_pool(dtype: DType, x: Traced, *window: Any) -> Any:
    return ops.avg_pool2d(x, *window[:-1], window[-1] or 0)


@rule("avg_pool2d_backward")
def _average_pool_backward(dtype: DType, grad: Traced, x: Traced, *window: Any) -> Any:
    return ops.avg_pool2d_backward(grad, x, *window[:-1], window[-1] or 0)


def _pad_backward(
    dtype: DType, grad: Traced, x: Traced, padding: Shape, *, reflects: bool
) -> Traced:
    widths = tuple(zip(padding[::2], padding[1::2]))[::-1]
    return traced(bordered_grad(grad._value, shape=x.shape, widths=widths, reflects=reflects))


for _kind in ("reflection", "replication"):
    _names = " ".join(f"{_kind}_pad{rank}d_backward" for rank in (1, 2, 3))
    rule(_names)(functools.partial(_pad_backward, reflects=_kind == "reflection"))


def _require_one_meaning(dtype: DType, extents: Shape, sizes: Shape, scales: Any) -> None:
    """PyTorch's kernels for the nearest cell differ in how they round, and in their shortcuts."""
    for extent, size, scale in zip(extents, sizes, scales):
        scaling = Scaling(extent, size, 1 / scale if scale and scale > 0 else extent / size)
        if dtype is FLOAT64 or size in (extent, 2 * extent):
            alike = size <= MAX_TRIED and scaling.has_nearest(np.float32)
            alike = alike and scaling.has_nearest(np.float64)
            require(alike, "PyTorch's kernels disagree on its nearest cells")


@rule("upsample_nearest1d upsample_nearest2d")
def _nearest(dtype: DType, x: Traced, sizes: Shape, *scales: Any) -> Any:
    _require_one_meaning(dtype, x.shape[2:], sizes, scales)
    return getattr(ops, f"upsample_nearest{len(sizes)}d")(x, sizes, *scales)


@rule("upsample_nearest1d_backward upsample_nearest2d_backward")
def _nearest_backward(dtype: DType, grad: Traced, sizes: Shape, shape: Shape, *scales: Any) -> Any:
    require_cpu_for_scatter()
    _require_one_meaning(dtype, shape[2:], sizes, scales)
    return getattr(ops, f"upsample_nearest{len(sizes)}d_backward")(grad, sizes, shape, *scales)


def _as_on_the_cpu(result: Any, extents: Shape, sizes: Shape) -> Any:
    """Along an axis that keeps its size, the CPU adds each cell times 0, so inf becomes NaN."""
    keeps_an_axis = any(extent == size for extent, size in zip(extents, sizes))
    return result + result * 0 if keeps_an_axis and reference() == "cpu" else result


@rule("upsample_linear1d upsample_bilinear2d")
def _linear(dtype: DType, x: Traced, sizes: Shape, *rest: Any) -> Any:
    operator = ops.upsample_linear1d if len(sizes) == 1 else ops.upsample_bilinear2d
    return _as_on_the_cpu(operator(x, sizes, *rest), x.shape[2:], sizes)


@rule("upsample_linear1d_backward upsample_bilinear2d_backward")
def _linear_backward(dtype: DType, grad: Traced, sizes: Shape, shape: Shape, *rest: Any) -> Any:
    require_cpu_for_scatter()
    operator = (
        ops.upsample_linear1d_backward if len(sizes) == 1 else ops.upsample_bilinear2d_backward
    )
    return _as_on_the_cpu(operator(grad, sizes, shape, *rest), shape[2:], sizes)
