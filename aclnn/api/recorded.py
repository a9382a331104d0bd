"""What one run of a composed function did, as an operator that means the same for ever."""

from __future__ import annotations

import weakref
from collections.abc import Collection, Sequence
from typing import Any

from aclnn.api import parameters
from aclnn.api.base import CLOSURE
from aclnn.api.call_tensors import Invocation
from aclnn.api.forms import Recording, leaves_of
from aclnn.api.notes import Note
from aclnn.api.operator import Operator
from aclnn.api.replay import replay, results_tree, writes
from aclnn.api.segmented import prepare_in_segments
from aclnn.l0ops.variables import Uses
from aclnn.planner.request import Overlap
from aclnn.platform.profile import Profile
from aclnn.runtime.prepared import Prepared

# A recording fixes the shapes, so its plans differ only in strides, overlap and numbers.
_MAX_PLANS = 64


class Recorded(Operator):
    """It takes the function's arguments, and then the closure."""

    _has_closure = True

    def __init__(self, recording: Recording) -> None:
        inputs = [(name, parameters.anything_varying) for name in (*recording.parameters, CLOSURE)]
        super().__init__(recording.name, (), inputs, [("out", parameters.anything)], _MAX_PLANS)
        self._recording = recording
        self._writes = writes(recording.tape)

    def _build(
        self, profile: Profile, arguments: dict[str, Any], notes: list[Note]
    ) -> Sequence[Any]:
        recording, closure = self._recording, arguments[CLOSURE]
        given = leaves_of([arguments[key] for key in recording.parameters])
        tensors = replay(recording.tape, given, closure, profile, notes)
        updated = tensors.updated

        def result(source: int) -> Any:
            return closure[source] if source < 0 else updated.get(source) or tensors.read(source)

        return [results_tree(recording.results, result), *updated.values()]

    def _prepare(
        self,
        invocation: Invocation,
        overlaps: Collection[Overlap],
        misaligned: Collection[int],
        uses: Sequence[Uses] = (),
    ) -> Prepared:
        call = invocation, overlaps, misaligned, uses
        return prepare_in_segments(self._recording, *call) or super()._prepare(*call)


_RECORDED: weakref.WeakValueDictionary[Recording, Recorded] = weakref.WeakValueDictionary()


def recorded_as(recording: Recording) -> Recorded:
    """Equal recordings are one operator, so a function that is composed anew finds its plans."""
    return _RECORDED.setdefault(recording, Recorded(recording))
