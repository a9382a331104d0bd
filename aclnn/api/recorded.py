"""What one run of a composed function did, as an operator that means the same for ever."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from aclnn.api import parameters
from aclnn.api.base import CLOSURE, BaseOperator
from aclnn.api.notes import Note
from aclnn.api.operator import Operator
from aclnn.api.parameters import decode, layout_of
from aclnn.api.replay import Tensors
from aclnn.api.tracing import build_call, map_leaves
from aclnn.dtypes import Number
from aclnn.l0ops.graph import Value, placeholder, steps_of
from aclnn.l0ops.movement import read_input
from aclnn.l0ops.variables import Uses, Variable
from aclnn.layout import Layout
from aclnn.platform.profile import Profile
from aclnn.trees import items_of, like

# A recording fixes the shapes, so its plans differ only in strides, overlap and numbers.
_MAX_PLANS = 64
_MAX_GUARDS = 8


class Form:
    """A call without its operands: the operator, the shapes, and all else but run-time numbers.

    Making one checks the call. Equal forms are one object, so that a tape is quick to hash.
    """

    __slots__ = ("__weakref__", "_guards", "guarded", "operator", "results", "steps", "tokens")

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

        def operand(name: str, layout: Layout) -> Value:
            operands.append(read_input(placeholder(name, layout.shape, layout.dtype)))
            return operands[-1]

        graph = build_call(operator, profile, self.decoded(operand, lambda _: next(variables)), [])
        self.results = map_leaves(Value, lambda value: layout_of("out", value), graph)
        self.steps = max(1, len({*steps_of(leaves_of(graph))} - {each.node for each in operands}))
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


class Recording(NamedTuple):
    """Tensors are numbered in order: those among the arguments, and then each call's results.

    What a call writes in place is no result.

    The closure holds the calls' run-time numbers in order. Last come the tensors that were captured
    from a composed function around this one, which are numbered from its end.
    """

    name: str
    parameters: tuple[str, ...]
    argument_tensors: int
    tape: tuple[Form | int, ...]  # each call's form, and the numbers of its tensors
    results: Hashable  # a token with a number for each tensor


class Recorded(Operator):
    """It takes the function's arguments, and then the closure."""

    _has_closure = True

    def __init__(self, recording: Recording) -> None:
        inputs = [(name, parameters.anything_varying) for name in (*recording.parameters, CLOSURE)]
        super().__init__(recording.name, (), inputs, [("out", parameters.anything)], _MAX_PLANS)
        self._recording = recording
        self._writes = any(type(each) is Form and each.operator._writes for each in recording.tape)

    def _build(
        self, profile: Profile, arguments: dict[str, Any], notes: list[Note]
    ) -> Sequence[Any]:
        recording, closure = self._recording, arguments[CLOSURE]
        given = leaves_of([arguments[key] for key in recording.parameters])
        tensors = Tensors(given)
        numbers = iter(closure)
        tape: Any = iter(recording.tape)
        written: list[int] = []

        def tensor(source: int) -> Any:
            return closure[source] if source < 0 else tensors.read(source)

        def operand(operator: BaseOperator, name: str, _: object) -> Any:
            if name not in operator._updated:
                return tensor(next(tape))
            written.append(next(tape))
            return tensors.writable(written[-1])

        def view(form: Form, parent: Value) -> Any:
            return build_call(form.operator, profile, form.decoded(lambda *_: parent, None), notes)

        def results(token: Any) -> Any:
            if not isinstance(token, tuple):
                return None if token is None else updated.get(token) or tensor(token)
            branch = parameters.branch_of(token)
            return like(branch, map(results, items_of(branch)))

        for form in tape:
            operator = form.operator
            if operator._is_view and self._writes:
                tensors.add_view(next(tape), functools.partial(view, form))
                continue
            operands = form.decoded(functools.partial(operand, operator), lambda _: next(numbers))
            values = leaves_of(build_call(operator, profile, operands, notes))
            for value in values[: len(values) - len(written)]:
                tensors.add(value)
            while written:
                tensors.written(written.pop(0), values[-1 - len(written)])
        updated = tensors.updated
        return [results(recording.results), *updated.values()]
