"""The table from aten ops to formulas, and what the formulas share."""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

from aclnn.api.base import tracer
from aclnn.api.definition import REGISTRY
from aclnn.api.traced import Traced
from aclnn.api.tracing import Trace
from aclnn.dtypes import DType
from aclnn.l0ops.graph import Value

Formula = TypeVar("Formula", bound=Callable[..., Any])


class Role(enum.Enum):
    COMPUTES = "computes"
    # A view or a fill: every region that reads it repeats it, and PyTorch's readers get PyTorch's.
    FREE = "free"
    PRODUCT = "product"  # whose is faster depends on the processor and the dtype
    ATTENTION = "attention"  # likewise, and only `native` takes it
    LOOKUP = "lookup"  # its data may hold an error


class Rule(NamedTuple):
    """`formula` takes the dtype of the first result, and then the op's arguments in their order."""

    formula: Callable[..., Any]
    role: Role
    reason: str  # why it is ours only under the option `everything`, if so
    compares: bool  # whether `formula` takes the operands' promoted dtype instead
    writes: bool = False  # whether the result takes the place of the first operand


RULES: dict[str, Rule] = {}


class Unsupported(Exception):
    """The formula would not give PyTorch's values for these arguments."""


def rule(
    names: str, role: Role = Role.COMPUTES, reason: str = "", *, compares: bool = False
) -> Callable[[Formula], Formula]:
    """`names` are overloads, as in "add.Tensor relu". They are aten's unless they say otherwise."""

    def register(formula: Formula) -> Formula:
        for name in names.split():
            RULES[name if "::" in name else f"aten::{name}"] = Rule(formula, role, reason, compares)
        return formula

    return register


def in_place(name: str, functional: str) -> None:
    RULES[f"aten::{name}"] = RULES[f"aten::{functional}"]._replace(writes=True)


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


_device: ContextVar[str] = ContextVar("aclnn_region_device")


@contextlib.contextmanager
def running_on(device: str) -> Iterator[None]:
    token = _device.set(device)
    try:
        yield
    finally:
        _device.reset(token)


def device_type() -> str:
    return _device.get()


def reference() -> str:
    """Whose arithmetic a formula follows: eager mode's on "cpu" or "cuda", or the "profile"'s."""
    return device_type() if current_trace().profile.family == "native" else "profile"


def traced(value: Value) -> Traced:
    """For a level-0 op that no public operator offers."""
    return current_trace().record(value)


def dtype_of(x: Traced) -> DType:
    return x._value.dtype
