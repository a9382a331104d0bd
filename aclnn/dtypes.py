"""The ten element types, their promotion rules, and how a Python number becomes one."""

from __future__ import annotations

import enum
import functools
import math
import sys
from typing import Any

import ml_dtypes
import numpy as np

from aclnn.errors import brief, invalid

Number = bool | int | float


class Kind(enum.IntEnum):
    """Ordered as promotion orders them."""

    BOOL = 0
    INTEGER = 1
    FLOAT = 2


class DType(str):
    """An element type. It is its own name, so `dtype == "float32"` holds."""

    short: str
    kind: Kind
    numpy: np.dtype[Any]
    itemsize: int
    lowest: Number
    highest: Number

    def __new__(cls, name: str, short: str, kind: Kind) -> DType:
        self = super().__new__(cls, name)
        self.short = short
        self.kind = kind
        self.numpy = np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)
        self.itemsize = self.numpy.itemsize
        if kind is Kind.FLOAT:
            self.highest = float(ml_dtypes.finfo(self.numpy).max)
            self.lowest = -self.highest
        elif kind is Kind.INTEGER:
            limits = np.iinfo(self.numpy)
            self.lowest, self.highest = limits.min, limits.max
        else:
            self.lowest, self.highest = False, True
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (str(self),)

    @property
    def is_float(self) -> bool:
        return self.kind is Kind.FLOAT

    @property
    def is_half(self) -> bool:
        return self.kind is Kind.FLOAT and self.itemsize == 2

    @property
    def is_signed(self) -> bool:
        return self.lowest < 0

    @property
    def compute(self) -> DType:
        """The type that arithmetic on this one is done in."""
        return FLOAT32 if self.is_half else self

    def convert(self, number: Number) -> Number:
        """`number` as this type holds it: floats round, then saturate into integers; ints wrap."""
        if self.kind is Kind.BOOL:
            return bool(number)
        if self.kind is Kind.FLOAT:
            with np.errstate(all="ignore"):
                return float(self.numpy.type(float(number)))
        if isinstance(number, float):
            return 0 if math.isnan(number) else int(max(self.lowest, min(self.highest, number)))
        return int((number - self.lowest) % (1 << 8 * self.itemsize) + self.lowest)

    def to_bits(self, number: Number) -> int:
        """The unsigned bit pattern of a number that this type holds exactly."""
        return int.from_bytes(self.numpy.type(number).tobytes(), sys.byteorder)

    def from_bits(self, bits: int) -> Number:
        element = np.frombuffer(bits.to_bytes(self.itemsize, sys.byteorder), self.numpy)[0]
        number: Number = float(element) if self.is_float else element.item()
        return number


BOOL = DType("bool", "bool", Kind.BOOL)
UINT8 = DType("uint8", "u8", Kind.INTEGER)
INT8 = DType("int8", "i8", Kind.INTEGER)
INT16 = DType("int16", "i16", Kind.INTEGER)
INT32 = DType("int32", "i32", Kind.INTEGER)
INT64 = DType("int64", "i64", Kind.INTEGER)
FLOAT16 = DType("float16", "f16", Kind.FLOAT)
BFLOAT16 = DType("bfloat16", "bf16", Kind.FLOAT)
FLOAT32 = DType("float32", "f32", Kind.FLOAT)
FLOAT64 = DType("float64", "f64", Kind.FLOAT)

ALL = (BOOL, UINT8, INT8, INT16, INT32, INT64, FLOAT16, BFLOAT16, FLOAT32, FLOAT64)
BY_NAME = {name: dtype for dtype in ALL for name in (str(dtype), dtype.short)}
BY_NUMPY = {dtype.numpy: dtype for dtype in ALL}
ONE_OF_ALL = f"must have one of the dtypes {', '.join(ALL)}"


def as_dtype(value: object, argument: str = "dtype") -> DType:
    """Read a dtype given as a name, or as torch's or NumPy's object."""
    found = None
    if isinstance(value, str):
        found = BY_NAME.get(value)
    elif isinstance(value, np.dtype):
        found = BY_NUMPY.get(value)
    elif isinstance(value, type) and issubclass(value, np.generic):
        found = next((dtype for dtype in ALL if dtype.numpy.type is value), None)
    elif is_dtype_object(value):
        found = BY_NAME.get(str(value).removeprefix("torch."))
    if found is None:
        received = value if is_dtype_object(value) else brief(value)
        raise invalid(argument, f"must be one of {', '.join(ALL)}", received)
    return found


def is_dtype_object(value: object) -> bool:
    if isinstance(value, type):
        return issubclass(value, np.generic)
    kind = type(value)
    return isinstance(value, np.dtype) or (kind.__module__, kind.__name__) == ("torch", "dtype")


def promote(*dtypes: DType) -> DType:
    """The result type of tensors. Unlike in PyTorch, their ranks play no part."""
    return functools.reduce(_promote_pair, dtypes)


def _promote_pair(first: DType, second: DType) -> DType:
    if first.kind != second.kind:
        return first if first.kind > second.kind else second
    if first is second or first.itemsize != second.itemsize:
        return first if first.itemsize > second.itemsize else second
    return FLOAT32 if first.is_float else INT16


def promote_with_number(dtype: DType, number: Number) -> DType:
    """A number only matters when it is of a higher kind than the tensor."""
    own = BOOL if isinstance(number, bool) else INT64 if isinstance(number, int) else FLOAT32
    return own if own.kind > dtype.kind else dtype


def can_cast(source: DType, target: DType) -> bool:
    return source.kind <= target.kind
