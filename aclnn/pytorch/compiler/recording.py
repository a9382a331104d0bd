"""A region as a composed function, in which each aten op is an operator.

So each distinct op is checked once, repeated layers are planned once, and inputs can be written.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from aclnn.api import parameters
from aclnn.api.base import BaseOperator
from aclnn.api.forms import Recording
from aclnn.api.notes import Note
from aclnn.api.recorded import recorded_as
from aclnn.api.recording import Recorder
from aclnn.api.tracing import Pure
from aclnn.api.writes import Writes
from aclnn.layout import Shape
from aclnn.platform.profile import Profile
from aclnn.pytorch.compiler.formula import ITEM, Reference, Step, evaluate
from aclnn.pytorch.compiler.rules import RULES

_CONVERT = "prims::convert_element_type"


class Program(NamedTuple):
    """Its inputs are numbers, then packed weights, and then tensors."""

    device: str  # its type, since eager mode rounds differently on each
    steps: tuple[Step, ...]
    # Which value each output is, and its axes from the outermost in memory.
    outputs: tuple[tuple[int, Shape], ...]
    written: tuple[int, ...]  # the places of those among the weights and tensors that it updates


class _Write(Pure):
    """Its result takes the place of its first operand."""

    _writes = True
    _updated = ("operands[0]",)

    def _build(
        self, profile: Profile, arguments: dict[str, Any], notes: list[Note]
    ) -> Sequence[Any]:
        (new,) = super()._build(profile, arguments, notes)
        return Writes().finish([("operands[0]", arguments["operands"][0], new)])


@functools.lru_cache(4096)
def _operator_for(step: Step, device: str) -> BaseOperator:
    apply = functools.partial(evaluate, step, device=device)
    operator = (_Write if RULES[step.op].writes else Pure)(step.op, apply, ["operands"])
    if operator._writes:
        operator._outputs = ()
    return operator


class Body:
    """A program's steps as calls."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._calls = [
            None if step.op == ITEM else _call_of(step, program.device) for step in program.steps
        ]

    def record(
        self,
        profile: Profile,
        numbers: Sequence[Any],
        tensors: Sequence[Any],
        steps: list[int] | None = None,
    ) -> tuple[BaseOperator, Sequence[Any], list[Any]]:
        """An operator, its closure, and a symbol for each result. It may raise `Declined`.

        For each call that it records, it adds to `steps` the place of the program's step.
        """
        recorder = Recorder(profile)
        results: list[Any] = []

        def body(symbols: Sequence[Any]) -> list[Any]:
            values = [*numbers, *symbols]
            for place, (step, call) in enumerate(zip(self._program.steps, self._calls)):
                length = len(recorder.tape)
                if call is None:
                    values.append(self._item(recorder, step, values))
                else:
                    operands = tuple([values[each] for each in call[1]])
                    result = recorder.apply(call[0], [operands], {})
                    values.append(operands[0] if call[0]._writes else result)
                if steps is not None and len(recorder.tape) > length:
                    steps.append(place)
            results.extend(values[index] for index, _ in self._program.outputs)
            return results

        symbols = [recorder.argument(each, f"tensors[{n}]") for n, each in enumerate(tensors)]
        count, token = recorder.count, recorder.run(body, [symbols])
        recording = Recording("region", ("tensors",), count, tuple(recorder.tape), token)
        return recorded_as(recording), recorder.closure, results

    def _item(self, recorder: Recorder, step: Step, values: Sequence[Any]) -> Any:
        """The dtype of a norm's statistics differs from device to device."""
        whole, place = step.arguments
        assert isinstance(whole, Reference)
        item = values[whole.index][parameters.decode(place, "", lambda *_: None)]
        if step.dtype is None or item._value.dtype is step.dtype:
            return item
        convert = _operator_for(Step(_CONVERT, (Reference(0),), step.dtype), self._program.device)
        return recorder.apply(convert, [(item,)], {})


def _call_of(step: Step, device: str) -> tuple[BaseOperator, list[int]]:
    """The operator, which numbers its own operands, and the values that those are."""
    operands: list[int] = []

    def renumbered(token: Any) -> Hashable:
        if isinstance(token, Reference):
            operands.append(token.index)
            return Reference(len(operands) - 1)
        return tuple(map(renumbered, token)) if type(token) is tuple else token

    own = step._replace(arguments=tuple(map(renumbered, step.arguments)))
    return _operator_for(own, device), operands
