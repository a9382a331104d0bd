"""Arithmetic, comparisons and selection. Operands broadcast, and one may be a Python number."""

from __future__ import annotations

import functools
from collections.abc import Callable

from aclnn.api.checks import (
    Call,
    boolean,
    castable,
    check_dtype,
    check_fits,
    common_shape,
    floating,
    listed,
    promoted,
    same,
)
from aclnn.api.definition import REQUIRED, operator
from aclnn.api.parameters import Auxiliary, Operand, Setting, Tensor
from aclnn.api.preparation import Output
from aclnn.dtypes import ALL, BFLOAT16, BOOL, FLOAT16, FLOATS, INT64, NUMBERS, UINT8, Number
from aclnn.errors import invalid
from aclnn.l0ops import maths, pointwise
from aclnn.l0ops.arithmetic import (
    arithmetic,
    axpy,
    held_base,
    held_exponent,
    power_from,
    power_of,
    saturating_power,
)
from aclnn.l0ops.graph import ADD, DIV, MUL, SUB, Elementwise, Value, scalar
from aclnn.l0ops.movement import broadcast_to
from aclnn.l0ops.pointwise import convert
from aclnn.l0ops.variables import derived
from aclnn.platform.declarations import Option

_WIDE_NUMBER = Option(
    "wide_number",
    (FLOAT16, BFLOAT16),
    "The tensor dtypes for which a number operand stays in float32",
)
_ROUNDS_PRODUCT = Option(
    "rounds_product", (), "The dtypes in which alpha * other is rounded before it is added"
)
_SATURATES = Option("saturates", False, "Whether an overflow gives the largest finite value")


def _scaled(call: Call, op: Elementwise, input: Operand, other: Operand, alpha: Number) -> Value:
    if isinstance(alpha, float) and not call.dtype.is_float:
        raise invalid("alpha", f"must be an integer when the result is {call.dtype}", alpha)
    x, y = call.broadcast(input=input, other=other)
    if alpha == 1:
        return arithmetic(op, x, y)
    if call.dtype.is_float and call.dtype not in call.option("rounds_product", ()):
        return axpy(x, y, alpha=-alpha if op is SUB else alpha)
    return arithmetic(op, x, y * scalar(alpha, y.shape, y.dtype))


@operator("Add", "Adds", dtypes=ALL, relation=castable, options=[_WIDE_NUMBER, _ROUNDS_PRODUCT])
def add(
    call: Call, input: Operand, other: Operand, alpha: Number = 1, out: Output = REQUIRED
) -> Tensor:
    """input + alpha * other."""
    return _scaled(call, ADD, input, other, alpha)


@operator("Sub", "Subs", dtypes=ALL, relation=castable, options=[_WIDE_NUMBER])
def sub(
    call: Call, input: Operand, other: Operand, alpha: Number = 1, out: Output = REQUIRED
) -> Tensor:
    """input - alpha * other."""
    return _scaled(call, SUB, input, other, alpha)


@operator("Mul", "Muls", dtypes=ALL, relation=castable, options=[_WIDE_NUMBER])
def mul(call: Call, input: Operand, other: Operand, out: Output = REQUIRED) -> Tensor:
    """input * other."""
    return arithmetic(MUL, *call.broadcast(input=input, other=other))


@operator("Div", "Divs", dtypes=ALL, relation=floating, options=[_WIDE_NUMBER])
def div(call: Call, input: Operand, other: Operand, out: Output = REQUIRED) -> Tensor:
    """input / other, as true division."""
    return arithmetic(DIV, *call.broadcast(input=input, other=other))


@operator(
    "PowTensorTensor",
    "PowTensorScalar",
    dtypes=ALL,
    relation=castable,
    options=[_WIDE_NUMBER, _SATURATES],
)
def pow(call: Call, input: Operand, exponent: Operand, out: Output = REQUIRED) -> Tensor:
    """`input` to the power of `exponent`."""
    dtype = call.dtype
    if dtype is BOOL:
        raise invalid("exponent", "must not be bool when `input` is", "bool")
    if not (isinstance(exponent, Value) or dtype.is_float or 0 <= exponent <= dtype.highest):
        rule = f"must lie in [0, {dtype.highest}] when the result is {dtype}"
        raise invalid("exponent", rule, exponent)
    x, y = call.broadcast(input=input, exponent=exponent)
    if call.option("saturates"):
        return saturating_power(convert(x, call.working_dtype()), convert(y, call.working_dtype()))
    # A chip rounds the number whatever that does to it.
    exact = call.profile.rounds_once
    if not isinstance(exponent, Value):
        held = functools.partial(held_exponent, y.dtype) if exact else y.dtype.convert
        return power_of(x, exponent=derived(held, exponent))
    if not isinstance(input, Value):
        held = functools.partial(held_base, x.dtype) if exact else x.dtype.convert
        return power_from(y, base=derived(held, input))
    return pointwise.power(x, y)


def _comparison(name: str, compare: Callable[[Value, Value], Value], symbol: str) -> None:
    names = f"{name.capitalize()}Tensor", f"{name.capitalize()}Scalar"

    @operator(
        *names,
        dtypes=ALL,
        relation=boolean,
        aten=f"{name}.Tensor {name}.Scalar",
        no_gradient="whose result is bool",
        name=name,
        doc=f"input {symbol} other, in their promoted dtype.",
    )
    def definition(call: Call, input: Operand, other: Operand, out: Output = REQUIRED) -> Tensor:
        return compare(*call.broadcast(promoted(call), input=input, other=other))


