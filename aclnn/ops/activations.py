"""Functions of one tensor, and their gradients."""

from __future__ import annotations

from collections.abc import Callable

from aclnn.api.checks import Call, Relation, castable, exact, floating, listed, same
from aclnn.api.definition import REQUIRED, operator
from aclnn.api.parameters import Tensor
from aclnn.api.preparation import Output
from aclnn.dtypes import FLOAT32, FLOAT64, DType
from aclnn.errors import brief, invalid
from aclnn.l0ops import activation, pointwise
from aclnn.l0ops.graph import Value
from aclnn.l0ops.pointwise import convert


def _unary(name: str, formula: Callable[[Value], Value], relation: Relation, doc: str) -> None:
    @operator(name.capitalize(), name=name, relation=relation, doc=doc)
    def definition(call: Call, input: Tensor, out: Output = REQUIRED) -> Tensor:
        dtype = call.working_dtype()
        if input.dtype in call.option("in_float64", ()):
            dtype = FLOAT64
        elif not input.dtype.is_float and call.option("integers_in_out_dtype"):
            dtype = out.dtype or dtype
        return formula(convert(input, dtype))


def _floating_and_listed(call: Call) -> DType:
    return listed(call, floating)


def _hardsigmoid(x: Value) -> Value:
    return activation.hardsigmoid(x if x.dtype.is_float else convert(x, FLOAT32))


_unary("neg", Value.__neg__, castable, "-input.")
_unary("exp", pointwise.exp, floating, "e to the power of `input`.")
_unary("log", pointwise.log, floating, "The natural logarithm.")
_unary("sqrt", pointwise.sqrt, floating, "The square root.")
_unary("rsqrt", pointwise.rsqrt, floating, "1 / sqrt(input).")
_unary("erf", pointwise.erf, floating, "The error function.")
_unary("sin", pointwise.sin, floating, "The sine.")
_unary("cos", pointwise.cos, floating, "The cosine.")
_unary("tanh", pointwise.tanh, _floating_and_listed, "The hyperbolic tangent.")
_unary("sigmoid", activation.sigmoid, floating, "1 / (1 + exp(-input)).")
_unary("relu", activation.relu, same, "max(input, 0).")
_unary("silu", activation.silu, same, "input * sigmoid(input).")
_unary("hardsigmoid", _hardsigmoid, same, "clamp(input / 6 + 1 / 2, 0, 1). Integers truncate.")
_unary("hardswish", activation.hardswish, listed, "input * hardsigmoid(input).")


def _gelu_form(approximate: str) -> str:
    if approximate not in ("none", "tanh"):
        raise invalid("approximate", "must be 'none' or 'tanh'", brief(approximate))
    return approximate


@operator("GeluV2", relation=same)
def gelu(call: Call, input: Tensor, approximate: str = "none", out: Output = REQUIRED) -> Tensor:
    """input * Phi(input), with the normal distribution's Phi or its "tanh" approximation."""
    return activation.gelu(input, approximate=_gelu_form(approximate))


@operator("GeluBackwardV2", relation=exact)
def gelu_backward(
    call: Call, grad_out: Tensor, input: Tensor, approximate: str = "none", out: Output = REQUIRED
) -> Tensor:
    """The gradient of `gelu`."""
    grad, x = call.broadcast(grad_out=grad_out, input=input)
    return activation.gelu_grad(grad, x, approximate=_gelu_form(approximate))


@operator("TanhBackward", relation=same)
def tanh_backward(call: Call, grad_out: Tensor, output: Tensor, out: Output = REQUIRED) -> Tensor:
    """The gradient of `tanh`, from its output."""
    return activation.tanh_grad(*call.broadcast(grad_out=grad_out, output=output))


@operator("SigmoidBackward", relation=listed)
def sigmoid_backward(
    call: Call, grad_out: Tensor, output: Tensor, out: Output = REQUIRED
) -> Tensor:
    """The gradient of `sigmoid`, from its output."""
    return activation.sigmoid_grad(*call.broadcast(grad_out=grad_out, output=output))


@operator("SiluBackward", relation=same)
def silu_backward(call: Call, grad_out: Tensor, input: Tensor, out: Output = REQUIRED) -> Tensor:
    """The gradient of `silu`."""
    return activation.silu_grad(*call.working(grad_out=grad_out, input=input))


@operator("HardsigmoidBackward", relation=castable)
def hardsigmoid_backward(
    call: Call, grad_out: Tensor, input: Tensor, out: Output = REQUIRED
) -> Tensor:
    """The gradient of `hardsigmoid`: grad_out / 6 for -3 < input < 3, and otherwise 0."""
    return activation.hardsigmoid_grad(*call.working(grad_out=grad_out, input=input))


@operator("HardswishBackwardV2", relation=same)
def hardswish_backward(
    call: Call, grad_out: Tensor, input: Tensor, out: Output = REQUIRED
) -> Tensor:
    """The gradient of `hardswish`. Its factor is 0 at -3, and 1 at 3."""
    return activation.hardswish_grad(*call.working(grad_out=grad_out, input=input))
