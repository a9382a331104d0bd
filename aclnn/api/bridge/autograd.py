"""Autograd for the one-call form. The backward pass is `vjp`'s operator, which is recorded too."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
import torch

from aclnn.api.base import FORWARD_MODE, BaseOperator
from aclnn.api.bridge.calls import Call, filled, hollowed, mapped
from aclnn.api.formula import Formula
from aclnn.api.quantized import Quantized
from aclnn.errors import invalid
from aclnn.platform.profile import Profile
from aclnn.runtime.intake import read_tensor, reader_for
from aclnn.runtime.prepared import Slot

_COPY = Formula("copy", lambda x: x)


class Aclnn(torch.autograd.Function):  # type: ignore[misc]
    """It saves the inputs alone: the backward plan computes again whatever else it needs."""

    @staticmethod
    def forward(context: Any, state: tuple[Call, Any, list[Any]], *tensors: Any) -> Any:
        call, stream, results = state
        returned = call.operator._call(
            filled(call.arguments, tensors), None, stream, call.profile, call.fuse
        )
        mapped(_check_differentiable, returned)
        outputs: list[Any] = []
        results.append(hollowed(returned, outputs))
        kept = mapped(lambda argument: _snapshot(argument, stream), call.arguments)
        context.call = call._replace(arguments=kept)
        context.results = results[0]
        # The next call may update the same state before this one's backward pass runs.
        named = zip(call.operator._inputs, call.arguments)
        updated = [slot for (name, _), slot in named if name in call.operator._updated]
        skipped = {slot for slot in updated if type(slot) is Slot}
        context.save_for_backward(*(None if n in skipped else x for n, x in enumerate(tensors)))
        context.set_materialize_grads(False)
        return tuple(outputs)

    @staticmethod
    def backward(context: Any, *cotangents: Any) -> Any:
        call: Call = context.call
        arguments = (
            filled(context.results, [*map(_plain, cotangents)]),
            *filled(call.arguments, context.saved_tensors),
        )
        gradient = call.gradient(context.needs_input_grad[1:])
        return None, *call.by_slot(gradient._call(arguments, None, None, call.profile, call.fuse))

    @staticmethod
    def jvp(context: Any, *tangents: Any) -> NoReturn:
        raise invalid("input", FORWARD_MODE, "one that does")


def _snapshot(argument: Any, stream: Any) -> Any:
    """A copy of what has no version counter, and so could change unnoticed before it is read."""
    if isinstance(argument, int | float | str | None):  # a slot too
        return argument
    if isinstance(argument, Quantized):
        return Quantized(_snapshot(argument.values, stream), argument.scale, argument.zero_point)
    if isinstance(argument, np.ndarray):
        # A broadcast axis stays one element.
        once = tuple(slice(None if stride else 1) for stride in argument.strides)
        return np.broadcast_to(np.asarray(argument)[*once, ...].copy("K"), argument.shape)
    if reader_for(argument) is None:
        return argument
    layout = read_tensor(argument, "input").layout
    copy = torch.empty(layout.shape, dtype=getattr(torch, layout.dtype), device=layout.device)
    return _COPY(argument, out=copy, stream=stream)


def _check_differentiable(result: Any) -> None:
    if isinstance(result, Quantized):
        rule = "must not need a gradient, as a Quantized result has none: detach it, or use no_grad"
        raise invalid("input", rule, "one that does")


def _plain(cotangent: Any) -> Any:
    """Autograd may hand over zeros that have no memory, or a lazily negated view."""
    return None if cotangent is None or cotangent._is_zerotensor() else cotangent.resolve_neg()


def record(
    operator: BaseOperator, arguments: Sequence[Any], stream: Any, profile: Profile, fuse: Any
) -> Any:
    tensors: list[Any] = []
    results: list[Any] = []
    call = Call(operator, hollowed(tuple(arguments), tensors), profile, fuse)
    outputs = Aclnn.apply((call, stream, results), *tensors)
    return filled(results[0], outputs)
