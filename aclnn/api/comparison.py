"""`compare`: where the numbers of two platform profiles part."""

from __future__ import annotations

import inspect
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from aclnn.api import parameters
from aclnn.api.base import BaseOperator, tracer
from aclnn.api.differences import UNROUNDED, Comparison, Tally, merged_keys
from aclnn.api.formula import Formula, detached
from aclnn.api.operator import Operator
from aclnn.api.probing import Point, Probe
from aclnn.api.quantized import Quantized
from aclnn.api.sites import Site, origins_of
from aclnn.errors import AclnnError, brief, invalid
from aclnn.l0ops.movement import contiguous
from aclnn.platform.profile import Profile
from aclnn.platform.selection import resolve_platform
from aclnn.runtime.intake import reader_for
from aclnn.runtime.tensor import Origin
from aclnn.trees import BRANCHES, items_of, keys_of, like

_COPY = Formula("copy", contiguous)
Array = np.ndarray[Any, Any]
Values = dict[Hashable, tuple[Point, Array]]


def compare(operator: Operator, samples: Any, platforms: Sequence[Any]) -> Comparison:
    """Run `operator` under two profiles, and find the first step whose result differs.

    A sample is a tuple of the operator's arguments, a dict of them, or its only tensor. `samples`
    is one sample, or a list or other iterable of them. The first platform is the reference. No
    argument changes: whatever the operator writes in place is copied first.
    """
    if not isinstance(operator, Operator):
        rule = "must be an operator; `compose` makes one from a function"
        raise invalid("operator", rule, brief(operator))
    _, *declared = inspect.signature(type(operator).__call__).parameters.values()
    signature = inspect.Signature([x for x in declared if x.name in dict(operator._inputs)])
    if declared[0].name not in signature.parameters:
        rule = "must start with an input, so call this one in a composed function"
        raise invalid("operator", rule, operator.name)
    if tracer.get() is not None:
        raise invalid("operator", "must be compared outside a composed function", "a call inside")
    if not isinstance(platforms, list | tuple) or len(platforms) != 2:
        raise invalid("platforms", 'must be a pair, such as ("native", "910B4")', brief(platforms))
    profiles = list(map(resolve_platform, platforms))
    calls = list(_calls(operator.name, signature, samples))
    if not calls:
        raise invalid("samples", "must hold at least one sample", "none")
    steps, results = Tally(), Tally()
    for arguments in calls:
        runs = [_Run(operator, arguments, profile) for profile in profiles]
        results.add(*(run.results() for run in runs))
        first, second = (run.steps(()) for run in runs)
        order = merged_keys(first, second)
        # One profile may spell out what the other does in a single step, which rounds once.
        lone = first.keys() - second.keys(), second.keys() - first.keys()
        for run, keys, other in zip(runs, lone, (second, first)):
            for key, (point, value) in run.steps(keys).items() if keys else ():
                other[key] = point._replace(name=UNROUNDED), value
        steps.add({key: first[key] for key in order if key in first}, second)
    names = profiles[0].name, profiles[1].name
    return Comparison(operator.name, names, len(calls), steps.differences(), results.differences())


def _calls(name: str, signature: inspect.Signature, samples: Any) -> Iterator[list[Any]]:
    is_one = isinstance(samples, tuple | dict | str | Quantized) or reader_for(samples) is not None
    for sample in [samples] if is_one or not isinstance(samples, Iterable) else samples:
        try:
            if isinstance(sample, dict):
                bound = signature.bind(**sample)
            else:
                bound = signature.bind(*sample if isinstance(sample, tuple) else (sample,))
        except TypeError as error:
            raise invalid("samples", f"must fit {name}{signature}", error) from None
        bound.apply_defaults()
        yield _replaced(list(bound.arguments.values()), {})


def _replaced(tree: Any, new: Mapping[int, Any], depth: int = 0) -> Any:
    """Without gradients, and with other tensors in the place of those whose `id` is in `new`."""
    if isinstance(tree, BRANCHES) and depth <= parameters.MAX_NESTING:
        return like(tree, [_replaced(each, new, depth + 1) for each in items_of(tree)])
    return new[id(tree)] if id(tree) in new else detached(tree)


class _Run:
    """One sample under one profile. A composed function runs once, here."""

    def __init__(self, operator: BaseOperator, arguments: Sequence[Any], profile: Profile) -> None:
        sites: list[Site] = []
        try:
            resolved, given = operator._resolve(arguments, profile, sites)
            invocation, tensors = resolved._read(given, resolved._inferred, profile, None)
            prepared = resolved._prepared(invocation, tensors)
            for name, tensor in zip(prepared.names, tensors):
                if tensor.origin is Origin.SPEC:
                    raise invalid(name, "must have memory, to be compared", tensor.layout)
                if tensor.layout.device != "cpu" and tensor.origin is not Origin.TORCH:
                    raise invalid(name, "must be a torch tensor if it is on CUDA", tensor.layout)
        except AclnnError as error:
            located = operator._located(error, arguments, operator._inferred, profile)
            raise located from error.__cause__
        self._operator, self._arguments, self._profile = resolved, given, profile
        self._origins = origins_of(sites)
        self._state = {prepared.names[slot]: tensors[slot].owner for slot in prepared.updated}

    def results(self) -> Values:
        """What an ordinary call returns, and what it writes in place."""
        returned, written = self._call(self._operator)
        names = [name for name, _ in self._operator._outputs]
        named = [*zip(names, returned if len(names) > 1 else [returned]), *written.items()]
        leaves = (leaf for each in named for leaf in _leaves(*each))
        return {name: (Point(name, None), _on_host(each)) for name, each in leaves}

    def steps(self, lone: Collection[Hashable]) -> Values:
        probe = Probe(self._operator, self._origins, lone)
        values, _ = self._call(probe)
        return {key: (point, _on_host(x)) for (key, point), x in zip(probe.points.items(), values)}

    def _call(self, operator: BaseOperator) -> tuple[Any, dict[str, Any]]:
        copies = {name: _COPY(each) for name, each in self._state.items()}
        new = {id(self._state[name]): each for name, each in copies.items()}
        arguments = _replaced(self._arguments, new)
        return operator._call(arguments, None, None, self._profile, None), copies


def _leaves(name: str, tree: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(tree, BRANCHES):
        for key in keys_of(tree):
            yield from _leaves(f"{name}[{key!r}]", tree[key])
    elif tree is not None:
        yield name, tree


def _on_host(tensor: Any) -> Array:
    if isinstance(tensor, Quantized):
        tensor = tensor.dequantize()
    if isinstance(tensor, np.ndarray):
        return tensor
    if str(tensor.dtype) == "torch.bfloat16":  # which torch cannot hand to NumPy
        return np.asarray(tensor.cpu().float()).astype("bfloat16")
    return np.asarray(tensor.cpu())
