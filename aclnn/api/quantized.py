"""`Quantized`: integer codes with the parameters that give them a meaning. And `quantize`."""

from __future__ import annotations

import functools
import math
import numbers
from typing import Any

import numpy as np
from attrs import field, frozen

from aclnn.dtypes import INT8, INT16, DType, as_dtype
from aclnn.errors import brief, invalid
from aclnn.runtime.intake import read_tensor
from aclnn.runtime.prepared import Slot, Wrapped, WrappedSlot
from aclnn.runtime.shortcuts import look_inside
from aclnn.tosa.quantization import MAX_SCALE, MIN_SCALE, Quantization, covering

# Both pass for integers.
_NO_NUMBERS = (bool, np.timedelta64)


@frozen(init=False, eq=False)
class Quantized:
    """int8 or int16 `values`, of which each stands for `(value - zero_point) * scale`.

    Operators take one wherever they take a float32 tensor, as an input or as an output.
    """

    values: Any
    scale: float
    zero_point: int
    _quantization: Quantization = field(repr=False)
    _itemsize: int = field(init=False, repr=False)  # as a shortcut can read it

    @_itemsize.default
    def _itemsize_of_codes(self) -> int:
        return self._quantization.dtype.itemsize

    def __init__(self, values: Any, scale: float, zero_point: int = 0) -> None:
        dtype = checked_dtype("values", read_tensor(values, "values").layout.dtype)
        quantization = _checked(scale, zero_point, dtype)
        self.__attrs_init__(values, quantization.scale, quantization.zero_point, quantization)

    def dequantize(self, *, out: Any = None) -> Any:
        """The float32 tensor that the values stand for, whatever the ambient profile."""
        from aclnn.ops.layout import cast  # which imports this module

        return cast._call((self, "float32"), out, None, "native", None)

    def _read(self, name: str) -> Wrapped:
        tensor = Wrapped(read_tensor(self.values, name), self)
        if tensor.layout.dtype is not self._quantization.dtype:
            rule = f"must still hold values of {self._quantization.dtype}"
            raise invalid(name, rule, tensor.layout.dtype)
        return tensor


look_inside(Quantized, ("values", "scale", "zero_point", "_itemsize"))


def checked_dtype(name: str, dtype: DType) -> DType:
    if dtype not in (INT8, INT16):
        raise invalid(name, "must be int8 or int16", dtype)
    return dtype


def _checked(scale: Any, zero_point: Any, dtype: DType) -> Quantization:
    if isinstance(scale, numbers.Real) and not isinstance(scale, numbers.Rational):
        scale = float(scale)
    real = isinstance(scale, numbers.Real) and not isinstance(scale, _NO_NUMBERS)
    if not (real and MIN_SCALE <= scale <= MAX_SCALE):
        raise invalid("scale", "must be a number between 2^-126 and 2^126", brief(scale))
    if isinstance(zero_point, _NO_NUMBERS) or not isinstance(zero_point, numbers.Integral):
        raise invalid("zero_point", "must be an integer", brief(zero_point))
    zero_point = int(zero_point)
    if dtype is INT16 and zero_point:
        raise invalid("zero_point", "must be 0 for int16, as in TOSA", brief(zero_point))
    if not INT8.lowest <= zero_point <= INT8.highest:
        raise invalid("zero_point", "must lie in [-128, 127] for int8", brief(zero_point))
    return Quantization(float(scale), zero_point, dtype)


def quantized_slot(slot: Slot, quantization: Quantization) -> WrappedSlot:
    wrap, unwrap = (functools.partial(each, quantization) for each in (_wrap, _unwrap))
    return WrappedSlot(slot, wrap, unwrap)


def _wrap(quantization: Quantization, values: Any) -> Any:
    if isinstance(values, Quantized):
        return values
    result: Any = object.__new__(Quantized)  # the library made `values`, so they need no check
    result.__attrs_init__(values, quantization.scale, quantization.zero_point, quantization)
    return result


def _unwrap(quantization: Quantization, value: object, name: str) -> Any:
    if not isinstance(value, Quantized):
        received = brief(value)
    elif value._quantization[:2] != quantization[:2]:
        received = f"scale {value.scale} and zero point {value.zero_point}"
    else:
        return value.values
    planned = f"scale {quantization.scale} and zero point {quantization.zero_point}"
    raise invalid(name, f"must be Quantized as it was planned, with {planned}", received)


def quantize(
    x: Any, dtype: Any = "int8", *, scale: float | None = None, zero_point: int | None = None
) -> Quantized:
    """A float tensor as codes. Without a `scale`, the parameters cover its range and 0."""
    from aclnn.api import ranges

    dtype = checked_dtype("dtype", as_dtype(dtype))
    if scale is not None:
        return ranges.encode(x, _checked(scale, 0 if zero_point is None else zero_point, dtype))
    if zero_point is not None:
        raise invalid("scale", "must be given along with `zero_point`", None)
    low, high = ranges.measure(x)
    if not math.isfinite(high - low):
        raise invalid("x", "must be finite, unless `scale` is given", f"the range [{low}, {high}]")
    return ranges.encode(x, covering(low, high, dtype))
