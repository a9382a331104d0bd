"""`vjp`: the backward pass of an operator, as another operator."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from aclnn.api import parameters
from aclnn.api.checks import check_dtype, check_shape
from aclnn.api.definition import BuiltIn
from aclnn.api.operator import Operator
from aclnn.api.parameters import Marker
from aclnn.api.signatures import keywords, subclass_with_methods
from aclnn.errors import AclnnError, brief, invalid, missing
from aclnn.l0ops.backward import backpropagate
from aclnn.l0ops.graph import INPUT, Value, constant
from aclnn.l0ops.movement import contiguous, read_input
from aclnn.l0ops.pointwise import convert
from aclnn.platform.profile import Profile
from aclnn.runtime.executor import Executor

# A flag, or for a list of tensors one of these for each.
Stops = bool | tuple["Stops", ...]

_WITHOUT_RULE = {
    **dict.fromkeys(("eq", "ne", "lt", "le", "gt", "ge"), "whose result is bool"),
    **dict.fromkeys(("inplace_copy", "inplace_fill_scalar"), "which works in place"),
}


class Gradient(Operator):
    """The backward pass of an operator that depends on its arguments alone."""

    def __init__(self, forward: Operator, stops: Sequence[Stops]) -> None:
        names = [name for name, _ in forward._inputs]
        numbered = (f"cotangent{order}" for order in itertools.count(2))
        cotangent = next(
            each for each in itertools.chain(["cotangent"], numbered) if each not in names
        )
        inputs = [(cotangent, parameters.anything), *forward._inputs]
        super().__init__(f"vjp({forward.name})", (), inputs, [("out", parameters.anything)])
        self._forward = forward
        self._stops = tuple(stops)

    def _missing(self, arguments: Sequence[Any], outputs: Sequence[Any]) -> AclnnError | None:
        error = self._forward._missing(arguments[1:], self._forward._inferred)
        return error or (missing("out") if outputs[0] is None else None)

    def _build(
        self, profile: Profile, arguments: dict[str, Any], notes: list[str]
    ) -> Sequence[Any]:
        cotangent, *names = (name for name, _ in self._inputs)
        given = {name: _distinct(arguments[name]) for name in names}
        inputs: dict[Value, bool] = {}
        stops = (*self._stops, True)  # a closure has neither a gradient nor an entry
        chosen = [_chosen(*each, inputs) for each in zip(names, given.values(), stops)]
        del chosen[len(self._stops) :]

        given.update((name, Marker.INFER) for name, _ in self._forward._outputs)
        results = self._forward._build(profile, given, notes)
        results = results[0] if len(results) == 1 else tuple(results)
        seeds = _seeds(cotangent, results, arguments[cotangent])
        found = backpropagate(seeds, inputs, rounds_once=profile.rounds_once)

        def gradient(tree: Any) -> Any:
            if not isinstance(tree, Value):
                return tree and list(map(gradient, tree))
            return convert(found.get(tree) or constant(0, tree.shape, tree.dtype), tree.dtype)

        return [tuple(map(gradient, chosen))]


def gradient_of(forward: Operator, stops: tuple[Stops, ...]) -> Operator:
    """The one `Gradient` with these stops, which has one for each parameter but a closure."""
    known = forward._gradients
    kind = Vjp if forward._resolves else Gradient
    return known.get(stops) or known.put(stops, kind(forward, stops))


class Vjp(Gradient):
    """An operator that `vjp` made: the gradient of whatever its operator means in each call."""

    _resolves = True

    if TYPE_CHECKING:

        def __call__(
            self,
            cotangent: Any,
            /,
            *arguments: Any,
            out: Any = None,
            stream: Any = None,
            platform: Any = None,
            fuse: bool | None = None,
            **named: Any,
        ) -> Any: ...

        def get_workspace_size(
            self,
            cotangent: Any,
            /,
            *arguments: Any,
            out: Any,
            platform: Any = None,
            fuse: bool | None = None,
            **named: Any,
        ) -> tuple[int, Executor]: ...

    def __reduce__(self) -> tuple[Any, ...]:
        return vjp, (self._forward, self._stops)

    def _resolve(
        self, arguments: Sequence[Any], profile: Profile
    ) -> tuple[Operator, Sequence[Any]]:
        if not self._forward._resolves:
            return gradient_of(self._forward, self._stops), arguments
        forward, resolved = self._forward._resolve(arguments[1:], profile)
        return gradient_of(forward, self._stops), (arguments[0], *resolved)


def _distinct(tree: Any) -> Any:
    """Inside a composed function, one tensor may be several arguments, or be captured as well."""
    if isinstance(tree, list | tuple):
        return type(tree)(map(_distinct, tree))
    return contiguous(tree) if isinstance(tree, Value) and tree.node.op is not INPUT else tree


def _holds_tensor(tree: Any) -> bool:
    if isinstance(tree, list | tuple):
        return any(map(_holds_tensor, tree))
    return isinstance(tree, Value)


def _chosen(name: str, tree: Any, stops: Stops, inputs: dict[Value, bool]) -> Any:
    """An argument's tensors that get a gradient, with None for the rest. All go into `inputs`."""
    is_list = isinstance(tree, list | tuple)
    if isinstance(stops, tuple) and not (is_list and len(stops) == len(tree)):
        expected = f"one flag or a list of {len(tree)}" if is_list else "one flag"
        raise invalid("stop_gradients", f"must give {expected} for `{name}`", list(stops))
    if isinstance(tree, Value):
        inputs[tree] = tree.dtype.is_float and not stops
        return tree if inputs[tree] else None
    if not _holds_tensor(tree):
        return None
    each_stops = stops if isinstance(stops, tuple) else (stops,) * len(tree)
    items = [
        _chosen(f"{name}[{index}]", *pair, inputs)
        for index, pair in enumerate(zip(tree, each_stops))
    ]
    return None if stops is True else items


