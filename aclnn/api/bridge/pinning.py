"""A composed function inside torch.compile, where the graph outlives the call that traced it.

Dynamo does not trace the function, so it has no guard on what that reads. Ours runs the function
again, and compares the recording.
"""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import torch

from aclnn.api import parameters
from aclnn.api.backward import Backward
from aclnn.api.base import BaseOperator, Stops
from aclnn.api.parameters import layout_of
from aclnn.api.sites import Site
from aclnn.errors import invalid
from aclnn.layout import Layout
from aclnn.lru import LruCache
from aclnn.platform.profile import Profile
from aclnn.runtime.tensor import TensorSpec

# A recorded operator, and the token of its closure.
Meaning = tuple[BaseOperator, Hashable]


class _Modes(NamedTuple):
    """The thread's state that a compiled function can change between its guards and a call."""

    grad: bool
    autocast: tuple[tuple[str, bool, Any], ...]

    @staticmethod
    def now() -> _Modes:
        autocast = [
            (device, torch.is_autocast_enabled(device), torch.get_autocast_dtype(device))
            for device in ("cpu", "cuda")
        ]
        return _Modes(torch.is_grad_enabled(), tuple(autocast))

    def apply(self) -> None:
        torch.set_grad_enabled(self.grad)
        for device, is_enabled, dtype in self.autocast:
            torch.set_autocast_enabled(device, is_enabled)
            torch.set_autocast_dtype(device, dtype)


class _WithoutTensors(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """A tensor's data may change inside the graph, after the guard has read it."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function.__name__ not in ("__get__", "__len__", "size", "dim", "numel", "device"):
            raise NotImplementedError(f"it calls torch's {function.__name__}")
        return function(*args, **(kwargs or {}))


class Pinned(BaseOperator):
    """What an operator means at one place in a graph, for each set of sizes.

    The backward graph runs later, and must find the meaning that the forward one had.
    """

    _resolves = True
    _forward: BaseOperator

    def __init__(self, operator: BaseOperator, profile: Profile) -> None:
        super().__init__(operator.name, (), operator._inputs, operator._outputs)
        self._forward = operator
        self._profile = profile
        self._modes = _Modes.now()
        self._meanings: LruCache[Meaning] = LruCache(4096)
        # The call that was traced, which is the one that the guard repeats.
        self._example: tuple[Hashable, Meaning] | None = None
        self._outdated = False
        self.has_dynamic_sizes = False
        self.has_backward = False

    def _differentiate(self, stops: tuple[Stops, ...]) -> BaseOperator:
        return Backward(self, stops)

    def _outline(self, arguments: Sequence[Any]) -> Hashable:
        def shapes_alone(token: Any) -> Any:
            if type(token) is tuple:
                return tuple(map(shapes_alone, token))
            return layout_of("tensor", token) if type(token) is Layout else token

        pairs = zip(self._inputs, arguments)
        return tuple(shapes_alone(read(value, name, [])) for (name, read), value in pairs)

    def _meaning_now(self, outline: Any) -> Meaning:
        arguments = parameters.decode(outline, "", lambda _, at: TensorSpec(at.shape, at.dtype))
        if (modes := _Modes.now()) != self._modes:
            self._modes.apply()
        try:
            operator, (*_, closure) = self._forward._resolve(arguments, self._profile)
        finally:
            if modes != self._modes:
                modes.apply()
        if operator._writes:
            rule = "must not write in place at some sizes only: compile with dynamic=False"
            raise invalid(self.name, rule, "a function that writes in place")
        return operator, parameters.anything(closure, "closure", [])

    def _first_meaning(self, outline: Any) -> Meaning:
        """If there is none, Dynamo ends its graph, and the call runs or raises as usual."""
        try:
            with _WithoutTensors():
                return self._meaning_now(outline)
        except Exception as error:
            raise NotImplementedError(f"{self.name} cannot be traced: {error}") from error

    def _resolve(
        self, arguments: Sequence[Any], profile: Profile, sites: list[Site] | None = None
    ) -> tuple[BaseOperator, Sequence[Any]]:
        outline = self._outline(arguments)
        meaning = self._meanings.get(outline)
        if self._example is None:
            meaning = self._meanings.put(outline, self._first_meaning(outline))
            self._example = outline, meaning
        elif meaning is None:
            meaning = self._meanings.put(outline, self._meaning_now(outline))
        return meaning[0], (*arguments, parameters.decode(meaning[1], "", lambda *_: None))

    def is_current(self) -> bool:
        """The guard."""
        if self._example is None:
            return True
        outline, meaning = self._example
        with contextlib.suppress(Exception):  # which the function raises again when it is traced
            return not self._outdated and self._meaning_now(outline) == meaning
        return False

    def update(self, arguments: Sequence[Any]) -> None:
        """The guard cannot see a change that matters only at other sizes than the example's."""
        outline = self._outline(arguments)
        meaning = self._meaning_now(outline)
        if self.has_backward and self._meanings.get(outline) not in (None, meaning):
            self._outdated = True
            rule = (
                "must not read a changing value at some sizes only, since a compiled backward pass "
                "may still need the old one: pass it as an argument, or compile with dynamic=False"
            )
            raise invalid(self.name, rule, "a function that does")
        self._meanings.put(outline, meaning)
