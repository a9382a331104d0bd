"""Gathering our nodes into clusters, each of which becomes a region.

A cluster grows until PyTorch needs one of its values, and runs where its last node stood. So no
path leaves a cluster and comes back, and PyTorch's nodes keep their order, random draws included.
Views and fills belong to no cluster: each reader looks through them.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch

from aclnn.pytorch.compiler.nodes import (
    IS_WRITE,
    aliases_of,
    example,
    hints,
    is_item,
    is_op,
    tensors_in,
)
from aclnn.pytorch.compiler.placement import Placement, Placer
from aclnn.pytorch.compiler.rules import RULES, Role
from aclnn.pytorch.compiler.rules.winograd import WINOGRAD
from aclnn.pytorch.compiler.speed import is_small_product

aten = torch.ops.aten

# Two readers of one tensor share a region if they are at most this many nodes apart. Further
# apart they belong to different layers, and the first would keep its inputs alive for too long.
SIBLING_DISTANCE = 24
# A composed function takes a limited number of steps.
MAX_NODES = 5000
# Up to this many elements, fusing an op saves less time than planning it again takes.
SMALL_TENSOR = 1 << 18

_PRODUCTS_WITH_WEIGHTS = aten.mm.default, aten.addmm.default, aten.convolution.default, WINOGRAD
_CHECKED_BEFORE = aten.nll_loss_backward.default, aten.nll_loss2d_backward.default
_GROWS = "its sizes may change in every call, while those of the products stay"


class Cluster:
    def __init__(self, grows: bool) -> None:
        self.grows = grows
        self.nodes: list[Any] = []
        self.outputs: dict[Any, None] = {}
        self.is_open = True
        self.position = 0


class Partition:
    """With `in_layers`, each large product starts a cluster.

    Training needs that, so that saved tensors and gradients are freed as it goes.
    """

    def __init__(self, graph: Any, placer: Placer, *, in_layers: bool) -> None:
        self._in_layers = in_layers
        self.placements: dict[Any, Placement] = {}
        self.clusters: dict[Any, Cluster] = {}
        self.positions: dict[Any, int] = {}
        # For a view or a fill, the nodes that it stands on.
        self._bases: dict[Any, dict[Any, None]] = {}
        self._last_readers: dict[Any, Any] = {}
        _gather_items(graph)
        _reuse_sizes(graph)
        self._readers: defaultdict[Any, list[Any]] = defaultdict(list)
        self._has_writes = any(IS_WRITE in node.meta for node in graph.nodes)
        self._steady = _symbols_of_products(graph, placer)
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
        grows = placement.role is Role.COMPUTES and self._grows(node)
        if grows and not is_item(node) and _largest(node) <= SMALL_TENSOR:
            placement = Placement(None, _GROWS)
        self.placements[node] = placement
        bases = self.bases(node)
        if placement.role is Role.FREE:
            self._bases[node] = bases
            return
        if placement.role is not None:
            cluster = self._join(node, bases, grows)
            if IS_WRITE in node.meta:
                cluster.outputs[node] = None
            elif _stands_for_a_lookup(node):
                # A region computes only what is read, and eager mode checks every index.
                cluster.outputs[node] = None
                # A plan runs on past a bad index, and must then write no input.
                cluster.is_open = not self._has_writes
        elif is_op(node) and node.target._schema.is_mutable:
            for each in self.clusters.values():
                each.is_open = False
        for base in bases:
            self._readers[base].append(node)
            source = self.clusters.get(base)
            if source is not None and source is not self.clusters.get(node):
                source.is_open = False
                source.outputs[base] = None

    def _grows(self, node: Any) -> bool:
        """As a cache does. Were it in the products' region, each length would plan them anew."""
        op = node.args[0] if is_item(node) else node
        return self._steady is not None and not _symbols(op) <= self._steady

    def _join(self, node: Any, bases: Iterable[Any], grows: bool) -> Cluster:
        position = self.positions[node]
        neighbours = [self.clusters.get(base) for base in bases]
        sizes = {base: _size(base) for base in bases}
        for base, size in sizes.items():
            if size > 1 and size == max(sizes.values()):
                sibling = self.clusters.get(self._last_readers.get(base))
                if sibling is not None and position - sibling.position <= SIBLING_DISTANCE:
                    neighbours.append(sibling)
                self._last_readers[base] = node
        # Whatever reads the old value must have run by the end of the write's own region.
        old = aliases_of(node.args[0], until=node) if IS_WRITE in node.meta else []
        earlier = (reader for each in old for reader in self._readers[each])
        readers = [self.clusters[each] for each in earlier if each in self.clusters]
        unique = dict.fromkeys((*neighbours, *readers))
        joined = [each for each in unique if each and each.is_open and each.grows == grows]
        if is_item(node):
            joined = [self.clusters[node.args[0]]]
        elif sum(len(each.nodes) for each in joined) > MAX_NODES or self._starts_a_layer(node):
            joined = []
        for each in readers:
            each.is_open &= each in joined
        cluster = max(joined, key=lambda each: len(each.nodes), default=None) or Cluster(grows)
        for each in joined:
            cluster.outputs |= each.outputs
        added = [member for each in joined if each is not cluster for member in each.nodes]
        cluster.nodes += *added, node
        cluster.position = position
        self.clusters.update(dict.fromkeys((*added, node), cluster))
        return cluster

    def _starts_a_layer(self, node: Any) -> bool:
        is_product = RULES[node.target.name()].role is Role.PRODUCT
        return self._in_layers and is_product and not is_small_product(node)


def _tensors_of(node: Any) -> list[Any]:
    return [
        tensor for each in (node, *node.all_input_nodes) for tensor in tensors_in(example(each))
    ]


def _symbols(node: Any) -> set[Any]:
    """Those in the sizes of its tensors, and among its numbers."""
    numbers = [example(each) for each in node.all_input_nodes]
    numbers += (size for each in _tensors_of(node) for size in each.shape)
    symbolic = (each for each in numbers if isinstance(each, torch.SymInt))
    return {symbol for each in symbolic for symbol in each.node.expr.free_symbols}


def _symbols_of_products(graph: Any, placer: Placer) -> set[Any] | None:
    """None if no large product is ours, or if none may be left to PyTorch."""
    products = [
        node
        for node in graph.nodes
        if node.target in _PRODUCTS_WITH_WEIGHTS
        and not is_small_product(node)
        and placer.is_ours(node)
    ]
    if not products or placer.settings.everything:
        return None
    return {symbol for node in products for symbol in _symbols(node)}


def _largest(node: Any) -> int:
    return max(math.prod(hints(each.shape)) for each in _tensors_of(node))


def _stands_for_a_lookup(node: Any) -> bool:
    """Whether it is the result of an op that checks its indices, or one of several."""
    op = node.args[0] if is_item(node) else node
    is_tensor = isinstance(example(node), torch.Tensor)
    if op.target in _CHECKED_BEFORE:
        return False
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
