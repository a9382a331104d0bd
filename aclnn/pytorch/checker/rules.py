"""Whether a chip accepts one ACLNN call: by our phase 1 where we have the operator, and by data."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterator, Sequence
from typing import Any

from aclnn.api.definition import REGISTRY, BuiltIn
from aclnn.api.notes import Note, NoteKind
from aclnn.api.parameters import KINDS, Marker, decode
from aclnn.api.preparation import Output
from aclnn.dtypes import BY_NAME
from aclnn.errors import AclnnError, Refusal, invalid
from aclnn.l0ops.graph import placeholder
from aclnn.platform.ascend.torch_npu import Chip, Row
from aclnn.pytorch.checker.calls import (
    MANUAL,
    NO_SOURCE,
    SOURCE_CODE,
    SUPPORT_LIST,
    AclnnCall,
    DTypeArgument,
    Judgement,
    Spec,
    Verdict,
    leaves,
    specs,
)

TRY_IT = "Try this call alone on the chip before relying on it."
_NO_BFLOAT16 = "Convert the weights and inputs to float16 on the host, before they reach the chip."
_FIXES = {
    Refusal.DTYPE: "Convert the tensor to a dtype that the operator takes, and the result back.",
    Refusal.RANK: (
        "Merge neighbouring axes with `view` first, or permute in two steps of fewer axes."
    ),
    Refusal.CUBE_MATH_TYPE: "Convert the operands to float16.",
}
_ANY_FIX = "Change the argument to meet the rule, or run this step on the host, after `.cpu()`."
_NARROWINGS = {
    NoteKind.HF32_OPERANDS: "Compare with the CPU at the tolerance that TF32 would need.",
    NoteKind.FLOAT16_OPERANDS: (
        "Keep these operands below 65504, and compare with the CPU at float16's tolerance."
    ),
}
# Phase 1 does not know these dtypes, which obey the shape rules of the ones beside them.
_STAND_INS = {
    **{"complex32": "float16", "complex64": "float32", "complex128": "float64"},
    **{"uint16": "int16", "uint32": "int32", "uint64": "int64"},
}

_Remark = tuple[Verdict, str, str, str]  # with the reason, the fix and the origin


def judge(chip: Chip, call: AclnnCall) -> list[Judgement]:
    """A refusal or an unknown alone, else every reservation, else one "ok"."""
    row = chip.rows[call.row]
    twin = "Inplace" if call.in_place and not row.name.startswith("Inplace") else ""
    name = f"aclnn{twin}{row.name}"
    dtypes = _dtypes(call.arguments)
    remarks = list(_by_phase_one(chip, row, call) if row.operator else _by_data(chip, row, call))
    if call.row in chip.legacy and not _lacking(chip, dtypes):
        remarks = _as_legacy(name, remarks)
    final = [each for each in remarks if each[0] in ("refused", "unknown")]
    remarks = final[:1] or [*remarks, *_conflicts(chip, row, dtypes)]
    if not remarks:
        origin = _profile_origin(row) if row.operator else MANUAL
        origin = origin if row.operator or row.dtypes else SUPPORT_LIST
        remarks = [("ok", f"accepts {', '.join(dtypes)}", "", origin)]
    return [Judgement(each[0], name, *each[1:]) for each in dict.fromkeys(remarks)]


def _dtypes(arguments: Sequence[Any]) -> list[str]:
    typed = (each for each in leaves(arguments) if isinstance(each, Spec | DTypeArgument))
    return list(dict.fromkeys(each.dtype if isinstance(each, Spec) else each for each in typed))


def _lacking(chip: Chip, dtypes: Sequence[str]) -> list[str]:
    return [each for each in dtypes if each in chip.profile.refused_dtypes]


def _profile_origin(row: Row) -> str:
    return f"CANN 9.1's checks, as phase 1 of aclnn.{row.operator} has them"


def _as_legacy(name: str, remarks: list[_Remark]) -> list[_Remark]:
    """torch_npu does not call the ACLNN operator here, so its refusal proves nothing."""
    refusals = [reason for verdict, reason, _, _ in remarks if verdict == "refused"]
    opinion = f"would refuse it: {refusals[0]}" if refusals else "would accept it"
    reason = (
        "on this chip torch_npu by default runs an older graph operator, whose rules are not "
        f"recorded here. {name} {opinion}"
    )
    kept = [each for each in remarks if each[0] in ("differs", "unknown")]
    return [("doubtful", reason, TRY_IT, SOURCE_CODE), *kept]


def _conflicts(chip: Chip, row: Row, dtypes: Sequence[str]) -> Iterator[_Remark]:
    if row.excluded:
        yield _excluded()
    if not chip.support_list:
        if not (row.dtypes or row.operator):
            reason = "torch_npu calls it here, but no list that was read covers it on this chip"
            yield "doubtful", reason, TRY_IT, SOURCE_CODE
        return
    if row.doubt:
        yield "doubtful", row.doubt, TRY_IT, SUPPORT_LIST
    if row.unsupported:
        reason = "torch_npu calls it here, but its support list marks this chip as unsupported"
        yield "doubtful", reason, TRY_IT, SUPPORT_LIST
    # The list speaks of the first operand only.
    elif row.tested and dtypes[0] not in row.tested:
        documented = row.operator or dtypes[0] in row.dtypes
        if documented or not row.dtypes:
            reason = f"torch_npu's support list omits {dtypes[0]}"
            reason += ", though CANN takes it" if documented else ", and no other list was read"
            yield "doubtful", reason, f"{TRY_IT} Listed: {', '.join(row.tested)}.", SUPPORT_LIST


def _excluded() -> _Remark:
    reason = (
        "the operator's product table leaves this chip out. The call may pass all the same, go "
        "to an older graph operator, or fail"
    )
    return "doubtful", reason, TRY_IT, MANUAL


def _by_data(chip: Chip, row: Row, call: AclnnCall) -> Iterator[_Remark]:
    dtypes = _dtypes(call.arguments)
    if row.lacking:
        yield "refused", "this chip lacks the operator", _ANY_FIX, MANUAL
    for dtype in _lacking(chip, dtypes):
        yield "refused", f"this chip has no {dtype}", _fix_for(Refusal.DTYPE, [dtype]), MANUAL
    accepted = [each for each in row.dtypes if not _lacking(chip, [each])]
    for dtype in dtypes:
        if dtype not in BY_NAME and not dtype.startswith(("uint", "complex")):
            yield _unknown_dtype(dtype)
        elif row.dtypes and dtype not in row.dtypes:
            if dtype in row.tested:
                yield _only_tested(dtype)
            else:
                reason = f"tensors must have one of the dtypes {', '.join(accepted)}; got {dtype}"
                yield "refused", reason, _fix_for(Refusal.DTYPE), MANUAL
    indices = specs(call.keywords.get("index"))
    for index in (each for each in indices if each.dtype not in row.index):
        reason = f"the index or mask must be {' or '.join(row.index)}; got {index.dtype}"
        yield "refused", reason, f"Convert it to {row.index[-1]}.", MANUAL
    lowest, highest = row.min_rank, row.max_rank
    ranks = [each.rank for each in specs(call.arguments)]
    if (rank := max(ranks + [each.rank for each in indices])) > highest:
        reason = f"tensors must have rank at most {highest}; got rank {rank}"
        yield "refused", reason, _fix_for(Refusal.RANK), MANUAL
    elif ranks[0] < lowest:
        reason = f"the manual asks for rank {lowest} or more, and PyTorch passes rank {ranks[0]}"
        yield "doubtful", reason, "Add an axis with `unsqueeze`.", MANUAL
    dilation = call.keywords.get("dilation")
    if row.max_dilation and any(each > row.max_dilation for each in leaves(dilation or ())):
        reason = f"`dilation` must be {'at most ' * (row.max_dilation > 1)}{row.max_dilation}"
        reason += f"; got {dilation}"
        yield "refused", reason, "Pool strided slices of the map instead.", MANUAL


def _only_tested(dtype: str) -> _Remark:
    reason = f"CANN's manual omits {dtype}, though torch_npu's support list has it"
    return "doubtful", reason, TRY_IT, MANUAL


def _unknown_dtype(dtype: str) -> _Remark:
    return "unknown", f"whether it takes {dtype} is not recorded", TRY_IT, NO_SOURCE


def _by_phase_one(chip: Chip, row: Row, call: AclnnCall) -> Iterator[_Remark]:
    origin = _profile_origin(row)
    for dtype in _dtypes(call.arguments):
        in_dispute = row.dtypes and dtype in row.tested and dtype not in row.dtypes
        if in_dispute and chip.support_list and not _lacking(chip, _dtypes(call.arguments)):
            yield _only_tested(dtype)
            return
        if dtype in ("complex64", "complex128") and dtype not in row.dtypes:
            fix = "Work on the real and imaginary parts, from `torch.view_as_real`."
            yield "refused", f"the operator does not take {dtype}", fix, MANUAL
            return
        if dtype not in BY_NAME and dtype not in row.dtypes:
            yield _unknown_dtype(dtype)
            return
    operator = REGISTRY[row.operator]
    try:
        arguments = _bound(operator, call.arguments)
    except AclnnError as error:
        reason = f"this form of the call is not recorded: {error.detail}"
        yield "unknown", reason, TRY_IT, NO_SOURCE
        return
    notes: list[Note] = []
    try:
        # The checks and the steps, without the planner, which takes most of phase 1's time.
        operator._build(chip.profile, arguments, notes)
    except AclnnError as error:
        fix = _fix_for(error.kind, _lacking(chip, _dtypes(call.arguments)))
        yield "refused", error.reason, fix, origin
        return
    for note in notes:
        if note.kind is NoteKind.EXCLUDED:
            yield _excluded()
        elif note.kind in _NARROWINGS:
            yield "differs", note.text, _NARROWINGS[note.kind], origin
        elif note.kind is not NoteKind.REMARK:
            yield "doubtful", note.text, TRY_IT, origin


def _fix_for(kind: Refusal, lacking: Sequence[str] = ()) -> str:
    return _NO_BFLOAT16 if "bfloat16" in lacking else _FIXES.get(kind, _ANY_FIX)


@functools.cache
def _parameters(operator: BuiltIn) -> list[inspect.Parameter]:
    return list(inspect.signature(operator._definition).parameters.values())[1:]


def _bound(operator: BuiltIn, values: Sequence[Any]) -> dict[str, Any]:
    """The arguments of `_build`. None takes the default, and outputs are left to the operator."""
    remaining, readers = list(values), dict(operator._inputs)
    bound: dict[str, Any] = {}
    for position, parameter in enumerate(_parameters(operator)):
        name, kind = parameter.name, KINDS[parameter.annotation]
        if kind.is_output and position > 0:
            bound[name] = Marker.INFER
            continue
        value: Any = remaining.pop(0) if remaining else None
        if value is None and parameter.default is not parameter.empty:
            value = parameter.default
        if kind.is_output:
            bound[name] = Output(name, value.shape, _real(value.dtype))
        elif isinstance(value, Spec) and kind.public_type.startswith("Tensor"):
            bound[name] = placeholder(name, value.shape, _real(value.dtype))
        elif parameter.annotation == "list[Tensor]":
            bound[name] = [placeholder(name, each.shape, _real(each.dtype)) for each in value]
        elif isinstance(value, Spec):
            raise invalid(name, "is a number in the recorded form", "a tensor")
        else:
            if isinstance(value, DTypeArgument):
                value = str(_real(value))
            elif isinstance(value, complex):
                value = abs(value)
            bound[name] = decode(readers[name](value, name, []), name, lambda *_: None)
    return bound


def _real(dtype: str) -> Any:
    return BY_NAME[_STAND_INS.get(dtype, dtype)]
