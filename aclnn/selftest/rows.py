"""The vocabulary in which the table describes an operator."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
from attrs import field, frozen

from aclnn import dtypes
from aclnn.dtypes import DType
from aclnn.layout import Shape

Array = np.ndarray[Any, Any]
Arguments = Mapping[str, Any]
Values = Callable[[np.random.Generator, Shape, DType], Array]
DTypeRule = Callable[[Arguments], DType]


def between(low: float, high: float) -> Values:
    """Uniform values, as far as the dtype has any in that range."""

    def draw(random: np.random.Generator, shape: Shape, dtype: DType) -> Array:
        if dtype.is_float:
            return np.asarray(random.uniform(low, high, shape))
        first, last = max(np.ceil(low), dtype.lowest), min(np.floor(high), dtype.highest)
        return np.asarray(random.integers(int(first), int(last), shape, endpoint=True))

    return draw


moderate = between(-4, 4)


def among(*numbers: float) -> Values:
    return lambda random, shape, dtype: np.asarray(random.choice(numbers, shape))


def wrapping(random: np.random.Generator, shape: Shape, dtype: DType) -> Array:
    """Moderate floats, but integers from the whole range, so that their arithmetic wraps."""
    if dtype.is_float:
        return moderate(random, shape, dtype)
    return np.asarray(random.integers(int(dtype.lowest), int(dtype.highest), shape, endpoint=True))


def ties(random: np.random.Generator, shape: Shape, dtype: DType) -> Array:
    """Few distinct values, so that operands are often equal and lie on the kinks at 0 and 3."""
    return np.asarray(np.round(2 * moderate(random, shape, dtype)) / 2)


def special(random: np.random.Generator, shape: Shape, dtype: DType) -> Array:
    """Floats only."""
    return np.asarray(random.choice([np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1, 0.5, -2], shape))


@frozen
class Input:
    """A tensor argument. It has the dtype of the case, unless `dtype` names or derives another."""

    shape: Shape
    values: Values = moderate
    dtype: DType | Callable[[DType], DType] | None = None

    def dtype_in(self, case: DType) -> DType:
        return self.dtype(case) if callable(self.dtype) else self.dtype or case

    def draw(self, random: np.random.Generator, dtype: DType) -> Array:
        own = self.dtype_in(dtype)
        return self.values(random, self.shape, own).astype(own.numpy)


@frozen(eq=False)
class Sample:
    """One call. An output appears in `arguments` only to be left out (None) or to give a shape."""

    name: str
    arguments: Arguments
    dtypes: Sequence[DType] = dtypes.ALL


def sample(name: str, only: Sequence[DType] = dtypes.ALL, /, **arguments: Any) -> Sample:
    return Sample(name, arguments, only)


@frozen(eq=False)
class Chips:
    """The vendor's facts, restated from their source: this and the vendor row check each other.

    Dtypes are words: short names, `H` for f16 bf16 f32, `I` for the integers, or `all`. So are
    chips: names such as 310p, `A2` for 910b 910_93, `old` for 910 310p 310b, or `all`.
    """

    dtypes: str  # the old chips refuse bf16 all the same
    relation: Literal["same", "listed", "cast", ""] = ""  # which `out` float16 inputs may have
    lacking: str = ""
    excluded: str = ""  # by the product table, with tensor operands
    own: Mapping[str, str] = field(factory=dict)  # chips whose whole list is another
    min_rank: int = 0
    max_rank: int = 8
    takes_empty: bool = True  # whether the 910b does


@frozen(eq=False)
class Row:
    """All that the checks know about one operator.

    `reference` takes the operator's arguments by name, and returns one array (or a list of them)
    for each entry of `outputs`. `dtypes` are those that `native` must accept. The first sample is
    the one that runs in every layout.
    """

    name: str
    reference: Callable[..., Any]
    dtypes: Sequence[DType]
    samples: Sequence[Sample]
    outputs: Mapping[str, DTypeRule] = field(factory=lambda: {"out": promoted("input")})
    # The error allowed beyond the final rounding's, in unit roundoffs of the working precision.
    tolerance: float = 4
    # The samples on which TOSA's own decomposition misses the reference, on any machine.
    beyond_tosa: Sequence[str] = field(default=(), kw_only=True)
    # For a sample, the option without which a profile computes something else by design.
    needs: Mapping[str, str] = field(factory=dict, kw_only=True)
    # Whether `outputs` are among its inputs, and are updated in place. Each sample gives them.
    updates: bool = field(default=False, kw_only=True)

    # Only the test suite reads the rest.

    # The operator in PyTorch, in its arguments' dtypes.
    oracle: Callable[..., Any] = field(kw_only=True)
    # Whether that has only float32's precision, even in float64.
    oracle_in_float32: bool = field(default=False, kw_only=True)
    chips: Chips = field(kw_only=True)
    # The inputs of a call that every chip takes, for a shape such as [2, 64] and a dtype.
    # A first extent of 0 gives an empty result. By default it is the first sample in that shape.
    call: Callable[[Shape, DType], Arguments] | None = field(default=None, kw_only=True)
    # That of the shape in `call`, or None where the operator has a rule of its own for ranks.
    least_rank: int | None = field(default=0, kw_only=True)
    # Small calls to differentiate twice, away from any kink. There are none if `vjp` refuses it.
    gradients: Sequence[Sample] = field(kw_only=True)
    # In the place of an `oracle` whose own derivatives are missing or inexact.
    smooth_oracle: Callable[..., Any] | None = field(default=None, kw_only=True)
    # How often a 16-bit gradient is rounded on `native`.
    gradient_roundings: int = field(default=1, kw_only=True)
    # Whether it sums floats. Their order belongs to the kernel, and so may depend on fusion.
    sums: bool = field(default=False, kw_only=True)
    # Whether it is only a formula of corresponding elements. See `tests/support/thinning.py`.
    elementwise: bool = field(default=False, kw_only=True)
    # Whether other tests check the schedules of its kernels, which thins it likewise.
    shares_schedules: bool = field(default=False, kw_only=True)
    # Whether a result can be the small difference of terms near 1, in PyTorch's float64 too.
    cancels: bool = field(default=False, kw_only=True)

    @property
    def in_place(self) -> bool:
        """Whether the one-call form takes the outputs among its arguments."""
        return self.updates or self.name.startswith("inplace")


def leaves(value: Any) -> list[Any]:
    """The entries of a list argument, or the argument alone."""
    return value if isinstance(value, list) else [value]


def dtype_of(array: Array) -> DType:
    return dtypes.as_dtype(array.dtype)


def promoted(*names: str) -> DTypeRule:
    """The promotion of the named arguments, which may be tensors, lists, numbers or absent."""

    def rule(arguments: Arguments) -> DType:
        operands = [each for name in names for each in leaves(arguments.get(name))]
        tensors = [dtype_of(each) for each in operands if isinstance(each, np.ndarray)]
        result = dtypes.promote(dtypes.BOOL, *tensors)
        for operand in operands:
            if isinstance(operand, int | float):
                result = dtypes.promote_with_number(result, operand)
        return result

    return rule


def floating(*names: str) -> DTypeRule:
    def rule(arguments: Arguments) -> DType:
        result = promoted(*names)(arguments)
        return result if result.is_float else dtypes.FLOAT32

    return rule


def boolean(arguments: Arguments) -> DType:
    return dtypes.BOOL


def requested(arguments: Arguments) -> DType:
    return dtypes.as_dtype(arguments.get("dtype") or arguments["input"].dtype)


def summed(arguments: Arguments) -> DType:
    """Without a `dtype`, integers are summed in 64 bits, as in PyTorch."""
    result = requested(arguments)
    return result if result.is_float or "dtype" in arguments else dtypes.INT64


def statistic_of(dtype: DType) -> DType:
    return dtype.compute


def statistic(arguments: Arguments) -> DType:
    return statistic_of(dtype_of(arguments["input"]))
