"""Running a function of operators on a level-0 graph, to which it may add steps of its own."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from aclnn.api import parameters
from aclnn.api.base import BaseOperator, tracer
from aclnn.api.notes import Note
from aclnn.api.operator import Operator
from aclnn.api.parameters import Marker, decode
from aclnn.api.traced import Traced
from aclnn.errors import AclnnError, brief, invalid, missing
from aclnn.l0ops.graph import Value
from aclnn.l0ops.movement import read_input
from aclnn.platform.profile import Profile
from aclnn.runtime.tensor import Tensor
from aclnn.trees import BRANCHES, items_of, like


def build_call(
    operator: BaseOperator, profile: Profile, arguments: Iterable[Any], notes: list[Note]
) -> Any:
    """The graph of what a one-call returns, for decoded arguments."""
    values = {name: value for (name, _), value in zip(operator._inputs, arguments)}
    given = list(values.values())
    values.update((name, Marker.INFER) for name, _ in operator._outputs)
    try:
        graphs = operator._build(profile, values, notes)
    except AclnnError as error:
        error.locate(operator._label(given), profile.name)
        raise
    return graphs[0] if len(graphs) == 1 else tuple(graphs)


def map_leaves(kind: type, function: Callable[[Any], Any], tree: Any) -> Any:
    """Nested lists, tuples and dicts, with `function` applied to each leaf of that kind."""
    if isinstance(tree, kind):
        return function(tree)
    if isinstance(tree, BRANCHES):
        return like(tree, [map_leaves(kind, function, each) for each in items_of(tree)])
    return tree


class Trace:
    """One run of such a function. Operators called during it add to its graph."""

    def __init__(self, profile: Profile, notes: list[Note]) -> None:
        self.profile = profile
        self.notes = notes

    def apply(
        self, operator: BaseOperator, arguments: Sequence[Any], options: Mapping[str, Any]
    ) -> Any:
        assert not options
        tensors: list[Tensor] = []
        try:
            operator, arguments = operator._resolve(arguments, self.profile)
            if operator._writes:
                raise invalid("operator", "must not write in place here", operator.name)
            pairs = zip(operator._inputs, arguments)
            tokens = [(read(value, name, tensors), name) for (name, read), value in pairs]
            owners = (tensor.owner for tensor in tensors)
            values = [decode(*each, lambda *_: self.value_of(next(owners))) for each in tokens]
        except AclnnError as error:
            error.locate(operator._label(arguments), self.profile.name)
            raise
        graph = build_call(operator, self.profile, values, self.notes)
        return map_leaves(Value, self.record, graph)

    def value_of(self, tensor: object) -> Value:
        if not (isinstance(tensor, Traced) and tensor._trace is self):
            raise invalid("function", "must use only its own tensors", brief(tensor))
        return tensor._value

    def record(self, value: Value) -> Traced:
        return Traced(value, self)


class Pure(Operator):
    """An operator from a function of ours, which depends on its arguments alone.

    So it runs only when a plan is made. It takes the parameters `names`, by position.
    """

    def __init__(self, name: str, function: Callable[..., Any], names: Iterable[str]) -> None:
        inputs = [(parameter, parameters.anything) for parameter in names]
        super().__init__(name, (), inputs, [("out", parameters.anything)])
        self._function = function

    def _missing(self, arguments: Sequence[Any], outputs: Sequence[Any]) -> AclnnError | None:
        return missing("out") if outputs[0] is None else None

    def _build(
        self, profile: Profile, arguments: dict[str, Any], notes: list[Note]
    ) -> Sequence[Any]:
        trace = Trace(profile, notes)
        given = [arguments[name] for name, _ in self._inputs]
        traced = map_leaves(Value, lambda value: trace.record(read_input(value)), given)
        token = tracer.set(trace)
        try:
            return [map_leaves(Traced, trace.value_of, self._function(*traced))]
        finally:
            tracer.reset(token)
