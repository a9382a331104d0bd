"""`Quantized`: integer codes with the parameters that give them a meaning."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np
from attrs import field, frozen

from aclnn.api.base import BaseOperator
from aclnn.api.formula import Formula
from aclnn.api.parameters import QuantizedLayout, Wrapper
from aclnn.dtypes import FLOAT32, INT8, INT16, DType
from aclnn.errors import brief, invalid
from aclnn.l0ops.graph import Value
from aclnn.l0ops.pointwise import cast, convert
from aclnn.runtime.intake import read_tensor
from aclnn.runtime.prepared import Slot, Wrapped, WrappedSlot
from aclnn.runtime.shortcuts import look_inside
from aclnn.runtime.tensor import Tensor
from aclnn.tosa.quantization import MAX_SCALE, MIN_SCALE, Quantization

# Both pass for integers.
_NO_NUMBERS = (bool, np.timedelta64)


@frozen(init=False, eq=False)
class Quantized(Wrapper):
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
        quantization = checked_quantization(scale, zero_point, dtype)
        self.__attrs_init__(values, quantization.scale, quantization.zero_point, quantization)

    def dequantize(self, *, out: Any = None) -> Any:
        """The float32 tensor that the values stand for, whatever the ambient profile."""
        return _DEQUANTIZE(self, out=out)

    def _token(self, name: str, tensors: list[Tensor]) -> QuantizedLayout:
        tensor = Wrapped(read_tensor(self.values, name), self)
        if tensor.layout.dtype is not self._quantization.dtype:
            rule = f"must still hold values of {self._quantization.dtype}"
            raise invalid(name, rule, tensor.layout.dtype)
        tensors.append(tensor)
        return QuantizedLayout(tensor.layout, self._quantization)


look_inside(Quantized, ("values", "scale", "zero_point", "_itemsize"))


def checked_dtype(name: str, dtype: DType) -> DType:
    if dtype not in (INT8, INT16):
        raise invalid(name, "must be int8 or int16", dtype)
    return dtype


def checked_quantization(scale: Any, zero_point: Any, dtype: DType) -> Quantization:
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


class TakesQuantized(BaseOperator):
    """An operator whose tensors may be `Quantized`."""

    def _quantized_slot(self, slot: Slot, quantization: Quantization) -> WrappedSlot:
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


class _Conversion(Formula, TakesQuantized):
    """A formula from codes or to them."""


def _in_float32(x: Value) -> Value:
    if not x.dtype.is_float:
        raise invalid("x", "must be a tensor of floats", x.dtype)
    return convert(x, FLOAT32)


def conversion(name: str, function: Callable[..., Value]) -> Formula:
    """An operator whose `function` sees a float or a `Quantized` tensor as float32."""
    return _Conversion(name, lambda x, *settings: function(_in_float32(x), *settings))


_DEQUANTIZE = conversion("dequantize", lambda x: cast(x, FLOAT32))
