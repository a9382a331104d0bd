"""The relatives of relu, and their gradients."""

from __future__ import annotations

from aclnn.api.checks import Call, castable, check_fits, check_shape, same
from aclnn.api.counterparts import arguments_of
from aclnn.api.definition import REQUIRED, operator
from aclnn.api.parameters import Auxiliary, Tensor
from aclnn.api.preparation import Output
from aclnn.dtypes import FLOAT32, FLOATS, INT8, INT32, NUMBERS, Number
from aclnn.errors import invalid
from aclnn.l0ops import rectifiers
from aclnn.l0ops.graph import Value
from aclnn.l0ops.movement import broadcast_to, reshape
from aclnn.l0ops.pointwise import convert
from aclnn.l0ops.reduction import reduce_sum
from aclnn.ops.maths import unary

_SELU_DTYPES = INT8, INT32, *FLOATS


def _as_float(x: Value) -> Value:
    return x if x.dtype.is_float else convert(x, FLOAT32)


def _check_tells_the_side(name: str, number: Number, is_result: bool) -> None:
    if is_result and number < 0:
        rule = "must not be negative, as a result then does not tell which side of 0 it came from"
        raise invalid(name, rule, number)


@operator("Elu", dtypes=FLOATS, relation=castable, aten="elu")
def elu(
    call: Call,
    input: Tensor,
    alpha: Number = 1,
    scale: Number = 1,
    input_scale: Number = 1,
    out: Output = REQUIRED,
) -> Tensor:
    """scale * input above 0, and otherwise scale * alpha * expm1(input_scale * input)."""
    (x,) = call.working(input=input)
    return rectifiers.elu(x, alpha=alpha, scale=scale, input_scale=input_scale)


@operator("EluBackward", dtypes=FLOATS, relation=castable, aten="elu_backward")
def elu_backward(
    call: Call,
    grad_out: Tensor,
    alpha: Number = 1,
    scale: Number = 1,
    input_scale: Number = 1,
    is_result: bool = False,
    self_or_result: Tensor = REQUIRED,
    out: Output = REQUIRED,
) -> Tensor:
    """The gradient of `elu`, from its input, or from its output if `is_result`."""
    _check_tells_the_side("alpha", alpha, is_result)
    grad, x = call.broadcast(grad_out=grad_out, self_or_result=self_or_result)
    return rectifiers.elu_grad(
        grad, x, alpha=alpha, scale=scale, input_scale=input_scale, is_result=is_result
    )


arguments_of(elu_backward)(lambda values, differentiated: {"self_or_result": values["input"]})

unary(
    "selu",
    lambda x: rectifiers.elu(_as_float(x), **rectifiers.SELU),
    _SELU_DTYPES,
    same,
    "`elu` with the self-normalising `alpha` and `scale`. Integer results are truncated.",
    as_in_aten=False,
)


@operator("SeluBackward", dtypes=_SELU_DTYPES, relation=same)
def selu_backward(call: Call, grad_out: Tensor, output: Tensor, out: Output = REQUIRED) -> Tensor:
    """The gradient of `selu`, from its output."""
    grad, result = map(_as_float, call.working(grad_out=grad_out, output=output))
    return rectifiers.elu_grad(grad, result, **rectifiers.SELU, is_result=True)


@operator("LeakyRelu", dtypes=FLOATS, relation=castable, aten="leaky_relu")
def leaky_relu(
    call: Call, input: Tensor, negative_slope: Number = 0.01, out: Output = REQUIRED
) -> Tensor:
    """`input` above 0, and otherwise negative_slope * input."""
    return rectifiers.leaky_relu(*call.working(input=input), slope=negative_slope)


@operator("LeakyReluBackward", dtypes=FLOATS, relation=castable, aten="leaky_relu_backward")
def leaky_relu_backward(
    call: Call,
    grad_out: Tensor,
    input: Tensor,
    negative_slope: Number = 0.01,
    self_is_result: bool = False,
    out: Output = REQUIRED,
) -> Tensor:
    """The gradient of `leaky_relu`. With `self_is_result`, `input` is that one's output."""
    _check_tells_the_side("negative_slope", negative_slope, self_is_result)
    grad, x = call.broadcast(grad_out=grad_out, input=input)
    return rectifiers.leaky_relu_grad(grad, x, slope=negative_slope)


def _by_channel(weight: Value, input: Value) -> Value:
    """The weight with the rank of `input`, along its second axis."""
    channels = input.shape[1] if input.rank > 1 else 1
    if weight.rank > 1 or weight.size not in (1, channels):
        rule = f"must have one element, or be a vector with one for each of the {channels} channels"
        raise invalid("weight", rule, f"shape {list(weight.shape)}")
    return reshape(weight, tuple(weight.size if axis == 1 else 1 for axis in range(input.rank)))


@operator("Prelu", dtypes=FLOATS, relation=same)
def prelu(call: Call, input: Tensor, weight: Tensor, out: Output = REQUIRED) -> Tensor:
    """`leaky_relu` with one slope, or one for each channel of the second axis."""
    return rectifiers.prelu(input, broadcast_to(_by_channel(weight, input), input.shape))


