"""Shortcuts for a composed function whose numbers change from call to call, as a learning rate."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from aclnn.platform.profile import Profile
from aclnn.runtime.prepared import Template
from aclnn.runtime.shortcuts import Shortcuts
from aclnn.runtime.tensor import Tensor

_CAPACITY = 16
# Numbers that repeat so often take the long way again, which gives them a quicker shortcut.
_MAX_REPEATS = 32


class Renumbering:
    """For one plan of a recording, all of whose run-time numbers are in its last argument."""

    __slots__ = ("_last", "_repeats", "_shortcuts", "template")

    def __init__(self, template: Template) -> None:
        self.template = template
        self._shortcuts = Shortcuts(_CAPACITY)
        self._last: object = None
        self._repeats = 0

    def learn(
        self, profile: Profile, fuse: Any, arguments: Sequence[Any], out: Any, tensors: list[Tensor]
    ) -> None:
        call = profile, fuse, _without_numbers(arguments), out
        self._shortcuts.learn_call(call, self.template.prepared, tensors)

    def take(
        self, stream: object, profile: Profile, fuse: Any, arguments: Sequence[Any], out: Any
    ) -> Any:
        """The call's result, or None having done nothing."""
        numbers = arguments[-1]
        self._repeats = self._repeats + 1 if numbers == self._last else 0
        self._last = numbers
        if self._repeats > _MAX_REPEATS or (bits := self.template.scalars(numbers)) is None:
            return None
        program = self.template.prepared.program.with_scalars(bits)
        call = profile, fuse, _without_numbers(arguments), out
        return self._shortcuts.take_with(program, stream, *call)


def _without_numbers(arguments: Sequence[Any]) -> list[Any]:
    """The function's own. Its recording already holds whatever it made of their numbers."""
    return [None if isinstance(each, int | float) else each for each in arguments[:-1]]
