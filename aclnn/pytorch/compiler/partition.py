"""Gathering our nodes into clusters, each of which becomes a region.

A cluster grows until PyTorch needs one of its values, and runs where its last node stood. So no
path leaves a cluster and comes back, and PyTorch's nodes keep their order, random draws included.
Views and fills belong to no cluster: each reader looks through them.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import torch

from aclnn.pytorch.compiler.nodes import example, hints, is_item, is_op
from aclnn.pytorch.compiler.placement import Placement, Placer
from aclnn.pytorch.compiler.rules import RULES, Role

# Two readers of one tensor share a region if they are at most this many nodes apart. Further
# apart they belong to different layers, and the first would keep its inputs alive for too long.
SIBLING_DISTANCE = 24


class Cluster:
    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.outputs: dict[Any, None] = {}
        self.is_open = True
        self.position = 0


class Partition:
    def __init__(self, graph: Any, placer: Placer) -> None:
        self.placements: dict[Any, Placement] = {}
        self.clusters: dict[Any, Cluster] = {}
        self.positions: dict[Any, int] = {}
        # For a view or a fill, the nodes that it stands on.
        self._bases: dict[Any, dict[Any, None]] = {}
        self._last_readers: dict[Any, Any] = {}
        _gather_items(graph)
        _reuse_sizes(graph)
        for position, node in enumerate(graph.nodes):
            self.positions[node] = position
            self._add(node, placer)

    def is_free(self, node: Any) -> bool:
        return node in self._bases

    def bases(self, node: Any) -> dict[Any, None]:
        """What a node reads, behind any views."""
        return {
            base: None for each in node.all_input_nodes for base in self._bases.get(each, [each])
        }

    def _add(self, node: Any, placer: Placer) -> None:
        if node.op != "call_function":
            placement = Placement(None)
        elif is_item(node):
            placement = Placement(self.placements[node.args[0]].role)
        else:
            placement = placer.place(node)
        self.placements[node] = placement
        bases = self.bases(node)
        if placement.role is Role.FREE:
            self._bases[node] = bases
            return
        if placement.role is not None:
            self._join(node, bases)
            if _stands_for_a_lookup(node):
                # A region computes only what is read, and eager mode checks every index.
                self.clusters[node].outputs[node] = None
        elif is_op(node) and node.target._schema.is_mutable:
            for each in self.clusters.values():
                each.is_open = False
        for base in bases:
            cluster = self.clusters.get(base)
            if cluster is not None and cluster is not self.clusters.get(node):
                cluster.is_open = False
                cluster.outputs[base] = None

    def _join(self, node: Any, bases: Iterable[Any]) -> None:
        position = self.positions[node]
        neighbours = [self.clusters.get(base) for base in bases]
        sizes = {base: _size(base) for base in bases}
        for base, size in sizes.items():
            if size > 1 and size == max(sizes.values()):
                sibling = self.clusters.get(self._last_readers.get(base))
                if sibling is not None and position - sibling.position <= SIBLING_DISTANCE:
                    neighbours.append(sibling)
                self._last_readers[base] = node
        joined = list(dict.fromkeys(each for each in neighbours if each and each.is_open))
        cluster = max(joined, key=lambda each: len(each.nodes), default=None) or Cluster()
        for each in joined:
            cluster.outputs |= each.outputs
        added = [member for each in joined if each is not cluster for member in each.nodes]
        cluster.nodes += *added, node
        cluster.position = position
        self.clusters.update(dict.fromkeys((*added, node), cluster))


def _stands_for_a_lookup(node: Any) -> bool:
    """Whether it is the result of an op that checks its indices, or one of several."""
    op = node.args[0] if is_item(node) else node
    is_tensor = isinstance(example(node), torch.Tensor)
    return is_tensor and is_op(op) and RULES[op.target.name()].role is Role.LOOKUP


def _size(node: Any) -> int:
    value = example(node)
    return math.prod(hints(value.shape)) if isinstance(value, torch.Tensor) else 0


def _gather_items(graph: Any) -> None:
    """Unpack an op's results right after it, before anything can close its cluster."""
    for node in [each for each in graph.nodes if is_item(each)]:
        if not node.users:
            graph.erase_node(node)
        elif node.args[0].op == "call_function":
            node.args[0].append(node)


def _reuse_sizes(graph: Any) -> None:
    """Asking a tensor for a size that is known already would force it into memory."""
    known: dict[Any, Any] = {}
    for node in list(graph.nodes):
        if isinstance(example(node), torch.SymInt):
            first = known.setdefault(example(node).node.expr, node)
            if first is not node and node.target is torch.ops.aten.sym_size.int:
                node.replace_all_uses_with(first)
                graph.erase_node(node)