_comparison("eq", pointwise.equal, "==")
_comparison("ne", pointwise.not_equal, "!=")
_comparison("lt", pointwise.less, "<")
_comparison("le", pointwise.less_equal, "<=")
_comparison("gt", pointwise.greater, ">")
_comparison("ge", pointwise.greater_equal, ">=")


def _extreme(name: str, choose: Callable[[Value, Value], Value]) -> None:
    doc = f"The {name} of `input` and `other`. NaN propagates, and a tie shares the gradient."

    @operator(name.capitalize(), dtypes=ALL, relation=castable, aten=name, name=name, doc=doc)
    def definition(call: Call, input: Operand, other: Operand, out: Output = REQUIRED) -> Tensor:
        for key, each in call.operands.items():
            check_fits(key, each, call.dtype)
        x, y = call.broadcast(input=input, other=other)
        return maths.shared_extreme(choose(x, y), x, y, largest=choose is pointwise.maximum)


_extreme("maximum", pointwise.maximum)
_extreme("minimum", pointwise.minimum)


@operator("Clamp", dtypes=NUMBERS, relation=listed, promotes=("min", "max"))
def clamp(
    call: Call,
    input: Tensor,
    min: Operand | None = None,
    max: Operand | None = None,
    out: Output = REQUIRED,
) -> Tensor:
    """min(max(input, `min`), `max`), so `max` wins where the bounds cross."""
    if min is None and max is None:
        raise invalid("min", "or `max` must be a number or a tensor", "None for both")
    given = {"input": input, "min": min, "max": max}
    dtype = call.working_dtype()
    operands = {name: each for name, each in given.items() if each is not None}
    for name, each in () if dtype.is_float else list(operands.items()):
        # An integer bound that wrapped would cut values that lie inside it.
        if not isinstance(each, Value):
            operands[name] = sorted((dtype.lowest, each, dtype.highest))[1]
    result, *bounds = call.broadcast(**operands)
    for name, bound in zip(list(operands)[1:], bounds):
        result = (pointwise.maximum if name == "min" else pointwise.minimum)(result, bound)
    return result


@operator("Lerp", "Lerps", dtypes=FLOATS, relation=castable, options=[_WIDE_NUMBER])
def lerp(call: Call, input: Tensor, end: Tensor, weight: Operand, out: Output = REQUIRED) -> Tensor:
    """input + weight * (end - input)."""
    return maths.lerp(*call.broadcast(input=input, end=end, weight=weight))


@operator("Addcmul", dtypes=NUMBERS, relation=castable, aten="addcmul")
def addcmul(
    call: Call,
    input: Tensor,
    tensor1: Tensor,
    tensor2: Tensor,
    value: Number = 1,
    out: Output = REQUIRED,
) -> Tensor:
    """input + value * tensor1 * tensor2. For integer tensors, `value` is truncated."""
    tensors = call.broadcast(input=input, tensor1=tensor1, tensor2=tensor2)
    return maths.addcmul(*tensors, value=value)


@operator("Addcdiv", dtypes=(INT64, *FLOATS), relation=floating, aten="addcdiv")
def addcdiv(
    call: Call,
    input: Tensor,
    tensor1: Tensor,
    tensor2: Tensor,
    value: Number = 1,
    out: Output = REQUIRED,
) -> Tensor:
    """input + value * tensor1 / tensor2, as true division."""
    tensors = call.broadcast(input=input, tensor1=tensor1, tensor2=tensor2)
    return maths.addcdiv(*tensors, value=value)


@operator("SWhere", dtypes=ALL, relation=castable)
def where(
    call: Call, condition: Auxiliary, input: Operand, other: Operand, out: Output = REQUIRED
) -> Tensor:
    """`input` where `condition` holds, and `other` elsewhere."""
    check_dtype("condition", condition.dtype, (BOOL, UINT8), "that of a mask")
    for name, each in call.operands.items():
        check_fits(name, each, call.dtype)
    tensors = {name: each for name, each in call.operands.items() if isinstance(each, Value)}
    shape = common_shape(condition=condition, **tensors)
    mask = broadcast_to(convert(condition, BOOL), shape)
    return pointwise.select(mask, *call.broadcast(None, shape, input=input, other=other))


@operator("InplaceMaskedFillScalar", "InplaceMaskedFillTensor", dtypes=ALL, relation=same)
def masked_fill(
    call: Call, input: Tensor, mask: Auxiliary, value: Setting, out: Output = REQUIRED
) -> Tensor:
    """`value`, converted, where `mask` holds, and `input` elsewhere."""
    check_dtype("mask", mask.dtype, (BOOL,), "that of a mask")
    if isinstance(value, Value) and value.rank:
        raise invalid("value", "must be a number or of rank 0", f"shape {list(value.shape)}")
    if call.dtype is not BOOL:
        check_fits("value", value, call.dtype)
    shape = common_shape(input=input, mask=mask)
    branches = call.broadcast(call.dtype, shape, value=value, input=input)
    return pointwise.select(broadcast_to(mask, shape), *branches)
