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
from aclnn.platform.ascend.facts import dtypes_in
from aclnn.platform.ascend.torch_npu import Chip, Row
from aclnn.pytorch.checker.calls import (
    MANUAL,
    NO_SOURCE,
    PAGE,
    SOURCE_CODE,
    SUPPORT_LIST,
    AclnnCall,
    AtenCall,
    DTypeArgument,
    Judgement,
    Spec,
    Verdict,
    leaves,
    specs,
)

TRY_IT = "Try this call alone on the chip before relying on it."
LEGACY = (
    "on this chip torch_npu by default uses older graph operators and internal formats, whose "
    "rules are not recorded"
)
_FIXES = {
    Refusal.DTYPE: "Convert the tensor to a dtype that the operator takes, and the result back.",
    Refusal.RANK: (
        "Merge neighbouring axes with `view` first, or permute in two steps of fewer axes."
    ),
    Refusal.CUBE_MATH_TYPE: "Convert the operands to float16.",
}
ANY_FIX = "Change the argument to meet the rule, or run this step on the host, after `.cpu()`."
# By how a dtype's name starts.
_DTYPE_FIXES = {
    "bfloat16": "Convert the tensor to float32 or float16, and the result back.",
    "float64": "Stay in float32, or do the float64 work on the host, after `.cpu()`.",
    "complex": "Work on the real and imaginary parts, from `torch.view_as_real`.",
    "float8": "Convert the tensor to a 16-bit float first.",
    **dict.fromkeys(("uint16", "uint32", "uint64"), "Use a signed integer dtype."),
}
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
    **dict.fromkeys(("float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu"), "float16"),
}

_Remark = tuple[Verdict, str, str, str]  # with the reason, the fix and the origin


def judge(chip: Chip, call: AclnnCall) -> list[Judgement]:
    """A refusal or an unknown alone, else every reservation, else one "ok"."""
    row = chip.rows[call.row]
    twin = "Inplace" if call.in_place and not row.name.startswith("Inplace") else ""
    name = f"aclnn{twin}{row.name}"
    dtypes = _dtypes(call.arguments)
    by = _by_phase_one if row.operator else _by_page if row.parameters else _by_row
    remarks = list(by(chip, row, call))
    # No graph operator gives a chip a dtype that it lacks.
    is_final = _lacking(chip, dtypes) and any(each[0] == "refused" for each in remarks)
    is_legacy = call.row in chip.legacy and not is_final
    if is_legacy:
        remarks = _as_legacy(remarks)
    final = [each for each in remarks if each[0] in ("refused", "unknown")]
    remarks = final[:1] or [*remarks, *(() if is_legacy else _conflicts(chip, row, call))]
    if not remarks:
        origin = PAGE if row.parameters else MANUAL if row.dtypes else SUPPORT_LIST
        origin = _profile_origin(row) if row.operator else origin
        remarks = [("ok", f"accepts {', '.join(dtypes)}", "", origin)]
    return [Judgement(each[0], name, *each[1:]) for each in dict.fromkeys(remarks)]


def not_recorded(reason: str) -> Judgement:
    return Judgement("unknown", None, reason, TRY_IT, NO_SOURCE)


def without_rules(chip: Chip, call: AtenCall, doubt: Judgement) -> Judgement:
    """For a kernel whose rules are not recorded. A dtype that the chip lacks is still refused."""
    for dtype in _lacking(chip, _dtypes(tuple(call.arguments.values()))):
        verdict, *rest = _absent(dtype)
        return Judgement(verdict, None, *rest)
    return doubt


def by_graph_operator(chip: Chip, call: AtenCall) -> Judgement:
    if not chip.has_legacy:
        reason = "torch_npu sends this call to an older graph operator, and this chip has none"
        return Judgement("refused", None, reason, ANY_FIX, SOURCE_CODE)
    reason = "torch_npu sends this call to an older graph operator, whose rules are not recorded"
    usual = set(_dtypes(tuple(call.arguments.values()))) <= set(dtypes_in("H i64"))
    doubt = Judgement("doubtful" if usual else "unknown", None, reason, TRY_IT, SOURCE_CODE)
    return without_rules(chip, call, doubt)


