"""Operators that turn floats into integer codes."""

from __future__ import annotations

import math
from typing import Any

from aclnn.api import ranges
from aclnn.api.quantized import Quantized, checked_dtype, checked_quantization
from aclnn.dtypes import as_dtype
from aclnn.errors import invalid
from aclnn.tosa.quantization import covering


def quantize(
    x: Any, dtype: Any = "int8", *, scale: float | None = None, zero_point: int | None = None
) -> Quantized:
    """A float tensor as codes. Without a `scale`, the parameters cover its range and 0."""
    dtype = checked_dtype("dtype", as_dtype(dtype))
    if scale is not None:
        return ranges.encode(
            x, checked_quantization(scale, 0 if zero_point is None else zero_point, dtype)
        )
    if zero_point is not None:
        raise invalid("scale", "must be given along with `zero_point`", None)
    low, high = ranges.measure(x)
    if not math.isfinite(high - low):
        raise invalid("x", "must be finite, unless `scale` is given", f"the range [{low}, {high}]")
    return ranges.encode(x, covering(low, high, dtype))
