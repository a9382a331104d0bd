"""`compose`: one operator from a Python function of operators."""

from __future__ import annotations

import contextlib
import inspect
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from aclnn.errors import AclnnError, brief, invalid, missing
from aclnn.l0ops.graph import Leaf, Node, Value
from aclnn.l0ops.movement import CONTIGUOUS, read_input
from aclnn.ops import parameters
from aclnn.ops.operator import Operator, tracer
from aclnn.ops.parameters import Marker, decode
from aclnn.ops.signatures import RESERVED, keywords, subclass_with_methods
from aclnn.ops.traced import Traced
from aclnn.platform.profile import Profile
from aclnn.platform.selection import chosen_profile
from aclnn.runtime.executor import Executor
from aclnn.runtime.intake import reader_for
from aclnn.runtime.tensor import Tensor

MAX_STEPS = 100_000


class Trace:
    """One run of a composed function. Operators called during it add to its graph."""

    def __init__(self, profile: Profile, notes: list[str]) -> None:
        self.profile = profile
        self.notes = notes
        self._ambient = chosen_profile()
        self._steps: set[Node] = set()

    def apply(
        self, operator: Operator, arguments: Sequence[Any], options: Mapping[str, Any]
    ) -> Any:
        try:
            if (chosen := chosen_profile()) is not self._ambient and chosen is not None:
                options = {**options, "use_platform": chosen.name}
            for name, value in options.items():
                if value is not None:
                    rule = "must be left out in a composed function, which is pure and has one plan"
                    raise invalid(name, rule, brief(value))
            tensors: list[Tensor] = []
            tokens = {
                name: read(value, name, tensors)
                for (name, read), value in zip(operator._inputs, arguments)
            }
            owners = (tensor.owner for tensor in tensors)
            values = {
                name: decode(token, name, lambda name, _: self.value_of(next(owners), name))
                for name, token in tokens.items()
            }
            values.update((name, Marker.INFER) for name, _ in operator._outputs)
            graphs = operator._build(self.profile, values, self.notes)
        except AclnnError as error:
            error.locate(operator._label(arguments), self.profile.name)
            raise
        return _map_values(graphs[0] if len(graphs) == 1 else tuple(graphs), self.record)

    def value_of(self, tensor: object, name: str) -> Value:
        if not (isinstance(tensor, Traced) and tensor._trace is self):
            rule = "must come from the composed function's arguments, so pass it as one"
            raise invalid(name, rule, f"a tensor captured from outside, {brief(tensor)}")
        return tensor._value

    def record(self, value: Value) -> Traced:
        """Count the steps that are new, so that a runaway loop is stopped while it runs."""
        pending = [value.node]
        while pending:
            node = pending.pop()
            if node not in self._steps and not isinstance(node.op, Leaf):
                self._steps.add(node)
                pending.extend(each.node for each in node.inputs)
        if len(self._steps) > MAX_STEPS:
            raise invalid("function", f"must record at most {MAX_STEPS:,} steps", "more")
        return Traced(value, self)


def _map_values(tree: Any, function: Callable[[Value], Any]) -> Any:
    if isinstance(tree, list | tuple):
        return type(tree)(_map_values(each, function) for each in tree)
    return function(tree) if isinstance(tree, Value) else tree


class Composed(Operator):
    """An operator that `compose` made."""

    def __init__(
        self, name: str, function: Callable[..., Any], signature: inspect.Signature
    ) -> None:
        inputs = [(parameter, parameters.anything) for parameter in signature.parameters]
        super().__init__(name, (), inputs, [("out", parameters.anything)])
        self._function = function
        self._signature = signature

    if TYPE_CHECKING:

        def __call__(
            self,
            *arguments: Any,
            out: Any = None,
            stream: Any = None,
            platform: Any = None,
            fuse: bool | None = None,
            **named: Any,
        ) -> Any: ...

        def get_workspace_size(
            self,
            *arguments: Any,
            out: Any,
            platform: Any = None,
            fuse: bool | None = None,
            **named: Any,
        ) -> tuple[int, Executor]: ...

    def __reduce__(self) -> tuple[Any, ...]:
        # As a decorator, compose takes over the name by which pickle would look for the function.
        address = f"{self._function.__module__}:{getattr(self._function, '__qualname__', '')}"
        with contextlib.suppress(AttributeError, ImportError, ValueError):
            if pkgutil.resolve_name(address) is self:
                return pkgutil.resolve_name, (address,)
        return compose, (self._function,)

    def _missing(self, arguments: Sequence[Any], outputs: Sequence[Any]) -> AclnnError | None:
        return missing("out") if outputs[0] is None else None

    def _build(
        self, profile: Profile, arguments: dict[str, Any], notes: list[str]
    ) -> Sequence[Any]:
        del arguments["out"]
        outer = tracer.get()
        # Inside another composed function, it adds to that one's graph.
        nested = isinstance(outer, Trace) and outer.notes is notes
        trace = outer if isinstance(outer, Trace) and nested else Trace(profile, notes)
        traced = {
            name: _map_values(tree, lambda value: Traced(read_input(value), trace))
            for name, tree in arguments.items()
        }
        bound = inspect.BoundArguments(self._signature, traced)
        token = tracer.set(trace)
        try:
            returned = self._function(*bound.args, **bound.kwargs)
            if returned is None:
                raise invalid("function", _RETURNS, None)
            return [_results(returned, trace, 0)]
        finally:
            tracer.reset(token)


_RETURNS = "must return a tensor, or a tuple or list of tensors and None"


def _results(returned: Any, trace: Trace, depth: int) -> Any:
    if isinstance(returned, list | tuple) and depth < parameters.MAX_NESTING:
        items = [_results(each, trace, depth + 1) for each in returned]
        return items if isinstance(returned, list) else tuple(items)
    if returned is not None and reader_for(returned) is None:
        raise invalid("function", _RETURNS, brief(returned))
    if returned is None:
        return None
    value = trace.value_of(returned, "result")
    if value.node.op is CONTIGUOUS:
        returned[...]  # no operator has checked an argument that is returned as it came
    return value


def compose(function: Callable[..., Any]) -> Composed:
    """Turn a pure function of operators into one operator, with one plan and one workspace.

    The function runs once for each new set of shapes, strides, dtypes and other arguments.
    """
    try:
        signature = inspect.signature(function)
    except (RecursionError, TypeError, ValueError):
        raise invalid("function", "must be a Python function", brief(function)) from None
    declared = list(signature.parameters.values())
    for parameter in declared:
        if parameter.name in RESERVED or parameter.kind is parameter.VAR_KEYWORD:
            rule = f"must take no **keywords, and none of the names {', '.join(sorted(RESERVED))}"
            raise invalid("function", rule, f"the parameter `{parameter.name}`")
    name = getattr(function, "__name__", None)
    name = name if isinstance(name, str) and name.isprintable() else "composed"
    subclass = subclass_with_methods(
        Composed, name, function.__doc__, [*declared, *keywords("out")], ["out"]
    )
    return subclass(name, function, signature)
