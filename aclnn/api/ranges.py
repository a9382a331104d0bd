"""Measuring a float tensor's range and turning it into codes, on the tensor's own device."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from aclnn.api import parameters
from aclnn.api.operator import Operator, tracer
from aclnn.api.quantized import Quantized
from aclnn.dtypes import BY_NAME, FLOAT32
from aclnn.errors import invalid
from aclnn.l0ops.graph import Value
from aclnn.l0ops.movement import concat, read_input, reshape
from aclnn.l0ops.pointwise import convert
from aclnn.l0ops.quantized import requantize
from aclnn.l0ops.reduction import reduce_max
from aclnn.platform.profile import Profile
from aclnn.tosa.quantization import Quantization


def extremes(x: Value) -> Value:
    """The least and the greatest element, as a vector. Both are 0 if there is none."""
    dims = tuple(range(x.rank))
    return concat(
        [reshape(each, (1,)) for each in (-reduce_max(-x, dims=dims), reduce_max(x, dims=dims))], 0
    )


def detached(tensor: Any) -> Any:
    """No gradient passes through codes."""
    return tensor.detach() if getattr(tensor, "requires_grad", False) else tensor


class _Conversion(Operator):
    """A formula of one float tensor and of parameters."""

    def __init__(self, formula: Callable[[Value, Any], Value]) -> None:
        inputs: list[tuple[str, parameters.Reader]] = [
            ("x", parameters.tensor),
            ("parameters", parameters.anything),
        ]
        super().__init__("quantize", (), inputs, [("out", parameters.tensor)])
        self._formula = formula

    def _build(
        self, profile: Profile, arguments: dict[str, Any], notes: list[str]
    ) -> Sequence[Any]:
        x = arguments["x"]
        if not x.dtype.is_float:
            raise invalid("x", "must be a tensor of floats", x.dtype)
        return [self._formula(convert(read_input(x), FLOAT32), arguments["parameters"])]

    def apply(self, x: Any, parameters: Any = None) -> Any:
        if tracer.get() is not None:
            rule = "must be quantised outside a composed function, which sees no data"
            raise invalid(
                "x", rule, "a call inside one. aclnn.calibrate quantises a whole function"
            )
        return self._call((detached(x), parameters), None, None, "native", None)


def _as_codes(x: Value, parameters: Any) -> Value:
    scale, zero_point, dtype = parameters
    return requantize(x, scale=scale, zero_point=zero_point, dtype=BY_NAME[dtype])


_MEASURE = _Conversion(lambda x, _: extremes(x))
_ENCODE = _Conversion(_as_codes)


def measure(x: Any) -> tuple[float, float]:
    low, high = _MEASURE.apply(x.dequantize() if isinstance(x, Quantized) else x).tolist()
    return low, high


def encode(x: Any, quantization: Quantization) -> Quantized:
    result: Quantized = _ENCODE.apply(x, (*quantization[:2], str(quantization.dtype)))
    return result
