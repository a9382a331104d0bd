"""Products and convolutions."""

from __future__ import annotations

import math
from typing import Any

from aclnn.api.traced import Traced
from aclnn.dtypes import DType, Number
from aclnn.pytorch.compiler.rules.conversions import checked
from aclnn.pytorch.compiler.rules.table import Role, ops, require, rule


@rule("mm bmm", Role.PRODUCT)
def _matmul(dtype: DType, x: Traced, y: Traced) -> Any:
    return ops.matmul(x, y)


@rule("addmm baddbmm", Role.PRODUCT)
def _addmm(dtype: DType, addend: Traced, x: Traced, y: Traced, beta: Number, alpha: Number) -> Any:
    beta, alpha = (dtype.compute.convert(checked(each, dtype)) for each in (beta, alpha))
    is_ordinary = alpha != 0 and math.isfinite(alpha)
    require(is_ordinary, f"PyTorch's BLAS has its own meaning for a factor of {alpha}")
    return (ops.addmm if x.ndim == 2 else ops.baddbmm)(addend, x, y, beta, alpha)


@rule("convolution", Role.PRODUCT)
def _convolution(dtype: DType, x: Traced, weight: Traced, bias: Traced | None, *rest: Any) -> Any:
    _, _, _, transposed, *_ = rest
    require(not transposed, "an infinite weight would give NaN at the borders of its result")
    return ops.convolution(x, weight, bias, *rest)


@rule("convolution_backward", Role.PRODUCT)
def _convolution_backward(dtype: DType, *given: Any) -> Any:
    *_, transposed, _, _, _ = given
    require(not transposed, "an infinite weight would give NaN at the borders of its result")
    return ops.convolution_backward(*given)
