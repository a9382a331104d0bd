"""Products, convolutions, pools and lookups."""

from __future__ import annotations

from typing import Any

from aclnn.dtypes import DType, Number
from aclnn.layout import Shape
from aclnn.ops.traced import Traced
from aclnn.pytorch.compiler.rules.table import Role, ops, require, rule

_BLAS = "PyTorch's BLAS is as fast, and already has its threads"


@rule("mm bmm", Role.PRODUCT, _BLAS)
def _matmul(dtype: DType, x: Traced, y: Traced) -> Any:
    return ops.matmul(x, y)


@rule("addmm", Role.PRODUCT, _BLAS)
def _addmm(dtype: DType, addend: Traced, x: Traced, y: Traced, beta: Number, alpha: Number) -> Any:
    return ops.addmm(addend, x, y, beta, alpha)


@rule("convolution", Role.LIBRARY, "PyTorch's convolution library is faster")
def _convolution(dtype: DType, x: Traced, weight: Traced, bias: Traced | None, *rest: Any) -> Any:
    stride, padding, dilation, transposed, _, groups = rest
    require(x.ndim == 4 and not transposed, "aclnn convolves only in 2-D, and not transposed")
    return ops.convolution(x, weight, bias, stride, padding, dilation, groups=groups)


@rule("embedding", Role.LIBRARY, "it only copies rows, and PyTorch raises its own IndexError")
def _embedding(dtype: DType, weight: Traced, indices: Traced, *_: Any) -> Any:
    return ops.embedding(weight, indices)


@rule("max_pool2d_with_indices")
def _max_pool(dtype: DType, x: Traced, *window: Any) -> tuple[Any, None]:
    return ops.max_pool2d(x, *window), None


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