@operator("PreluBackward", dtypes=FLOATS, relation=same)
def prelu_backward(
    call: Call,
    grad_out: Tensor,
    input: Tensor,
    weight: Tensor,
    grad_input: Output = REQUIRED,
    grad_weight: Output = REQUIRED,
) -> tuple[Tensor, Tensor]:
    """The gradients of `prelu`."""
    check_shape("grad_out", grad_out, input.shape, "that of `input`")
    slopes = _by_channel(weight, input)
    grad, terms = rectifiers.prelu_grad(grad_out, input, broadcast_to(slopes, input.shape))
    dims = tuple(axis for axis, extent in enumerate(slopes.shape) if extent == 1)
    return grad, reshape(reduce_sum(terms, dims=dims) if dims else terms, weight.shape)


@operator("Softplus", dtypes=FLOATS, relation=castable)
def softplus(
    call: Call, input: Tensor, beta: Number = 1, threshold: Number = 20, out: Output = REQUIRED
) -> Tensor:
    """log(1 + exp(beta * input)) / beta, or `input` where beta * input is above `threshold`."""
    return rectifiers.softplus(*call.working(input=input), beta=beta, threshold=threshold)


@operator("SoftplusBackward", dtypes=FLOATS, relation=castable)
def softplus_backward(
    call: Call,
    grad_out: Tensor,
    input: Tensor,
    beta: Number = 1,
    threshold: Number = 20,
    out: Output = REQUIRED,
) -> Tensor:
    """The gradient of `softplus`."""
    grad, x = call.broadcast(grad_out=grad_out, input=input)
    return rectifiers.softplus_grad(grad, x, beta=beta, threshold=threshold)


unary("mish", rectifiers.mish, FLOATS, castable, "input * tanh(softplus(input)).", as_in_aten=False)


@operator("MishBackward", dtypes=FLOATS, relation=castable)
def mish_backward(call: Call, grad_out: Tensor, input: Tensor, out: Output = REQUIRED) -> Tensor:
    """The gradient of `mish`."""
    return rectifiers.mish_grad(*call.broadcast(grad_out=grad_out, input=input))


unary(
    "log_sigmoid", rectifiers.log_sigmoid, FLOATS, castable, "-softplus(-input).", as_in_aten=False
)


@operator("LogSigmoidBackward", dtypes=FLOATS, relation=castable)
def log_sigmoid_backward(
    call: Call,
    grad_out: Tensor,
    input: Tensor,
    buffer: Auxiliary | None = None,
    out: Output = REQUIRED,
) -> Tensor:
    """The gradient of `log_sigmoid`. `buffer` is not read."""
    return rectifiers.log_sigmoid_grad(*call.broadcast(grad_out=grad_out, input=input))


@operator("Hardtanh", dtypes=NUMBERS, relation=same)
def hardtanh(
    call: Call, input: Tensor, min_val: Number = -1.0, max_val: Number = 1.0, out: Output = REQUIRED
) -> Tensor:
    """`input` clamped to the bounds, which are truncated for integer input."""
    if min_val > max_val:
        raise invalid("min_val", f"must not be above `max_val`, {max_val}", min_val)
    dtype = input.dtype
    low, high = (
        each if dtype.is_float else sorted((dtype.lowest, each, dtype.highest))[1]
        for each in (min_val, max_val)
    )
    return rectifiers.hardtanh(input, low=low, high=high)


@operator("HardtanhBackward", dtypes=FLOATS, relation=castable)
def hardtanh_backward(
    call: Call,
    grad_out: Tensor,
    input: Tensor,
    min_val: Number = -1.0,
    max_val: Number = 1.0,
    out: Output = REQUIRED,
) -> Tensor:
    """The gradient of `hardtanh`, which is 0 on the bounds too."""
    grad, x = call.broadcast(grad_out=grad_out, input=input)
    return rectifiers.hardtanh_grad(grad, x, low=min_val, high=max_val)


@operator("Threshold", dtypes=NUMBERS, relation=same)
def threshold(
    call: Call, input: Tensor, threshold: Number, value: Number, out: Output = REQUIRED
) -> Tensor:
    """`input` above `threshold`, and otherwise `value`. Both are truncated for integer input."""
    check_fits("threshold", threshold, call.dtype)
    check_fits("value", value, call.dtype)
    return rectifiers.replaced_up_to(input, threshold=threshold, value=value)


@operator("ThresholdBackward", dtypes=NUMBERS, relation=castable, aten="threshold_backward")
def threshold_backward(
    call: Call, grad_out: Tensor, input: Tensor, threshold: Number = 0, out: Output = REQUIRED
) -> Tensor:
    """The gradient of `threshold`, and with 0 that of `relu`."""
    check_fits("threshold", threshold, call.dtype)
    grad, x = call.broadcast(grad_out=grad_out, input=input)
    return rectifiers.threshold_grad(grad, x, threshold=threshold)
