"""The values of small fake tensors, kept on the side so that control flow can read them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_map_only
from torch.utils.weak import WeakIdKeyDictionary

# Values are followed only in tensors this small, so memory does not grow with the model.
_MAX_BYTES = 4 << 20
_CPU = torch.device("cpu")

READ_VALUES = (
    "The model read the values of integer tensors or constants. Other inputs may take other paths."
)


class _Entry(NamedTuple):
    content: Any  # a real storage, or the one value of a mask of any size
    assumptions: frozenset[str]


class Values:
    """A value keeps the assumptions that it rests on, which are noted if the model reads it."""

    def __init__(self) -> None:
        self.notes: dict[str, None] = {}
        self._entries = WeakIdKeyDictionary()  # by storage, which views share

    def __contains__(self, fake: Any) -> bool:
        entry = self._entry(fake)
        return entry is not None and (not isinstance(entry.content, bool) or is_small(fake))

    def _entry(self, fake: Any) -> Any:
        return self._entries.get(fake.untyped_storage()) if fake.layout is torch.strided else None

    def uniform(self, fake: Any) -> bool | None:
        entry = self._entry(fake)
        return entry.content if entry and isinstance(entry.content, bool) else None

    def assumptions(self, fakes: Iterable[Any]) -> frozenset[str]:
        entries = filter(None, map(self._entry, fakes))
        return frozenset[str]().union(*(each.assumptions for each in entries))

    def note_reading(self, fakes: Iterable[Any]) -> None:
        self.notes.update(dict.fromkeys(sorted(self.assumptions(fakes)) or [READ_VALUES]))

    def of(self, fake: Any) -> Any:
        """A real tensor, through which the values can be written too."""
        content, assumptions = self._entry(fake)
        with _disable_current_modes():
            if isinstance(content, bool):
                size = fake.untyped_storage().nbytes()
                content = torch.full((size,), content, device=_CPU).untyped_storage()
                self._entries[fake.untyped_storage()] = _Entry(content, assumptions)
            real = torch.empty(0, dtype=fake.dtype, device=_CPU)
            return real.set_(content, fake.storage_offset(), fake.shape, fake.stride())

    def compute(self, op: Any, args: Any, kwargs: Any) -> Any:
        args, kwargs = tree_map_only(torch.Tensor, self.of, (args, kwargs))
        if kwargs.get("device") is not None:
            kwargs = {**kwargs, "device": _CPU}
        with _disable_current_modes():
            return op(*args, **kwargs)

    def remember(self, fake: Any, value: Any, assumptions: Iterable[str] = ()) -> None:
        """`value` broadcasts to the tensor, which must be all that is read of its storage."""
        storage = fake.untyped_storage()
        if isinstance(value, bool):
            self._entries[storage] = _Entry(value, frozenset(assumptions))
        elif is_small(fake):
            with _disable_current_modes(), torch.no_grad():
                content = torch.UntypedStorage(storage.nbytes(), device=_CPU)
                self._entries[storage] = _Entry(content, frozenset(assumptions))
                real = self.of(fake)
                # An expanded tensor cannot be written as a whole.
                once = tuple(slice(None if stride else 1) for stride in real.stride())
                real[once].copy_(value.expand(real.shape)[once])

    def rest_on(self, fake: Any, assumptions: frozenset[str]) -> None:
        entry = self._entry(fake)
        self._entries[fake.untyped_storage()] = _Entry(
            entry.content, entry.assumptions | assumptions
        )

    def forget(self, fake: Any) -> None:
        if fake.layout is torch.strided:
            self._entries.pop(fake.untyped_storage(), None)


def is_small(fake: Any) -> bool:
    return fake.layout is torch.strided and fake.untyped_storage().nbytes() <= _MAX_BYTES
