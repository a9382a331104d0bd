"""The lines on which a composed function made its calls.

Phase 1 notes them, and a one-call does not. They stay with the executor, outside every cache.
"""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Sequence
from types import CodeType, FrameType
from typing import Any, TypeAlias

from aclnn.planner.locating import located
from aclnn.planner.origins import Line, Origin
from aclnn.runtime.plan import Plan

# The operator's name, the composed function's, and the result of `stack_below`.
Site: TypeAlias = tuple[str, str, list[Any]]

_LIBRARY = os.path.dirname(os.path.dirname(__file__)) + os.sep


def stack_below(outermost: CodeType) -> list[Any]:
    """The code and the instruction of each frame, innermost first. Lines cost more to find."""
    stack: list[Any] = []
    frame: FrameType | None = sys._getframe(4)  # past the recorder and the operator's methods
    while frame is not None and (code := frame.f_code) is not outermost:
        stack += code, frame.f_lasti
        frame = frame.f_back
    return stack


def origins_of(sites: Sequence[Site]) -> list[Origin]:
    # By identity, since equal code objects may come from different files.
    codes = {id(code): code for _, _, stack in sites for code in stack[::2]}

    @functools.cache
    def line(identity: int, instruction: int) -> Line | None:
        code = codes[identity]
        is_method = code.co_name == "__call__" and code.co_names == ("_call",)  # see `signatures`
        if is_method or code.co_filename.startswith(_LIBRARY):
            return None
        numbers = (number for start, end, number in code.co_lines() if start <= instruction < end)
        return Line(code.co_filename, next(numbers, None) or code.co_firstlineno, code.co_name)

    def lines(stack: list[Any]) -> tuple[Line, ...]:
        return tuple(filter(None, map(line, map(id, stack[-2::-2]), stack[::-2])))

    return [Origin(operator, function, lines(stack)) for operator, function, stack in sites]


class Locator:
    """Gives a plan the lines of one run of a function, once somebody reads it."""

    __slots__ = ("_last", "_sites")

    def __init__(self, sites: Sequence[Site]) -> None:
        self._sites = sites
        self._last: tuple[Plan, Plan] | None = None

    def __call__(self, plan: Plan) -> Plan:
        last = self._last
        if last is None or last[0] is not plan:
            last = self._last = plan, located(plan, origins_of(self._sites))
        return last[1]
