"""What an operator that works in place does to its arguments."""

from __future__ import annotations

from collections.abc import Sequence

from aclnn.errors import invalid
from aclnn.l0ops.graph import Value
from aclnn.l0ops.pointwise import convert
from aclnn.l0ops.scatters import redone_in_place
from aclnn.l0ops.updates import Target, assign, target_of


class Writes:
    """Those of one call, in order. Several of its arguments may be parts of one tensor."""

    def __init__(self) -> None:
        self._latest: dict[Value, Value] = {}  # by the version that the call was given
        self._given: dict[Value, Value] = {}  # for each later version, that one

    def target(self, name: str, tensor: Value) -> Target:
        """Where the next write to an argument goes."""
        base, part = _target(name, tensor)
        return Target(self._latest.get(base, base), part)

    def note(self, version: Value) -> Value:
        """The result of a step that writes a `target`, which is its first input."""
        self._follow(version.node.inputs[0], version)
        return version

    def finish(self, results: Sequence[tuple[str, Value | None, Value]]) -> list[Value | None]:
        """From each argument's name, value and new contents, the last version of its tensor.

        Contents that were noted are in place already, and so is the argument itself.
        """
        for name, tensor, new in results:
            if tensor is not None and new is not tensor and new not in self._given:
                target = self.target(name, tensor)
                new = convert(new, tensor.dtype)
                self._follow(target.base, redone_in_place(target, new) or assign(target, new))
        return [tensor and self.target(name, tensor).base for name, tensor, _ in results]

    def _follow(self, old: Value, new: Value) -> None:
        self._given[new] = given = self._given.get(old, old)
        self._latest[given] = new


def _target(name: str, tensor: Value) -> Target:
    target = target_of(tensor)
    if target is None:
        rule = "must be a plain tensor to be written in place"
        raise invalid(name, rule, "a Quantized or packed one")
    return target
