"""What a run of a composed function leaves: a tape of the forms of its calls."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

from aclnn.api.base import BaseOperator
from aclnn.api.notes import Note
from aclnn.api.parameters import decode, layout_of
from aclnn.api.tracing import build_call, map_leaves
from aclnn.dtypes import Number
from aclnn.l0ops.graph import Value, placeholder, steps_of
from aclnn.l0ops.movement import read_input
from aclnn.l0ops.variables import Uses, Variable
from aclnn.layout import Layout
from aclnn.platform.profile import Profile

_MAX_GUARDS = 8


class Form:
    """A call without its operands: the operator, the shapes, and all else but run-time numbers.

    Making one checks the call. Equal forms are one object, so that a tape is quick to hash.
    """

    __slots__ = (
        *("__weakref__", "_guards", "guarded", "has_notes", "made", "numbers", "operands"),
        *("operator", "results", "steps", "tokens", "written"),
    )

    def __init__(
        self,
        operator: BaseOperator,
        profile: Profile,
        tokens: Sequence[Hashable],
        numbers: Sequence[Number],
    ) -> None:
        self.operator = operator
        self.tokens = tokens
        uses = list(map(Uses, numbers))
        variables = map(Variable, uses)
        operands: list[Value] = []
        notes: list[Note] = []
        self.written: list[int] = []  # the places among its tensors of those that it writes

        def operand(name: str, layout: Layout) -> Value:
            if name in operator._updated:
                self.written.append(len(operands))
            operands.append(read_input(placeholder(name, layout.shape, layout.dtype)))
            return operands[-1]

        graph = build_call(
            operator, profile, self.decoded(operand, lambda _: next(variables)), notes
        )
        self.results = map_leaves(Value, lambda value: layout_of("out", value), graph)
        values = leaves_of(graph)
        self.steps = max(1, len({*steps_of(values)} - {each.node for each in operands}))
        self.made = values[: len(values) - len(self.written)]  # the graphs of its results
        self.operands, self.numbers, self.has_notes = len(operands), len(numbers), bool(notes)
        # Whether the checks looked at the numbers, and for which of those they are known to pass.
        self.guarded = any(each.guards or each.tied for each in uses)
        self._guards = [uses]

    def decoded(self, on_tensor: Any, on_number: Any) -> list[Any]:
        pairs = zip(self.tokens, self.operator._inputs)
        return [decode(token, name, on_tensor, on_number) for token, (name, _) in pairs]

    def admits(self, numbers: Sequence[Number]) -> bool:
        return any(all(map(Uses.admits, uses, numbers)) for uses in self._guards)

    def admit_those_of(self, other: Form) -> None:
        self._guards = [*other._guards, *self._guards][:_MAX_GUARDS]


def leaves_of(tree: Any) -> list[Value]:
    values: list[Value] = []
    map_leaves(Value, values.append, tree)
    return values


Tape: TypeAlias = tuple[Form | int, ...]  # each call's form, and the numbers of its tensors


class Recording(NamedTuple):
    """Tensors are numbered in order: those among the arguments, and then each call's results.

    What a call writes in place is no result.

    The closure holds the calls' run-time numbers in order. Last come the tensors that were captured
    from a composed function around this one, which are numbered from its end.
    """

    name: str
    parameters: tuple[str, ...]
    argument_tensors: int
    tape: Tape
    results: Hashable  # a token with a number for each tensor
