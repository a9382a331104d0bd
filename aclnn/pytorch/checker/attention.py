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
from aclnn.pytorch.checker.rules import TRY_IT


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
    limits = document("routes")["attention"]
    query, key, value = operands = _operands(call)
    mask = call.arguments["attn_mask"]
    if not query.dtype == key.dtype == value.dtype:
        received = ", ".join(each.dtype for each in operands)
        reason = f"the query, key and value must share a dtype; got {received}"
        yield Judgement("refused", None, reason, "Convert them to one dtype.", SOURCE_CODE)
    elif mask and mask.dtype not in ("bool", query.dtype):
        reason = f"`attn_mask` must be bool or {query.dtype}, as the query is; got {mask.dtype}"
        fix = "Pass a bool mask, which also allows the fused kernel."
        yield Judgement("refused", None, reason, fix, SOURCE_CODE)
    elif why := why_not_fused(chip, call):
        reason = f"attention takes PyTorch's math path, which stores every score, as {why}"
        yield Judgement("ok", None, reason, "", SOURCE_CODE)
    else:
        if mask:
            yield AclnnCall("LogicalNot", (mask,))
        elif call.arguments["is_causal"]:
            triangle = (Spec((limits["causal_mask"],) * 2, "bool"),)
            yield AclnnCall("InplaceOne", triangle)
            yield AclnnCall("Triu", triangle)
        yield AclnnCall(chip.attention[0], operands)
        batch, length = limits["tested_batch"], limits["tested_length"]
        for exceeded, rule in (
            (query.shape[0] > batch, f"a batch of at most {batch}"),
            (max(query.shape[2], key.shape[2]) > length, f"lengths of at most {length}"),
            (value.shape[3] != query.shape[3], "a value with the query's head size"),
        ):
            if exceeded:
                reason = f"torch_npu calls it, but its support list asks for {rule}"
                name = f"aclnn{chip.rows[chip.attention[0]].name}"
                yield Judgement("doubtful", name, reason, TRY_IT, SUPPORT_LIST)


def backward(chip: Chip, call: AtenCall) -> Iterator[AclnnCall | Judgement]:
    yield AclnnCall(chip.attention[1], _operands(call))
