"""C's integer enums, which do beside our strings."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from aclnn.api.parameters import Reader
from aclnn.errors import brief, invalid
from aclnn.runtime.tensor import Tensor

_ROTATIONS = "half", "interleave", "quarter", "interleave-half"
# The strings in the order of their numbers, by a parameter's name or by "operator.parameter".
ENUMS: dict[str, Sequence[str]] = {
    "approximate": ("none", "tanh"),
    "reduction": ("none", "mean", "sum"),
    "scatter.reduce": ("none", "add", "multiply"),
    "rotary_position_embedding.mode": _ROTATIONS,
    "rotary_position_embedding_backward.mode": _ROTATIONS,
}


def enum_of(operator: str, parameter: str) -> Sequence[str]:
    """For a parameter that takes a string. It is empty where C takes one too."""
    return ENUMS.get(f"{operator}.{parameter}") or ENUMS.get(parameter, ())


def enum_reader(strings: Sequence[str]) -> Reader:
    """A number is read as its string, so the definition sees only those."""

    def read(value: object, name: str, tensors: list[Tensor]) -> str:
        if isinstance(value, str):
            return value
        is_integer = isinstance(value, int | np.integer) and type(value) not in _NOT_INTEGERS
        for number, string in enumerate(strings if is_integer else ()):
            if value == number:
                return string
        known = ", ".join(f"{number} for {each!r}" for number, each in enumerate(strings))
        raise invalid(name, f"must be a string, or one of C's numbers ({known})", brief(value))

    return read


_NOT_INTEGERS = bool, np.timedelta64
