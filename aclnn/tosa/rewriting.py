"""Building a new graph from an old one, a step at a time."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeAlias

from aclnn.l0ops.calls import current_call, working_for
from aclnn.l0ops.graph import CONSTANT, SCALAR, Composite, Leaf, Node, Value, postorder
from aclnn.l0ops.movement import BROADCAST

# Takes a copy of a step over the new graph's values, and the original. Gives the step's results.
Replace: TypeAlias = Callable[[Node, Node], Sequence[Value]]


class Unsupported(Exception):
    """A step cannot be taken. The message is the reason, as a clause."""


def number_of(value: Value) -> Any:
    """The number that fills a value, or None if it is a tensor."""
    return value.node.attrs["value"] if value.node.op in (CONSTANT, SCALAR) else None


def _nodes_under(
    roots: Sequence[Value], boundary: Collection[Value], reads: Callable[[Node], Sequence[Value]]
) -> list[Node]:
    # A rule may work on a value as it was before it was broadcast.
    known = {*boundary, *(each.node.inputs[0] for each in boundary if each.node.op is BROADCAST)}
    values = postorder(roots, lambda value: () if value in known else reads(value.node))
    nodes = {value.node for value in values if value not in known}
    return sorted((node for node in nodes if not isinstance(node.op, Leaf)), key=lambda n: n.serial)


def steps_between(results: Sequence[Value], boundary: Collection[Value] = ()) -> list[Node]:
    return _nodes_under(results, boundary, lambda node: node.inputs)


def body_of(node: Node) -> list[Value]:
    """What a composite's results are made of, or an alias's."""
    return [inner for value in node.outputs if (inner := value.body or value.aliased)]


def _copy(step: Node, new: dict[Value, Value]) -> Node:
    """A step over the values in `new`, with its body. Its own results join `new`."""
    inner = _nodes_under(body_of(step), step.inputs, lambda node: (*node.inputs, *body_of(node)))
    for node in (*inner, step):
        copy = Node(node.op, [new.get(each, each) for each in node.inputs], node.attrs)
        copy.arguments = tuple(each and new.get(each, each) for each in node.arguments)
        copy.rule = node.rule
        for value in node.outputs:
            body = value.body and new.get(value.body, value.body)
            new[value] = Value(copy, value.shape, value.dtype, body)
            new[value].label = value.label
    return copy


def on_inputs(step: Node, inputs: Sequence[Value]) -> Sequence[Value]:
    """The results of a step that moves elements, over inputs of another dtype."""
    bodies: Sequence[Value | None] = [None]
    if isinstance(step.op, Composite):
        result = step.op.body(*inputs, **step.attrs)
        bodies = [result] if isinstance(result, Value) else result
    node = Node(step.op, inputs, step.attrs)
    return [
        Value(node, old.shape, inputs[0].dtype, body) for old, body in zip(step.outputs, bodies)
    ]


def rewrite(
    results: Sequence[Value], replace: Replace, boundary: Collection[Value] = ()
) -> list[Value]:
    """`results`, with `replace` applied to each step between `boundary` and them, in order."""
    new: dict[Value, Value] = {}
    for step in steps_between(results, boundary):
        with working_for(step.call or current_call.get()):
            new.update(zip(step.outputs, replace(_copy(step, new), step)))
    return [new.get(result, result) for result in results]
