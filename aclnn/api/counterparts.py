"""A chip differentiates `gelu` by calling `gelu_backward`, whose rules therefore bind `vjp`."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple

from aclnn.api.base import BaseOperator
from aclnn.api.parameters import Marker
from aclnn.errors import AclnnError
from aclnn.l0ops.graph import Value
from aclnn.platform.loading import built_in
from aclnn.platform.profile import Profile


class ForwardCall(NamedTuple):
    counterpart: BaseOperator
    values: Mapping[str, Any]  # the forward operator's arguments and results, by name


# From a forward call and the values that are differentiated, the arguments of the counterpart that
# the call does not give by name. "out" is the result whose gradient the counterpart takes.
Adapter = Callable[[Mapping[str, Any], Collection[Value]], Mapping[str, Any]]

_ADAPTERS: dict[BaseOperator, Adapter] = {}
_calls: ContextVar[list[ForwardCall] | None] = ContextVar("aclnn_forward_calls", default=None)


@contextlib.contextmanager
def collecting_calls() -> Iterator[list[ForwardCall]]:
    calls: list[ForwardCall] = []
    token = _calls.set(calls)
    try:
        yield calls
    finally:
        _calls.reset(token)


def arguments_of(counterpart: BaseOperator) -> Callable[[Adapter], Adapter]:
    return lambda adapter: _ADAPTERS.setdefault(counterpart, adapter)


def note_call(counterpart: BaseOperator, values: Mapping[str, Any]) -> None:
    if (calls := _calls.get()) is not None:
        calls.append(ForwardCall(counterpart, values))


def check_counterparts(
    calls: Iterable[ForwardCall], differentiated: Collection[Value], profile: Profile
) -> None:
    """Raise the profile's refusal of a backward operator that the gradient would need."""
    for counterpart, values in calls:
        adapter = _ADAPTERS.get(counterpart)
        own = adapter(values, differentiated) if adapter else {}
        result = own.get("out") or values["out"]
        if result in differentiated:
            known = {**_usual_arguments(values, result), **own}
            error = _refusal(counterpart, known, profile)
            # What even `native` refuses lies outside that operator, and says nothing of a chip.
            if error and not _refusal(counterpart, known, built_in("native")):
                error.locate(counterpart._label(()), profile.name)
                raise error


def _usual_arguments(values: Mapping[str, Any], result: Value) -> dict[str, Any]:
    return {
        **values,
        "grad_out": result,
        "output": result,
        "input_size": values.get("input", result).shape[-2:],
        "bias_sizes": None,
        "output_mask": (True, values.get("weight") is not None, values.get("bias") is not None),
    }


def _refusal(
    counterpart: BaseOperator, known: Mapping[str, Any], profile: Profile
) -> AclnnError | None:
    declared = inspect.signature(type(counterpart).__call__).parameters
    arguments = {name: known.get(name, declared[name].default) for name, _ in counterpart._inputs}
    arguments.update((name, Marker.INFER) for name, _ in counterpart._outputs)
    try:
        counterpart._build(profile, arguments, [])
    except AclnnError as error:
        return error
    return None
