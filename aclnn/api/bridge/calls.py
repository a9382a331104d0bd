"""A call of an operator with its tensors taken out, and the call that gives its gradients."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from aclnn.api.base import CLOSURE, BaseOperator
from aclnn.api.parameters import MAX_NESTING
from aclnn.platform.profile import Profile
from aclnn.runtime.prepared import Slot
from aclnn.trees import BRANCHES, items_of, keys_of, like


def mapped(function: Callable[[Any], Any], tree: Any, depth: int = 0) -> Any:
    """Nested lists, tuples and dicts with `function` applied to each leaf, in order."""
    if isinstance(tree, BRANCHES) and depth <= MAX_NESTING + 1:
        return like(tree, [mapped(function, each, depth + 1) for each in items_of(tree)])
    return function(tree)


def hollowed(tree: Any, tensors: list[Any]) -> Any:
    """`tree` with a slot in the place of each torch tensor, which is added to `tensors`."""

    def take(leaf: Any) -> Any:
        if not isinstance(leaf, torch.Tensor):
            return leaf
        tensors.append(leaf)
        return Slot(len(tensors) - 1)

    return mapped(take, tree)


def filled(tree: Any, tensors: Sequence[Any]) -> Any:
    return mapped(lambda leaf: tensors[leaf] if type(leaf) is Slot else leaf, tree)


class Call(NamedTuple):
    operator: BaseOperator
    arguments: tuple[Any, ...]  # hollowed
    profile: Profile
    fuse: Any

    def gradient(self, needed: Sequence[bool]) -> BaseOperator:
        """The operator that gives the gradients of the slots that need one, and no others."""

        def stops(tree: Any) -> Any:
            if isinstance(tree, BRANCHES):
                flags = tuple(map(stops, items_of(tree)))
                return all(each is True for each in flags) or flags
            return not (type(tree) is Slot and needed[tree])

        pairs = zip(self.operator._inputs, self.arguments)
        flags = tuple(stops(argument) for (name, _), argument in pairs if name != CLOSURE)
        return self.operator._gradient(flags)

    def by_slot(self, gradients: Sequence[Any]) -> list[Any]:
        """What `gradient` returned, as one entry for each slot."""
        return list(_by_slot(self.arguments[: len(gradients)], gradients))


def _by_slot(tree: Any, gradients: Any) -> Iterator[Any]:
    if type(tree) is Slot:
        yield gradients
    elif isinstance(tree, BRANCHES):
        for key in keys_of(tree):
            yield from _by_slot(tree[key], None if gradients is None else gradients[key])
