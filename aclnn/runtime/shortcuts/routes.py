"""What the native code is to do for a call that has passed every check."""

from __future__ import annotations

import array
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from aclnn.layout import Layout
from aclnn.runtime.backend import DeviceProgram, Enqueue, HostProgram, StreamLaunch
from aclnn.runtime.intake.arrays import array_maker
from aclnn.runtime.intake.torch_tensors import capacity_of, tensor_maker
from aclnn.runtime.prepared import Prepared, Slot, Wrapped, WrappedSlot, gather
from aclnn.runtime.shortcuts.records import Given
from aclnn.runtime.tensor import Origin, Tensor

_LAST_ARGUMENT = -1
_ANY_CAPACITY = -1
# Each call compares so many pairs of tensors at most. With more, the long way is quicker.
_MAX_APARTS = 200_000
# The result of a call that returns None, since None from `take` says that it did nothing.
NOTHING = object()

Record = tuple[int, ...]  # a `Given` or an `Apart`


class Shortcut(NamedTuple):
    """An `Entry` after its facts."""

    route: bytes
    makers: tuple[Callable[[], Any], ...]
    fail: Callable[[int], None] | None
    finish: Callable[[Sequence[Any]], Any] | None
    choose_stream: Callable[[object], int | None] | None
    enqueue: Enqueue | None
    program: object  # the route holds addresses in it


def for_call(prepared: Prepared, tensors: Sequence[Tensor], out: Any) -> Shortcut | None:
    """For a one-call on `tensors`, which end with those in `out`."""
    count, outputs = len(tensors), range(prepared.input_count, len(tensors))
    if len(prepared.written(count)) * count > _MAX_APARTS:
        return None
    # That a tensor starts where the last one does is among the facts.
    aparts = [
        _apart(other, slot, tensors[other].layout, tensors[slot].layout)
        for slot in outputs
        for other in range(slot)
        if slot < count - 1 or tensors[other].address != tensors[slot].address
    ]
    aparts += [
        _apart(other, slot, tensors[other].layout, tensors[slot].layout)
        for slot in prepared.updated
        for other in range(count)
        if other != slot
    ]
    if any(low < tensors[a].address - tensors[b].address < high for a, b, low, high in aparts):
        return None  # the plan depends on how they overlap

    result, finish = _LAST_ARGUMENT, None
    if any(isinstance(tensors[slot], Wrapped) for slot in outputs):
        # The native code sees a wrapper's tensor, and has only `out` itself to return.
        alone = isinstance(prepared.results, WrappedSlot)
        if not (alone and getattr(tensors[-1], "wrapper", None) is out):
            return None
    elif isinstance(prepared.results, Slot):
        result = prepared.results
    elif prepared.results is None:
        finish = _nothing
    else:
        finish = functools.partial(gather, prepared.results)

    as_torch = any(each.origin is Origin.TORCH for each in tensors)
    makers = list(map(tensor_maker if as_torch else array_maker, prepared.layouts[count:]))
    launch = None
    if prepared.device != "cpu":
        launch = cast(DeviceProgram, prepared.program).for_warm_calls(tensors)
        if launch is None or (makers and not as_torch):
            return None
        if launch.workspace:
            makers.append(tensor_maker(launch.workspace))
    elif size := prepared.outline.workspace_size:
        makers.append(functools.partial(np.empty, size, np.uint8))
    written = set(prepared.written(count))
    given = [_given(slot, each, slot in written) for slot, each in enumerate(tensors)]
    shortcut = _shortcut(prepared, launch, result, [0] * len(prepared.layouts), given, aparts)
    return shortcut._replace(makers=tuple(makers), finish=finish)


def _nothing(tensors: Sequence[Any]) -> object:
    return NOTHING


def for_run(
    prepared: Prepared, tensors: Sequence[Tensor], workspace: Tensor | None, *, spare: bool
) -> Shortcut:
    """For a run that is given a workspace, or a `spare` one, and then the torch `tensors`."""
    launch = None
    if prepared.device != "cpu":
        launch = cast(DeviceProgram, prepared.program).for_warm_runs(tensors)
    last = len(tensors)
    written = set(prepared.written(last))
    given: list[Record] = [_unused(last)] if spare else []
    aparts = []
    if workspace is not None:
        given.append(_given(last, workspace, False))
        aparts = [_apart(n, last, each.layout, workspace.layout) for n, each in enumerate(tensors)]
    given += [
        _given(slot, each, slot in written, capacity_of(each))
        for slot, each in enumerate(tensors)
        if each.origin is Origin.TORCH
    ]
    fixed = [each.address for each in tensors]
    return _shortcut(prepared, launch, _LAST_ARGUMENT, fixed, given, aparts)


def for_answer(answer: object, tensors: int) -> Shortcut:
    """It launches nothing, and returns `answer`."""
    route = _route((0, 0), 1, _LAST_ARGUMENT, [], [_unused(0)] * tensors, [])
    return Shortcut(route, (), None, lambda tensors: answer, None, None, None)


def _shortcut(
    prepared: Prepared,
    launch: StreamLaunch | None,
    result: int,
    fixed: Sequence[int],
    given: Sequence[Record],
    aparts: Sequence[Record],
) -> Shortcut:
    program = prepared.program
    route = _route(program.native, program.alignment, result, fixed, given, aparts)
    if launch is None:
        return Shortcut(route, (), cast(HostProgram, program).fail, None, None, None, program)
    return Shortcut(route, (), None, None, launch.choose_stream, launch.enqueue, program)


def _route(
    native: tuple[int, int],
    alignment: int,
    result: int,
    fixed: Sequence[int],
    given: Sequence[Record],
    aparts: Sequence[Record],
) -> bytes:
    """Laid out as `Route` says."""
    slots = *fixed, 0
    versioned = sum(each[Given.VERSIONED] for each in given)
    head = *native, len(slots), alignment, result, len(aparts), versioned
    return array.array("q", itertools.chain(head, slots, *given, *aparts)).tobytes()


def _given(slot: int, tensor: Tensor, written: bool, capacity: int = _ANY_CAPACITY) -> Record:
    versioned = written and tensor.origin is Origin.TORCH
    return slot, -tensor.layout.low, tensor.layout.high, capacity, versioned


def _unused(slot: int) -> Record:
    return slot, 0, 0, _ANY_CAPACITY, False


def _apart(first: int, second: int, ours: Layout, theirs: Layout) -> Record:
    if not (ours.high and theirs.high):
        return first, second, 0, 0
    return first, second, theirs.low - ours.high, theirs.high - ours.low
