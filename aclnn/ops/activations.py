"""Activations that take no numbers, and their gradients."""

from __future__ import annotations

from aclnn.api.checks import Call, castable, exact, floating, listed, same
from aclnn.api.definition import REQUIRED, operator
from aclnn.api.parameters import Tensor
from aclnn.api.preparation import Output
from aclnn.dtypes import ALL, FLOAT32, FLOATS, NUMBERS, DType
from aclnn.errors import brief, invalid
from aclnn.l0ops import activation, pointwise
from aclnn.l0ops.graph import Value
from aclnn.l0ops.pointwise import convert
from aclnn.ops.maths import IN_OUT_DTYPE, unary


def _floating_and_listed(call: Call) -> DType:
    """Float and listed."""
    return listed(call, floating)


def _hardsigmoid(x: Value) -> Value:
    return activation.hardsigmoid(x if x.dtype.is_float else convert(x, FLOAT32))


unary("tanh", pointwise.tanh, ALL, _floating_and_listed, "The hyperbolic tangent.")
unary("sigmoid", activation.sigmoid, ALL, floating, "1 / (1 + exp(-input)).", IN_OUT_DTYPE)
unary("relu", activation.relu, NUMBERS, same, "max(input, 0).")
unary("silu", activation.silu, FLOATS, same, "input * sigmoid(input).", as_in_aten=False)
unary(
    "hardsigmoid",
    _hardsigmoid,
    NUMBERS,
    same,
    "clamp(input / 6 + 1 / 2, 0, 1). Integer results are truncated.",
)
unary(
    "hardswish",
    activation.hardswish,
    FLOATS,
    listed,
    "input * hardsigmoid(input).",
    as_in_aten=False,
)


def gelu_form(approximate: str) -> str:
    if approximate not in ("none", "tanh"):
        raise invalid("approximate", "must be 'none' or 'tanh'", brief(approximate))
    return approximate


@operator("GeluV2", dtypes=FLOATS, relation=same)
def gelu(call: Call, input: Tensor, approximate: str = "none", out: Output = REQUIRED) -> Tensor:
    """input * Phi(input), with the normal distribution's Phi or its "tanh" approximation."""
    return activation.gelu(input, approximate=gelu_form(approximate))


@operator("GeluBackwardV2", dtypes=FLOATS, relation=exact)
def gelu_backward(
    call: Call, grad_out: Tensor, input: Tensor, approximate: str = "none", out: Output = REQUIRED
) -> Tensor:
    """The gradient of `gelu`."""
    grad, x = call.broadcast(grad_out=grad_out, input=input)
    return activation.gelu_grad(grad, x, approximate=gelu_form(approximate))


@operator("TanhBackward", dtypes=FLOATS, relation=same, aten="tanh_backward")
def tanh_backward(call: Call, grad_out: Tensor, output: Tensor, out: Output = REQUIRED) -> Tensor:
    """The gradient of `tanh`, from its output."""
    return activation.tanh_grad(*call.broadcast(grad_out=grad_out, output=output))


@operator("SigmoidBackward", dtypes=FLOATS, relation=listed, aten="sigmoid_backward")
def sigmoid_backward(
    call: Call, grad_out: Tensor, output: Tensor, out: Output = REQUIRED
) -> Tensor:
    """The gradient of `sigmoid`, from its output."""
    return activation.sigmoid_grad(*call.broadcast(grad_out=grad_out, output=output))


@operator("SiluBackward", dtypes=FLOATS, relation=same)
def silu_backward(call: Call, grad_out: Tensor, input: Tensor, out: Output = REQUIRED) -> Tensor:
    """The gradient of `silu`."""
    return activation.silu_grad(*call.working(grad_out=grad_out, input=input))


@operator("HardsigmoidBackward", dtypes=FLOATS, relation=castable)
def hardsigmoid_backward(
    call: Call, grad_out: Tensor, input: Tensor, out: Output = REQUIRED
) -> Tensor:
    """The gradient of `hardsigmoid`: grad_out / 6 for -3 < input < 3, and otherwise 0."""
    return activation.hardsigmoid_grad(*call.working(grad_out=grad_out, input=input))


@operator("HardswishBackwardV2", dtypes=FLOATS, relation=same, aten="hardswish_backward")
def hardswish_backward(
    call: Call, grad_out: Tensor, input: Tensor, out: Output = REQUIRED
) -> Tensor:
    """The gradient of `hardswish`. Its factor is 0 at -3, and 1 at 3."""
    return activation.hardswish_grad(*call.working(grad_out=grad_out, input=input))