def _seeds(name: str, result: Any, cotangent: Any) -> Iterator[tuple[Value, Value]]:
    """Each result with its cotangent, where it has one."""
    if cotangent is None:
        return
    is_list = isinstance(cotangent, list | tuple)
    received = "a tensor" if isinstance(cotangent, Value) else brief(cotangent)
    if result is None:
        raise invalid(name, "must be None, as there is no such result", received)
    if isinstance(result, Value):
        if not isinstance(cotangent, Value):
            raise invalid(name, "must be a tensor or None", received)
        check_dtype(name, cotangent.dtype, (result.dtype,), "that of its result")
        check_shape(name, cotangent, result.shape, "that of its result")
        yield result, read_input(cotangent)
        return
    if not is_list or len(cotangent) != len(result):
        rule = f"must be a tuple of {len(result)}, with a tensor or None for each result"
        raise invalid(name, rule, f"{len(cotangent)} entries" if is_list else received)
    for index, pair in enumerate(zip(result, cotangent)):
        yield from _seeds(f"{name}[{index}]", *pair)


def _read_stops(value: object, depth: int = 0) -> Stops:
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, list | tuple) and depth <= parameters.MAX_NESTING:
        return tuple(_read_stops(each, depth + 1) for each in value)
    return parameters.flag(value, "stop_gradients", [])


def vjp(operator: Operator, stop_gradients: Sequence[Any] = ()) -> Vjp:
    """The vector-Jacobian product of `operator`, which is again an operator.

    It takes the cotangent and then the arguments of `operator`. It returns a tuple with an entry
    for each of those parameters: a tensor, a list for a list of tensors, or None for one that is
    stopped, of integers or no tensor. `stop_gradients` has a flag for each parameter, or a list of
    flags for a list of tensors. Missing ones are False.
    """
    if not isinstance(operator, Operator):
        rule = "must be an operator; `compose` makes one from a function"
        raise invalid("operator", rule, brief(operator))
    if isinstance(operator, BuiltIn) and (reason := _WITHOUT_RULE.get(operator.name)):
        raise invalid("operator", "must have a gradient rule", f"{operator.name}, {reason}")
    names = [name for name, _ in operator._inputs]
    stops = _read_stops(stop_gradients)
    if not isinstance(stops, tuple) or len(stops) > len(names):
        rule = f"must be a list with at most one entry for each of ({', '.join(names)})"
        raise invalid("stop_gradients", rule, brief(stop_gradients))
    stops += (False,) * (len(names) - len(stops))

    gradient = Gradient(operator, stops)
    declared = inspect.signature(type(operator).__call__).parameters
    signature = [
        inspect.Parameter(gradient._inputs[0][0], inspect.Parameter.POSITIONAL_ONLY),
        *(declared[name] for name in names),
        *keywords("out"),
    ]
    doc = f"The gradients of `{operator.name}`, one entry for each of ({', '.join(names)})."
    return subclass_with_methods(Vjp, gradient.name, doc, signature, ["out"])(operator, stops)
