"""Finding attention that is spelled as products and a softmax, and keys that are repeated."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from aclnn.pytorch.compiler.nodes import example, hints
from aclnn.pytorch.compiler.passes.editing import dense_copy, erase_unused, insert_before
from aclnn.pytorch.compiler.rules.attention import SPELLED

aten = torch.ops.aten

_RESHAPES = aten.view.default, aten._unsafe_view.default
_FUSED = aten._scaled_dot_product_flash_attention_for_cpu.default


class _Scores(NamedTuple):
    product: Any
    scale: float
    bias: Any
    hidden: Any
    nodes: list[Any]  # from the softmax's operand back to the product


def join_attention(graph: Any, is_ours: Callable[[Any], bool]) -> None:
    for node in graph.find_nodes(op="call_function", target=aten.bmm.default):
        if not node._erased and is_ours(node):
            _join(node)
    for op in (_FUSED, SPELLED):
        for node in graph.find_nodes(op="call_function", target=op):
            _share_heads(node)


def _is_same(first: Any, second: Any) -> bool:
    """For all sizes, and without adding a guard."""
    is_known = torch.fx.experimental.symbolic_shapes.statically_known_true
    return len(first) == len(second) and all(is_known(a == b) for a, b in zip(first, second))


def _changes_nothing(node: Any) -> bool:
    """Whether it has its operand's elements in their order, in whatever shape."""
    if node.target in (*_RESHAPES, aten.clone.default, aten.detach.default):
        return True
    is_expansion = node.target is aten.expand.default
    return is_expansion and _is_same(example(node).shape, example(node.args[0]).shape)


def _sources(node: Any) -> list[Any]:
    """It, and each node before it that has the same elements."""
    found = [node]
    while _changes_nothing(found[-1]):
        found.append(found[-1].args[0])
    return found


def _join(last: Any) -> None:
    chain = _sources(last.args[0])
    softmax = chain[-1]
    if softmax.target not in (aten._softmax.default, aten._safe_softmax.default):
        return
    weights = example(softmax)
    scores = _scores(softmax.args[0]) if weights.ndim in (3, 4) and weights.is_cpu else None
    if scores is None or softmax.args[1] % weights.ndim != weights.ndim - 1:
        return
    inside = [*chain, *scores.nodes]
    if any(len(each.users) != 1 or example(each).dtype != weights.dtype for each in inside):
        return
    # In 16 bits a large bias absorbs the scores, which the kernel would keep in float32.
    if scores.bias is not None and weights.element_size() == 2:
        return
    matrices = (example(each).shape[-2:] for each in (scores.product, last.args[0]))
    if not all(_is_same(each, weights.shape[-2:]) for each in matrices):
        return
    operands = [
        _by_heads(each, weights.shape[:-2]) for each in (*scores.product.args, last.args[1])
    ]
    result = last if weights.ndim == 3 else next(iter(last.users), None)
    if None in operands or result is None:
        return
    if result is not last:
        shape = *weights.shape[:-1], example(last).shape[-1]
        is_split = result.target in _RESHAPES and _is_same(example(result).shape, shape)
        if len(last.users) != 1 or not is_split:
            return
    query, key, value = operands
    unused = [each for node in (*scores.product.args, last.args[1]) for each in _sources(node)[:-1]]
    key = insert_before(last, aten.transpose.int, key, -2, -1)
    is_safe = softmax.target is aten._safe_softmax.default
    joined = insert_before(
        last, SPELLED, query, key, value, scores.bias, scores.hidden, scores.scale, is_safe
    )
    result.replace_all_uses_with(dense_copy(last, joined))
    erase_unused([result, last, *inside, *unused])


def _scores(node: Any) -> _Scores | None:
    """A product that is scaled, then given a bias, and then masked. Each step is optional."""
    shape, nodes = example(node).shape, []
    scale, bias, hidden = 1.0, None, None
    if node.target is aten.masked_fill.Scalar and node.args[2] == -math.inf:
        nodes.append(node)
        node, hidden, _ = node.args
    if node.target is aten.add.Tensor and not node.kwargs and len(node.all_input_nodes) == 2:
        nodes.append(node)
        node, bias = node.args
        if (
            not isinstance(example(bias), torch.Tensor)
            or example(bias).dtype != example(node).dtype
        ):
            return None
    if node.target in (aten.mul.Tensor, aten.div.Tensor) and type(node.args[1]) in (int, float):
        nodes.append(node)
        factor = float(node.args[1])
        if not 1e-30 < factor < 1e30:
            return None
        node, scale = node.args[0], factor if node.target is aten.mul.Tensor else 1 / factor
    sources = _sources(node)
    if sources[-1].target is not aten.bmm.default or not _is_same(example(node).shape, shape):
        return None
    return _Scores(sources[-1], scale, bias, hidden, [*nodes, *sources])


def _by_heads(factor: Any, batch: Any) -> Any:
    """A product's factor from before its batch axes were merged."""
    shape = *batch, *example(factor).shape[-2:]
    fitting = [each for each in _sources(factor) if _is_same(example(each).shape, shape)]
    return fitting[-1] if fitting else None


def _share_heads(node: Any) -> None:
    """The kernels read one head of keys for a whole group of queries."""
    chains = [_repetition(each) for each in node.args[1:3]]
    if all(chains):
        key, value = (each[-1] for each in chains)
        if hints(example(key).shape[:2]) == hints(example(value).shape[:2]):
            node.update_arg(1, key)
            node.update_arg(2, value)
            erase_unused(each for chain in chains for each in chain[:-1])


def _repetition(node: Any) -> list[Any]:
    """The nodes back to [B, Nk, S, D], if this one repeats each of its heads."""
    transposes = []
    while node.target is aten.transpose.int and {each % 4 for each in node.args[1:]} == {2, 3}:
        transposes.append(node)
        node = node.args[0]
    chain = _sources(node)
    if len(transposes) % 2 or chain[-1].target is not aten.expand.default:
        return []
    spread = chain[-1].args[0]
    if spread.target is not aten.unsqueeze.default or spread.args[1] != 2:
        return []
    source, repeated = spread.args[0], example(node).shape
    shape, expanded = example(source).shape, example(chain[-1]).shape
    if len(shape) != 4 or len(repeated) != 4 or len(expanded) != 5:
        return []
    fits = _is_same((*expanded[:2], *expanded[3:]), shape) and example(source).stride(3) == 1
    fits = fits and _is_same((repeated[0], *repeated[2:]), (shape[0], *shape[2:]))
    return [*transposes, *chain, spread, source] if fits else []
