"""The table from aten ops to formulas, and what the formulas share."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

from aclnn.dtypes import DType, Number
from aclnn.l0ops.graph import Value, scalar
from aclnn.ops.composition import Trace
from aclnn.ops.definition import REGISTRY
from aclnn.ops.operator import tracer
from aclnn.ops.traced import Traced

Formula = TypeVar("Formula", bound=Callable[..., Any])


class Role(enum.Enum):
    COMPUTES = "computes"
    # A view or a fill: every region that reads it repeats it, and PyTorch's readers get PyTorch's.
    FREE = "free"
    PRODUCT = "product"  # PyTorch's libraries are faster, unless it is tiny
    LIBRARY = "library"  # ours only under the option `everything`


class Rule(NamedTuple):
    """`formula` takes the dtype of the first result, and then the op's arguments in their order."""

    formula: Callable[..., Any]
    role: Role
    reason: str  # why an op of the last two roles stays in PyTorch


RULES: dict[str, Rule] = {}


class Unsupported(Exception):
    """The formula would not give PyTorch's values for these arguments."""


def rule(names: str, role: Role = Role.COMPUTES, reason: str = "") -> Callable[[Formula], Formula]:
    """`names` are overloads, as in "add.Tensor relu". They are aten's unless they say otherwise."""

    def register(formula: Formula) -> Formula:
        for name in names.split():
            RULES[name if "::" in name else f"aten::{name}"] = Rule(formula, role, reason)
        return formula

    return register


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Unsupported(reason)


class _Operators:
    """The public operators, through which the profile's checks and rounding points apply."""

    def __getattr__(self, name: str) -> Any:
        return REGISTRY[name]


ops = _Operators()


def current_trace() -> Trace:
    trace = tracer.get()
    assert isinstance(trace, Trace)
    return trace


def traced(value: Value) -> Traced:
    """For a level-0 op that no public operator offers."""
    return current_trace().record(value)


def dtype_of(x: Traced) -> DType:
    return x._value.dtype


def to(x: Any, dtype: DType) -> Any:
    """A tensor in `dtype`. Numbers and None pass through."""
    return ops.cast(x, dtype) if isinstance(x, Traced) and dtype_of(x) is not dtype else x


def filled(number: Number, shape: Iterable[int], dtype: DType) -> Traced:
    return traced(scalar(number, tuple(shape), dtype))
