"""Fitting a call's graph to its quantised tensors, and to a profile's primitives."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from attrs import evolve

from aclnn.api.notes import Note, NoteKind
from aclnn.errors import AclnnError, Refusal, invalid
from aclnn.l0ops.graph import INPUT, Node, Value, postorder, steps_of
from aclnn.l0ops.movement import view_copy
from aclnn.l0ops.quantized import asks_for_codes, requantize
from aclnn.platform.profile import Profile
from aclnn.runtime.plan import Plan
from aclnn.runtime.prepared import Slot, Slots, WrappedSlot
from aclnn.tosa.codes import codes_of, is_quantized
from aclnn.tosa.integers import NEEDS_CALIBRATION
from aclnn.tosa.partition import PASS_THROUGH, partition
from aclnn.tosa.quantization import Quantization
from aclnn.tosa.quantizing import in_integers
from aclnn.trees import BRANCHES, items_of, like

# These fail because another step does, so they are blamed last.
_BYSTANDERS = {"Quantize": 1, **dict.fromkeys((*PASS_THROUGH, "Dequantize"), 2)}


class Fitted(NamedTuple):
    results: dict[int, Value]  # by slot
    quantizations: dict[int, Quantization]  # of the results that are codes
    left: dict[Node, str]  # the steps that stay on the host, or in floats, and why

    def wrapped(self, tree: Slots, wrap: Callable[[Slot, Quantization], WrappedSlot]) -> Slots:
        """The slots of what the one-call form returns, with codes inside a `Quantized`."""
        if isinstance(tree, BRANCHES):
            return like(tree, (self.wrapped(each, wrap) for each in items_of(tree)))
        return wrap(tree, self.quantizations[tree]) if tree in self.quantizations else tree

    def described(self, plan: Plan, profile: Profile) -> Plan:
        steps = steps_of(result for result in self.results.values() if result.size)
        reasons = {index: self.left[step] for index, step in enumerate(steps) if step in self.left}
        where = "stays on the host" if profile.primitives else "works in float32"
        notes = [f"{steps[n].op.name}#{n} {where}: {reason}" for n, reason in reasons.items()]
        if not profile.primitives:
            return evolve(plan, notes=(*plan.notes, *notes))
        if any(step.op.name == "Pow" and step not in self.left for step in steps):
            notes.append("TOSA leaves Pow undefined for a negative base, and for 0 to a power <= 0")
        return evolve(plan, notes=(*plan.notes, *notes), host_steps=MappingProxyType(reasons))


def fit(
    results: Mapping[int, Value],
    given: Mapping[int, Quantization | None],
    profile: Profile,
    notes: list[Note],
) -> Fitted:
    """`given` has the outputs that the caller passed, with None for one that is not Quantized."""
    if not profile.quantized and asks_for_codes(results.values()):
        raise invalid(
            "platform", "must have quantised tensors for a calibrated operator", profile.name
        )
    values = {slot: result.node.inputs[0] for slot, result in results.items()}
    for slot, wanted in given.items():
        if wanted is not None and slot in values:
            values[slot] = requantize(values[slot], **wanted._asdict())
    plain = (slot for slot in values if slot in given and given[slot] is None)
    floats = {slot for slot in plain if values[slot].dtype.is_float}
    caveats: list[str] = []
    converted, left = in_integers(list(values.values()), [values[slot] for slot in floats], caveats)
    notes += (Note(NoteKind.CAVEAT, each) for each in caveats)

    copies, quantizations = [], {}
    for slot, value in zip(values, converted):
        if is_quantized(value) and slot not in floats:
            value, quantizations[slot], _ = codes_of(value)
        copies.append(view_copy(value))
        copies[-1].label = results[slot].label
    if profile.primitives:
        copies, left = partition(copies, profile, left)
        refused = [step for step in steps_of(copies) if step in left]
        if refused and not profile.partitions:
            raise _refusal(refused, left, profile)
    return Fitted(dict(zip(values, copies)), quantizations, left)


def _refusal(steps: Sequence[Node], reasons: Mapping[Node, str], profile: Profile) -> AclnnError:
    """Blames the first step that computes something, and the first input under it."""
    step = min(steps, key=lambda step: _BYSTANDERS.get(step.op.name, 0))
    under = postorder(step.outputs, lambda value: value.node.inputs)
    inputs = [value for value in under if value.node.op is INPUT]
    culprit = next((value for value in inputs if value.dtype.is_float), (inputs or under)[0])
    advice = f'With platform="{profile.name}+host", such steps stay on the host'
    if profile.quantized and culprit.dtype.is_float:
        advice = f"aclnn.quantize and aclnn.calibrate make tensors and operators that fit. {advice}"
    return invalid(
        culprit.label or "out",
        f"needs the step {step.op.name}, which cannot be taken because {reasons[step]}",
        culprit,
        Refusal.NOT_CALIBRATED if reasons[step] == NEEDS_CALIBRATION else Refusal.OTHER,
        advice,
    )
