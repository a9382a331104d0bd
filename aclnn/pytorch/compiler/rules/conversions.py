"""Converting tensors and numbers as PyTorch does."""

from __future__ import annotations

import math
import platform
from collections.abc import Iterable
from typing import Any

from aclnn.api.traced import Traced
from aclnn.dtypes import BOOL, FLOAT32, INT32, DType, Kind, Number
from aclnn.l0ops.graph import Value, composite, scalar
from aclnn.l0ops.pointwise import convert, less, select, widen
from aclnn.pytorch.compiler.rules.table import dtype_of, ops, reference, require, traced

_IS_X86 = platform.machine().lower() in ("x86_64", "amd64")


def to(x: Any, dtype: DType) -> Any:
    """A tensor in `dtype`. Numbers and None pass through."""
    if not isinstance(x, Traced) or (source := dtype_of(x)) is dtype:
        return x
    if source.is_float and dtype.kind is Kind.INTEGER:
        return _truncated(x, dtype)
    if dtype.is_half and source.itemsize >= 4 and reference() != "profile":
        x = to(x, FLOAT32)  # PyTorch makes a 16-bit float only from a float32
    return ops.cast(x, dtype)


def _truncated(x: Traced, dtype: DType) -> Any:
    """C++ leaves a float outside the range undefined, so eager mode gives the processor's value."""
    require(dtype.itemsize >= INT32.itemsize, f"PyTorch wraps a float into {dtype}")
    require(reference() != "cuda", f"CUDA has its own value for a NaN in {dtype}")
    if reference() == "cpu" and _IS_X86:
        return traced(_truncated_as_on_x86(x._value, dtype=dtype))
    return ops.cast(x, dtype)


@composite("Truncate")
def _truncated_as_on_x86(x: Value, *, dtype: DType) -> Value:
    """NaN and whatever is out of range become the lowest integer."""
    return select(less(widen(x), -float(dtype.lowest)), convert(x, dtype), dtype.lowest)


def checked(number: Any, dtype: DType) -> Any:
    """A number that `dtype` can hold. For any other, PyTorch raises, wraps or saturates by op.

    Tensors and None pass through.
    """
    if isinstance(number, int | float) and dtype is not BOOL:
        is_special = dtype.is_float and not math.isfinite(number)
        fits = is_special or dtype.lowest <= number <= dtype.highest
        require(fits, f"its number does not fit in {dtype}")
    return number


def rounded(number: Any, dtype: DType) -> Any:
    """A number as PyTorch stores it in a float `dtype`. Tensors and None pass through."""
    if isinstance(number, int | float) and dtype.is_float:
        return dtype.convert(dtype.compute.convert(number))
    return number


def filled(number: Number, shape: Iterable[int], dtype: DType) -> Traced:
    return traced(scalar(rounded(checked(number, dtype), dtype), tuple(shape), dtype))
