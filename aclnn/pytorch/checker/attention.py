"""Where torch_npu sends `scaled_dot_product_attention`: a fused kernel, or PyTorch's math path."""

from __future__ import annotations

from collections.abc import Iterator

from aclnn.platform.ascend.facts import document
from aclnn.platform.ascend.torch_npu import Chip
from aclnn.pytorch.checker.calls import (
    SOURCE_CODE,
    SUPPORT_LIST,
    AclnnCall,
    AtenCall,
    Judgement,
    Spec,
)
from aclnn.pytorch.checker.rules import TRY_IT, not_recorded


def _operands(call: AtenCall) -> tuple[Spec, Spec, Spec]:
    return call.arguments["query"], call.arguments["key"], call.arguments["value"]


def why_not_fused(chip: Chip, call: AtenCall) -> str | None:
    limits = document("routes")["attention"]
    query, key, _ = operands = _operands(call)
    mask = call.arguments["attn_mask"]
    if not chip.attention:
        return "this chip has no fused kernel"
    if query.dtype not in limits["dtypes"]:
        return f"the fused kernel takes no {query.dtype}"
    if any(each.rank != 4 for each in operands):
        return "the fused kernel needs rank 4"
    if mask and mask.dtype != "bool":
        return "the fused kernel needs a bool mask"
    if max(query.shape[1], key.shape[1]) > limits["max_heads"]:
        return f"the fused kernel takes at most {limits['max_heads']} heads"
    if not key.shape[1] or query.shape[1] % key.shape[1]:
        return "the fused kernel needs the query's heads to be a multiple of the key's"
    if max(each.shape[3] for each in operands) > limits["max_head_size"]:
        return f"the fused kernel takes a head size of at most {limits['max_head_size']}"
    multiple = limits["float32_head_multiple"]
    if query.dtype == "float32" and any(each.shape[3] % multiple for each in operands):
        return f"in float32 the fused kernel needs head sizes that are multiples of {multiple}"
    return None


def forward(chip: Chip, call: AtenCall) -> Iterator[AclnnCall | Judgement]:
    query, key, value = _operands(call)
    mask = call.arguments["attn_mask"]
    if not query.dtype == key.dtype == value.dtype:
        reason = "the query, key and value must share a dtype"
        yield Judgement("refused", None, reason, "Convert them to one dtype.", SOURCE_CODE)
    elif mask and mask.dtype not in ("bool", query.dtype):
        reason = "`attn_mask` must be bool, or have the query's dtype"
        fix = "Pass a bool mask, which also allows the fused kernel."
        yield Judgement("refused", None, reason, fix, SOURCE_CODE)
    elif why := why_not_fused(chip, call):
        reason = f"attention takes PyTorch's math path, which stores every score, as {why}"
        yield Judgement("ok", None, reason, "", SOURCE_CODE)
    elif mask and call.arguments["is_causal"]:
        reason = "`attn_mask` and `is_causal` exclude each other"
        fix = "Put the causal triangle into the mask."
        yield Judgement("refused", None, reason, fix, SOURCE_CODE)
    else:
        yield from _fused(chip, call)


def _fused(chip: Chip, call: AtenCall) -> Iterator[AclnnCall | Judgement]:
    limits = document("routes")["attention"]
    query, key, _ = operands = _operands(call)
    mask, name = call.arguments["attn_mask"], f"aclnn{chip.rows[chip.attention[0]].name}"
    if mask:
        yield AclnnCall("LogicalNot", (mask,))
    elif call.arguments["is_causal"]:
        triangle = (Spec((limits["causal_mask"],) * 2, "bool"),)
        yield AclnnCall("InplaceOne", triangle)
        yield AclnnCall("Triu", triangle)
    yield AclnnCall(chip.attention[0], operands)
    if mask and (reason := _doubt_about_mask(mask, query, key)):
        fix = "Expand the mask to [B, 1, Sq, Sk], which every release takes."
        yield Judgement("doubtful", name, reason, fix, SOURCE_CODE)
    batch, length = limits["tested_batch"], limits["tested_length"]
    for exceeded, rule in (
        (query.shape[0] > batch, f"a batch of at most {batch}"),
        (max(query.shape[2], key.shape[2]) > length, f"lengths of at most {length}"),
    ):
        if exceeded:
            reason = f"torch_npu calls it, but its support list asks for {rule}"
            yield Judgement("doubtful", name, reason, TRY_IT, SUPPORT_LIST)


def _doubt_about_mask(mask: Spec, query: Spec, key: Spec) -> str | None:
    """The kernel broadcasts only over all the heads, and then perhaps over the batch."""
    batch, heads, queries, _ = query.shape
    leading = (), (1, 1), (batch, 1), (batch, heads)
    if mask.shape in [(*each, queries, key.shape[2]) for each in leading]:
        return None
    release = document("routes")["attention"]["expands_masks_from"]
    if mask.shape == (batch, 1, 1, key.shape[2]):
        return (
            f"the fused kernel refuses a padding mask [B, 1, 1, Sk]. torch_npu {release} and newer "
            "expand it, and with older releases the call fails"
        )
    return (
        f"the fused kernel refuses a mask that is broadcast in this way. torch_npu {release} and "
        "newer expand padding masks, and whether any release handles this one is not recorded"
    )


def backward(chip: Chip, call: AtenCall) -> Iterator[AclnnCall | Judgement]:
    if chip.attention:
        yield AclnnCall(chip.attention[1], _operands(call))
    else:
        yield not_recorded("the forward pass ran on another chip, in a kernel that this one lacks")
