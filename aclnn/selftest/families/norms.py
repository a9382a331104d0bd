"""Layer and RMS normalisation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from aclnn.dtypes import (
    FLOAT32,
    FLOATS,
    DType,
    promote,
)
from aclnn.layout import Shape
from aclnn.selftest.families.reductions import mean, reduce_sum
from aclnn.selftest.oracles import torch
from aclnn.selftest.references import rounded, wide, widened
from aclnn.selftest.rows import (
    Arguments,
    Array,
    Chips,
    DTypeRule,
    Input,
    Row,
    Sample,
    between,
    dtype_of,
    promoted,
    statistic,
    statistic_of,
)
from aclnn.selftest.samples import (
    LONG,
    MOSTLY_POSITIVE,
    ODD,
    variants,
)


def _row_mean(x: Array, rank: int) -> Any:
    return mean(x, tuple(range(-rank, 0)), True)


def _column_sum(x: Array, rank: int) -> Any:
    return reduce_sum(x[None], tuple(range(1 + x.ndim - rank)))


def layer_norm(
    input: Array,
    normalized_shape: Shape,
    weight: Array | float = 1,
    bias: Array | float = 0,
    eps: float = 1e-5,
) -> tuple[Array, Array, Array]:
    center = _row_mean(input, len(normalized_shape))
    rstd = 1 / np.sqrt(_row_mean((input - center) ** 2, len(normalized_shape)) + eps)
    return (input - center) * rstd * weight + bias, center, rstd


def layer_norm_backward(
    grad_out: Array,
    input: Array,
    normalized_shape: Shape,
    mean: Array,
    rstd: Array,
    weight: Array | float = 1,
    bias: Array | None = None,
    output_mask: Sequence[bool] = (),
) -> tuple[Array, Array, Array]:
    """The chain rule through the centred input, the variance and the mean."""
    rank = len(normalized_shape)
    centered, grad = input - mean, grad_out * weight
    through_variance = centered * rstd**3 * _row_mean(grad * centered, rank)
    grad_input = grad * rstd - through_variance - rstd * _row_mean(grad, rank)
    return grad_input, _column_sum(grad_out * centered * rstd, rank), _column_sum(grad_out, rank)


def rms_norm(input: Array, gamma: Array, eps: float = 1e-6) -> tuple[Array, Array]:
    root = np.sqrt(_row_mean(input**2, gamma.ndim) + eps)
    return input / root * gamma, 1 / root


def rms_norm_backward(
    grad_out: Array, input: Array, rstd: Array, gamma: Array
) -> tuple[Array, Array]:
    grad = grad_out * gamma
    grad_input = grad * rstd - input * rstd**3 * _row_mean(grad * input, gamma.ndim)
    return grad_input, _column_sum(grad_out * input * rstd, gamma.ndim)


def add_rms_norm(
    input: Array, other: Array, gamma: Array, eps: float = 1e-6
) -> tuple[Array, Array, Array]:
    """It takes its arguments unwidened, because it normalises the sum as their dtype holds it."""
    total = wide(rounded(wide(input) + wide(other), dtype_of(input)))
    return *rms_norm(total, wide(gamma), eps), total


def add_layer_norm(
    input: Array, other: Array, gamma: Array, beta: Array, bias: Any = 0, eps: float = 1e-5
) -> tuple[Array, ...]:
    """It too normalises the sum as its dtype holds it."""
    dtype = promote(dtype_of(input), dtype_of(other))
    total = wide(rounded(wide(input) + wide(other) + wide(bias), dtype))
    return *layer_norm(total, gamma.shape, wide(gamma), wide(beta), eps), total


def _as_computed(tensor: Any, like: Any) -> Any:
    """In the dtype that PyTorch computes `like` in."""
    return None if tensor is None else tensor.to(torch.promote_types(like.dtype, torch.float32))


def _torch_layer_norm(
    input: Any, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: Any = 1e-5
) -> Any:
    # Without float32 parameters, PyTorch rounds the statistics of 16-bit inputs.
    weight = _as_computed(torch.ones(normalized_shape) if weight is None else weight, input)
    return torch.ops.aten.native_layer_norm(
        input, normalized_shape, weight, _as_computed(bias, input), eps
    )


def _torch_layer_norm_backward(
    grad_out: Any,
    input: Any,
    normalized_shape: Any,
    mean: Any,
    rstd: Any,
    weight: Any = None,
    bias: Any = None,
    output_mask: Any = None,
) -> Any:
    weight = _as_computed(torch.ones(normalized_shape) if weight is None else weight, input)
    return torch.ops.aten.native_layer_norm_backward(
        grad_out, input, normalized_shape, mean, rstd, weight, weight, [True] * 3
    )


def _torch_rms_norm(input: Any, gamma: Any, eps: Any = 1e-6) -> Any:
    wide, axes = _as_computed(input, input), tuple(range(-gamma.dim(), 0))
    out = torch.nn.functional.rms_norm(wide, gamma.shape, _as_computed(gamma, input), eps).to(
        input.dtype
    )
    return out, torch.rsqrt(wide.square().mean(axes, True) + eps)


def _torch_rms_norm_backward(grad_out: Any, input: Any, rstd: Any, gamma: Any) -> Any:
    grad, normalized = _as_computed(grad_out, input), input * rstd
    axes = tuple(range(-gamma.dim(), 0))
    projection = (grad * gamma * normalized).mean(axes, True)
    grad_input = (grad * gamma - normalized * projection) * rstd
    return grad_input.to(input.dtype), (grad * normalized).sum_to_size(gamma.shape)


def _torch_add_rms_norm(input: Any, other: Any, gamma: Any, eps: Any = 1e-6) -> Any:
    return *_torch_rms_norm(input + other, gamma, eps), input + other


def _torch_add_layer_norm(
    input: Any, other: Any, gamma: Any, beta: Any, bias: Any = 0, eps: Any = 1e-5
) -> Any:
    total = (_as_computed(input, input) + other + bias).to(torch.result_type(input, other))
    return *_torch_layer_norm(total, gamma.shape, gamma, beta, eps), total


def _smooth_add_layer_norm(input: Any, other: Any, gamma: Any, beta: Any, bias: Any = 0) -> Any:
    total = input + other + bias
    return *_smooth_layer_norm(total, gamma.shape, gamma, beta), total


def _smooth_layer_norm(
    input: Any, normalized_shape: Shape, weight: Any = None, bias: Any = None
) -> Any:
    """PyTorch's own statistics have no gradient."""
    axes = tuple(range(-len(normalized_shape), 0))
    variance, center = torch.var_mean(input, axes, correction=0, keepdim=True)
    # PyTorch's second derivative fails on a bias without a weight.
    weight = input.new_ones(normalized_shape) if weight is None else weight
    out = torch.nn.functional.layer_norm(input, normalized_shape, weight, bias)
    return out, center, (variance + 1e-5).rsqrt()


