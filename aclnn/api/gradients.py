"""`vjp`: the backward pass of an operator, as another operator."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from aclnn.api import parameters
from aclnn.api.base import Stops
from aclnn.api.definition import BuiltIn
from aclnn.api.operator import Gradient, Operator
from aclnn.api.signatures import keywords, subclass_with_methods
from aclnn.errors import brief, invalid
from aclnn.runtime.executor import Executor


class Vjp(Gradient):
    """An operator that `vjp` made: the gradient of whatever its operator means in each call."""

    # Equal `vjp`s share the plans of the one gradient that their operator keeps.
    _resolves = True
    _traceable = True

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
    if isinstance(operator, BuiltIn) and (reason := operator._no_gradient):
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
