"""The backward pass of an operator: its graph, followed by the gradients' steps."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from aclnn.api import parameters
from aclnn.api.base import BaseOperator, Stops
from aclnn.api.checks import check_dtype, check_shape
from aclnn.api.counterparts import check_counterparts, collecting_calls
from aclnn.api.notes import Note
from aclnn.api.parameters import Marker
from aclnn.api.sites import Site
from aclnn.errors import AclnnError, brief, invalid, missing
from aclnn.l0ops.backward import backpropagate, differentiated
from aclnn.l0ops.graph import INPUT, Value, constant
from aclnn.l0ops.movement import contiguous, read_input
from aclnn.l0ops.panels import SEALED
from aclnn.l0ops.pointwise import convert
from aclnn.platform.loading import built_in
from aclnn.platform.profile import Profile
from aclnn.trees import BRANCHES, described, have_same_keys, items_of, keys_of, like


class Backward(BaseOperator):
    """The gradient of whatever `forward` means in each call."""

    _forward: BaseOperator

    def __init__(self, forward: BaseOperator, stops: Sequence[Stops]) -> None:
        names = [name for name, _ in forward._inputs]
        numbered = (f"cotangent{order}" for order in itertools.count(2))
        cotangent = next(
            each for each in itertools.chain(["cotangent"], numbered) if each not in names
        )
        inputs = [(cotangent, parameters.anything), *forward._inputs]
        super().__init__(f"vjp({forward.name})", (), inputs, [("out", parameters.anything)])
        self._forward = forward
        self._stops = tuple(stops)
        self._resolves |= forward._resolves

    def _differentiate(self, stops: tuple[Stops, ...]) -> BaseOperator:
        return Backward(self, stops)

    def _resolve(
        self, arguments: Sequence[Any], profile: Profile, sites: list[Site] | None = None
    ) -> tuple[BaseOperator, Sequence[Any]]:
        if not self._resolves:
            return self, arguments
        forward, resolved = self._forward._resolve(arguments[1:], profile, sites)
        return forward._gradient(self._stops), (arguments[0], *resolved)

    def _missing(self, arguments: Sequence[Any], outputs: Sequence[Any]) -> AclnnError | None:
        error = self._forward._missing(arguments[1:], self._forward._inferred)
        return error or (missing("out") if outputs[0] is None else None)

    def _build(
        self, profile: Profile, arguments: dict[str, Any], notes: list[Note]
    ) -> Sequence[Any]:
        if self._forward._writes:
            rule = "must have a gradient, which a function that writes in place does not"
            raise invalid("operator", rule, self._forward.name)
        cotangent, *names = (name for name, _ in self._inputs)
        given = {name: _distinct(arguments[name]) for name in names}
        inputs: dict[Value, bool] = {}
        stops = (*self._stops, True)  # a closure has neither a gradient nor an entry
        chosen = [_chosen(*each, inputs) for each in zip(names, given.values(), stops)]
        del chosen[len(self._stops) :]

        given.update((name, Marker.INFER) for name, _ in self._forward._outputs)
        with collecting_calls() as calls:
            results = self._forward._build(profile, given, notes)
        results = results[0] if len(results) == 1 else tuple(results)
        seeds = list(_seeds(cotangent, results, arguments[cotangent]))
        if calls and profile is not built_in("native"):
            check_counterparts(calls, differentiated(seeds, inputs), profile)
        found = backpropagate(seeds, inputs, rounds_once=profile.rounds_once)

        def gradient(tree: Any) -> Any:
            if not isinstance(tree, Value):
                return tree and like(tree, map(gradient, items_of(tree)))
            return convert(found.get(tree) or constant(0, tree.shape, tree.dtype), tree.dtype)

        return [tuple(map(gradient, chosen))]


def _distinct(tree: Any) -> Any:
    """Inside a composed function, one tensor may be several arguments, or be captured as well."""
    if isinstance(tree, BRANCHES):
        return like(tree, map(_distinct, items_of(tree)))
    is_computed = isinstance(tree, Value) and tree.node.op not in (INPUT, SEALED)
    return contiguous(tree) if is_computed else tree


def _holds_tensor(tree: Any) -> bool:
    if isinstance(tree, BRANCHES):
        return any(map(_holds_tensor, items_of(tree)))
    return isinstance(tree, Value)


def _chosen(name: str, tree: Any, stops: Stops, inputs: dict[Value, bool]) -> Any:
    """An argument's tensors that get a gradient, with None for the rest. All go into `inputs`."""
    is_list = isinstance(tree, BRANCHES)
    if isinstance(stops, tuple) and not (is_list and len(stops) == len(tree)):
        expected = f"one flag or a list of {len(tree)}" if is_list else "one flag"
        raise invalid("stop_gradients", f"must give {expected} for `{name}`", list(stops))
    if isinstance(tree, Value):
        inputs[tree] = tree.dtype.is_float and not stops and tree.node.op is not SEALED
        return tree if inputs[tree] else None
    if not _holds_tensor(tree):
        return None
    each_stops = stops if isinstance(stops, tuple) else (stops,) * len(tree)
    items = [
        _chosen(f"{name}[{key!r}]", tree[key], each, inputs)
        for key, each in zip(keys_of(tree), each_stops)
    ]
    if stops is True:
        return None
    return like(tree, items) if isinstance(tree, dict) else items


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
    if not have_same_keys(result, cotangent):
        form = described(result) if isinstance(result, dict) else f"a tuple of {len(result)}"
        rule = f"must be {form}, with a tensor or None for each result"
        raise invalid(name, rule, f"{len(cotangent)} entries" if is_list else received)
    for key in keys_of(result):
        yield from _seeds(f"{name}[{key!r}]", result[key], cotangent[key])