def _dtypes(arguments: Sequence[Any]) -> list[str]:
    typed = (each for each in leaves(arguments) if isinstance(each, Spec | DTypeArgument))
    return list(dict.fromkeys(each.dtype if isinstance(each, Spec) else each for each in typed))


def _lacking(chip: Chip, dtypes: Sequence[str]) -> list[str]:
    absent = chip.profile.refused_dtypes
    return [
        each
        for each in dtypes
        if each in absent or (each.startswith("float8") and not chip.has_float8)
    ]


def _profile_origin(row: Row) -> str:
    return f"CANN 9.1's checks, as phase 1 of aclnn.{row.operator} has them"


def _as_legacy(remarks: list[_Remark]) -> list[_Remark]:
    """torch_npu does not call the ACLNN operator here, so its refusal proves nothing."""
    refusals = [reason for verdict, reason, _, _ in remarks if verdict == "refused"]
    opinion = f". The ACLNN operator would refuse this call: {refusals[0]}" if refusals else ""
    kept = [each for each in remarks if each[0] in ("differs", "unknown")]
    return [("doubtful", LEGACY + opinion, TRY_IT, SOURCE_CODE), *kept]


def _conflicts(chip: Chip, row: Row, call: AclnnCall) -> Iterator[_Remark]:
    if row.excluded or (row.excluded_in_place and call.in_place):
        yield _excluded()
    if row.unsupported and chip.support_list:
        reason = "torch_npu calls it here, but its support list marks this chip as unsupported"
        yield "doubtful", reason, TRY_IT, SUPPORT_LIST
    if row.operator or row.dtypes or row.parameters:
        return
    # Only the support list speaks of this operator, and only of its first operand.
    if not (chip.support_list and _dtypes(call.arguments)[0] in row.tested):
        reason = "torch_npu calls it here, but no list that was read covers it on this chip"
        yield "doubtful", reason, TRY_IT, SOURCE_CODE


def _excluded() -> _Remark:
    reason = (
        "the operator's product table leaves this chip out. The call may pass all the same, go "
        "to an older graph operator, or fail"
    )
    return "doubtful", reason, TRY_IT, MANUAL


def _by_page(chip: Chip, row: Row, call: AclnnCall) -> Iterator[_Remark]:
    yield from map(_absent, _lacking(chip, _dtypes(call.arguments)))
    for parameter, value in zip(row.parameters, call.arguments):
        for tensor in dict.fromkeys(specs(value)):
            if parameter.dtypes:
                yield from _by_list(chip, row, tensor.dtype, parameter.dtypes, PAGE)
            yield from _by_rank(tensor.rank, parameter.min_rank, parameter.max_rank, PAGE)
    if row.unread:
        yield _unread()


def _by_row(chip: Chip, row: Row, call: AclnnCall) -> Iterator[_Remark]:
    dtypes = _dtypes(call.arguments)
    if row.lacking:
        yield _no_operator(MANUAL)
    yield from map(_absent, _lacking(chip, dtypes))
    for dtype in dtypes if row.dtypes else ():
        yield from _by_list(chip, row, dtype, row.dtypes, MANUAL)
    indices = specs(call.keywords.get("index"))
    for index in (each for each in indices if each.dtype not in row.index):
        reason = f"the index or mask must be {' or '.join(row.index)}; got {index.dtype}"
        yield "refused", reason, f"Convert it to {row.index[-1]}.", MANUAL
    for place, tensor in enumerate(specs(call.arguments) + indices):
        yield from _by_rank(tensor.rank, 0 if place else row.min_rank, row.max_rank, MANUAL)
    dilation = call.keywords.get("dilation")
    if row.max_dilation and any(each > row.max_dilation for each in leaves(dilation or ())):
        reason = f"`dilation` must be {'at most ' * (row.max_dilation > 1)}{row.max_dilation}"
        yield "refused", reason, "Pool strided slices of the map instead.", MANUAL


