"""One product in the place of several that share an input, where their weights are frozen."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import Any

import torch

from aclnn.pytorch.compiler.nodes import example
from aclnn.pytorch.compiler.passes.editing import dense_copy, erase_unused, insert_before

aten = torch.ops.aten

_RESHAPES = aten.view.default, aten._unsafe_view.default, aten.clone.default


def join_products(graph: Any, frozen: set[Any], is_ours: Callable[[Any], bool]) -> set[Any]:
    """Returns the joined weights and biases, which it also adds to `frozen`."""
    groups: defaultdict[Hashable, list[Any]] = defaultdict(list)
    for node in graph.nodes:
        if node.target in (aten.mm.default, aten.addmm.default) and not node.kwargs:
            *bias, x, weight = node.args
            is_row = all(example(each).shape == example(weight).shape[1:] for each in bias)
            if x not in frozen and frozen >= {*bias, weight} and is_row and is_ours(node):
                groups[node.target, _sources(x)[-1], example(weight).shape[0]].append(node)
    joined = {each for nodes in groups.values() if len(nodes) > 1 for each in _join(nodes)}
    frozen |= joined
    return joined


def _sources(node: Any) -> list[Any]:
    """It, and each node before it that has the same elements."""
    found = [node]
    while found[-1].target in _RESHAPES:
        found.append(found[-1].args[0])
    return found


def _join(nodes: list[Any]) -> list[Any]:
    first = nodes[0]

    def move_up(node: Any) -> None:
        if node > first:
            for each in node.all_input_nodes:
                move_up(each)
            first.prepend(node)

    def joined(place: int) -> Any:
        parts = [each.args[place] for each in nodes]
        for each in parts:
            move_up(each)
        return insert_before(first, aten.cat.default, parts, -1)

    bias = [joined(0)] if first.target is aten.addmm.default else []
    weight = joined(-1)
    product = insert_before(first, first.target, *bias, first.args[-2], weight)
    ends = itertools.accumulate((example(each).shape[1] for each in nodes), initial=0)
    for node, span in zip(nodes, itertools.pairwise(ends)):
        part = insert_before(node, aten.slice.Tensor, product, 1, *span)
        node.replace_all_uses_with(dense_copy(node, part))
    for node in nodes:
        erase_unused([node, *_sources(node.args[-2])[:-1]])
    return [*bias, weight]
