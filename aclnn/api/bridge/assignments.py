"""Whether a composed function must stay out of Dynamo's graph, to mean what its Python says.

In a graph, a guard runs the function in its place: before the frame has assigned anything, and
perhaps several times.
"""

from __future__ import annotations

import dis
import gc
import random
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._dynamo.variables import NewGlobalVariable
from torch._dynamo.variables.base import AttributeMutationNew, ValueMutationNew

from aclnn.api.base import BaseOperator

# Their functions and classes read what they are given, and following them would reach everything.
_LIBRARIES = {"aclnn", "torch", "numpy", *sys.stdlib_module_names}
_GENERATORS = random.Random, np.random.RandomState, np.random.Generator


def obstacle_to_tracing(function: Callable[..., Any]) -> str:
    """What the function does that a guard cannot stand for, if anything."""
    output = InstructionTranslator.current_tx().output
    reached, names = _reach(function)
    kinds = set(map(type, reached.values()))
    if _assigns(function):
        return "assigns to something that outlives its call"
    if any(issubclass(kind, _GENERATORS) for kind in kinds):
        return "may draw random numbers"
    if any(issubclass(kind, np.ndarray) for kind in kinds) and _has_written_an_input(output.graph):
        return "may read an array that this function has just written"
    if _has_assigned(output.side_effects, reached, names):
        return "may read what this function has just assigned"
    return ""


def _assigns(function: Callable[..., Any]) -> bool:
    code = getattr(function, "__code__", None)
    return code is not None and any(
        each.opname in ("STORE_ATTR", "STORE_GLOBAL")
        or (each.opname == "STORE_DEREF" and each.argval in code.co_freevars)
        for each in dis.get_instructions(code)
    )


def _has_written_an_input(graph: Any) -> bool:
    inputs = (node.meta.get("example_value") for node in graph.find_nodes(op="placeholder"))
    return any(
        isinstance(each, torch.Tensor) and (each.is_inference() or each._version) for each in inputs
    )


def _has_assigned(effects: Any, reached: Mapping[int, object], names: set[str]) -> bool:
    changed = {
        identity: variable
        for identity, variable in effects.id_to_variable.items()
        if not isinstance(variable.mutation_type, AttributeMutationNew | ValueMutationNew)
        and variable.mutation_type is not None
        and effects.is_modified(variable)
    }
    modules = {id(each) for each in list(sys.modules.values())}
    return any(
        not names.isdisjoint(effects.store_attr_mutations[variable])
        if isinstance(variable, NewGlobalVariable) or identity in modules
        else identity in reached
        for identity, variable in changed.items()
    )


def _reach(function: Callable[..., Any]) -> tuple[dict[int, object], set[str]]:
    """The objects that it may read, by their identity, and the names that its code uses."""
    reached: dict[int, object] = {}
    names: set[str] = set()
    namespaces: dict[int, dict[str, Any]] = {}  # of modules, in which only those names count
    pending: list[Any] = [function]
    while pending:
        while pending:
            item = pending.pop()
            if id(item) in reached:
                continue
            reached[id(item)] = item
            kind = type(item)
            if issubclass(kind, types.ModuleType):
                namespaces[id(vars(item))] = vars(item)
            elif kind is types.FunctionType:
                pending += (
                    item.__closure__ or (),
                    item.__defaults__,
                    item.__kwdefaults__,
                    vars(item),
                )
                if not _is_of_a_library(item.__globals__.get("__name__")):
                    names.update(_names(item.__code__))
                    namespaces[id(item.__globals__)] = item.__globals__
            elif issubclass(kind, BaseOperator):
                pending.append(item._composed_function())
            elif issubclass(kind, type) and _is_of_a_library(item.__module__):
                reached.update((id(each), each) for each in item.__mro__)
            elif not issubclass(kind, torch.Tensor):
                pending += gc.get_referents(item)
        found = (each[name] for each in namespaces.values() for name in names & each.keys())
        pending = [each for each in found if id(each) not in reached]
    return {**reached, **namespaces}, names


def _is_of_a_library(module: object) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)
        elif isinstance(constant, str):  # as for getattr
            yield constant
