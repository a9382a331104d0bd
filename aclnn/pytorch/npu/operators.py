"""torch_npu's own ops for language models, with its parameters and defaults, on our operators.

Parameters that our operators lack are gathered in `rest`, and must keep their defaults.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import torch

from aclnn.errors import brief, invalid
from aclnn.platform.ascend.torch_npu import chip_names
from aclnn.pytorch.npu import simulation
from aclnn.pytorch.npu.calling import NpuOp, only_defaults

__all__ = [
    "_npu_reshape_and_cache",
    "npu_add_layer_norm",
    "npu_add_rms_norm",
    "npu_apply_adam_w",
    "npu_apply_rotary_pos_emb",
    "npu_convert_weight_to_int4pack",
    "npu_cross_entropy_loss",
    "npu_dynamic_quant",
    "npu_fused_infer_attention_score",
    "npu_fusion_attention",
    "npu_geglu",
    "npu_grouped_matmul",
    "npu_incre_flash_attention",
    "npu_moe_gating_top_k_softmax",
    "npu_prompt_flash_attention",
    "npu_quant_matmul",
    "npu_quantize",
    "npu_rms_norm",
    "npu_rotary_mul",
    "npu_scatter_pa_kv_cache",
    "npu_swiglu",
    "npu_weight_quant_batchmatmul",
    "scatter_update_",
]

Tensor: TypeAlias = Any
Lengths: TypeAlias = Sequence[int] | None
MAX = 2147483647
# Our operators pack int4 into int32, eight to an element.
_CODES = {
    torch.qint8: torch.int8,
    torch.quint8: torch.uint8,
    torch.qint32: torch.int32,
    torch.quint4x2: torch.int32,
}


def _window(tokens: int) -> int | None:
    return None if tokens == MAX else tokens


def _lengths(values: Any) -> list[int] | None:
    """torch_npu reads them on the host, even out of a tensor."""
    if isinstance(values, torch.Tensor):
        values = values.tolist()
    return None if values is None else [int(each) for each in values] or None


def _unused(like: Tensor) -> Tensor:
    return like.new_empty(0, requires_grad=False)


def npu_fusion_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    head_num: int,
    input_layout: str,
    pse: Tensor = None,
    padding_mask: Tensor = None,
    atten_mask: Tensor = None,
    scale: float = 1.0,
    keep_prob: float = 1.0,
    pre_tockens: int = MAX,
    next_tockens: int = MAX,
    inner_precise: int = 0,
    prefix: Lengths = None,
    actual_seq_qlen: Lengths = None,
    actual_seq_kvlen: Lengths = None,
    sparse_mode: int = 0,
    gen_mask_parallel: bool = True,
    sync: bool = False,
    **rest: Any,
) -> tuple[Any, ...]:
    op = NpuOp("npu_fusion_attention", "flash_attention_score", has_derivative=True)
    rest |= {"padding_mask": padding_mask, "keep_prob": keep_prob, "prefix": prefix}
    only_defaults(op.name, rest, keep_prob=1.0, softmax_layout="", seed=0, offset=0)
    peak, total, out = op(
        query=query,
        key=key,
        value=value,
        pse=None if pse is None else pse.detach(),  # the chip gives it no gradient
        atten_mask=atten_mask,
        actual_seq_qlen=_lengths(actual_seq_qlen),
        actual_seq_kvlen=_lengths(actual_seq_kvlen),
        scale=scale,
        pre_tokens=_window(pre_tockens),
        next_tokens=_window(next_tockens),
        head_num=head_num,
        layout=str(input_layout).upper(),
        sparse_mode=sparse_mode,
    )
    # The three numbers describe a dropout mask.
    return out, peak.detach(), total.detach(), _unused(query), 0, 0, 0


def npu_fused_infer_attention_score(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    pse_shift: Tensor = None,
    atten_mask: Tensor = None,
    actual_seq_lengths: Lengths = None,
    actual_seq_lengths_kv: Lengths = None,
    block_table: Tensor = None,
    num_heads: int = 1,
    scale: float = 1.0,
    pre_tokens: int = MAX,
    next_tokens: int = MAX,
    input_layout: str = "BSH",
    num_key_value_heads: int = 0,
    sparse_mode: int = 0,
    inner_precise: int = 0,
    block_size: int = 0,
    softmax_lse_flag: bool = False,
    **rest: Any,
) -> tuple[Tensor, Tensor]:
    op = NpuOp("npu_fused_infer_attention_score", "fused_infer_attention_score")
    only_defaults(op.name, rest, antiquant_mode=0, key_antiquant_mode=0, value_antiquant_mode=0)
    out, lse = op(
        query=query,
        key=key,
        value=value,
        pse=pse_shift,
        atten_mask=atten_mask,
        actual_seq_qlen=_lengths(actual_seq_lengths),
        actual_seq_kvlen=_lengths(actual_seq_lengths_kv),
        block_table=block_table,
        num_heads=num_heads,
        scale=scale,
        pre_tokens=_window(pre_tokens),
        next_tokens=_window(next_tokens),
        layout=input_layout,
        num_kv_heads=num_key_value_heads or num_heads,
        sparse_mode=sparse_mode,
        block_size=block_size,
    )
    return out, lse if softmax_lse_flag else _unused(lse)


def npu_prompt_flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    atten_mask: Tensor = None,
    pse_shift: Tensor = None,
    actual_seq_lengths: Lengths = None,
    num_heads: int = 1,
    scale_value: float = 1.0,
    pre_tokens: int = MAX,
    next_tokens: int = 0,
    input_layout: str = "BSH",
    num_key_value_heads: int = 0,
    actual_seq_lengths_kv: Lengths = None,
    sparse_mode: int = 0,
    **rest: Any,
) -> Tensor:
    op = NpuOp("npu_prompt_flash_attention", "prompt_flash_attention")
    only_defaults(op.name, rest)
    return op(
        query=query,
        key=key,
        value=value,
        pse=pse_shift,
        atten_mask=atten_mask,
        actual_seq_qlen=_lengths(actual_seq_lengths),
        actual_seq_kvlen=_lengths(actual_seq_lengths_kv),
        num_heads=num_heads,
        scale=scale_value,
        pre_tokens=_window(pre_tokens),
        next_tokens=_window(next_tokens),
        layout=input_layout,
        num_kv_heads=num_key_value_heads or num_heads,
        sparse_mode=sparse_mode,
    )


def npu_incre_flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    atten_mask: Tensor = None,
    pse_shift: Tensor = None,
    actual_seq_lengths: Lengths = None,
    block_table: Tensor = None,
    num_heads: int = 1,
    scale_value: float = 1.0,
    input_layout: str = "BSH",
    num_key_value_heads: int = 0,
    block_size: int = 0,
    inner_precise: int = 1,
    **rest: Any,
) -> Tensor:
    op = NpuOp("npu_incre_flash_attention", "incre_flash_attention")
    only_defaults(op.name, rest)
    return op(
        query=query,
        key=key,
        value=value,
        pse=pse_shift,
        atten_mask=atten_mask,
        actual_seq_kvlen=_lengths(actual_seq_lengths),
        block_table=block_table,
        num_heads=num_heads,
        scale=scale_value,
        layout=input_layout,
        num_kv_heads=num_key_value_heads or num_heads,
        block_size=block_size,
    )


def npu_rotary_mul(
    input: Tensor, r1: Tensor, r2: Tensor, rotary_mode: str = "half", rotate: Tensor = None
) -> Tensor:
    legacy = "ascend910", "ascend310p"
    op = NpuOp("npu_rotary_mul", "rotary_position_embedding", True, legacy)
    only_defaults(op.name, {"rotate": rotate})
    if all(isinstance(each, torch.Tensor) for each in (input, r1, r2)):
        r1, r2 = r1.to(input.dtype), r2.to(input.dtype)
    return op(input=input, cos=r1, sin=r2, mode=rotary_mode)


def npu_apply_rotary_pos_emb(
    query: Tensor,
    key: Tensor,
    cos: Tensor,
    sin: Tensor,
    layout: str = "BSND",
    rotary_mode: str = "half",
) -> Any:
    op = NpuOp("npu_apply_rotary_pos_emb", "apply_rotary_pos_emb")
    return op(query=query, key=key, cos=cos, sin=sin, layout=layout, mode=rotary_mode)


def npu_scatter_pa_kv_cache(
    key: Tensor,
    value: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    slot_mapping: Tensor,
    *,
    cache_mode: str = "PA_NZ",
    **rest: Any,
) -> None:
    """The default mode is tiled, which no strided tensor can be."""
    op = NpuOp("npu_scatter_pa_kv_cache", "scatter_pa_kv_cache")
    only_defaults(op.name, {**rest, "cache_mode": cache_mode}, cache_mode="Norm")
    caches = {"key_cache": key_cache, "value_cache": value_cache}
    op(key=key, value=value, slot_mapping=slot_mapping, **caches)


def _npu_reshape_and_cache(
    key: Tensor, value: Tensor, key_cache: Tensor, value_cache: Tensor, slot_indices: Tensor
) -> None:
    """torch_npu takes this one from another library, ATB."""
    op = NpuOp("_npu_reshape_and_cache", "scatter_pa_kv_cache", elsewhere=chip_names())
    caches = {"key_cache": key_cache, "value_cache": value_cache}
    op(key=key, value=value, slot_mapping=slot_indices, **caches)


def scatter_update_(data: Tensor, indices: Tensor, updates: Tensor, axis: int) -> Tensor:
    op = NpuOp("scatter_update_", "inplace_scatter_update")
    op(out=data, indices=indices, updates=updates, axis=axis)
    return data


def npu_weight_quant_batchmatmul(
    x: Tensor,
    weight: Tensor,
    antiquant_scale: Tensor,
    antiquant_offset: Tensor = None,
    quant_scale: Tensor = None,
    quant_offset: Tensor = None,
    bias: Tensor = None,
    antiquant_group_size: int = 0,
    inner_precise: int = 0,
    **rest: Any,
) -> Tensor:
    op = NpuOp("npu_weight_quant_batchmatmul", "weight_quant_batch_matmul")
    only_defaults(op.name, {**rest, "quant_scale": quant_scale, "quant_offset": quant_offset})
    return op(
        input=x,
        weight=weight,
        scale=antiquant_scale,
        offset=antiquant_offset,
        bias=bias,
        group_size=antiquant_group_size,
    )


def npu_convert_weight_to_int4pack(weight: Tensor, inner_k_tiles: int = 0) -> Tensor:
    op = NpuOp("npu_convert_weight_to_int4pack", "convert_weight_to_int4_pack")
    only_defaults(op.name, {"inner_k_tiles": inner_k_tiles}, inner_k_tiles=0)
    return op(weight=weight)


def npu_quant_matmul(
    x1: Tensor,
    x2: Tensor,
    scale: Tensor,
    *,
    offset: Tensor = None,
    pertoken_scale: Tensor = None,
    bias: Tensor = None,
    output_dtype: Any = None,
    **rest: Any,
) -> Tensor:
    op = NpuOp("npu_quant_matmul", "quant_matmul")
    only_defaults(op.name, rest)
    return op(
        input=x1,
        other=x2,
        input_scale=pertoken_scale,
        other_scale=scale,
        other_offset=offset,
        bias=bias,
        dtype=output_dtype or torch.int8,
    )


def npu_dynamic_quant(
    input: Tensor, *, smooth_scales: Tensor = None, dst_type: Any = None, **rest: Any
) -> Any:
    op = NpuOp("npu_dynamic_quant", "dynamic_quant")
    only_defaults(op.name, rest, quant_mode="pertoken", dst_type_max=0)
    dtype = _CODES.get(dst_type, dst_type) or torch.int8
    return op(input=input, smooth_scales=smooth_scales, dtype=dtype)


def npu_quantize(
    input: Tensor,
    scales: Tensor,
    zero_points: Tensor,
    dtype: Any,
    axis: int = 1,
    div_mode: bool = True,
) -> Tensor:
    given = {"input": input, "dtype": _CODES.get(dtype, dtype)}
    if not div_mode:
        op = NpuOp("npu_quantize", "ascend_quant")
        return op(scale=scales, offset=zero_points, axis=min(axis, -1), **given)
    if dtype is torch.quint4x2:
        raise invalid("dtype", "can be quint4x2 only with `div_mode=False`", "div_mode=True")
    op = NpuOp("npu_quantize", "quantize_linear")
    return op(scales=scales, zero_points=zero_points, axis=axis, **given)


def npu_grouped_matmul(
    x: Sequence[Tensor],
    weight: Sequence[Tensor],
    *,
    bias: Sequence[Tensor] | None = None,
    scale: Sequence[Tensor] | None = None,
    antiquant_scale: Sequence[Tensor] | None = None,
    antiquant_offset: Sequence[Tensor] | None = None,
    per_token_scale: Sequence[Tensor] | None = None,
    group_list: Any = None,
    split_item: int = 0,
    group_type: int | None = None,
    group_list_type: int = 0,
    output_dtype: Any = None,
    **rest: Any,
) -> list[Tensor]:
    """The form that a mixture of experts uses: one input, one stack of weights and one result."""
    lists = {
        **{"input": x, "weight": weight, "bias": bias, "scale": scale},
        **{"antiquant_scale": antiquant_scale, "antiquant_offset": antiquant_offset},
        "per_token_scale": per_token_scale,
    }
    for name, tensors in lists.items():
        if not isinstance(tensors, list | tuple | None):
            raise invalid(name, "must be a list of tensors", brief(tensors))
    name = "npu_grouped_matmul"
    only_defaults(name, {**rest, "group_type": group_type}, group_type=0, act_type=0)
    if split_item not in (2, 3) or any(len(each or ()) > 1 for each in lists.values()):
        fix = "Pass one input and one weight of [E, K, N], with `split_item=2` and `group_type=0`."
        what = f"this form of torch_npu.{name}, with a tensor for each group,"
        raise simulation.not_simulated(f"torch_npu.{name}", what, fix)
    given = {name: each[0] if each else None for name, each in lists.items()}
    if isinstance(group_list, list | tuple) and x:
        group_list = torch.tensor(group_list, dtype=torch.int64, device=x[0].device)
    op = NpuOp(name, "grouped_matmul", dtype=output_dtype or (x[0].dtype if x else None))
    return [op(group_list=group_list, group_list_type=group_list_type, **given)]


def npu_geglu(
    input: Tensor, dim: int = -1, approximate: int = 1, activate_left: bool = False
) -> Any:
    op = NpuOp("npu_geglu", "geglu", has_derivative=True)
    out, gelu = op(input=input, dim=dim, approximate=approximate, activate_left=activate_left)
    return out, gelu.detach()


def npu_swiglu(input: Tensor, dim: int = -1) -> Tensor:
    return NpuOp("npu_swiglu", "swiglu", has_derivative=True)(input=input, dim=dim)


def npu_rms_norm(input: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> Any:
    op = NpuOp("npu_rms_norm", "rms_norm", has_derivative=True)
    out, rstd = op(input=input, gamma=gamma, eps=epsilon)
    return out, rstd.detach()


def npu_add_rms_norm(x1: Tensor, x2: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> Any:
    return NpuOp("npu_add_rms_norm", "add_rms_norm")(input=x1, other=x2, gamma=gamma, eps=epsilon)


def npu_add_layer_norm(
    x1: Tensor,
    x2: Tensor,
    gamma: Tensor,
    beta: Tensor,
    epsilon: float = 1e-5,
    additional_output: bool = False,
) -> Any:
    op = NpuOp("npu_add_layer_norm", "add_layer_norm", has_derivative=True)
    out, mean, rstd, total = op(input=x1, other=x2, gamma=gamma, beta=beta, eps=epsilon)
    return out, mean.detach(), rstd.detach(), total


def npu_moe_gating_top_k_softmax(x: Tensor, finished: Tensor = None, k: int = 1) -> Any:
    op = NpuOp("npu_moe_gating_top_k_softmax", "moe_gating_top_k_softmax")
    return op(input=x, finished=finished, k=k)


def npu_cross_entropy_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor = None,
    reduction: str = "mean",
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    lse_square_scale_for_zloss: float = 0.0,
    return_zloss: bool = False,
) -> tuple[Tensor, ...]:
    op = NpuOp("npu_cross_entropy_loss", "cross_entropy_loss", has_derivative=True)
    rest = {"lse_square_scale_for_zloss": lse_square_scale_for_zloss, "return_zloss": return_zloss}
    only_defaults(op.name, rest, lse_square_scale_for_zloss=0.0, return_zloss=False)
    loss, log_prob = op(
        input=input,
        target=target,
        weight=None if weight is None else weight.detach(),
        reduction=reduction,
        ignore_index=ignore_index,
        label_smoothing=label_smoothing,
    )
    return loss, log_prob.detach(), _unused(input), _unused(input)


def npu_apply_adam_w(
    beta1_power: float,
    beta2_power: float,
    lr: float,
    weight_decay: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    grad: Tensor,
    max_grad_norm: Tensor = None,
    amsgrad: bool | None = None,
    maximize: bool | None = None,
    *,
    out: Sequence[Tensor] | None = None,
) -> tuple[Tensor, ...]:
    """`out` is the parameter and its two moments. The powers are those of the steps taken."""
    if not isinstance(out, list | tuple) or len(out) != 3:
        raise invalid("out", "must be (param, m, v), which are updated in place", brief(out))
    if amsgrad and max_grad_norm is None:
        raise invalid("max_grad_norm", "must be a tensor with `amsgrad`", "None")
    beta1, beta2, powers = float(beta1), float(beta2), (float(beta1_power), float(beta2_power))
    for name, number in zip(("beta1", "beta2"), (beta1, beta2)):
        if not 0 <= number < 1:
            raise invalid(name, "must lie in [0, 1)", number)
    for name, number in zip(("beta1_power", "beta2_power"), powers):
        if not 0 <= number <= 1:
            raise invalid(name, "must lie in [0, 1]", number)
    # Our operator counts steps. It gets the count that gives `beta2_power`, and a rate that makes
    # up for the other power.
    steps = math.log(powers[1], beta2) if powers[1] and beta2 else math.inf
    steps = torch.tensor(steps, dtype=torch.float32).item()
    correction = (1 - beta1 ** (steps + 1)) / (1 - powers[0] * beta1)
    legacy = tuple(each for each in chip_names() if each != "ascend950")
    NpuOp("npu_apply_adam_w", "apply_adam_w", elsewhere=legacy)(
        **dict(zip(("param", "m", "v"), out)),
        max_v=max_grad_norm if amsgrad else None,
        grad=grad,
        step=torch.tensor([steps], dtype=torch.float32, device=grad.device),
        lr=float(lr) * correction,
        beta1=beta1,
        beta2=beta2,
        weight_decay=float(weight_decay) / correction,
        eps=float(epsilon),
        maximize=bool(maximize),
    )
    return tuple(out)
