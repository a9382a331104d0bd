"""Cheaper versions of a few float32 functions, for steps that round their result to 16 bits.

An estimate is within 2^-16 of the true value, relatively, and its divisor must lie between 1 and
2^126. A step allows them only if its result then stays within one unit in the last place.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from aclnn.dtypes import DType
from aclnn.l0ops.graph import Elementwise, Op
from aclnn.opcodes import ESTIMATED

ESTIMATES = {opcode: Elementwise(opcode.text.title(), opcode, True) for opcode in ESTIMATED}
# For each composite that allows them, the dtypes of the result for which it does.
ALLOWED: dict[Op, tuple[DType, ...]] = {}
Step = TypeVar("Step", bound=Callable[..., Any])


def allows_estimates(*dtypes: DType) -> Callable[[Step], Step]:
    """For the function that `composite` made."""

    def register(step: Step) -> Step:
        ALLOWED[vars(step)["op"]] = dtypes
        return step

    return register
