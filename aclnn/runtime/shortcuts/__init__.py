"""A native cache in front of the one-call form and of `run`, for warm calls.

Its key holds every fact about the arguments that the checks look at, and an entry is made only
after a call with that key has passed them all. What depends on addresses is checked on each call.
Whatever it does not recognise goes the long way, which alone refuses anything.
"""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeGuard

from aclnn.lru import Memo
from aclnn.platform.profile import Profile
from aclnn.runtime.backend import Program
from aclnn.runtime.prepared import Prepared
from aclnn.runtime.shortcuts import routes
from aclnn.runtime.shortcuts.records import STACK_SLOTS, Found, Known
from aclnn.runtime.tensor import Origin, Tensor

if TYPE_CHECKING:
    from aclnn.runtime.shortcuts.loading import Natives

_wrappers: dict[int, tuple[str, ...]] = {}


def look_inside(kind: type, fields: tuple[str, ...]) -> None:
    """Arguments of this type are known by these attributes, which no code may compute."""
    _wrappers[id(kind)] = fields


@functools.cache
def load() -> Natives:
    """Not before a call repeats, as it brings in the compiler."""
    from aclnn.runtime.cpu import jit

    with jit.lock:  # which `fork` waits for: a child would hang on half an import
        from aclnn.runtime.shortcuts.loading import natives

        natives().tell({Known.WRAPPERS: _wrappers})
        return natives()


def unknown(*arguments: Any) -> None:
    return None


class _Identity(NamedTuple):
    facts: bytes  # after their hash
    addresses: list[int]  # of the tensors
    profiles: list[Profile]  # known by their addresses, so they must stay alive
    room: int  # the slots that its walk had

    @property
    def key(self) -> int:
        return int.from_bytes(self.facts[:8], sys.byteorder, signed=True)


def _identify(arguments: Sequence[Any], tensors: Sequence[Tensor], slots: int) -> _Identity | None:
    natives = load()
    if any(each.origin is Origin.TORCH for each in tensors):
        natives.meet_torch()
    room = max(STACK_SLOTS, 4 * slots)  # which also holds the facts of tensors of high rank
    packed = natives.identify(room, *arguments)
    if packed is None:
        return None
    words = memoryview(packed).cast("q")
    end = 1 + words[0] * len(Found)
    addresses = words[1 + Found.ADDRESS : end : len(Found)].tolist()
    profiles = [each for each in arguments if isinstance(each, Profile)]
    return _Identity(packed[8 * end :], addresses, profiles, room)


class Shortcuts:
    """`take(stream, *arguments)` returns a call's result, or None having done nothing."""

    __slots__ = ("_entries", "_room", "take")

    def __init__(self, capacity: int) -> None:
        self._entries: Memo[tuple[Any, ...]] = Memo(capacity)
        self._room = STACK_SLOTS
        self.take: Callable[..., Any] = unknown

    def clear(self) -> None:
        self._entries.clear()

    def take_with(self, program: Program, stream: object, *arguments: Any) -> Any:
        """As `take`, with a program that differs from the learnt ones only in its scalars."""
        if self.take is unknown:
            return None
        return load().take((self._entries, self._room, program.native[1]), stream, *arguments)

    def learn_call(
        self, arguments: Sequence[Any], prepared: Prepared, tensors: Sequence[Tensor]
    ) -> None:
        """The `tensors` are those among the arguments, of which the last is `out`."""
        identity = _identify(arguments, tensors, len(prepared.layouts))
        # An array may have stood for a list of numbers, which the facts do not hold.
        if self._is_new(identity) and identity.addresses == [each.address for each in tensors]:
            self._put(identity, routes.for_call(prepared, tensors, arguments[-1]))

    def learn_run(
        self,
        arguments: Sequence[Any],
        prepared: Prepared,
        tensors: Sequence[Tensor],
        workspace: Tensor | None,
    ) -> None:
        """The arguments are the user's workspace, and those of the `tensors` that are torch's."""
        checked = [workspace] if workspace else []
        checked += [each for each in tensors if each.origin is Origin.TORCH]
        # A workspace that the plan has no use for is the first tensor, and was not read.
        spare = workspace is None and arguments[0] is not None
        identity = _identify(arguments, checked, len(tensors))
        if (
            self._is_new(identity)
            and len(identity.addresses) == spare + len(checked)
            and identity.addresses[spare:] == [each.address for each in checked]
        ):
            self._put(identity, routes.for_run(prepared, tensors, workspace, spare=spare))

    def learn_answer(
        self, arguments: Sequence[Any], tensors: Sequence[Tensor], answer: object
    ) -> None:
        """For such arguments `take` launches nothing, and returns `answer`."""
        if identity := _identify(arguments, tensors, len(tensors)):
            self._put(identity, routes.for_answer(answer, len(identity.addresses)))

    def _is_new(self, identity: _Identity | None) -> TypeGuard[_Identity]:
        """A shortcut that has declined a call, for its stream perhaps, need not be made again."""
        return bool(identity and self._entries.get(identity.key, (None,))[0] != identity.facts)

    def _put(self, identity: _Identity, shortcut: routes.Shortcut | None) -> None:
        if shortcut is None:
            return
        self._entries.put(identity.key, (identity.facts, *shortcut, identity.profiles))
        self._room = max(self._room, identity.room)
        self.take = types.MethodType(load().take, (self._entries, self._room, 0))
