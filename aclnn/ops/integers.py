"""Division that rounds down, and operations on bits."""

from __future__ import annotations

from aclnn.api.checks import Call, castable, same
from aclnn.api.definition import REQUIRED, operator
from aclnn.api.parameters import Operand, Tensor
from aclnn.api.preparation import Output
from aclnn.dtypes import ALL, BOOL, NUMBERS
from aclnn.errors import Refusal, invalid
from aclnn.l0ops.graph import Elementwise, Value, elementwise
from aclnn.l0ops.integers import BIT_AND, BIT_OR, BIT_XOR, floor_div, floor_mod, invert

_BITS = tuple(dtype for dtype in ALL if not dtype.is_float)
_NO_GRADIENT = "which works on bits"


def _divided(call: Call, input: Operand, other: Operand) -> list[Value]:
    """The operands. A number is never wrapped or rounded to 16 bits, which would change a lot."""
    dtype = call.dtype
    if dtype is BOOL:
        raise invalid("input", "must be of numbers when `other` is not", "bool", Refusal.DTYPE)
    numbers = {name: each for name, each in call.operands.items() if not isinstance(each, Value)}
    for name, each in () if dtype.is_float else numbers.items():
        if not dtype.lowest <= each <= dtype.highest:
            raise invalid(name, f"must lie in the range of {dtype}", each)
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
    """input // other. An integer divided by a tensor's 0 gives 0."""
    return floor_div(*_divided(call, input, other))


@operator("RemainderTensorTensor", "RemainderTensorScalar", dtypes=NUMBERS, relation=castable)
def remainder(call: Call, input: Operand, other: Operand, out: Output = REQUIRED) -> Tensor:
    """input % other, which has the sign of `other`. An integer stays as it is by a tensor's 0."""
    return floor_mod(*_divided(call, input, other))


def _bitwise(name: str, op: Elementwise, symbol: str) -> None:
    @operator(
        f"{op.name}Tensor",
        f"{op.name}Scalar",
        dtypes=_BITS,
        relation=castable,
        no_gradient=_NO_GRADIENT,
        name=name,
        doc=f"The bitwise {symbol} of `input` and `other`.",
    )
    def definition(call: Call, input: Operand, other: Operand, out: Output = REQUIRED) -> Tensor:
        for key, each in call.operands.items():
            if call.dtype.is_float and not isinstance(each, Value):
                raise invalid(key, "must be an integer or a bool", each)
        return elementwise(op, *call.broadcast(input=input, other=other))


_bitwise("bitwise_and", BIT_AND, "and")
_bitwise("bitwise_or", BIT_OR, "or")
_bitwise("bitwise_xor", BIT_XOR, "exclusive or")


@operator("BitwiseNot", dtypes=_BITS, relation=same, no_gradient=_NO_GRADIENT)
def bitwise_not(call: Call, input: Tensor, out: Output = REQUIRED) -> Tensor:
    """Each bit inverted, which for a bool is its negation."""
    return invert(input)
