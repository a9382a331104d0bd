"""Adding nodes to an aten graph, with the fake values that placement reads."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch

from aclnn.pytorch.compiler.nodes import example


def retrace(node: Any) -> None:
    arguments, options = torch.fx.map_arg((node.args, node.kwargs), example)
    mode = torch._guards.detect_fake_mode([example(each) for each in node.all_input_nodes])
    with mode, torch._dispatch.python.enable_python_dispatcher(), torch.no_grad():
        node.meta["val"] = node.target(*arguments, **options)
    node.meta.pop("tensor_meta", None)


def insert_before(place: Any, op: Any, *arguments: Any, **options: Any) -> Any:
    """The new node has the source line and the module of `place`."""
    with place.graph.inserting_before(place):
        node = place.graph.call_function(op, arguments, options)
    node.meta.update((key, place.meta.get(key)) for key in ("stack_trace", "nn_module_stack"))
    retrace(node)
    return node


def dense_copy(place: Any, node: Any) -> Any:
    """A region reads through it. Any other reader gets the strides that it was traced with."""
    return insert_before(
        place, torch.ops.aten.clone.default, node, memory_format=torch.contiguous_format
    )


def erase_unused(nodes: Iterable[Any]) -> None:
    """Those of them that nothing reads. Each comes before the nodes that it reads."""
    for node in nodes:
        if not node.users and not node._erased:
            node.graph.erase_node(node)
