"""The ten element types, their promotion rules, and how a Python number becomes one."""

from __future__ import annotations

import enum
import functools
import math
import struct
from typing import Any

import numpy as np

from aclnn.errors import AclnnError, brief, invalid
from aclnn.lru import cached_attribute

Number = bool | int | float


class Kind(enum.IntEnum):
    """Ordered as promotion orders them."""

    BOOL = 0
    INTEGER = 1
    FLOAT = 2


# The bits of precision, and the largest exponent.
_FLOAT_FORMATS = {
    "float16": (11, 15),
    "bfloat16": (8, 127),
    "float32": (24, 127),
    "float64": (53, 1023),
}


class DType(str):
    """An element type. It is its own name, so `dtype == "float32"` holds."""

    short: str
    kind: Kind
    itemsize: int
    lowest: Number
    highest: Number
    _code: str  # struct's. A bfloat16 is packed as the upper half of a float32.

    def __new__(cls, name: str, short: str, kind: Kind, code: str) -> DType:
        self = super().__new__(cls, name)
        self.short = short
        self.kind = kind
        self._code = code
        self.itemsize = 2 if name == "bfloat16" else struct.calcsize(code)
        if kind is Kind.FLOAT:
            precision, exponent = _FLOAT_FORMATS[name]
            self.highest = math.ldexp(2 - 2.0 ** (1 - precision), exponent)
            self.lowest = -self.highest
        elif kind is Kind.INTEGER:
            limits = np.iinfo(name)
            self.lowest, self.highest = limits.min, limits.max
        else:
            self.lowest, self.highest = False, True
        return self

    @cached_attribute
    def numpy(self) -> np.dtype[Any]:
        if self is not BFLOAT16:
            return np.dtype(str(self))
        import ml_dtypes  # It takes longer to import than all the rest together.

        dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return dtype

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
            return self._round(float(number))
        if isinstance(number, float):
            return 0 if math.isnan(number) else int(max(self.lowest, min(self.highest, number)))
        return int((number - self.lowest) % (1 << 8 * self.itemsize) + self.lowest)

    def _round(self, number: float) -> float:
        if self is FLOAT64 or not math.isfinite(number):
            return number
        precision, exponent = _FLOAT_FORMATS[self]
        last_place = 2.0 ** (max(math.frexp(number)[1], 2 - exponent) - precision)
        size = round(abs(number) / last_place) * last_place
        return math.copysign(size if size <= self.highest else math.inf, number)

    def to_bits(self, number: Number) -> int:
        """The unsigned bit pattern of a number that this type holds exactly."""
        return int.from_bytes(struct.pack(f">{self._code}", number)[: self.itemsize])

    def from_bits(self, bits: int) -> Number:
        packed = bits.to_bytes(self.itemsize).ljust(struct.calcsize(self._code), b"\0")
        number: Number = struct.unpack(f">{self._code}", packed)[0]
        return number


BOOL = DType("bool", "bool", Kind.BOOL, "?")
UINT8 = DType("uint8", "u8", Kind.INTEGER, "B")
INT8 = DType("int8", "i8", Kind.INTEGER, "b")
INT16 = DType("int16", "i16", Kind.INTEGER, "h")
INT32 = DType("int32", "i32", Kind.INTEGER, "i")
INT64 = DType("int64", "i64", Kind.INTEGER, "q")
FLOAT16 = DType("float16", "f16", Kind.FLOAT, "e")
BFLOAT16 = DType("bfloat16", "bf16", Kind.FLOAT, "f")
FLOAT32 = DType("float32", "f32", Kind.FLOAT, "f")
FLOAT64 = DType("float64", "f64", Kind.FLOAT, "d")

ALL = (BOOL, UINT8, INT8, INT16, INT32, INT64, FLOAT16, BFLOAT16, FLOAT32, FLOAT64)
NUMBERS = tuple(dtype for dtype in ALL if dtype is not BOOL)
FLOATS = tuple(dtype for dtype in ALL if dtype.is_float)
BY_NAME = {name: dtype for dtype in ALL for name in (str(dtype), dtype.short)}
ONE_OF_ALL = f"must have one of the dtypes {', '.join(ALL)}"


class DTypeName(str):
    """A dtype as a composed function sees it: equal to its name, and to torch's and NumPy's."""

    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        try:
            return as_dtype(other) is as_dtype(str(self))
        except AclnnError:
            return False

    def __ne__(self, other: object) -> bool:
        return not self == other


def from_numpy(dtype: np.dtype[Any]) -> DType | None:
    found = BY_NAME.get(dtype.name)
    return found if found is not None and dtype == found.numpy else None


def as_dtype(value: object, argument: str = "dtype") -> DType:
    """Read a dtype given as a name, or as NumPy's, torch's, JAX's or TensorFlow's object."""
    name = value if isinstance(value, str) else _foreign_name(value)
    found = BY_NAME.get(name or "")
    if found is None:
        received = name if name and name is not value else brief(value)
        raise invalid(argument, f"must be one of {', '.join(ALL)}", received)
    return found


def is_dtype_object(value: object) -> bool:
    return _foreign_name(value) is not None


def _foreign_name(value: Any) -> str | None:
    """What another library's dtype is called, or None for any other object."""
    kind = type(value)
    library = str(kind.__module__).partition(".")[0]
    if (library, kind.__name__) == ("torch", "dtype"):
        return str(value).removeprefix("torch.")
    if (library, kind.__name__) == ("tensorflow", "DType"):
        return str(value.name)
    if isinstance(value, type):
        if not issubclass(value, np.generic):
            value = getattr(value, "dtype", None)  # JAX's scalar types hold NumPy's dtype
        elif value in np.sctypeDict.values():
            value = np.dtype(value)  # C's names, such as longlong, mean what they do here
        else:
            return f"the class {value.__name__}"
    return str(from_numpy(value) or value) if isinstance(value, np.dtype) else None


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
