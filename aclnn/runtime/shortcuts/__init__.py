"""A native cache in front of the one-call form and of `run`, for warm calls on the CPU.

Its key holds every fact about the arguments that the checks look at, and an entry is made only
after a call with that key has passed them all. What depends on addresses is checked on each call.
Whatever it does not recognise goes the long way, which alone refuses anything.
"""

from __future__ import annotations

import array
import functools
import sys
import types
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from aclnn.layout import Layout
from aclnn.platform.profile import Profile
from aclnn.runtime.intake.arrays import array_maker
from aclnn.runtime.prepared import Prepared, Slot, Wrapped, gather
from aclnn.runtime.shortcuts.records import MAX_SLOTS, Found, Known
from aclnn.runtime.tensor import Origin, Tensor

if TYPE_CHECKING:
    from aclnn.runtime.shortcuts.loading import Natives

_LAST_ARGUMENT = -1
_wrapper: dict[Known, object] = {}


def look_inside(kind: type, fields: tuple[str, ...]) -> None:
    """Arguments of this type are known by these attributes, which no code may compute."""
    _wrapper.update({Known.WRAPPER_FIELDS: fields, Known.WRAPPER: kind})


@functools.cache
def load() -> Natives:
    """Not before a call repeats, as it brings in the compiler."""
    from aclnn.runtime.cpu import jit

    with jit.lock:  # which `fork` waits for: a child would hang on half an import
        from aclnn.runtime.shortcuts.loading import natives

        natives().tell(_wrapper)
        return natives()


def unknown(*arguments: Any) -> None:
    return None


class _Identity(NamedTuple):
    facts: bytes  # after their hash
    addresses: list[int]  # of the tensors


def _identify(arguments: Sequence[Any], tensors: Sequence[Tensor]) -> _Identity | None:
    natives = load()
    if any(each.origin is Origin.TORCH for each in tensors):
        natives.meet_torch()
    packed = natives.identify(*arguments)
    if packed is None:
        return None
    words = memoryview(packed).cast("q")
    end = 1 + words[0] * len(Found)
    return _Identity(packed[8 * end :], words[1 + Found.ADDRESS : end : len(Found)].tolist())


