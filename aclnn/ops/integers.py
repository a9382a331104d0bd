"""Division that rounds down, and operations on bits."""

from __future__ import annotations

from collections.abc import Callable

from aclnn.api.checks import Call, castable, check_fits, same
from aclnn.api.definition import REQUIRED, operator
from aclnn.api.parameters import Operand, Tensor
from aclnn.api.preparation import Output
from aclnn.dtypes import ALL, BOOL, NUMBERS
from aclnn.errors import Refusal, invalid
from aclnn.l0ops.graph import Elementwise, Value, elementwise
from aclnn.l0ops.integers import (
    BIT_AND,
    BIT_OR,
    BIT_XOR,
    floor_div,
    floor_mod,
    invert,
    shifted_left,
    shifted_right,
    truncated_mod,
)

_BITS = tuple(dtype for dtype in ALL if not dtype.is_float)
_NO_GRADIENT = "which works on bits"


def _divided(call: Call, input: Operand, other: Operand) -> list[Value]:
    """The operands. A number is never wrapped or rounded to 16 bits, which would change a lot."""
    dtype = call.dtype
    if dtype is BOOL:
        raise invalid("input", "must be of numbers when `other` is not", "bool", Refusal.DTYPE)
    numbers = {name: each for name, each in call.operands.items() if not isinstance(each, Value)}
    for name, each in () if dtype.is_float else numbers.items():
        check_fits(name, each, dtype)
        if name == "other" and each == 0:
            raise invalid(name, f"must not be 0 when the result is {dtype}", each)
    return call.broadcast(dtype.compute if numbers else None, input=input, other=other)


@operator(
    "FloorDivide",
    "FloorDivides",
    dtypes=ALL,
    relation=castable,
    no_gradient="whose result is a whole number",
)
def floor_divide(call: Call, input: Operand, other: Operand, out: Output = REQUIRED) -> Tensor:
    """input // other, rounded down."""
    return floor_div(*_divided(call, input, other))


@operator("RemainderTensorTensor", "RemainderTensorScalar", dtypes=NUMBERS, relation=castable)
def remainder(call: Call, input: Operand, other: Operand, out: Output = REQUIRED) -> Tensor:
    """input % other, which has the sign of `other`."""
    return floor_mod(*_divided(call, input, other))


@operator("FmodTensor", "FmodScalar", dtypes=NUMBERS, relation=castable)
def fmod(call: Call, input: Operand, other: Operand, out: Output = REQUIRED) -> Tensor:
    """As `remainder`, but with the sign of `input`."""
    return truncated_mod(*_divided(call, input, other))


def _bits(call: Call, input: Operand, other: Operand) -> list[Value]:
    for name, each in call.operands.items():
        if call.dtype.is_float and not isinstance(each, Value):
            raise invalid(name, "must be an integer or a bool", each)
    return call.broadcast(input=input, other=other)


def _bitwise(name: str, op: Elementwise, symbol: str) -> None:
    @operator(
        f"{op.name}Tensor",
        f"{op.name}Scalar",
        dtypes=_BITS,
        relation=castable,
        aten=f"{name}.Tensor {name}.Scalar",
        no_gradient=_NO_GRADIENT,
        name=name,
        doc=f"The bitwise {symbol} of `input` and `other`.",
    )
    def definition(call: Call, input: Operand, other: Operand, out: Output = REQUIRED) -> Tensor:
        return elementwise(op, *_bits(call, input, other))


_bitwise("bitwise_and", BIT_AND, "and")
_bitwise("bitwise_or", BIT_OR, "or")
_bitwise("bitwise_xor", BIT_XOR, "exclusive or")


@operator("BitwiseNot", dtypes=_BITS, relation=same, aten="bitwise_not", no_gradient=_NO_GRADIENT)
def bitwise_not(call: Call, input: Tensor, out: Output = REQUIRED) -> Tensor:
    """Each bit inverted, which for a bool is its negation."""
    return invert(input)


def _shift(side: str, shift: Callable[[Value, Value], Value], doc: str, *names: str) -> None:
    stem = f"bitwise_{side}_shift", f"__{side[0]}shift__"

    @operator(
        *names,
        dtypes=tuple(each for each in _BITS if each is not BOOL),
        relation=castable,
        aten=f"{stem[0]}.Tensor {stem[0]}.Tensor_Scalar {stem[1]}.Tensor {stem[1]}.Scalar",
        no_gradient=_NO_GRADIENT,
        name=f"{side}_shift",
        doc=doc,
    )
    def definition(call: Call, input: Operand, other: Operand, out: Output = REQUIRED) -> Tensor:
        for name, each in call.operands.items():
            check_fits(name, each, call.dtype)
        return shift(*_bits(call, input, other))


_shift("left", shifted_left, "input << other.", "LeftShift", "LeftShifts")
_shift("right", shifted_right, "input >> other, which keeps the sign.", "RightShift")
