"""Giving each operator methods with its real parameters.

They are compiled from text, as dataclasses do it: Python then binds the arguments itself, which is
several times as fast as `inspect`, and `help` shows the true signature. Compiling would be most of
what an operator adds to `import aclnn`, so methods that differ only in names are compiled once.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter
from types import CodeType, FunctionType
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


_CALL_OPTIONS, _PLAN_OPTIONS = keywords("stream", "platform", "fuse"), keywords("platform", "fuse")
_PHASE_ONE = "Phase 1: validate and plan. Returns the workspace's size in bytes, and an executor."
_OUT = keywords("out")


@functools.lru_cache(256)
def _template(parameters: tuple[tuple[str, Any], ...], result: str) -> CodeType:
    bare = [Parameter("self", Parameter.POSITIONAL_ONLY), *(Parameter(*p) for p in parameters)]
    namespace: dict[str, FunctionType] = {}
    exec(f"def method{inspect.Signature(bare)}: return {result}", namespace)
    return namespace["method"].__code__


def _method(
    qualified: str,
    parameters: Sequence[Parameter],
    aliases: Mapping[str, str],
    result: str,
    doc: str | None,
) -> FunctionType:
    """`result` knows parameters by their `aliases`. No name or default of a user's reaches it."""
    code = _template(tuple((aliases.get(p.name, p.name), p.kind) for p in parameters), result)
    names = {alias: name for name, alias in aliases.items()}
    code = code.replace(
        co_name=qualified.rpartition(".")[2],
        co_qualname=qualified,
        co_varnames=tuple(names.get(each, each) for each in code.co_varnames),
    )
    method = FunctionType(code, {"__builtins__": __builtins__})
    defaults = [each for each in parameters if each.default is not Parameter.empty]
    method.__defaults__ = tuple(each.default for each in defaults if each.kind != each.KEYWORD_ONLY)
    method.__kwdefaults__ = {
        each.name: each.default for each in defaults if each.kind == each.KEYWORD_ONLY
    }
    method.__doc__ = doc
    return method


class _OnFirstUse:
    """A method that is made when it is first looked up."""

    def __init__(self, make: Callable[[], FunctionType]) -> None:
        self._make = make

    def __get__(self, instance: object, owner: type) -> Any:
        method = self._make()
        setattr(owner, method.__name__, method)
        return method.__get__(instance, owner)


def positional_parameters(function: Callable[..., Any]) -> list[Parameter]:
    """Of a plain function that has no others, in a fraction of the time that `inspect` takes."""
    code, defaults = function.__code__, function.__defaults__ or ()
    assert not code.co_kwonlyargcount
    kind, annotations = Parameter.POSITIONAL_OR_KEYWORD, function.__annotations__
    filled = (Parameter.empty,) * (code.co_argcount - len(defaults)) + defaults
    return [
        Parameter(name, kind, default=default, annotation=annotations.get(name))
        for name, default in zip(code.co_varnames, filled)
    ]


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
    aliases = {p.name: f"_{n}" for n, p in enumerate(phase_one) if p.name not in RESERVED}

    def tuple_of(names: Sequence[str]) -> str:
        return f"({''.join(f'{aliases.get(each, each)}, ' for each in names)})"

    inputs = [each for each in phase_one if each.name not in outputs]
    arguments = tuple_of([each.name for each in inputs])
    one_call, out = [*inputs, *_OUT], "out"
    if in_place:
        one_call, out = list(phase_one), "(out,)" if outputs else "None"
    methods = {
        "__doc__": doc,
        "__module__": "aclnn",
        "__call__": _method(
            f"{name}.__call__",
            [*one_call, *_CALL_OPTIONS],
            aliases,
            f"self._call({arguments}, {out}, stream, platform, fuse)",
            doc,
        ),
        "get_workspace_size": _OnFirstUse(
            lambda: _method(
                f"{name}.get_workspace_size",
                [*phase_one, *_PLAN_OPTIONS],
                aliases,
                f"self._plan({arguments}, {tuple_of(outputs)}, platform, fuse)",
                _PHASE_ONE,
            )
        ),
    }
    return type(name, (base,), methods)
