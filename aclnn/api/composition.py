"""`compose`: one operator from a Python function of operators."""

from __future__ import annotations

import contextlib
import inspect
import pkgutil
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from aclnn.api import parameters
from aclnn.api.forms import Recording
from aclnn.api.operator import Operator
from aclnn.api.recorded import Recorded, recorded_as
from aclnn.api.recording import Recorder
from aclnn.api.signatures import RESERVED, by_position, keywords, subclass_with_methods
from aclnn.api.sites import Site
from aclnn.errors import brief, invalid
from aclnn.lru import LruCache
from aclnn.platform.profile import Profile
from aclnn.runtime.executor import Executor


class Composed(Operator):
    """An operator that `compose` made. Each call runs the function, and then what it recorded."""

    _resolves = True
    _traceable = True

    def __init__(
        self, name: str, function: Callable[..., Any], signature: inspect.Signature
    ) -> None:
        self._names = tuple(signature.parameters)
        inputs = [(parameter, parameters.anything) for parameter in self._names]
        super().__init__(name, (), inputs, [("out", parameters.anything)])
        self._function = function
        self._body = by_position(function, signature)
        self._recorded: LruCache[Recorded] = LruCache(512)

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
            out: Any = None,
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

    def _composed_function(self) -> Callable[..., Any]:
        return self._function

    def _inlined(self) -> tuple[Callable[..., Any], Sequence[str]]:
        return self._body, self._names

    def _resolve(
        self, arguments: Sequence[Any], profile: Profile, sites: list[Site] | None = None
    ) -> tuple[Operator, Sequence[Any]]:
        recorder = Recorder(profile, sites, self.name)
        symbols = list(map(recorder.argument, arguments, self._names))
        count = recorder.count
        results = recorder.run(self._body, symbols)
        key = count, tuple(recorder.tape), results
        recorded = self._recorded.get(key)
        if recorded is None:
            recording = Recording(self.name, self._names, *key)
            recorded = self._recorded.put(key, recorded_as(recording))
        return recorded, (*arguments, recorder.closure)


def compose(function: Callable[..., Any]) -> Composed:
    """Turn a function of operators into one operator, with one plan and one workspace.

    The function runs in each one-call and each phase 1, on tensors without data. A plan is made
    only when it records something new, and a new value of a number is not that.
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
