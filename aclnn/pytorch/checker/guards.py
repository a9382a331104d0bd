"""A model may print a value that nobody has, or guard on it, but may not branch on it."""

from __future__ import annotations

import dis
import operator
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from aclnn.pytorch.checker.sources import frames, is_users

PASSED_GUARD = "A test of floats that can only raise an error was taken to pass."
TOOK_NUMBER = "The model took a float with `.item()`, and was given a placeholder near 1."
# What an unknown number holds. No model has this constant, so an op that gets it can tell.
PLACEHOLDER = 0.9999999317
_PACKAGE = __name__.partition(".")[0] + "."


class NeedsValues(Exception):
    """The model asked for data that a fake tensor does not have."""

    def __init__(self, reader: object) -> None:
        super().__init__(f"{reader} needs a tensor's values, which a check does not have")


def passing_answer() -> bool | None:
    """If the running test is an `assert`, or an `if` that only raises, the answer that goes on."""
    for frame, _ in frames(sys._getframe()):
        if not frame.f_globals.get("__name__", "").startswith(_PACKAGE):
            answer = _answer_in(frame)
            if answer is not None or is_users(frame.f_code.co_filename):
                return answer
    return None


def _position(frame: FrameType) -> tuple[list[dis.Instruction], int]:
    code = list(dis.get_instructions(frame.f_code))
    return code, max(index for index, each in enumerate(code) if each.offset <= frame.f_lasti)


def _answer_in(frame: FrameType) -> bool | None:
    code, index = _position(frame)
    # From the call or the comparison that asks, to the jump that takes its answer.
    index += code[index].opname == "PRECALL"
    index += code[index].opname.startswith(("CALL", "COMPARE_OP", "CONTAINS_OP"))
    while code[index].opname in ("TO_BOOL", "EXTENDED_ARG"):
        index += 1
    jump = code[index]
    if not (jump.opname.startswith("POP_JUMP") and jump.opname.endswith(("TRUE", "FALSE"))):
        return None
    jumps_if = jump.opname.endswith("TRUE")
    there, here = (_only_raises(code, each) for each in (jump.argval, code[index + 1].offset))
    return None if there == here else jumps_if == here


def _only_raises(code: list[dis.Instruction], start: int) -> bool:
    """Whether every path from there ends in a `raise`."""
    indices = {each.offset: index for index, each in enumerate(code)}
    pending, seen = [indices[start]], set()
    while pending:
        if (index := pending.pop()) in seen:
            continue
        seen.add(index)
        name = code[index].opname
        if name.startswith(("RETURN", "YIELD", "RERAISE")):
            return False
        if code[index].opcode in dis.hasjrel:
            pending.append(indices[code[index].argval])
        if name != "RAISE_VARARGS" and not name.startswith(("JUMP_FORWARD", "JUMP_BACKWARD")):
            pending.append(index + 1)
    return any(code[index].opname == "RAISE_VARARGS" for index in seen)


class UnknownNumber(float):
    """What `.item()` gives for a float: a loss to log, or a norm to scale by."""

    _notes: dict[str, None]

    def __new__(cls, notes: dict[str, None]) -> UnknownNumber:
        number = super().__new__(cls, PLACEHOLDER)
        number._notes = notes
        notes[TOOK_NUMBER] = None
        return number

    def __bool__(self) -> bool:
        if (answer := passing_answer()) is None:
            raise NeedsValues("a test of what `.item()` gave")
        self._notes[PASSED_GUARD] = None
        return answer

    def __float__(self) -> float:
        if is_users(sys._getframe(1).f_code.co_filename):
            raise NeedsValues("a plain float made from `.item()`")
        return PLACEHOLDER

    def __int__(self) -> int:
        raise NeedsValues("an integer made from `.item()`")

    __floor__ = __ceil__ = __trunc__ = __int__

    def __round__(self, digits: Any = None) -> Any:
        return int(self) if digits is None else self

    def __hash__(self) -> int:
        return id(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return float, (PLACEHOLDER,)


def _arithmetic(number: UnknownNumber, other: Any = 0) -> Any:
    return number if isinstance(other, int | float) else NotImplemented


def _comparison(compare: Callable[[float, Any], bool]) -> Any:
    def compared(number: UnknownNumber, other: Any) -> Any:
        if not isinstance(other, int | float):
            return NotImplemented
        caller = sys._getframe(1)
        code, index = _position(caller)
        # `min` and `max` choose a number and no path, and torch tests the scalars that it is given.
        if "CALL" in code[index].opname or not is_users(caller.f_code.co_filename):
            return compare(PLACEHOLDER, float(other))
        return bool(number)

    return compared


def _methods() -> Iterator[tuple[str, Any]]:
    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
        yield from ((f"__{side}{name}__", _arithmetic) for side in ("", "r"))
    yield from ((f"__{name}__", _arithmetic) for name in ("neg", "pos", "abs"))
    for name in ("lt", "le", "gt", "ge", "eq", "ne"):
        yield f"__{name}__", _comparison(getattr(operator, name))


for _name, _method in _methods():
    setattr(UnknownNumber, _name, _method)
