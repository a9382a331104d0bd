"""`_foreach` ops as one op for each tensor, so that all the work on a parameter fuses.

That is how PyTorch runs them on the CPU. On CUDA one kernel serves a whole list, so they stay.
"""

from __future__ import annotations

from typing import Any

import torch

from aclnn.pytorch.compiler.nodes import example, is_item, is_op
from aclnn.pytorch.compiler.passes.editing import erase_unused, insert_before
from aclnn.pytorch.compiler.rules import RULES

_PREFIX = "_foreach_"
# PyTorch's own loops call these.
_RENAMED = {"norm": "linalg_vector_norm", "maximum": "clamp_min", "minimum": "clamp_max"}
_KEYWORDS = {"scalars": "value"}


def unroll_lists(graph: Any) -> None:
    for node in list(graph.nodes):
        is_list = is_op(node) and node.target.name().startswith(f"aten::{_PREFIX}")
        if is_list and all(map(is_item, node.users)) and (calls := _calls(node)):
            for item in list(node.users):
                op, arguments, options = calls[item.args[1]]
                item.replace_all_uses_with(insert_before(node, op, *arguments, **options))
            erase_unused([*node.users, node])


def _calls(node: Any) -> list[tuple[Any, list[Any], dict[str, Any]]]:
    """One for each tensor, or none unless all of them have a rule."""
    schema, results = node.target._schema, example(node)
    name = schema.name.removeprefix(f"aten::{_PREFIX}")
    packet = getattr(torch.ops.aten, _RENAMED.get(name, name), None)
    if packet is None or schema.is_mutable or not all(each.is_cpu for each in results):
        return []
    given = {
        **{each.name: value for each, value in zip(schema.arguments, node.args)},
        **node.kwargs,
    }
    if isinstance(given.get("scalars"), torch.fx.Node) and name.startswith("addc"):
        return []  # one tensor holds a number for each
    calls = []
    for index in range(len(results)):
        own = {key: each[index] if isinstance(each, list) else each for key, each in given.items()}
        named = {"alpha", "dtype", "value", *(_KEYWORDS if name.startswith("addc") else ())}
        arguments = [each for key, each in own.items() if key not in named]
        options = {_KEYWORDS.get(key, key): each for key, each in own.items() if key in named}
        fakes, fake_options = torch.fx.map_arg((arguments, options), example)
        try:
            overload = torch._C._jit_resolve_packet(
                packet._qualified_op_name, *fakes, **fake_options
            )
        except RuntimeError:
            return []
        op = getattr(packet, overload)
        if op.name() not in RULES:
            return []
        calls.append((op, arguments, options))
    return calls
