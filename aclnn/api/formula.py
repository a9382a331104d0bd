"""Operators for the library's own use, such as a copy or a conversion."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from aclnn.api import parameters
from aclnn.api.base import BaseOperator
from aclnn.api.notes import Note
from aclnn.l0ops.graph import Value
from aclnn.l0ops.movement import read_input
from aclnn.platform.profile import Profile


class Formula(BaseOperator):
    """A function of one level-0 value, `x`, and of plain settings. It records no gradient."""

    def __init__(self, name: str, function: Callable[..., Value]) -> None:
        inputs: list[tuple[str, parameters.Reader]] = [
            ("x", parameters.tensor),
            ("settings", parameters.anything),
        ]
        super().__init__(name, (), inputs, [("out", parameters.tensor)])
        self._function = function

    def _build(
        self, profile: Profile, arguments: dict[str, Any], notes: list[Note]
    ) -> Sequence[Any]:
        return [self._function(read_input(arguments["x"]), *arguments["settings"])]

    def __call__(self, x: Any, *settings: Any, out: Any = None, stream: Any = None) -> Any:
        """The one-call form, whatever the ambient profile."""
        return self._call((detached(x), settings), out, stream, "native", None)


def detached(tensor: Any) -> Any:
    return tensor.detach() if getattr(tensor, "requires_grad", False) else tensor
