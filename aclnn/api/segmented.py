"""Preparing a long recording in segments, of which each distinct one is planned once."""

from __future__ import annotations

import functools
from collections.abc import Collection, Hashable, Sequence
from typing import Any, NamedTuple

from aclnn.api.call_tensors import CallTensors, Invocation
from aclnn.api.cuts import Cuts, PieceKey
from aclnn.api.forms import Recording
from aclnn.api.notes import Note
from aclnn.api.parameters import Marker, PackedLayout, blanked, decode
from aclnn.api.preparation import (
    Output,
    check_output,
    check_weights,
    delivered,
    input_for,
    show_numbers,
)
from aclnn.api.replay import replay, results_tree
from aclnn.dtypes import Number
from aclnn.errors import AclnnError
from aclnn.l0ops.graph import Leaf, Value
from aclnn.l0ops.movement import contiguous, view_copy
from aclnn.l0ops.quantized import asks_for_codes
from aclnn.l0ops.updates import PRIVATE
from aclnn.l0ops.variables import Uses, Variable, changed_scalars
from aclnn.layout import Layout, checked_layout
from aclnn.planner.linked_description import slot_label
from aclnn.planner.linking import LinkedPlan, Linker
from aclnn.planner.request import Overlap, Request
from aclnn.planner.segments import Segment
from aclnn.runtime.devices import backend_for
from aclnn.runtime.prepared import Prepared, Slot

Token = Layout | PackedLayout


class _Indivisible(Exception):
    """The call can only be planned whole."""


def prepare_in_segments(
    recording: Recording,
    invocation: Invocation,
    overlaps: Collection[Overlap],
    misaligned: Collection[int],
    uses: Sequence[Uses],
) -> Prepared | None:
    """As `prepare`, or None if that must do it. Only that can refuse a call in the user's terms."""
    cuts = Cuts.of(recording)
    if cuts is None or invocation[1].primitives:  # Arm's profiles rewrite the whole graph
        return None
    try:
        return _prepare(cuts, recording, invocation, overlaps, misaligned, uses)
    except (AclnnError, _Indivisible):
        return None


def _prepare(
    cuts: Cuts,
    recording: Recording,
    invocation: Invocation,
    overlaps: Collection[Overlap],
    misaligned: Collection[int],
    uses: Sequence[Uses],
) -> Prepared:
    tensors, (*_, closure) = CallTensors(invocation), invocation[3]
    updated = sorted(each for each in cuts.written if each < tensors.input_count)
    captures = tensors.input_count != recording.argument_tensors
    if captures or tensors.quantizations or not tensors.packed.keys().isdisjoint(updated):
        raise _Indivisible
    tree, results = _deliver(cuts, recording, tensors, updated, invocation[4][0])
    tensors.check_written(updated)
    slots = list(results)
    planner = _Planner(recording.name, invocation, tensors.device)
    pieces = cuts.pieces(list(results.values()), invocation[2], planner.target)
    if pieces is None:
        raise _Indivisible

    numbers: list[Number] = []
    blanked(closure, numbers)
    uses = uses[len(uses) - len(numbers) :]
    linker = Linker(tensors.names)
    # For each of the recording's tensors that is in memory, its buffer and its layout.
    tokens: list[Token] = [tensors.packed.get(*each) for each in enumerate(tensors.layouts)]
    stored = {slot: (slot, tokens[slot]) for slot in range(tensors.input_count)}
    overwritten: set[int] = set()
    for index, piece in enumerate(pieces):
        outputs = [(slots[place], tokens[slots[place]]) for place in piece.results]
        given = [stored[each] for each in piece.inputs] + outputs
        buffers = [buffer for buffer, _ in given]
        if not overwritten.isdisjoint(buffers):
            raise _Indivisible  # an earlier segment has written an output over this input
        own = dict(zip(buffers, range(len(buffers))))
        met = [each for each in overlaps if each.output in own]
        overwritten.update(each.input for each in met)
        call = _Call(
            piece.key,
            tuple([token for _, token in given]),
            tuple([Overlap(own[old], own[new], same) for old, new, same in met if old in own]),
            tuple([own[each] for each in buffers if each in misaligned]),
        )
        values = [numbers[each] for each in piece.numbers]
        planned, bits = planner.find(call, values)
        identities = _share_uses(planned.uses, [uses[n] for n in piece.numbers if uses], index)
        in_full = functools.partial(planner.in_full, call, values)
        kept = linker.add(planned.segment, buffers, identities, bits, in_full, piece.calls)
        stored.update(zip(piece.kept, zip(kept, planned.layouts)))
    plan = LinkedPlan(linker, planner.target)
    return tensors.prepared(plan, lambda: tensors.public(plan.record(), updated), tree, updated)


