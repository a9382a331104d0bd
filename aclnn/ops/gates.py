"""Gated linear units. `a` is the first half of the input along `dim`, and `b` the second."""

from __future__ import annotations

import math

from aclnn.api.checks import Call, axis, check_shape, listed, same
from aclnn.api.definition import REQUIRED, operator
from aclnn.api.parameters import Tensor
from aclnn.api.preparation import Output
from aclnn.dtypes import FLOATS
from aclnn.errors import invalid
from aclnn.l0ops import activation
from aclnn.l0ops.graph import with_vjp
from aclnn.l0ops.movement import concat, halves
from aclnn.l0ops.pointwise import cast, convert, widen
from aclnn.layout import with_extent
from aclnn.ops.activations import gelu_form
from aclnn.ops.limits import ALLOWS_EMPTY, check_not_empty
from aclnn.platform.declarations import Option
from aclnn.platform.profile import Profile

_SINGLE_STEP = Option("single_step", FLOATS, "The dtypes that take one step instead of a chain")
_WIDENED = Option("widened", (), "The dtypes whose chain of steps runs in float32")
_HALF_ROW = Option(
    "half_row_multiple_bytes",
    1,
    "Half of the elements from `dim` onward must fill a multiple of this many bytes",
)


def _gate_axis(call: Call, input: Tensor, dim: int, grad_out: Tensor | None = None) -> int:
    shape = f"shape {list(input.shape)}"
    if input.rank == 0:
        raise invalid("input", "must have rank at least 1", "rank 0")
    dim = axis("dim", dim, input.rank)
    if input.shape[dim] % 2:
        raise invalid("input", f"must have an even extent along dim {dim}", shape)
    if grad_out is not None:
        halved = with_extent(input.shape, dim, input.shape[dim] // 2)
        check_shape("grad_out", grad_out, halved, f"that of `input` halved along dim {dim}")
    check_not_empty(call, input=input)
    multiple = call.option("half_row_multiple_bytes") or 1
    if math.prod(input.shape[dim:]) // 2 * input.dtype.itemsize % multiple:
        rule = (
            f"must fill a multiple of {multiple} bytes with half of its extents from `dim` onward"
        )
        raise invalid("input", rule, f"{input.dtype} of {shape}")
    return dim


def _glu_gradient(profile: Profile, grad_out: Tensor, input: Tensor, dim: int) -> Tensor:
    if input.dtype in profile.rule("glu_backward", "single_step"):
        return activation.glu_grad(grad_out, input, dim=dim)
    if input.dtype in profile.rule("glu_backward", "widened"):
        grad_out, input = widen(grad_out), widen(input)
    a, b = halves(input, dim)
    gate = activation.sigmoid(b)
    grad_a = grad_out * gate
    grad_b = (a - a * gate) * grad_a
    return concat([grad_a, grad_b], dim)


@operator("Glu", dtypes=FLOATS, relation=listed, options=[_SINGLE_STEP], aten="glu")
def glu(call: Call, input: Tensor, dim: int = -1, out: Output = REQUIRED) -> Tensor:
    """a * sigmoid(b), where a and b are the halves of `input` along `dim`."""
    dim = _gate_axis(call, input, dim)
    x = convert(input, call.working_dtype())
    if input.dtype in call.option("single_step"):
        result = activation.glu(x, dim=dim)
    else:
        a, b = halves(x, dim)
        result = a * activation.sigmoid(b)
    with_vjp(result, [x], lambda grad, x: _glu_gradient(call.profile, grad, x, dim))
    return cast(result, out.dtype or call.dtype)


@operator(
    "GluBackward",
    dtypes=FLOATS,
    relation=same,
    options=[_SINGLE_STEP, _WIDENED],
    aten="glu_backward",
)
def glu_backward(
    call: Call, grad_out: Tensor, input: Tensor, dim: int = -1, out: Output = REQUIRED
) -> Tensor:
    """The gradient of `glu` with respect to `input`."""
    dim = _gate_axis(call, input, dim, grad_out)
    return _glu_gradient(call.profile, grad_out, input, dim)


@operator("SwiGlu", dtypes=FLOATS, relation=same, options=[ALLOWS_EMPTY, _HALF_ROW])
def swiglu(call: Call, input: Tensor, dim: int = -1, out: Output = REQUIRED) -> Tensor:
    """silu(a) * b, where a and b are the halves of `input` along `dim`."""
    return activation.swiglu(input, dim=_gate_axis(call, input, dim))


@operator("SwiGluGrad", dtypes=FLOATS, relation=same, options=[ALLOWS_EMPTY, _HALF_ROW])
def swiglu_backward(
    call: Call, grad_out: Tensor, input: Tensor, dim: int = -1, out: Output = REQUIRED
) -> Tensor:
    """The gradient of `swiglu` with respect to `input`."""
    return activation.swiglu_grad(grad_out, input, dim=_gate_axis(call, input, dim, grad_out))


@operator("GeGluV3", "GeGlu", dtypes=FLOATS, relation=same)
def geglu(
    call: Call,
    input: Tensor,
    dim: int = -1,
    approximate: str = "tanh",
    activate_left: bool = False,
    out: Output = REQUIRED,
    gelu: Output = REQUIRED,
) -> tuple[Tensor, Tensor]:
    """a * gelu(b), or gelu(a) * b with `activate_left`, and the half that was activated."""
    dim, form = _gate_axis(call, input, dim), gelu_form(approximate)
    return activation.geglu(input, dim=dim, approximate=form, activate_left=activate_left)
