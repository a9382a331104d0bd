"""A user's number while a plan is made, so that the plan can serve other values of it.

A `Variable` passes for its number. What is asked of it is noted in its `Uses`: a comparison becomes
a guard, and `scalar` a kernel argument. Any other use ties the plan to this one value. So code that
knows nothing of variables is still right, and only plans again.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from aclnn.dtypes import DType, Number

Answer = TypeVar("Answer")
Derivation = Callable[[Any], Any]


class Uses:
    """What one plan has made of one of the call's numbers."""

    __slots__ = ("guards", "number", "scalars", "tied")

    def __init__(self, number: Number) -> None:
        self.number = number
        self.tied = False
        self.guards: list[tuple[Derivation, object]] = []  # each question, and its answer
        self.scalars: list[tuple[int, DType, Derivation]] = []  # by the serial of their node

    def admits(self, number: Number) -> bool:
        """Whether another number of the same type would have led to the same plan."""
        if self.tied:
            return repr(number) == repr(self.number)  # which tells -0.0 from 0.0, and equates NaN
        for question, answer in self.guards:  # noqa: SIM110 (twice as fast as `all`)
            if question(number) != answer:
                return False
        return True


def changed_scalars(all_uses: Sequence[Uses], numbers: Sequence[Number]) -> dict[int, int] | None:
    """The bits of each scalar that these numbers change, or None if they need another plan.

    They are the call's last numbers. Any before them stay as they were.
    """
    bits = {}
    for uses, number in zip(reversed(all_uses), reversed(numbers)):
        if number != uses.number or not number:  # 0.0 equals -0.0
            if not uses.admits(number):
                return None
            for serial, dtype, derive in uses.scalars:
                bits[serial] = dtype.to_bits(derive(number))
    return bits


def _tying(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *others: function(plain(self), *map(plain, others))


def _reflected(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda first, second: function(second, first)


def _binary(function: Callable[[Any, Any], Any], through: str) -> Callable[[Any, Any], Any]:
    def method(self: Variable, other: Any) -> Any:
        if not isinstance(other, int | float):
            return NotImplemented
        operand = plain(other)
        return getattr(self, through)(lambda number: function(number, operand))

    return method


class Variable:
    """No subclass of float, whose value C code could read without our knowing."""

    __slots__ = ("_derive", "_uses", "_value")

    def __init__(self, uses: Uses, derive: Derivation = operator.pos) -> None:
        self._uses = uses
        self._derive = derive
        self._value: Number = derive(uses.number)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` asks this. A plan is keyed by the types of its numbers."""
        return type(self._value)

    def _then(self, function: Derivation) -> Derivation:
        derive = self._derive
        return function if derive is operator.pos else lambda number: function(derive(number))

    def _derived(self, function: Derivation) -> Variable:
        return Variable(self._uses, self._then(function))

    def _asked(self, question: Callable[[Any], Answer]) -> Answer:
        answer = question(self._value)
        self._uses.guards.append((self._then(question), answer))
        return answer

    __eq__, __ne__ = _binary(operator.eq, "_asked"), _binary(operator.ne, "_asked")
    __lt__, __le__ = _binary(operator.lt, "_asked"), _binary(operator.le, "_asked")
    __gt__, __ge__ = _binary(operator.gt, "_asked"), _binary(operator.ge, "_asked")
    __add__ = __radd__ = _binary(operator.add, "_derived")
    __mul__ = __rmul__ = _binary(operator.mul, "_derived")
    __sub__ = _binary(operator.sub, "_derived")
    __rsub__ = _binary(_reflected(operator.sub), "_derived")

    def __neg__(self) -> Variable:
        return self._derived(operator.neg)

    def __bool__(self) -> bool:
        return self._asked(bool)

    # These may raise for another value, or hand the value itself to their caller.
    __truediv__, __rtruediv__ = _tying(operator.truediv), _tying(_reflected(operator.truediv))
    __pow__, __rpow__ = _tying(pow), _tying(_reflected(pow))
    __floordiv__, __mod__, __abs__ = _tying(operator.floordiv), _tying(operator.mod), _tying(abs)
    __float__, __int__, __index__ = _tying(float), _tying(int), _tying(operator.index)
    __round__, __hash__, __repr__ = _tying(round), _tying(hash), _tying(repr)
    __format__, __getattr__ = _tying(format), _tying(getattr)


def plain(number: Any) -> Any:
    """The number itself, to which the plan is then tied."""
    if type(number) is not Variable:
        return number
    number._uses.tied = True
    return number._value


def shown(number: Any) -> Any:
    """The number itself, only for describing this call."""
    return number._value if type(number) is Variable else number


def derived(function: Callable[[Any], Answer], number: Any) -> Answer:
    """`function(number)`, which varies along with it. It must take every number of that type."""
    result: Any = number._derived(function) if type(number) is Variable else function(number)
    return result  # type: ignore[no-any-return]


def decided(question: Callable[[Any], Answer], number: Any) -> Answer:
    """`question(number)`. The plan then serves the numbers that get the same answer."""
    return number._asked(question) if type(number) is Variable else question(number)


def pass_at_run_time(number: Any, serial: int, dtype: DType) -> None:
    """Note that the scalar with this serial holds `number`, as `dtype`."""
    if type(number) is Variable:
        number._uses.scalars.append((serial, dtype, number._then(dtype.convert)))
