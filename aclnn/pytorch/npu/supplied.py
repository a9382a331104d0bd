"""Ops that have no CPU kernel: the fused GRU cell, and SyncBatchNorm's steps."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch


def gru_cell(
    input_gates: Any, hidden_gates: Any, hx: Any, input_bias: Any, hidden_bias: Any
) -> tuple[Any, Any]:
    """The next state, and what the backward pass needs."""
    if input_bias is not None:
        input_gates, hidden_gates = input_gates + input_bias, hidden_gates + hidden_bias
    inputs, hiddens = input_gates.tensor_split(3, 1), hidden_gates.tensor_split(3, 1)
    reset, update = ((inputs[gate] + hiddens[gate]).sigmoid() for gate in range(2))
    new = (inputs[2] + reset * hiddens[2]).tanh()
    return new + update * (hx - new), torch.cat([reset, update, new, hx, hiddens[2]], 1)


def gru_cell_backward(grad_hy: Any, workspace: Any, has_bias: bool) -> tuple[Any, ...]:
    reset, update, new, hx, hidden = workspace.tensor_split(5, 1)
    grad_new = grad_hy * (1 - update) * (1 - new * new)
    grad_update = grad_hy * (hx - new) * update * (1 - update)
    grad_reset = grad_new * hidden * reset * (1 - reset)
    gates = [torch.cat([grad_reset, grad_update, x], 1) for x in (grad_new, grad_new * reset)]
    return *gates, grad_hy * update, *(each.sum(0) if has_bias else None for each in gates)


def _per_channel(input: Any, *vectors: Any) -> list[Any]:
    return [each.view(-1, *[1] * (input.dim() - 2)) for each in vectors]


def _all_but_channels(input: Any) -> list[int]:
    return [0, *range(2, input.dim())]


def batch_norm_stats(input: Any, eps: float) -> tuple[Any, Any]:
    variance, mean = torch.var_mean(input.float(), _all_but_channels(input), correction=0)
    return mean, (variance + eps).rsqrt()


def batch_norm_gather_stats_with_counts(
    input: Any,
    mean: Any,
    invstd: Any,
    running_mean: Any,
    running_var: Any,
    momentum: float,
    eps: float,
    counts: Any,
) -> tuple[Any, Any]:
    """`mean`, `invstd` and `counts` have a row for each rank."""
    total = counts.double().sum()
    shares = counts.double().view(-1, 1) / total
    overall = (shares * mean).sum(0)
    variances = invstd.double() ** -2 - eps + (mean - overall) ** 2
    variance = torch.where(shares > 0, shares * variances, 0).sum(0)
    for running, value in ((running_mean, overall), (running_var, variance * total / (total - 1))):
        if running is not None:
            running.lerp_(value.to(running.dtype), momentum)
    return overall.to(mean.dtype), (variance + eps).rsqrt().to(mean.dtype)


def batch_norm_elemt(input: Any, weight: Any, bias: Any, mean: Any, invstd: Any, eps: float) -> Any:
    scale = invstd if weight is None else invstd * weight
    shift = torch.zeros_like(mean) if bias is None else bias
    mean, scale, shift = _per_channel(input, mean, scale, shift)
    return ((input - mean) * scale + shift).to(input.dtype)


def batch_norm_backward_reduce(
    grad_out: Any,
    input: Any,
    mean: Any,
    invstd: Any,
    weight: Any,
    input_g: bool,
    weight_g: bool,
    bias_g: bool,
) -> tuple[Any, ...]:
    axes, centred = _all_but_channels(input), input - _per_channel(input, mean)[0]
    sum_dy, sum_dy_xmu = grad_out.sum(axes, dtype=mean.dtype), (grad_out * centred).sum(axes)
    grad_weight = (sum_dy_xmu * invstd).to(weight.dtype) if weight_g else None
    return sum_dy, sum_dy_xmu, grad_weight, sum_dy.to(weight.dtype, copy=True) if bias_g else None


def batch_norm_backward_elemt(
    grad_out: Any,
    input: Any,
    mean: Any,
    invstd: Any,
    weight: Any,
    sum_dy: Any,
    sum_dy_xmu: Any,
    count: Any,
) -> Any:
    total, scale = count.sum(), invstd if weight is None else invstd * weight
    vectors = mean, scale, sum_dy / total, sum_dy_xmu * invstd * invstd / total
    mean, scale, offset, slope = _per_channel(input, *vectors)
    return ((grad_out - offset - (input - mean) * slope) * scale).to(input.dtype)


# By the op's name. Each takes the arguments of its default overload.
KERNELS: Mapping[str, Callable[..., Any]] = {
    "aten::_thnn_fused_gru_cell": gru_cell,
    "aten::_thnn_fused_gru_cell_backward": gru_cell_backward,
    "aten::batch_norm_stats": batch_norm_stats,
    "aten::batch_norm_gather_stats_with_counts": batch_norm_gather_stats_with_counts,
    "aten::batch_norm_elemt": batch_norm_elemt,
    "aten::batch_norm_backward_reduce": batch_norm_backward_reduce,
    "aten::batch_norm_backward_elemt": batch_norm_backward_elemt,
}
