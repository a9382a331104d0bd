"""Updating a graph's inputs in place.

AOTAutograd computes an input's new value, and copies it there at the end of the graph. Here the
copy moves up to where nothing reads the old value any more, so that it joins the region that
computes the new one. A scatter into the input becomes the write itself, and copies nothing.
"""

from __future__ import annotations

from typing import Any

import torch

from aclnn.pytorch.compiler.nodes import IS_WRITE, aliases_of, example
from aclnn.pytorch.compiler.passes.editing import erase_unused, insert_before

aten = torch.ops.aten

_IN_PLACE = {
    aten.index_put.default: aten.index_put_.default,
    aten.index_copy.default: aten.index_copy_.default,
    aten.index_add.default: aten.index_add_.default,
    aten.scatter.src: aten.scatter_.src,
    aten.scatter_add.default: aten.scatter_add_.default,
}


def write_in_place(graph: Any) -> None:
    for copy in _copies_to_inputs(graph):
        target, new = copy.args[:2]
        if not example(target).is_cpu:
            continue
        old = aliases_of(target, until=copy)
        readers = {user for each in old for user in each.users if user.op != "output"}
        last = max(readers - {copy} | {new})
        if last > copy:
            continue
        if last is new and _is_scatter_into(new, old, copy):
            new.target, new.meta[IS_WRITE] = _IN_PLACE[new.target], True
            copy.replace_all_uses_with(new)
            graph.erase_node(copy)
        else:
            copy.meta[IS_WRITE] = True
            _after(last).append(copy)


def save_old_values(joint: Any, forward: Any, backward: Any, result_count: int) -> None:
    """The backward pass gets a copy of any input that the forward pass overwrites.

    The partitioner may save the input itself, to compute `buffer + 1` from it again.
    """
    output, inputs = forward.output_node(), forward.find_nodes(op="placeholder")
    results = list(output.args[0])
    copies = {each.args[0]: each for each in _copies_to_inputs(forward)}
    # AOTAutograd itself writes these, after the graph.
    described = joint.output_node().meta.get("desc", ())
    outside = [each.mutated_input for each in described if hasattr(each, "mutated_input")]
    written_later = {each.args[0].name for each in _copies_to_inputs(backward)}
    for target in inputs:
        is_written = target in copies or target.meta.get("desc") in outside
        write = copies.get(target, output)
        old = aliases_of(target, until=write) if is_written else []
        if target.name in written_later or set(old).isdisjoint(results[result_count:]):
            continue
        twins = {target: insert_before(write, aten.clone.default, target)}
        with forward.inserting_before(write):
            for view in old[1:]:
                twins[view] = forward.node_copy(view)
                twins[view].update_arg(0, twins[view.args[0]])
        results[result_count:] = [twins.get(each, each) for each in results[result_count:]]
        output.args = (tuple(results),)
        erase_unused(reversed(twins.values()))


def _copies_to_inputs(graph: Any) -> list[Any]:
    copies = graph.find_nodes(op="call_function", target=aten.copy_.default)
    return [each for each in copies if each.args[0].op == "placeholder"]


def _is_scatter_into(new: Any, old: list[Any], copy: Any) -> bool:
    """A result of the graph must stay a tensor of its own, and so must another input's source."""
    if new.target not in _IN_PLACE or new.args[0] is not old[0]:
        return False
    others: list[Any] = []
    torch.fx.map_arg((new.args[1:], new.kwargs), others.append)
    users = (user for each in aliases_of(new, until=copy) for user in each.users)
    return set(others).isdisjoint(old) and all(user.op != "output" for user in users)


def _after(node: Any) -> Any:
    """The placeholders stay together."""
    while node.next.op == "placeholder":
        node = node.next
    return node