def _by_list(
    chip: Chip, row: Row, dtype: str, listed: Sequence[str], origin: str
) -> Iterator[_Remark]:
    if dtype in listed:
        return
    if dtype not in BY_NAME and not dtype.startswith(tuple(_DTYPE_FIXES)):
        yield "unknown", f"whether the chip takes {dtype} is not recorded", TRY_IT, NO_SOURCE
    elif dtype in row.tested and chip.support_list:
        reason = f"CANN's manual omits {dtype}, though torch_npu's support list has it"
        yield "doubtful", reason, TRY_IT, origin
    elif row.unread and row.parameters:
        yield "unknown", f"whether the operator takes {dtype} is not recorded", TRY_IT, origin
    else:
        yield _not_taken(dtype, [each for each in listed if not _lacking(chip, [each])], origin)


def _by_rank(rank: int, lowest: int, highest: int, origin: str) -> Iterator[_Remark]:
    if rank > highest:
        yield "refused", f"tensors must have rank at most {highest}", _FIXES[Refusal.RANK], origin
    elif rank < lowest:
        reason = f"the manual asks for rank {lowest} or more, and PyTorch passes a lower one"
        yield "doubtful", reason, "Add an axis with `unsqueeze`.", origin


def _no_operator(origin: str) -> _Remark:
    fix = "Write it with other ops. For an optimiser, pass fused=False."
    return "refused", "this chip lacks the operator", fix, origin


def _absent(dtype: str) -> _Remark:
    fix = "Convert the weights and inputs to float16 on the host, before they reach the chip."
    return "refused", f"this chip has no {dtype}", fix, MANUAL


def _not_taken(dtype: str, accepted: Sequence[str], origin: str) -> _Remark:
    fixes = (fix for start, fix in _DTYPE_FIXES.items() if dtype.startswith(start))
    usual = ", ".join(each for each in accepted if each in BY_NAME) or ", ".join(accepted)
    fix = next(fixes, f"Convert the tensor to one of {usual}, and the result back.")
    return "refused", f"the operator does not take {dtype}", fix, origin


def _unread() -> _Remark:
    reason = "the manual has a further rule on dtypes for this chip, which is not recorded"
    return "doubtful", reason, TRY_IT, PAGE


def _by_phase_one(chip: Chip, row: Row, call: AclnnCall) -> Iterator[_Remark]:
    origin, dtypes = _profile_origin(row), _dtypes(call.arguments)
    lacking = _lacking(chip, dtypes)
    for dtype in dtypes:
        is_foreign = dtype not in BY_NAME
        in_dispute = row.dtypes and dtype in row.tested and chip.support_list and not lacking
        if is_foreign and dtype in lacking:
            yield _absent(dtype)
            return
        if (is_foreign or in_dispute) and dtype not in row.dtypes:
            yield from _by_list(chip, row, dtype, row.dtypes, MANUAL)
            return
        if row.unread and dtype.startswith("float8"):
            yield _unread()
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
        yield _refusal(chip, row, error, lacking)
        return
    for note in notes:
        if note.kind is NoteKind.EXCLUDED:
            if row.excluded is None:
                yield _excluded()
        elif note.kind in _NARROWINGS:
            yield "differs", note.text, _NARROWINGS[note.kind], origin
        elif note.kind is not NoteKind.REMARK:
            yield "doubtful", note.text, TRY_IT, origin


def _refusal(chip: Chip, row: Row, error: AclnnError, lacking: Sequence[str]) -> _Remark:
    """Without what was received, which a finding shows too, so that one cause has one text."""
    origin, accepted = _profile_origin(row), chip.profile.accepted_dtypes(row.operator)
    rule, _, received = error.reason.partition("; got ")
    if not chip.profile.rule(row.operator, "available"):
        return _no_operator(origin)
    if error.kind is Refusal.CUBE_MATH_TYPE and "float32 operands" in rule:
        rule = "this chip's matrix unit takes no float32 in the mode that torch_npu asks for"
    if lacking and (error.kind is Refusal.DTYPE or received in lacking):
        return _absent(lacking[0])
    if error.kind is Refusal.DTYPE and received in BY_NAME and received not in accepted:
        return _not_taken(received, accepted, origin)
    return "refused", rule, _FIXES.get(error.kind, ANY_FIX), origin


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
        if value is None and parameter.annotation == "Counter":
            value = 0  # a seed, which torch_npu takes from its generator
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