def _smooth_layer_norm_backward(
    grad_out: Any, input: Any, normalized_shape: Shape, mean: Any, rstd: Any, weight: Any
) -> Any:
    normalized, grad = (input - mean) * rstd, grad_out * weight
    along = normalized * (grad * normalized).mean(-1, True)
    return (
        rstd * (grad - grad.mean(-1, True) - along),
        (grad_out * normalized).sum(0),
        grad_out.sum(0),
    )


def _arguments(
    names: Sequence[str], shape: Shape, rank: int = 1, dtype: DType | None = None
) -> Arguments:
    """Each is shaped as its part in a norm over the last `rank` axes demands."""
    statistics = shape[:-rank] + (1,) * rank
    parts = {
        **dict.fromkeys(("input", "other", "grad_out"), Input(shape, MOSTLY_POSITIVE)),
        **dict.fromkeys(("weight", "bias", "gamma", "beta"), Input(shape[-rank:], dtype=dtype)),
        "normalized_shape": shape[-rank:],
        "mean": Input(statistics, between(1, 2), statistic_of),
        "rstd": Input(statistics, between(0.5, 1), statistic_of),
    }
    return {name: parts[name] for name in names}


def norms(*names: str) -> list[Sample]:
    shapes = {
        "odd": (ODD, 1),
        "two_axes": (ODD, 2),
        "aligned": ((5, 128), 1),
        "one_row": ((67,), 1),
        "many_rows": ((301, 9), 1),
        "long": ((2, LONG // 2), 1),
        "empty": ((0, 64), 1),
    }
    samples = [Sample(label, _arguments(names, *each)) for label, each in shapes.items()]
    if "other" not in names:
        samples.append(Sample("float32_parameters", _arguments(names, (5, 64), 1, FLOAT32)))
    return samples


def layer_norms() -> list[Sample]:
    always = "input", "normalized_shape"
    return [
        *norms(*always, "weight", "bias"),
        *variants(norms(*always)[:1], "plain", mean=None, rstd=None),
        *variants(norms(*always, "weight")[:1], "no_bias", eps=0.5, mean=None),
        *variants(norms(*always, "bias")[:1], "no_weight", rstd=None),
    ]


def layer_norm_gradients() -> list[Sample]:
    always = "grad_out", "input", "normalized_shape", "mean", "rstd"
    full = norms(*always, "weight", "bias")
    input_only = {"output_mask": (True, False, False), "grad_weight": None, "grad_bias": None}
    return [
        *full,
        *variants(norms(*always)[:1], "input_only", **input_only),
        *variants(full[:1], "parameters_only", output_mask=(False, True, True), grad_input=None),
    ]


def rms_norms(*names: str) -> list[Sample]:
    samples = norms(*names)
    return [*samples, *variants(samples[:1], "eps", eps=0.5)]


def added_layer_norms() -> list[Sample]:
    names = "input", "other", "gamma", "beta"
    plain = norms(*names)[:1]
    mixed = {**_arguments(names, ODD, 1, FLOAT32), "other": Input(ODD, dtype=FLOAT32)}
    return [
        *norms(*names, "bias"),
        *variants(plain, "plain", eps=0.5, sum=None),
        *variants(plain, "whole_bias", bias=Input(ODD)),
        Sample("mixed", mixed),
    ]


def _norm(
    name: str,
    reference: Callable[..., Any],
    samples: Sequence[Sample],
    outputs: dict[str, DTypeRule],
    **more: Any,
) -> Row:
    names = list(samples[0].arguments)
    more.setdefault("gradients", [Sample("small", _arguments(names, (3, 16)))])
    return Row(
        name,
        reference,
        FLOATS,
        samples,
        outputs,
        tolerance=8,
        call=lambda shape, dtype: _arguments(names, shape),
        least_rank=1,
        sums=True,
        **more,
    )


_SAME = promoted("input")
_OF_SUM = promoted("input", "other")
_LAYER = "input", "normalized_shape"
_ADDENDS = "input", "other", "gamma"
_RMS_CHIPS = Chips("H", lacking="310b", excluded="910")

ROWS = [
    _norm(
        "layer_norm",
        widened(layer_norm),
        layer_norms(),
        {"out": _SAME, "mean": statistic, "rstd": statistic},
        oracle=_torch_layer_norm,
        chips=Chips("H", excluded="310p"),
        smooth_oracle=_smooth_layer_norm,
        gradients=[
            Sample("small", _arguments((*_LAYER, "weight", "bias"), (3, 16))),
            Sample("plain", _arguments(_LAYER, (2, 3, 4), 2)),
            Sample("bias", _arguments((*_LAYER, "bias"), (3, 16))),
        ],
    ),
    _norm(
        "layer_norm_backward",
        widened(layer_norm_backward),
        layer_norm_gradients(),
        {"grad_input": _SAME, "grad_weight": promoted("weight"), "grad_bias": promoted("bias")},
        oracle=_torch_layer_norm_backward,
        chips=Chips("H", excluded="310b"),
        smooth_oracle=_smooth_layer_norm_backward,
        gradients=[
            Sample("small", _arguments(("grad_out", *_LAYER, "mean", "rstd", "weight"), (3, 16)))
        ],
        cancels=True,
    ),
    _norm(
        "rms_norm",
        widened(rms_norm),
        rms_norms("input", "gamma"),
        {"out": _SAME, "rstd": statistic},
        oracle=_torch_rms_norm,
        chips=_RMS_CHIPS,
        gradients=[Sample("small", _arguments(("input", "gamma"), (2, 3, 16)))],
    ),
    _norm(
        "rms_norm_backward",
        widened(rms_norm_backward),
        norms("grad_out", "input", "rstd", "gamma"),
        {"grad_input": _SAME, "grad_gamma": statistic},
        oracle=_torch_rms_norm_backward,
        chips=_RMS_CHIPS,
    ),
    _norm(
        "add_rms_norm",
        add_rms_norm,
        [
            *rms_norms(*_ADDENDS),
            *variants(norms(*_ADDENDS)[:1], "no_rstd", rstd=None),
            *variants(norms(*_ADDENDS)[:1], "no_sum", sum=None),
        ],
        {"out": _SAME, "rstd": statistic, "sum": _SAME},
        oracle=_torch_add_rms_norm,
        chips=Chips("H", lacking="910 310b"),
        gradient_roundings=3,
    ),
    _norm(
        "add_layer_norm",
        add_layer_norm,
        added_layer_norms(),
        {"out": _OF_SUM, "mean": statistic, "rstd": statistic, "sum": _OF_SUM},
        oracle=_torch_add_layer_norm,
        chips=Chips("H", lacking="910 310b", takes_empty=False),
        smooth_oracle=_smooth_add_layer_norm,
        gradient_roundings=3,
    ),
]

RULES = """
layer_norm f16 | weight=f32[64] bias=f32[64] out=f32[2,64] mean=f16[2,1] |
layer_norm f16 | weight=f32[64] | bias
layer_norm f32 | weight=f16[64] bias=f16[64] | weight
layer_norm f16 | weight=None bias=f32[64] |
layer_norm f16 | out=i32[2,64] | out
layer_norm f16 | weight=f16[1,64] | weight
layer_norm f16 | normalized_shape=[] | normalized_shape
layer_norm f16 | normalized_shape=[2] | normalized_shape
layer_norm f16 | normalized_shape=[1,2,64] | normalized_shape
layer_norm f16 | mean=f32[2] | mean
layer_norm f16 | eps=-1e-9 | eps
layer_norm f16 | eps=0 |
layer_norm_backward f16 | mean=f16[2] rstd=f32[2] weight=f32[64] grad_input=f32[2,64] |
layer_norm_backward f16 | mean=f32[2] | rstd
layer_norm_backward f16 | mean=f32[3] rstd=f32[3] | mean
layer_norm_backward f16 | grad_out=f32[2,64] | grad_out
layer_norm_backward f32 | weight=f16[64] | weight
layer_norm_backward f16 | bias=f16[63] | bias
layer_norm_backward f16 | output_mask=[True,True] | output_mask
layer_norm_backward f16 | output_mask=[False]*3 grad_input=None grad_bias=None |
rms_norm f16 | gamma=f32[64] |
rms_norm f32 | gamma=f16[64] | gamma
rms_norm f16 | gamma=f16[] | gamma
rms_norm f16 | gamma=f16[2,64] rstd=f32[1,1] |
rms_norm f16 | out=f32[2,64] | out
rms_norm f16 | rstd=f16[2,1] | rstd
rms_norm f16 | eps=-1 | eps
rms_norm f16 | input=f16[2,0] gamma=f16[0] out=f16[2,0] | input
rms_norm_backward f16 | rstd=f32[2] gamma=f32[64] |
rms_norm_backward f16 | rstd=f32[1,2] | rstd
rms_norm_backward f16 | rstd=f16[2,1] | rstd
rms_norm_backward f16 | grad_gamma=f16[64] | grad_gamma
rms_norm_backward f16 | grad_input=f32[2,64] | grad_input
rms_norm_backward f16 | grad_out=f16[1,64] | grad_out
add_rms_norm f16 | gamma=f32[64] | gamma
add_rms_norm f16 | other=f16[64] | other
add_rms_norm f16 | sum=f32[2,64] | sum
add_rms_norm f16 | rstd=None sum=None |
add_layer_norm f16 | other=f16[64] | other
add_layer_norm f16 | beta=f16[1,64] | beta
add_layer_norm f16 | bias=f16[1,64] | bias
add_layer_norm f16 | bias=f16[2,64] sum=None |
add_layer_norm f16 | mean=f16[2,1] | mean
add_layer_norm f16 | sum=f32[2,64] | sum
add_layer_norm f16 | eps=-1 | eps
add_layer_norm f16 | gamma=f32[64] beta=f32[64] | gamma on 310p
add_layer_norm f16 | bias=f32[64] | bias on all
add_layer_norm f32 | input=f16[2,64] | other on 310p
add_layer_norm f32 | gamma=f16[64] | gamma on all
add_layer_norm f16[2,15] | | input on 310p
add_layer_norm f16[0,64] | | input on all
rms_norm rms_norm_backward f16 | gamma=f32[64] | gamma on 910 310p
rms_norm_backward f16[2,96] | | input on 910
rms_norm_backward f16[2,15] | | input on 910 310p
rms_norm f16[2,15] | | input on 310p
rms_norm f32[2,8] | | on none
add_rms_norm f32 | rstd=None | rstd on all
add_rms_norm f16 | sum=None | sum on all
add_rms_norm f16 | rstd=None | on none
layer_norm f16 | mean=f64[2,1] | mean on all
"""
