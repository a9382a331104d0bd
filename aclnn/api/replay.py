"""The tensors of a recording while it is replayed: which are views, and what has been written."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from aclnn.l0ops.graph import Value
from aclnn.l0ops.movement import contiguous, read_input
from aclnn.l0ops.updates import is_version, private, target_of


class _View(NamedTuple):
    parent: int
    make: Callable[[Value], Value]  # from the parent's value


class Tensors:
    """They are numbered as in a `Recording`."""

    def __init__(self, arguments: Sequence[Value]) -> None:
        self._arguments = arguments
        self._values: list[Value | None] = list(map(read_input, arguments))  # None if outdated
        self._views: dict[int, _View] = {}
        self._children: dict[int, list[int]] = {}
        self._versions: dict[int, Value] = {}  # the latest of each tensor that is written

    def add(self, value: Value) -> None:
        self._values.append(value)

    def add_view(self, parent: int, make: Callable[[Value], Value]) -> None:
        number = len(self._values)
        self.add(make(self.read(parent)))
        self._views[number] = _View(parent, make)
        # As in NumPy, a reshape that no strides can express is a copy.
        if target_of(self._shown(number, private)) is None:
            del self._views[number]
        else:
            self._children.setdefault(parent, []).append(number)

    def read(self, number: int) -> Value:
        value = self._values[number]
        if value is None:
            view = self._views.get(number)
            value = (
                view.make(self.read(view.parent)) if view else contiguous(self._versions[number])
            )
            self._values[number] = value
        return value

    def writable(self, number: int) -> Value:
        """The tensor, as a view of a version."""
        root = self._root(number)
        if root not in self._versions:
            is_argument = root < len(self._arguments)
            self._versions[root] = (
                self._arguments[root] if is_argument else private(self.read(root))
            )
        return contiguous(self._shown(number, lambda _: self._versions[root]))

    def written(self, number: int, version: Value) -> None:
        assert is_version(version)
        outdated = [self._root(number)]
        self._versions[outdated[0]] = version
        for each in outdated:
            self._values[each] = None
            outdated += self._children.get(each, ())

    @property
    def updated(self) -> dict[int, Value]:
        """The last version of each argument that is written."""
        return {n: each for n, each in self._versions.items() if n < len(self._arguments)}

    def _root(self, number: int) -> int:
        while number in self._views:
            number = self._views[number].parent
        return number

    def _shown(self, number: int, of_root: Callable[[Value], Value]) -> Value:
        view = self._views.get(number)
        return view.make(self._shown(view.parent, of_root)) if view else of_root(self.read(number))
