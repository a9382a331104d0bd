"""Measuring a float tensor's range and turning it into codes, on the tensor's own device."""

from __future__ import annotations

from typing import Any

from aclnn.api.base import tracer
from aclnn.api.quantized import Quantized, conversion
from aclnn.dtypes import BY_NAME
from aclnn.errors import invalid
from aclnn.l0ops.graph import Value
from aclnn.l0ops.movement import concat, reshape
from aclnn.l0ops.quantized import requantize
from aclnn.l0ops.reduction import reduce_max
from aclnn.tosa.quantization import Quantization


def extremes(x: Value) -> Value:
    """The least and the greatest element, as a vector. Both are 0 if there is none."""
    dims = tuple(range(x.rank))
    return concat(
        [reshape(each, (1,)) for each in (-reduce_max(-x, dims=dims), reduce_max(x, dims=dims))], 0
    )


def _as_codes(x: Value, scale: float, zero_point: int, dtype: str) -> Value:
    return requantize(x, scale=scale, zero_point=zero_point, dtype=BY_NAME[dtype])


_MEASURE = conversion("quantize", extremes)
_ENCODE = conversion("quantize", _as_codes)


def _check_has_data() -> None:
    if tracer.get() is not None:
        rule = "must be quantised outside a composed function, which sees no data"
        raise invalid("x", rule, "a call inside one. aclnn.calibrate quantises a whole function")


def measure(x: Any) -> tuple[float, float]:
    _check_has_data()
    low, high = _MEASURE(x.dequantize() if isinstance(x, Quantized) else x).tolist()
    return low, high


def encode(x: Any, quantization: Quantization) -> Quantized:
    _check_has_data()
    result: Quantized = _ENCODE(x, *quantization[:2], str(quantization.dtype))
    return result
