"""From a tape to its graph, keeping track of which tensors are views and what has been written."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

from aclnn.api import parameters
from aclnn.api.base import BaseOperator
from aclnn.api.forms import Form, Tape, leaves_of
from aclnn.api.notes import Note
from aclnn.api.tracing import build_call
from aclnn.l0ops.calls import CallNumber, current_call, working_for
from aclnn.l0ops.graph import Value
from aclnn.l0ops.movement import contiguous, read_input
from aclnn.l0ops.updates import is_version, private, target_of
from aclnn.platform.profile import Profile
from aclnn.trees import items_of, like

# Where it is set, a replay adds the results of each call to it, and the versions that it writes.
call_results: ContextVar[list[Sequence[Value]] | None] = ContextVar("aclnn_results", default=None)


def replay(
    tape: Tape, given: Sequence[Value], closure: Sequence[Any], profile: Profile, notes: list[Note]
) -> Tensors:
    tensors, has_writes = Tensors(given), writes(tape)
    numbers = iter(closure)
    entries: Any = iter(tape)
    written: list[int] = []

    def operand(operator: BaseOperator, name: str, _: object) -> Any:
        source = next(entries)
        if name not in operator._updated:
            return closure[source] if source < 0 else tensors.read(source)
        written.append(source)
        return tensors.writable(source)

    def view(form: Form, parent: Value) -> Any:
        return build_call(form.operator, profile, form.decoded(lambda *_: parent, None), notes)

    def add_call(form: Form) -> Sequence[Value]:
        operator = form.operator
        if operator._is_view and has_writes:
            tensors.add_view(next(entries), functools.partial(view, form))
            return ()
        operands = form.decoded(functools.partial(operand, operator), lambda _: next(numbers))
        values = leaves_of(build_call(operator, profile, operands, notes))
        for value in values[: len(values) - len(written)]:
            tensors.add(value)
        while written:
            tensors.written(written.pop(0), values[-1 - len(written)])
        return values

    # A recording that is replayed for one call of another, as under `vjp`, is all that call's.
    outer, results = current_call.get(), call_results.get()
    for place, form in enumerate(entries):
        with working_for(outer or CallNumber(place)):
            values = add_call(form)
        if results is not None and outer is None:
            results.append(values)
    return tensors


def writes(tape: Tape) -> bool:
    return any(type(each) is Form and each.operator._writes for each in tape)


def results_tree(token: Any, of_tensor: Callable[[int], Any]) -> Any:
    """What the function returned, from the token of a recording's results."""
    if not isinstance(token, tuple):
        return None if token is None else of_tensor(token)
    branch = parameters.branch_of(token)
    return like(branch, [results_tree(each, of_tensor) for each in items_of(branch)])


class _View(NamedTuple):
    parent: int
    make: Callable[[Value], Value]  # from the parent's value


class Tensors:
    """They are numbered as in a `Recording`."""

    def __init__(self, arguments: Sequence[Value]) -> None:
        self._arguments = arguments
        self._values: list[Value | None] = list(map(read_input, arguments))  # None if outdated
        self._views: dict[int, _View] = {}
        self._children: dict[int, list[int]] = {}
        self._versions: dict[int, Value] = {}  # the latest of each tensor that is written

    def add(self, value: Value) -> None:
        self._values.append(value)

    def add_view(self, parent: int, make: Callable[[Value], Value]) -> None:
        number = len(self._values)
        self.add(make(self.read(parent)))
        self._views[number] = _View(parent, make)
        # As in NumPy, a reshape that no strides can express is a copy.
        if target_of(self._shown(number, private)) is None:
            del self._views[number]
        else:
            self._children.setdefault(parent, []).append(number)

    def read(self, number: int) -> Value:
        value = self._values[number]
        if value is None:
            view = self._views.get(number)
            value = (
                view.make(self.read(view.parent)) if view else contiguous(self._versions[number])
            )
            self._values[number] = value
        return value

    def latest(self, number: int) -> Value:
        """As `read`, but a tensor that has been written is its last version itself."""
        return self._versions.get(number) or self.read(number)

    def writable(self, number: int) -> Value:
        """The tensor, as a view of a version."""
        root = self._root(number)
        if root not in self._versions:
            is_argument = root < len(self._arguments)
            self._versions[root] = (
                self._arguments[root] if is_argument else private(self.read(root))
            )
        return contiguous(self._shown(number, lambda _: self._versions[root]))

    def written(self, number: int, version: Value) -> None:
        assert is_version(version)
        outdated = [self._root(number)]
        self._versions[outdated[0]] = version
        for each in outdated:
            self._values[each] = None
            outdated += self._children.get(each, ())

    @property
    def updated(self) -> dict[int, Value]:
        """The last version of each argument that is written."""
        return {n: each for n, each in self._versions.items() if n < len(self._arguments)}

    def _root(self, number: int) -> int:
        while number in self._views:
            number = self._views[number].parent
        return number

    def _shown(self, number: int, of_root: Callable[[Value], Value]) -> Value:
        view = self._views.get(number)
        return view.make(self._shown(view.parent, of_root)) if view else of_root(self.read(number))
