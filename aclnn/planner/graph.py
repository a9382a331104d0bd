"""The graph of primitives that the planner's first passes take and return."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence

from attrs import evolve, frozen

from aclnn.kernels.ir.loops import Check
from aclnn.l0ops.graph import Node, Value, postorder
from aclnn.layout import Shape
from aclnn.planner.stride_orders import StrideOrders, find_stride_orders


@frozen(eq=False)
class Graph:
    """It has no composites. Values never change, so graphs share those that a pass leaves alone."""

    values: Sequence[Value]  # all that the outputs and the checks need, each after its inputs
    inputs: Mapping[Value, Shape]  # in the order of their slots, each with the caller's strides
    outputs: Mapping[Value, int]  # those that are not empty, each with its slot
    checks: Mapping[Value, Check]  # by the bool tensor that must be true throughout
    steps: Sequence[Node]  # the level-0 calls, which are what a plan shows
    step_results: Mapping[Value, Value]  # for each result of a step, its value in this graph
    fuse: bool
    notes: tuple[str, ...]
    updates: Sequence[Value] = ()  # the last version of each input that is written in place
    kept: Sequence[Value] = ()  # they stay in the workspace for later segments

    @functools.cached_property
    def stride_orders(self) -> StrideOrders:
        """Without fusion every temporary is row-major, as it is on the chips."""
        return find_stride_orders(self.values if self.fuse else (), self.inputs)


def with_inputs(value: Value, inputs: tuple[Value, ...]) -> Value:
    """The same primitive over `inputs`."""
    node = value.node
    if inputs == node.inputs:
        return value
    return Value(Node(node.op, inputs, node.attrs), value.shape, value.dtype)


def rewrite(graph: Graph, rule: Callable[[Value, Value], Value]) -> Graph:
    """A graph with `rule(old, value)` in place of each value. Returning `value` keeps it.

    `old` is the value in `graph`, by which analyses know it, and `value` is the same primitive over
    the rewritten inputs. What the rule builds counts as work of the step that `old` belongs to.
    """
    new: dict[Value, Value] = {}
    for old in graph.values:
        new[old] = rule(old, with_inputs(old, tuple([new[each] for each in old.node.inputs])))
    if all(old is value for old, value in new.items()):
        return graph
    outputs = {new[value]: slot for value, slot in graph.outputs.items()}
    checks = {new[value]: check for value, check in graph.checks.items()}
    updates = [new[value] for value in graph.updates]
    kept = [new[value] for value in graph.kept]
    values = postorder([*updates, *kept, *outputs, *checks], lambda value: value.node.inputs)
    needed = set(values)
    results = {
        result: new[value] for result, value in graph.step_results.items() if new[value] in needed
    }
    return evolve(
        graph,
        values=values,
        outputs=outputs,
        checks=checks,
        step_results=results,
        updates=updates,
        kept=kept,
    )
