"""Giving each operator methods with its real parameters.

They are compiled from text, as dataclasses do it: Python then binds the arguments itself, which is
several times as fast as `inspect`, and `help` shows the true signature.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter
from typing import Any, TypeVar

Base = TypeVar("Base")

RESERVED = frozenset({"self", "out", "stream", "platform", "fuse"})


def keywords(*names: str) -> list[Parameter]:
    return [Parameter(name, Parameter.KEYWORD_ONLY, default=None) for name in names]


def by_position(function: Callable[..., Any], signature: inspect.Signature) -> Callable[..., Any]:
    """`function`, taking one value for each parameter. That of a `*rest` is a tuple."""
    declared = signature.parameters.values()
    named = [each.name for each in declared if each.kind is Parameter.KEYWORD_ONLY]
    spreads = any(each.kind is Parameter.VAR_POSITIONAL for each in declared)
    plain = len(declared) - len(named) - spreads

    def call(*values: Any) -> Any:
        rest = values[plain] if spreads else ()
        return function(*values[:plain], *rest, **dict(zip(named, values[plain + spreads :])))

    return call if named or spreads else function


def _tuple_of(names: Sequence[str]) -> str:
    return f"({''.join(f'{name}, ' for name in names)})"


def _method(name: str, parameters: Sequence[Parameter], result: str, doc: str | None) -> Any:
    """Only identifiers reach the text. Defaults are attached afterwards, as objects."""
    bare = [Parameter("self", Parameter.POSITIONAL_ONLY)]
    bare += [Parameter(each.name, each.kind) for each in parameters]
    namespace: dict[str, Any] = {}
    exec(f"def {name}{inspect.Signature(bare)}: return {result}", namespace)
    method = namespace[name]
    defaults = [each for each in parameters if each.default is not Parameter.empty]
    method.__defaults__ = tuple(each.default for each in defaults if each.kind != each.KEYWORD_ONLY)
    method.__kwdefaults__ = {
        each.name: each.default for each in defaults if each.kind == each.KEYWORD_ONLY
    }
    method.__doc__ = doc
    return method


def subclass_with_methods(
    base: type[Base],
    name: str,
    doc: str | None,
    phase_one: Sequence[Parameter],
    outputs: Sequence[str],
    *,
    in_place: bool = False,
) -> type[Base]:
    """`phase_one` is every parameter in order. An `in_place` operator has them in both forms."""
    inputs = [each for each in phase_one if each.name not in outputs]
    arguments = _tuple_of([each.name for each in inputs])
    one_call, out = [*inputs, *keywords("out")], "out"
    if in_place:
        one_call, out = list(phase_one), "(out,)" if outputs else "None"
    methods: Mapping[str, Any] = {
        "__doc__": doc,
        "__module__": "aclnn",
        "__call__": _method(
            "__call__",
            [*one_call, *keywords("stream", "platform", "fuse")],
            f"self._call({arguments}, {out}, stream, platform, fuse)",
            doc,
        ),
        "get_workspace_size": _method(
            "get_workspace_size",
            [*phase_one, *keywords("platform", "fuse")],
            f"self._plan({arguments}, {_tuple_of(outputs)}, platform, fuse)",
            "Phase 1: validate and plan. Returns the workspace's size in bytes, and an executor.",
        ),
    }
    for method in ("__call__", "get_workspace_size"):
        methods[method].__qualname__ = f"{name}.{method}"
    return type(name, (base,), dict(methods))
