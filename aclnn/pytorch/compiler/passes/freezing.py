"""`freeze`: the products of a graph read packed weights, which one call at its start looks up.

Nothing else is kept from call to call. A batch norm, above all, reads its running statistics each
time, since PyTorch updates those without a new version. It still joins its convolution's launch.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from aclnn.api.packed import pack
from aclnn.l0ops.graph import postorder
from aclnn.pytorch.compiler.eager import with_memory
from aclnn.pytorch.compiler.nodes import IS_FROZEN, IS_PACKED, aliases_of, example, is_item, is_op
from aclnn.pytorch.compiler.passes.editing import erase_unused
from aclnn.pytorch.compiler.passes.joining import join_products
from aclnn.pytorch.compiler.passes.winograd import use_winograd
from aclnn.pytorch.compiler.rules import RULES, Role
from aclnn.pytorch.compiler.rules.winograd import WINOGRAD
from aclnn.pytorch.compiler.weights import Recipe, Weights

aten = torch.ops.aten

# Where an op's weight is among its arguments, and how it is packed.
_WEIGHTS = {
    aten.mm.default: (1, "matmul"),
    aten.addmm.default: (2, "matmul"),
    aten.convolution.default: (1, "convolution"),
    WINOGRAD: (1, "matmul"),
}
# A depthwise kernel takes no panels. Its vectors run along the channels.
_CHANNELS_LAST = "channels last"


def freeze(
    graph: Any,
    static: Sequence[int],
    trainable: set[int],
    is_ours: Callable[[Any], bool],
    *,
    is_native: bool,
) -> None:
    """`static` has the places of the parameters and buffers among the inputs.

    `trainable` has those of the parameters among Dynamo's inputs, which AOTAutograd may renumber.
    """
    inputs = graph.find_nodes(op="placeholder")
    constant = (inputs[each] for each in static if _is_constant(inputs[each]))
    frozen = _find_frozen(graph, {x for x in constant if not _may_be_statistics(x, trainable)})
    if is_native:
        use_winograd(graph, frozen, is_ours)
    joined = join_products(graph, frozen, is_ours)
    # For each weight and its kind, the arguments that it is. A joined bias has no kind.
    uses: dict[tuple[Any, str], list[tuple[Any, int]]] = {}
    for node in graph.nodes:
        place, kind = _WEIGHTS.get(node.target, (0, ""))
        if kind and node.args[place] in frozen and is_ours(node):
            if kind == "convolution" and example(node.args[place]).shape[1] == 1:
                kind = _CHANNELS_LAST
            if example(node).is_floating_point():
                uses.setdefault((node.args[place], kind), []).append((node, place))
            if node.args[0] in joined:
                uses[node.args[0], ""] = [(node, 0)]
    if not uses:
        return
    parameters: dict[Any, int] = {}
    weights = Weights([_recipe(*each, parameters) for each in uses])

    def frozen_weights(*tensors: Any) -> list[Any]:
        return weights.values(tensors)

    with graph.inserting_before(next(each for each in graph.nodes if each.op != "placeholder")):
        call = graph.call_function(frozen_weights, tuple(parameters))
        call.meta[IS_FROZEN] = True
        for index, ((weight, kind), places) in enumerate(uses.items()):
            item = graph.call_function(operator.getitem, (call, index))
            item.meta.update({"val": example(weight), IS_PACKED: kind not in ("", _CHANNELS_LAST)})
            for node, place in places:
                node.update_arg(place, item)
    erase_unused(each for each in reversed(graph.nodes) if each in frozen and each.all_input_nodes)


def _may_be_statistics(node: Any, trainable: set[int]) -> bool:
    """A model may fold a norm's running statistics into a weight itself."""
    is_parameter = getattr(node.meta.get("desc"), "idx", None) in trainable
    return not is_parameter and example(node).ndim == 1 and example(node).is_floating_point()


def _find_frozen(graph: Any, inputs: set[Any]) -> set[Any]:
    """Those inputs, and what the graph computes from them alone."""
    frozen = set(inputs)
    for node in graph.nodes:
        rule = RULES.get(node.target.name()) if is_op(node) else None
        is_plain = (
            rule and node.target.namespace != "aclnn" and rule.role in (Role.COMPUTES, Role.FREE)
        )
        sources = node.all_input_nodes
        if (is_plain or is_item(node)) and sources and frozen.issuperset(sources):
            frozen.add(node)
    return frozen


def _is_constant(node: Any) -> bool:
    tensor = example(node)
    if not isinstance(tensor, torch.Tensor) or not tensor.is_cpu:
        return False
    users = (user for each in aliases_of(node) for user in each.users)
    is_written = any(is_op(each) and each.target._schema.is_mutable for each in users)
    return not is_written and all(type(size) is int for size in (*tensor.shape, *tensor.stride()))


def _recipe(weight: Any, kind: str, parameters: dict[Any, int]) -> Recipe:
    """It adds the placeholders that it reads to `parameters`."""
    nodes: list[Any] = postorder([weight], operator.attrgetter("all_input_nodes"))
    inputs = [each for each in nodes if each.op == "placeholder"]
    steps = [(each, each.target, each.args, each.kwargs) for each in nodes if each not in inputs]

    def make(*tensors: Any) -> Any:
        values = dict(zip(inputs, tensors))
        for node, op, *given in steps:
            arguments, options = torch.fx.map_arg(given, values.__getitem__)
            values[node] = op(*arguments, **options)
        made = values[weight]
        if kind == _CHANNELS_LAST:
            return made.movedim(0, -1).clone(memory_format=torch.contiguous_format).movedim(-1, 0)
        return pack(with_memory([made])[0], kind) if kind else made

    names = {node: f"%{index}" for index, node in enumerate(nodes)}
    text = [(op, repr(torch.fx.map_arg(given, names.get))) for _, op, *given in steps]
    sources = [parameters.setdefault(each, len(parameters)) for each in inputs]
    return Recipe((kind, *text), sources, make)
