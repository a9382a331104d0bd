"""Products, convolutions, pools and lookups."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from aclnn.api.traced import Traced
from aclnn.dtypes import INT64, DType, Number
from aclnn.l0ops.graph import Value, composite, scalar
from aclnn.l0ops.indexing import index_dtype, position
from aclnn.l0ops.movement import reshape
from aclnn.l0ops.pointwise import absolute, convert, equal, minimum, not_equal, select, widen
from aclnn.l0ops.pooling import tap_axes
from aclnn.l0ops.reduction import row_max, spread
from aclnn.l0ops.windows import Window, unfold
from aclnn.layout import Shape
from aclnn.pytorch.compiler.rules.conversions import checked
from aclnn.pytorch.compiler.rules.table import Role, device_type, ops, require, rule, traced

_BLAS = "PyTorch's BLAS is as fast, and already has its threads"


@rule("mm bmm", Role.PRODUCT, _BLAS)
def _matmul(dtype: DType, x: Traced, y: Traced) -> Any:
    return ops.matmul(x, y)


@rule("addmm baddbmm", Role.PRODUCT, _BLAS)
def _addmm(dtype: DType, addend: Traced, x: Traced, y: Traced, beta: Number, alpha: Number) -> Any:
    beta, alpha = (dtype.compute.convert(checked(each, dtype)) for each in (beta, alpha))
    is_ordinary = alpha != 0 and math.isfinite(alpha)
    require(is_ordinary, f"PyTorch's BLAS has its own meaning for a factor of {alpha}")
    return (ops.addmm if x.ndim == 2 else ops.baddbmm)(addend, x, y, beta, alpha)


@rule("convolution", Role.LIBRARY, "PyTorch's convolution library is faster")
def _convolution(dtype: DType, x: Traced, weight: Traced, bias: Traced | None, *rest: Any) -> Any:
    _, _, _, transposed, *_ = rest
    require(not transposed, "an infinite weight would give NaN at the borders of its result")
    return ops.convolution(x, weight, bias, *rest)


@rule("embedding", Role.LOOKUP, "it only copies rows")
def _embedding(dtype: DType, weight: Traced, indices: Traced, *_: Any) -> Any:
    require(0 not in weight.shape, "its table is empty")
    require(device_type() == "cpu", "PyTorch reports a bad index on CUDA in its own way")
    return ops.embedding(weight, indices)


@rule("max_pool2d_with_indices")
def _max_pool(dtype: DType, x: Traced, *window: Any) -> tuple[Any, Any]:
    require(dtype.is_float, "aclnn finds the maxima of floats only")
    maxima = ops.max_pool2d(x, *window)
    kernel, stride, padding, dilation, ceil_mode = window
    windows = [
        Window(
            kernel[at], (stride or kernel)[at], padding[at], padding[at], dilation[at], ceil_mode
        )
        for at in (0, -1)
    ]
    return maxima, traced(_places_of_maxima(x._value, windows=windows))


@composite("MaxPoolIndices")
def _places_of_maxima(x: Value, *, windows: Sequence[Window]) -> Value:
    """As in PyTorch, a window's last NaN, or else its first maximum, counted along its map."""
    cells = unfold(widen(x), windows, -math.inf)
    height, width = x.shape[-2:]
    dtype = index_dtype(height * width + 1)
    rows, columns = (position(x.shape, axis, dtype) for axis in (x.rank - 2, x.rank - 1))
    # Padding ties with -inf, and gets a place past the end so that it never wins.
    places = unfold(rows * scalar(width, x.shape, dtype) + columns, windows, dtype.highest)
    is_maximum = equal(cells, spread(row_max(cells, tap_axes(cells)), cells))
    rank = select(not_equal(cells, cells), places, select(is_maximum, -places, -dtype.highest))
    best = reshape(row_max(rank, tap_axes(cells)), (*x.shape[:-2], *cells.shape[-2:]))
    # A dilated window may miss the map altogether, and the gradient still goes by its index.
    return convert(minimum(absolute(best), scalar(height * width - 1, best.shape, dtype)), INT64)


@rule("avg_pool2d")
def _average_pool(dtype: DType, x: Traced, *window: Any) -> Any:
    return ops.avg_pool2d(x, *window[:-1], window[-1] or 0)


@rule("avg_pool2d_backward")
def _average_pool_backward(dtype: DType, grad: Traced, x: Traced, *window: Any) -> Any:
    return ops.avg_pool2d_backward(grad, x, *window[:-1], window[-1] or 0)


@rule("_adaptive_avg_pool2d")
def _adaptive_pool(dtype: DType, x: Traced, size: Shape) -> Any:
    return ops.adaptive_avg_pool2d(x, size)


@rule("im2col")
def _im2col(dtype: DType, x: Traced, *window: Any) -> Any:
    return ops.im2col(x, *window)


@rule("col2im")
def _col2im(dtype: DType, columns: Traced, *window: Any) -> Any:
    return ops.im2col_backward(columns, *window)
