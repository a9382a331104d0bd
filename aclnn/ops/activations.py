"""Functions of one tensor, and their gradients."""

from __future__ import annotations

from collections.abc import Callable

from aclnn.api.checks import Call, Relation, castable, exact, floating, listed, same
from aclnn.api.definition import REQUIRED, operator
from aclnn.api.parameters import Tensor
from aclnn.api.preparation import Output
from aclnn.dtypes import ALL, FLOAT32, FLOAT64, FLOATS, NUMBERS, DType
from aclnn.errors import brief, invalid
from aclnn.l0ops import activation, pointwise
from aclnn.l0ops.graph import Value, with_vjp
from aclnn.l0ops.pointwise import convert
from aclnn.platform.declarations import Option

_IN_OUT_DTYPE = Option(
    "integers_in_out_dtype",
    False,
    "whether integers are computed in the dtype of `out`, and not in float32",
)
_IN_FLOAT64 = Option("in_float64", (), "dtypes that are computed in float64")


def _unary(
    name: str,
    formula: Callable[[Value], Value],
    dtypes: tuple[DType, ...],
    relation: Relation,
    doc: str,
    *options: Option,
    as_in_aten: bool = True,
) -> None:
    @operator(
        name.capitalize(),
        dtypes=dtypes,
        relation=relation,
        options=options,
        aten=name if as_in_aten else "",
        name=name,
        doc=doc,
    )
    def definition(call: Call, input: Tensor, out: Output = REQUIRED) -> Tensor:
        dtype = call.working_dtype()
        if input.dtype in call.option("in_float64", ()):
            dtype = FLOAT64
        elif not input.dtype.is_float and call.option("integers_in_out_dtype"):
            dtype = out.dtype or dtype
        return formula(convert(input, dtype))


def _floating_and_listed(call: Call) -> DType:
    """Float and listed."""
    return listed(call, floating)


def _hardsigmoid(x: Value) -> Value:
    return activation.hardsigmoid(x if x.dtype.is_float else convert(x, FLOAT32))


def _magnitude(x: Value) -> Value:
    """As in PyTorch, its slope at 0 is 0."""

    def vjp(grad: Value, x: Value) -> Value:
        signs = pointwise.greater(x, 0), pointwise.less(x, 0)
        return grad * (convert(signs[0], grad.dtype) - convert(signs[1], grad.dtype))

    return with_vjp(pointwise.absolute(x), [x], vjp)


_unary("abs", _magnitude, ALL, same, "The magnitude.", as_in_aten=False)
_unary("neg", Value.__neg__, NUMBERS, castable, "-input.")
_unary("exp", pointwise.exp, ALL, floating, "e to the power of `input`.")
_unary("log", pointwise.log, ALL, floating, "The natural logarithm.")
_unary("sqrt", pointwise.sqrt, ALL, floating, "The square root.", _IN_FLOAT64)
_unary("rsqrt", pointwise.rsqrt, ALL, floating, "1 / sqrt(input).", _IN_OUT_DTYPE)
_unary("erf", pointwise.erf, ALL, floating, "The error function.")
_unary("sin", pointwise.sin, ALL, floating, "The sine.")
_unary("cos", pointwise.cos, ALL, floating, "The cosine.")
_unary("tanh", pointwise.tanh, ALL, _floating_and_listed, "The hyperbolic tangent.")
_unary("sigmoid", activation.sigmoid, ALL, floating, "1 / (1 + exp(-input)).", _IN_OUT_DTYPE)
_unary("relu", activation.relu, NUMBERS, same, "max(input, 0).")
_unary("silu", activation.silu, FLOATS, same, "input * sigmoid(input).", as_in_aten=False)
_unary(
    "hardsigmoid", _hardsigmoid, NUMBERS, same, "clamp(input / 6 + 1 / 2, 0, 1). Integers truncate."
)
_unary(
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
