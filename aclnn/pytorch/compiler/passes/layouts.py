"""Channels last for PyTorch's convolutions on the CPU, which otherwise convert every tensor twice.

The layout spreads from them through the ops whose values cannot depend on strides. Any other op,
and the graph's caller, gets a copy with the strides that it was traced with. Regions absorb the
copies.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from aclnn.pytorch.compiler.nodes import example, hints, is_item, is_op, tensors_in
from aclnn.pytorch.compiler.passes.editing import insert_before, retrace

aten = torch.ops.aten

_INDIFFERENT = {
    *(aten._native_batch_norm_legit_no_training, aten._native_batch_norm_legit_functional),
    *(aten.max_pool2d_with_indices, aten.avg_pool2d, aten._adaptive_avg_pool2d),
    *(aten.mean, aten.sum, aten.amax, aten.cat, aten.constant_pad_nd, aten.sym_size),
    *(aten.hardtanh, aten.hardswish, aten.hardsigmoid, aten.leaky_relu, aten.gelu, aten._to_copy),
}


def convolve_channels_last(graph: Any, is_ours: Callable[[Any], bool]) -> None:
    convolutions = {
        node for node in graph.nodes if _is_image_convolution(node) and not is_ours(node)
    }
    if len(convolutions) < 2 or not torch.backends.mkldnn.is_available():
        return
    # For each node whose strides have changed, the value that it was traced with.
    traced: dict[Any, Any] = {}
    copies: dict[tuple[Any, Any], Any] = {}

    def copy(node: Any, layout: Any, user: Any) -> Any:
        if (node, layout) not in copies:
            copies[node, layout] = insert_before(
                user, aten.clone.default, node, memory_format=layout
            )
        return copies[node, layout]

    for node in list(graph.nodes):
        moved = [each for each in node.all_input_nodes if each in traced]
        if node in convolutions:
            if not _has_layout(example(node.args[0]), torch.channels_last):
                node.update_arg(0, copy(node.args[0], torch.channels_last, node))
        elif not moved:
            continue
        elif not _is_indifferent(node):
            for each in moved:
                node.replace_input_with(each, copy(each, _layout_of(traced[each]), node))
            continue
        before = example(node)
        if tensors_in(before):
            retrace(node)
            if _strides(example(node)) != _strides(before):
                traced[node] = before


def _is_image_convolution(node: Any) -> bool:
    if node.target is not aten.convolution.default:
        return False
    return bool(example(node).ndim == 4 and example(node).is_cpu and _is_restorable(node))


def _is_restorable(node: Any) -> bool:
    """Whether a copy can give each of a node's results the strides that it has now."""
    return all(_layout_of(each) is not None for each in tensors_in(example(node)))


def _is_indifferent(node: Any) -> bool:
    if is_item(node):
        return True
    if not is_op(node) or torch.Tag.nondeterministic_seeded in node.target.tags:
        return False
    listed = node.target.overloadpacket in _INDIFFERENT or torch.Tag.pointwise in node.target.tags
    return listed and not node.target._schema.is_mutable and _is_restorable(node)


def _has_layout(tensor: Any, layout: Any) -> bool:
    shape, strides = hints(tensor.shape), hints(tensor.stride())
    if None in (*shape, *strides) or (layout is torch.channels_last and len(shape) != 4):
        return False
    order = (0, 2, 3, 1) if layout is torch.channels_last else range(len(shape))
    step = 1
    for axis in reversed(order):
        if shape[axis] != 1 and strides[axis] != step:
            return False
        step *= shape[axis]
    return True


def _layout_of(tensor: Any) -> Any:
    layouts = torch.contiguous_format, torch.channels_last
    return next((layout for layout in layouts if _has_layout(tensor, layout)), None)


def _strides(value: Any) -> list[tuple[int, ...]]:
    return [hints(each.stride()) for each in tensors_in(value)]
