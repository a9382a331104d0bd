"""Which parts of a model a trace reached."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import torch

_CONTAINERS = (torch.nn.ModuleList, torch.nn.ModuleDict, torch.nn.Sequential)


class Reached(NamedTuple):
    layers: int
    ran: int
    not_run: dict[str, Any]  # the largest parts in which nothing ran, by name
    idle: list[str]  # those that have a twin beside them which ran, as experts do


def reached(called: Mapping[int, Any], used: Collection[int]) -> Reached:
    """For the outermost modules that were called. They must still hold their fake parameters."""
    inner = {id(child) for each in called.values() for child in list(each.modules())[1:]}
    roots = [each for key, each in called.items() if key not in inner and _build(each)[1]]
    layers = {
        id(each): id(each) in called or any(id(weight) in used for weight in weights)
        for root in roots
        for each in root.modules()
        if (weights := list(each.parameters(recurse=False)))
    }

    def states(module: Any) -> set[bool]:
        return {layers[id(each)] for each in module.modules() if id(each) in layers}

    def missed(module: Any, prefix: str) -> Iterator[tuple[str, Any, bool]]:
        for name, child in module.named_children():
            if (found := states(child)) == {False} and id(child) not in called:
                twins = module.children() if isinstance(module, _CONTAINERS) else ()
                build = _build(child)
                like = any(True in states(each) and _build(each) == build for each in twins)
                yield prefix + name, child, like
            elif False in found:
                yield from missed(child, f"{prefix}{name}.")

    parts = [
        part
        for root in roots
        for part in missed(root, f"{type(root).__name__}." * (len(roots) > 1))
    ]
    return Reached(
        len(layers),
        sum(layers.values()),
        {name: module for name, module, like in parts if not like},
        [name for name, _, like in parts if like],
    )


def _build(module: Any) -> tuple[list[type], list[Any]]:
    weights = [(each.shape, each.dtype) for each in module.parameters()]
    return list(map(type, module.modules())), weights
