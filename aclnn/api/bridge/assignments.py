"""Whether a function could read something that the frame which Dynamo is tracing has assigned.

Dynamo makes a frame's assignments only after its graph has run, so the function sees old values.
"""

from __future__ import annotations

import gc
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._dynamo.variables import NewGlobalVariable
from torch._dynamo.variables.base import AttributeMutationNew, ValueMutationNew

from aclnn.api.base import BaseOperator

# Their functions read what they are given, and following them would reach everything.
_LIBRARIES = {"aclnn", "torch", "numpy", *sys.stdlib_module_names}


def may_read_an_assignment(function: Callable[..., Any]) -> bool:
    effects = InstructionTranslator.current_tx().output.side_effects
    changed = {
        identity: variable
        for identity, variable in effects.id_to_variable.items()
        if not isinstance(variable.mutation_type, AttributeMutationNew | ValueMutationNew)
        and variable.mutation_type is not None
        and effects.is_modified(variable)
    }
    if not changed:
        return False
    reached, names = _reach(function)
    modules = {id(each) for each in list(sys.modules.values())}
    return any(
        not names.isdisjoint(effects.store_attr_mutations[variable])
        if isinstance(variable, NewGlobalVariable) or identity in modules
        else identity in reached
        for identity, variable in changed.items()
    )


def _reach(function: Callable[..., Any]) -> tuple[set[int], set[str]]:
    """The identities of the objects that it may read, and the names that its code uses."""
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
                if str(item.__globals__.get("__name__")).partition(".")[0] not in _LIBRARIES:
                    names.update(_names(item.__code__))
                    namespaces[id(item.__globals__)] = item.__globals__
            elif issubclass(kind, BaseOperator):
                pending.append(item._composed_function())
            elif not issubclass(kind, torch.Tensor):
                pending += gc.get_referents(item)
        found = (each[name] for each in namespaces.values() for name in names & each.keys())
        pending = [each for each in found if id(each) not in reached]
    return {*reached, *namespaces}, names


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)
        elif isinstance(constant, str):  # as for getattr
            yield constant
