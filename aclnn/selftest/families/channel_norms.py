"""Batch and group normalisation."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from aclnn.dtypes import FLOATS, DType
from aclnn.layout import Shape
from aclnn.selftest.families.reductions import mean as mean_over
from aclnn.selftest.families.reductions import reduce_sum
from aclnn.selftest.oracles import torch
from aclnn.selftest.references import widened
from aclnn.selftest.rows import (
    Arguments,
    Array,
    Chips,
    Input,
    Row,
    Sample,
    between,
    promoted,
    statistic,
)

_POSITIVE = between(0.5, 2)
_SHAPES = {"odd": (3, 6, 67), "columns": (37, 18), "maps": (2, 12, 5, 7), "long": (2, 6, 5003)}


def _by_channel(parameter: Any, like: Any, absent: float) -> Any:
    return absent if parameter is None else parameter.reshape(-1, *[1] * (like.ndim - 2))


def _other_axes(x: Any) -> Shape:
    return 0, *range(2, x.ndim)


def _in_rows(x: Any, group: int) -> Any:
    return x.reshape(x.shape[0], group, math.prod(x.shape[1:]) // group)


def _statistics(x: Array, dims: Shape, eps: float) -> tuple[Any, Any]:
    mean = mean_over(x, dims, True)
    return mean, 1 / np.sqrt(mean_over((x - mean) ** 2, dims, True) + eps)


def batch_norm(
    input: Array,
    weight: Any = None,
    bias: Any = None,
    running_mean: Any = None,
    running_var: Any = None,
    training: bool = False,
    eps: float = 1e-5,
) -> Any:
    if training:
        mean, rstd = _statistics(input, _other_axes(input), eps)
    else:
        mean, rstd = running_mean, 1 / np.sqrt(running_var + eps)
    normalized = (input - _by_channel(mean, input, 0)) * _by_channel(rstd, input, 1)
    result = normalized * _by_channel(weight, input, 1) + _by_channel(bias, input, 0)
    return result, mean.ravel(), rstd.ravel()


def group_norm(
    input: Array, weight: Any = None, bias: Any = None, group: int = 1, eps: float = 1e-5
) -> Any:
    rows = _in_rows(input, group)
    mean, rstd = _statistics(rows, (2,), eps)
    normalized = ((rows - mean) * rstd).reshape(input.shape)
    result = normalized * _by_channel(weight, input, 1) + _by_channel(bias, input, 0)
    return result, mean[..., 0], rstd[..., 0]


def _projected(grad: Any, normalized: Any, average: Callable[[Any], Any]) -> Any:
    """What is left of a gradient once the statistics have taken their share."""
    return grad - average(grad) - normalized * average(grad * normalized)


def _batch_gradients(
    total: Any,
    grad_out: Any,
    input: Any,
    weight: Any = None,
    running_mean: Any = None,
    running_var: Any = None,
    save_mean: Any = None,
    save_invstd: Any = None,
    training: bool = False,
    output_mask: Any = None,
) -> Any:
    """In NumPy or in PyTorch, whichever `total` sums with."""
    mean, rstd = (
        (save_mean, save_invstd) if training else (running_mean, (running_var + 1e-5) ** -0.5)
    )
    rstd, dims = _by_channel(rstd, input, 1), _other_axes(input)
    normalized, count = (
        (input - _by_channel(mean, input, 0)) * rstd,
        math.prod(input.shape) // input.shape[1],
    )
    grad = grad_out
    if training:
        grad = _projected(grad, normalized, lambda x: total(x, dims, True) / count)
    parameters = total(grad_out * normalized, dims, False), total(grad_out, dims, False)
    return grad * rstd * _by_channel(weight, input, 1), *parameters


def group_norm_backward(
    grad_out: Array,
    input: Array,
    mean: Array,
    rstd: Array,
    weight: Any = None,
    group: int = 1,
    **_: Any,
) -> Any:
    normalized = (_in_rows(input, group) - mean[..., None]) * rstd[..., None]
    weighted = _in_rows(grad_out * _by_channel(weight, input, 1), group)
    grad = _projected(weighted, normalized, lambda x: mean_over(x, (2,), True)) * rstd[..., None]
    terms = grad_out * normalized.reshape(input.shape), grad_out
    return grad.reshape(input.shape), *(reduce_sum(each, _other_axes(input)) for each in terms)


def _torch_batch_norm(
    input: Any,
    weight: Any = None,
    bias: Any = None,
    running_mean: Any = None,
    running_var: Any = None,
    training: Any = False,
    eps: Any = 1e-5,
) -> Any:
    """The CPU gives no statistics outside training."""
    given = input, weight, bias, running_mean, running_var
    wide = torch.promote_types(input.dtype, torch.float32)
    tensors = (each if each is None else each.to(wide) for each in given)
    result, *statistics = torch.native_batch_norm(*tensors, training, 0.1, eps)
    if not training:
        statistics = [running_mean.to(wide), (running_var.to(wide) + eps).rsqrt()]
    return result.to(input.dtype), *statistics


def _torch_batch_norm_backward(
    grad_out: Any, input: Any, training: Any = False, output_mask: Any = None, **tensors: Any
) -> Any:
    names = "weight", "running_mean", "running_var", "save_mean", "save_invstd"
    return torch.ops.aten.native_batch_norm_backward(
        grad_out, input, *map(tensors.get, names), training, 1e-5, [True] * 3
    )


def _extents(input: Any, group: int) -> Any:
    return *input.shape[:2], math.prod(input.shape[2:]), group


def _torch_group_norm(
    input: Any, weight: Any = None, bias: Any = None, group: Any = 1, eps: Any = 1e-5
) -> Any:
    if input.shape[1] % group:
        raise ValueError("the groups do not divide the channels")
    return torch.native_group_norm(input, weight, bias, *_extents(input, group), eps)


def _torch_group_norm_backward(
    grad_out: Any, input: Any, mean: Any, rstd: Any, weight: Any = None, group: Any = 1, **_: Any
) -> Any:
    if input.shape[1] % group or mean.shape[1] != group:
        raise ValueError("the groups do not fit the tensors")
    weight = input.new_ones(input.shape[1]) if weight is None else weight
    return torch.ops.aten.native_group_norm_backward(
        grad_out, input, mean, rstd, weight, *_extents(input, group), [True] * 3
    )


# PyTorch's own take the statistics for constants, or for the input's.


def _smooth_batch_norm(
    input: Any, weight: Any, bias: Any, training: Any = False, **running: Any
) -> Any:
    variance, mean = torch.var_mean(input, _other_axes(input), correction=0)
    if not training:
        mean, variance = running["running_mean"], running["running_var"]
    rstd = (variance + 1e-5).rsqrt()
    normalized = (input - _by_channel(mean, input, 0)) * _by_channel(rstd * weight, input, 1)
    return normalized + _by_channel(bias, input, 0), mean, rstd


def _smooth_group_norm(input: Any, weight: Any, bias: Any, group: Any) -> Any:
    variance, mean = torch.var_mean(_in_rows(input, group), 2, correction=0)
    result = torch.nn.functional.group_norm(input, group, weight, bias)
    return result, mean, (variance + 1e-5).rsqrt()


def _smooth_group_norm_backward(
    grad_out: Any, input: Any, mean: Any, rstd: Any, weight: Any, group: Any
) -> Any:
    normalized = (_in_rows(input, group) - mean[..., None]) * rstd[..., None]
    weighted = _in_rows(grad_out * _by_channel(weight, input, 1), group)
    grad = _projected(weighted, normalized, lambda x: x.mean(2, True)) * rstd[..., None]
    terms = grad_out * normalized.reshape(input.shape), grad_out
    return grad.reshape(input.shape), *(each.sum(_other_axes(input)) for each in terms)


def _call(shape: Shape, names: str, **options: Any) -> dict[str, Any]:
    """With the tensors that `names` lists, after `input`."""
    channels, groups = shape[1:2], (*shape[:1], options.get("group", 1))
    tensors = {
        "grad_out": Input(shape, between(-1, 4)),
        "mean": Input(groups, between(-1, 0)),
        "rstd": Input(groups, _POSITIVE),
        **dict.fromkeys(("weight", "running_var", "save_invstd"), Input(channels, _POSITIVE)),
        **dict.fromkeys(("bias", "running_mean", "save_mean"), Input(channels, between(-1, 0))),
    }
    return (
        {"input": Input(shape, between(-1, 4))} | {n: tensors[n] for n in names.split()} | options
    )


def _samples(names: str, least: str, **options: Any) -> list[Sample]:
    samples = [Sample(label, _call(shape, names, **options)) for label, shape in _SHAPES.items()]
    return [*samples, Sample("plain", _call((4, 6, 9), least, **options))]


def _of_shape(names: str, **options: Any) -> Callable[[Shape, DType], Arguments]:
    return lambda shape, dtype: _call(shape, names, **options)


_SMALL = (3, 4, 5)
_RUNNING, _SAVED = "running_mean running_var", "save_mean save_invstd"
_GRADIENTS = dict.fromkeys(("grad_input", "grad_weight", "grad_bias"), promoted("input"))
_ONLY_INPUT = {"output_mask": (True, False, False), "grad_weight": None, "grad_bias": None}
_norm = functools.partial(
    Row, tolerance=8, least_rank=2, sums=True, cancels=True, shares_schedules=True
)

ROWS = [
    _norm(
        "batch_norm",
        widened(batch_norm),
        FLOATS,
        [
            *_samples("weight bias", "", training=True),
            Sample("frozen", _call((3, 6, 19), f"weight bias {_RUNNING}", eps=0.5)),
            Sample("bare", _call((9, 5), _RUNNING, save_mean=None, save_invstd=None)),
        ],
        {"out": promoted("input"), "save_mean": statistic, "save_invstd": statistic},
        oracle=_torch_batch_norm,
        chips=Chips("H", excluded="310b"),
        call=_of_shape("weight bias", training=True),
        gradients=[
            Sample("training", _call(_SMALL, "weight bias", training=True)),
            Sample("frozen", _call(_SMALL, f"weight bias {_RUNNING}")),
        ],
        smooth_oracle=_smooth_batch_norm,
    ),
    _norm(
        "batch_norm_backward",
        widened(functools.partial(_batch_gradients, reduce_sum)),
        FLOATS,
        [
            *_samples(f"grad_out weight {_SAVED}", f"grad_out {_SAVED}", training=True),
            Sample("frozen", _call((3, 6, 19), f"grad_out weight {_RUNNING}")),
            Sample("masked", _call(_SMALL, f"grad_out {_RUNNING}", **_ONLY_INPUT)),
        ],
        _GRADIENTS,
        oracle=_torch_batch_norm_backward,
        chips=Chips("H", excluded="310p 310b"),
        call=_of_shape(f"grad_out weight {_RUNNING} {_SAVED}"),
        gradients=[Sample("small", _call(_SMALL, f"grad_out weight {_SAVED}", training=True))],
        smooth_oracle=lambda **arguments: _batch_gradients(torch.sum, **arguments),
    ),
    _norm(
        "group_norm",
        widened(group_norm),
        FLOATS,
        [
            *_samples("weight bias", "", group=3),
            Sample("one_group", _call((5, 7, 3), "weight", eps=0.5, mean=None, rstd=None)),
            Sample("empty", _call((0, 6, 3), "weight bias", group=2)),
        ],
        dict.fromkeys(("out", "mean", "rstd"), promoted("input")),
        oracle=_torch_group_norm,
        chips=Chips("H", excluded="310b"),
        call=_of_shape("weight bias"),
        gradients=[Sample("small", _call(_SMALL, "weight bias", group=2))],
        smooth_oracle=_smooth_group_norm,
    ),
    _norm(
        "group_norm_backward",
        widened(group_norm_backward),
        FLOATS,
        [
            *_samples("grad_out mean rstd weight", "grad_out mean rstd", group=3),
            Sample("masked", _call((5, 7, 3), "grad_out mean rstd weight", **_ONLY_INPUT)),
        ],
        _GRADIENTS,
        oracle=_torch_group_norm_backward,
        chips=Chips("H", excluded="310p 310b"),
        call=_of_shape("grad_out mean rstd weight"),
        gradients=[Sample("small", _call(_SMALL, "grad_out mean rstd weight", group=2))],
        smooth_oracle=_smooth_group_norm_backward,
    ),
]

_ALL = "batch_norm batch_norm_backward group_norm group_norm_backward"

RULES = f"""
{_ALL} f16 | weight=f16[2] | weight
batch_norm batch_norm_backward group_norm f16 | eps=-1.0 | eps
batch_norm f16 | weight=f32[64] bias=f32[64] | on none
batch_norm f16 | out=f32[2,64] | out
batch_norm f16 | running_mean=f32[64] running_var=f32[64] |
batch_norm f16[1,64] | running_mean=f32[64] running_var=f32[64] | input
batch_norm_backward group_norm_backward f16 | grad_out=f16[1,64] | grad_out
group_norm group_norm_backward f16 | weight=f32[64] | weight on all
group_norm group_norm_backward f16 | group=5 | group
group_norm group_norm_backward f16 | group=0 | group
group_norm f16 | N=2, C=64, HxW=1 |
group_norm f16 | HxW=2 | HxW
group_norm f16 | eps=0.0 | eps on all
group_norm_backward f16 | mean=f16[2] | mean
group_norm_backward f16[2,8001] | | input on all
"""