class Shortcuts:
    """`take(*arguments)` returns a call's result, or None having done nothing."""

    __slots__ = ("_capacity", "_entries", "take")

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._entries: dict[int, tuple[Any, ...]] = {}
        self.take: Callable[..., Any] = unknown

    def clear(self) -> None:
        self._entries.clear()

    def learn_call(
        self, arguments: Sequence[Any], prepared: Prepared, tensors: Sequence[Tensor]
    ) -> None:
        """The `tensors` are those among the arguments, of which the last holds any outputs."""
        identity = _identify(arguments, tensors)
        # An array may have stood for a list of numbers, which the facts do not hold.
        if identity is None or identity.addresses != [each.address for each in tensors]:
            return
        count, outputs = len(tensors), range(prepared.input_count, len(tensors))
        given = [_given(slot, each, slot in outputs) for slot, each in enumerate(tensors)]
        # That a tensor starts where the last one does is among the facts.
        aparts = [
            _apart(other, slot, tensors[other].layout, tensors[slot].layout)
            for slot in outputs
            for other in range(slot)
            if slot < count - 1 or tensors[other].address != tensors[slot].address
        ]
        for first, second, low, high in aparts:
            if low < tensors[first].address - tensors[second].address < high:
                return  # the plan depends on how they overlap

        as_torch = any(each.origin is Origin.TORCH for each in tensors)
        makers = [_maker(layout, as_torch) for layout in prepared.layouts[count:]]
        if size := prepared.plan.workspace_size:
            makers.append(functools.partial(np.empty, size, np.uint8))
        results, result, finish = prepared.results, _LAST_ARGUMENT, None
        if any(type(tensors[slot]) is Wrapped for slot in outputs):
            if getattr(tensors[-1], "wrapper", None) is not arguments[-1] or count < len(
                prepared.layouts
            ):
                return
        elif isinstance(results, Slot):
            result = results
        else:
            finish = functools.partial(gather, results)
        route = _route(prepared, result, [0] * len(prepared.layouts), given, aparts)
        self._put(identity, arguments, route, tuple(makers), prepared, finish)

    def learn_run(
        self,
        arguments: Sequence[Any],
        prepared: Prepared,
        tensors: Sequence[Tensor],
        workspace: Tensor | None,
    ) -> None:
        """The arguments are the user's workspace, and those of the `tensors` that are torch's."""
        identity = _identify(arguments, [*tensors, workspace] if workspace else tensors)
        watched = [pair for pair in enumerate(tensors) if pair[1].origin is Origin.TORCH]
        given = [_given(slot, each, slot >= prepared.input_count, True) for slot, each in watched]
        addresses, aparts, last = [each.address for _, each in watched], [], len(tensors)
        if workspace is not None:
            addresses.insert(0, workspace.address)
            given.insert(0, _given(last, workspace, False))
            layouts = (each.layout for each in tensors)
            aparts = [_apart(n, last, each, workspace.layout) for n, each in enumerate(layouts)]
        elif identity and arguments[0] is not None:  # the plan has no use for it
            addresses[:0] = identity.addresses[:1]
            given.insert(0, (last, 0, 0, -1, 0))
        if identity and identity.addresses == addresses:
            fixed = [each.address for each in tensors]
            route = _route(prepared, _LAST_ARGUMENT, fixed, given, aparts)
            self._put(identity, (), route, (), prepared, None)

    def learn_answer(
        self, arguments: Sequence[Any], tensors: Sequence[Tensor], answer: object
    ) -> None:
        """For such arguments `take` launches nothing, and returns `answer`."""
        if identity := _identify(arguments, tensors):
            given = [0, 0, 0, -1, 0] * len(identity.addresses)
            route = [0, 0, 1, 1, _LAST_ARGUMENT, 0, 0, *given]
            self._put(identity, arguments, route, (), None, lambda tensors: answer)

    def _put(
        self,
        identity: _Identity,
        arguments: Sequence[Any],
        route: Sequence[int],
        makers: tuple[Callable[[], Any], ...],
        prepared: Any,
        finish: Callable[[Sequence[Any]], Any] | None,
    ) -> None:
        if prepared and len(prepared.layouts) >= MAX_SLOTS:
            return
        if len(self._entries) >= self._capacity:
            self.clear()
        launch = prepared.program.launch if prepared else unknown
        # The facts and the route hold addresses in these.
        alive = prepared, [each for each in arguments if isinstance(each, Profile)]
        key = int.from_bytes(identity.facts[:8], sys.byteorder, signed=True)
        packed = array.array("q", route).tobytes()
        self._entries[key] = identity.facts, packed, makers, launch, finish, alive
        self.take = types.MethodType(load().take, self._entries)


def _given(slot: int, tensor: Tensor, written: bool, fixed: bool = False) -> tuple[int, ...]:
    layout, is_torch = tensor.layout, tensor.origin is Origin.TORCH
    capacity = tensor.state[-1] if fixed else -1
    return slot, -layout.low, layout.high, capacity, written and is_torch


def _apart(first: int, second: int, ours: Layout, theirs: Layout) -> tuple[int, int, int, int]:
    if not (ours.high and theirs.high):
        return first, second, 0, 0
    return first, second, theirs.low - ours.high, theirs.high - ours.low


def _route(
    prepared: Any,
    result: int,
    fixed: Sequence[int],
    given: Sequence[Sequence[int]],
    aparts: Sequence[Sequence[int]],
) -> list[int]:
    program = prepared.program
    head = *program.native, len(fixed) + 1, program.alignment, result, len(aparts)
    return [*head, *fixed, 0, *(word for record in (*given, *aparts) for word in record)]


def _maker(layout: Layout, as_torch: bool) -> Callable[[], Any]:
    if not as_torch:
        return array_maker(layout)
    torch = sys.modules["torch"]
    # Inductor's allocator skips the dispatcher, and takes half the time.
    empty = torch._C._dynamo.guards._empty_strided_cpu
    return functools.partial(empty, layout.shape, layout.strides, getattr(torch, layout.dtype))
