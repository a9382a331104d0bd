"""A chip differentiates `gelu` by calling `gelu_backward`, whose rules therefore bind `vjp`."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterable, Iterator, Mapping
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


_calls: ContextVar[list[ForwardCall] | None] = ContextVar("aclnn_forward_calls", default=None)


@contextlib.contextmanager
def collecting_calls() -> Iterator[list[ForwardCall]]:
    calls: list[ForwardCall] = []
    token = _calls.set(calls)
    try:
        yield calls
    finally:
        _calls.reset(token)


def note_call(counterpart: BaseOperator, values: Mapping[str, Any]) -> None:
    if (calls := _calls.get()) is not None:
        calls.append(ForwardCall(counterpart, values))


def check_counterparts(
    calls: Iterable[ForwardCall], differentiated: Collection[Value], profile: Profile
) -> None:
    """Raise the profile's refusal of a backward operator that the gradient would need."""
    for call in calls:
        if call.values["out"] in differentiated:
            error = _refusal(call, profile)
            # What even `native` refuses lies outside that operator, and says nothing of a chip.
            if error and not _refusal(call, built_in("native")):
                error.locate(call.counterpart._label(()), profile.name)
                raise error


def _refusal(call: ForwardCall, profile: Profile) -> AclnnError | None:
    counterpart, values = call
    known = {
        **values,
        "grad_out": values["out"],
        "output": values["out"],
        "input_size": values["input"].shape[-2:],
        "bias_sizes": None,
        "output_mask": (True, values.get("weight") is not None, values.get("bias") is not None),
    }
    arguments = {name: known[name] for name, _ in counterpart._inputs}
    arguments.update((name, Marker.INFER) for name, _ in counterpart._outputs)
    try:
        counterpart._build(profile, arguments, [])
    except AclnnError as error:
        return error
    return None
