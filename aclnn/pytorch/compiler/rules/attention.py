"""Attention, by the tiled kernel."""

from __future__ import annotations

import math
from typing import Any

import torch

from aclnn.api.traced import Traced
from aclnn.dtypes import DType
from aclnn.l0ops.attention import steps
from aclnn.l0ops.attention.primitives import Mode
from aclnn.l0ops.graph import Value
from aclnn.pytorch.compiler.rules.conversions import filled, to
from aclnn.pytorch.compiler.rules.table import Role, dtype_of, require, rule, traced
from aclnn.pytorch.compiler.rules.views import reshaped


def _spelled(
    query: Any, key: Any, value: Any, bias: Any, hidden: Any, scale: float, is_safe: bool
) -> Any:
    """What a model wrote, for the calls that PyTorch runs. A safe softmax of -inf gives zeros."""
    groups = query.shape[-3] // key.shape[-3] if query.ndim == 4 and key.shape[-3] else 1
    if groups > 1:
        key, value = (each.repeat_interleave(groups, 1) for each in (key, value))
    scores = query @ key.mT * scale
    scores = scores if bias is None else scores + bias
    scores = scores if hidden is None else scores.masked_fill(hidden, -math.inf)
    return (torch.ops.aten._safe_softmax(scores, -1) if is_safe else scores.softmax(-1)) @ value


_LIBRARY = torch.library.Library("aclnn", "FRAGMENT")
_LIBRARY.define(
    "attention(Tensor query, Tensor key, Tensor value, Tensor? bias, Tensor? hidden, float scale, "
    "bool is_safe) -> Tensor"
)
_LIBRARY.impl("attention", _spelled, "CPU")
torch.library.register_fake(
    "aclnn::attention",
    lambda query, key, value, *_: query.new_empty(*query.shape[:-1], value.shape[-1]),
    lib=_LIBRARY,
)
SPELLED = torch.ops.aclnn.attention.default


def _problem(
    tensors: tuple[Any, ...], is_causal: bool, scale: float | None
) -> tuple[list[Value | None], dict[str, Any]]:
    """From the query, the key, the value, a bias and a mask, what the level-0 steps take."""
    query, key, value, *masks = (
        None if each is None else reshaped(each, (1,) * (4 - each.ndim) + each.shape)._value
        for each in tensors
    )
    assert query and key and value
    require(all(each.size for each in (query, key, value)), "one of its tensors is empty")
    require(query.dtype.is_float and query.dtype is key.dtype is value.dtype, "its dtypes differ")
    is_grouped = key.shape[0] == query.shape[0] and query.shape[1] % key.shape[1] == 0
    is_matched = key.shape[:3] == value.shape[:3] and key.shape[3] == query.shape[3]
    require(is_grouped and is_matched, "its keys do not match its queries")
    scores = *query.shape[:3], key.shape[2]
    for mask in filter(None, masks):
        fits = all(own in (1, whole) for own, whole in zip(mask.shape, scores, strict=True))
        require(fits, "its mask does not match its scores")
    scale = 1 / math.sqrt(query.shape[3]) if scale is None else scale
    require(1e-30 < scale < 1e30, "its scale is not an ordinary positive number")
    mode = Mode(query.shape[2], key.shape[2], after=0 if is_causal else None)
    attrs = {"scale": scale, "mode": mode, "checked": ()}
    return [query, key, value, *masks, None, None, None], attrs


@rule("_scaled_dot_product_flash_attention_for_cpu", Role.ATTENTION)
def _attention(dtype: DType, query: Traced, key: Traced, value: Traced, *rest: Any) -> Any:
    dropout, is_causal, bias, scale = rest
    require(not dropout, "it draws from PyTorch's random numbers")
    tensors, attrs = _problem((query, key, value, bias, None), is_causal, scale)
    result, logarithm = map(traced, steps.plain_attention(*tensors, is_safe=True, **attrs))
    return to(result, dtype), reshaped(logarithm, query.shape[:3])


@rule("_scaled_dot_product_flash_attention_for_cpu_backward", Role.ATTENTION)
def _attention_backward(dtype: DType, grad: Traced, *rest: Any) -> Any:
    query, key, value, result, logarithm, dropout, is_causal, bias, scale = rest
    require(not dropout, "it draws from PyTorch's random numbers")
    tensors, attrs = _problem((query, key, value, bias, None), is_causal, scale)
    # Relative to the logarithm of their sum, the weights add up to 1.
    peak = reshaped(logarithm, (*logarithm.shape, 1))
    saved = (each._value for each in (grad, result, peak, filled(1, peak.shape, dtype_of(peak))))
    return [to(traced(each), dtype) for each in steps.attention_grad(*saved, *tensors, **attrs)]


@rule("aclnn::attention", Role.ATTENTION)
def _joined(dtype: DType, query: Traced, key: Traced, value: Traced, *rest: Any) -> Any:
    bias, hidden, scale, is_safe = rest
    tensors, attrs = _problem((query, key, value, bias, hidden), False, scale)
    result, _ = map(traced, steps.plain_attention(*tensors, is_safe=is_safe, **attrs))
    return reshaped(to(result, dtype), (*query.shape[:-1], value.shape[-1]))