def _deliver(
    cuts: Cuts, recording: Recording, tensors: CallTensors, updated: Collection[int], out: Hashable
) -> tuple[Any, dict[int, int]]:
    """What the one-call form returns, and for each output's slot, the tensor that it gets."""
    results: dict[int, int] = {}
    given = iter(range(tensors.input_count, len(tensors.names)))

    def deliver(result: int, output: Any, name: str) -> Slot:
        if result in updated and (output is None or output is Marker.INFER):
            return Slot(result)
        layout = cuts.value_of(result) or tensors.unpacked(result)
        if output is not Marker.INFER:
            slot = Slot(check_output(name, output, layout))
        elif cuts.is_row_major(result, len(layout.shape)):
            dense = checked_layout(name, layout.shape, None, layout.dtype, tensors.device)
            slot = tensors.add(name, dense)
        else:
            raise _Indivisible
        results[slot] = result
        return slot

    outputs = decode(out, "out", lambda name, at: Output(name, at.shape, at.dtype, next(given)))
    return delivered(results_tree(recording.results, int), outputs, "out", deliver), results


def _share_uses(own: Sequence[Uses], outer: Sequence[Uses], index: int) -> dict[int, int]:
    """Note what one use of a segment makes of the call's numbers, and name its scalars."""
    identities = {}
    for theirs, ours in zip(own, outer):
        ours.tied |= theirs.tied
        ours.guards += theirs.guards
        for serial, dtype, derive in theirs.scalars:
            identities[serial] = serial + (index + 1 << 64)  # past any serial
            ours.scalars.append((identities[serial], dtype, derive))
    return identities


class _Call(NamedTuple):
    """All that a segment's plan depends on, but its numbers."""

    piece: PieceKey
    tokens: tuple[Token, ...]
    overlaps: tuple[Overlap, ...]
    misaligned: tuple[int, ...]


class _Planned(NamedTuple):
    segment: Segment
    uses: Sequence[Uses]
    layouts: Sequence[Layout]  # of the values that it keeps


class _Planner:
    """The segments of one plan."""

    def __init__(self, name: str, invocation: Invocation, device: str) -> None:
        self._name, self._device = name, device
        _, self._profile, self._fuse, *_ = invocation
        self.target = backend_for(device).target(device)
        self._planned: dict[_Call, list[_Planned]] = {}

    def find(self, call: _Call, numbers: Sequence[Number]) -> tuple[_Planned, dict[int, int]]:
        """With the bits of each scalar that differs from the one that it was planned with."""
        known = self._planned.setdefault(call, [])
        for planned in known:
            if (bits := changed_scalars(planned.uses, numbers)) is not None:
                return planned, bits
        known.append(self._plan(call, numbers))
        return known[-1], {}

    def in_full(self, call: _Call, numbers: Sequence[Number]) -> Segment:
        for planned in self._planned[call]:
            if repr([each.number for each in planned.uses]) == repr(numbers):
                return planned.segment
        return self._plan(call, numbers).segment

    def _plan(self, call: _Call, numbers: Sequence[Number]) -> _Planned:
        tape, outputs, crossing = call.piece
        count, uses = len(call.tokens) - len(outputs), list(map(Uses, numbers))
        inputs: list[Value] = []
        given = [input_for(slot_label(n), call.tokens[n], inputs) for n in range(count)]
        notes: list[Note] = []
        tensors = replay(tape, given, list(map(Variable, uses)), self._profile, notes)
        results = [view_copy(tensors.read(each)) for each in outputs]
        for slot, result in enumerate(results, count):
            result.label = slot_label(slot)
        kept = [_storable(tensors.latest(each)) for each in crossing]
        updates = [each for each in tensors.updated.values() if each not in inputs]
        roots = [*results, *kept, *updates]
        if asks_for_codes(roots) or not all(each.size for each in kept):
            raise _Indivisible
        check_weights(roots)
        show_numbers(roots)
        request = Request(
            operator=self._name,
            platform=self._profile.name,
            device=self._device,
            fuse=self._fuse,
            notes=tuple(map(str, notes)),
            inputs=inputs,
            results=results,
            layouts=[each if isinstance(each, Layout) else each.as_weight for each in call.tokens],
            overlaps=call.overlaps,
            misaligned=call.misaligned,
            updates=updates,
            kept=kept,
        )
        segment = Segment(request, self.target)
        layouts = [
            checked_layout("workspace", value.shape, buffer.strides, value.dtype, self._device)
            for value, buffer in zip(kept, segment.kept)
        ]
        return _Planned(segment, uses, layouts)


def _storable(value: Value) -> Value:
    """A number is no step's result, and a first version is stored only to be written."""
    op = value.node.op
    return contiguous(value) if isinstance(op, Leaf) or op is PRIVATE else value
