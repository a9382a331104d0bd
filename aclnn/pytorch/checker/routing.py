"""From an aten call to what torch_npu does with it, and to the verdicts on that."""

from __future__ import annotations

from collections.abc import Iterable

from aclnn.platform.ascend.limits import Limit
from aclnn.platform.ascend.torch_npu import Chip
from aclnn.pytorch.checker import limits, lists
from aclnn.pytorch.checker.branches import BRANCHES, binary
from aclnn.pytorch.checker.calls import (
    MANUAL,
    NO_SOURCE,
    OPERATOR_CODE,
    SOURCE_CODE,
    SUPPORT_LIST,
    VERDICTS,
    AclnnCall,
    AtenCall,
    Judgement,
    specs,
)
from aclnn.pytorch.checker.definitions import OUTLINES, inner_calls
from aclnn.pytorch.checker.rules import (
    ANY_FIX,
    TRY_IT,
    by_graph_operator,
    judge,
    not_recorded,
    without_rules,
)
from aclnn.pytorch.checker.steps import Route, extracted_steps, filled, registration, written_steps

# Any op on tensors that the model itself moved to the host.
ON_HOST = AtenCall("(host)", "", False, {})
_ORIGINS = {"page": MANUAL, "code": OPERATOR_CODE, "torch_npu": SOURCE_CODE, "list": SUPPORT_LIST}
_VERDICTS = {str(each): each for each in VERDICTS}
_NOT_RECORDED = not_recorded("what torch_npu does with this op is not recorded")
# Two of PyTorch's definitions may call each other, where a device is expected to have one of them.
_MAX_DEPTH = 8


def judgements(chip: Chip, call: AtenCall) -> list[Judgement]:
    """A special reservation about an operator replaces its "ok"."""
    for each in specs(tuple(call.arguments.values())):
        if each.dtype.startswith(("sparse", "nested", "_mkldnn")):
            return [not_recorded(f"what torch_npu does with {each.dtype} tensors is not recorded")]
    found = _judged(chip, call, 0)
    refused = {each.aclnn_op for each in found if each.verdict == "refused"}
    reserved = {each.aclnn_op for each in found if each.verdict != "ok"}
    return [
        each
        for each in found
        if each.verdict == "refused"
        or each.aclnn_op not in (reserved if each.verdict == "ok" else refused)
    ]


def _judged(chip: Chip, call: AtenCall, depth: int) -> list[Judgement]:
    if depth > _MAX_DEPTH:
        return [_NOT_RECORDED]
    if on_host := _on_host(chip, call):
        return [on_host]
    applying = list(limits.applying(chip, call))
    for limit in (each for each in applying if each.instead):
        if limit.verdict == "legacy":
            return [by_graph_operator(chip, call)]
        said = _said(limit, None)
        return [said if limit.verdict == "host" else without_rules(chip, call, said)]
    found: list[Judgement] = []
    for step in _route(chip, call):
        if isinstance(step, AclnnCall):
            found += judge(chip, step)
        elif isinstance(step, AtenCall):
            found += (each for each in _judged(chip, step, depth + 1) if each not in found)
        else:
            found.append(step)
    return _limited(found, applying)


def _limited(found: list[Judgement], applying: Iterable[Limit]) -> list[Judgement]:
    """A limit is about the route's last operator, as any before it only prepare its arguments."""
    if not found:
        return found
    *earlier, last = found
    added = []
    for limit in applying:
        if limit.verdict != "ok":
            added.append(_said(limit, last.aclnn_op))
        elif last.verdict == "ok":
            last = last._replace(reason=f"{last.reason}. Note that {limit.reason}")
    return [*earlier, last, *added]


def _said(limit: Limit, aclnn_op: str | None) -> Judgement:
    fix = limit.fix or (ANY_FIX if limit.verdict == "refused" else TRY_IT)
    return Judgement(_VERDICTS[limit.verdict], aclnn_op, limit.reason, fix, _ORIGINS[limit.source])


def _on_host(chip: Chip, call: AtenCall) -> Judgement | None:
    if call is ON_HOST:
        reason = "the code moved its tensors there with `.cpu()`"
        return Judgement("host", None, reason, "", NO_SOURCE)
    corrected = f"{call.name}.{call.overload}" in chip.routes
    extracted = registration(call).kind in ("host", "unregistered") and not corrected
    if not (extracted or call.name in chip.host):
        return None
    reason = "torch_npu has no kernel for it here, and copies the tensors to the CPU and back"
    fix = _HOST_FIXES.get(call.name, "Write it with other ops, or accept the transfers.")
    return Judgement("host", None, reason, fix, SOURCE_CODE)


_HOST_FIXES = {
    "_transformer_encoder_layer_fwd": "Call `torch.backends.mha.set_fastpath_enabled(False)`.",
    "_fused_adam": "Make the optimiser with fused=False, or use AdamW.",
    "_fused_adagrad": "Make the optimiser with fused=False.",
    "_fused_adamw": "Pass `lr` as a number, or make the optimiser with fused=False.",
}


def _route(chip: Chip, call: AtenCall) -> Route:
    kind = registration(call).kind
    if call.name in BRANCHES:
        yield from BRANCHES[call.name](chip, call)
    elif call.name.startswith("_foreach_"):
        yield from lists.foreach(chip, call)
    elif call.name == "_fused_adamw" and call.in_place:
        yield from lists.fused_adamw(chip, call)
    elif rows := chip.binary.get(f"{call.name}.{call.overload}", chip.binary.get(call.name)):
        yield from binary(chip, call, *rows)
    elif steps := written_steps(chip, call) or extracted_steps(chip, call):
        yield from filled(steps, call)
    elif kind == "legacy":
        yield by_graph_operator(chip, call)
    elif kind == "aclnn" and call.name not in OUTLINES:
        yield _NOT_RECORDED
    else:
        calls = inner_calls(call)
        yield from [_NOT_RECORDED] if calls is None else calls
