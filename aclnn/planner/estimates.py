"""Estimating functions inside the steps that allow it.

The step alone decides, and not what it is fused with, so fusion still changes no bit.
"""

from __future__ import annotations

from aclnn.kernels.target import Target
from aclnn.l0ops.estimates import ALLOWED, ESTIMATES
from aclnn.l0ops.graph import Elementwise, Node, Value, postorder
from aclnn.planner.graph import Graph, rewrite


def use_estimates(graph: Graph, target: Target) -> Graph:
    """Only on a GPU, which has single instructions for them."""
    results = graph.step_results.items() if target.card else ()
    lenient = [value for step, value in results if step.dtype in ALLOWED.get(step.node.op, ())]
    if not lenient:
        return graph
    ends = set(graph.step_results.values())
    bodies = (each for value in lenient for each in value.node.inputs)
    inside = {*postorder(bodies, lambda value: () if value in ends else value.node.inputs)} - ends

    def estimated(old: Value, value: Value) -> Value:
        op = value.node.op
        if old not in inside or not isinstance(op, Elementwise) or op.opcode not in ESTIMATES:
            return value
        return Value(Node(ESTIMATES[op.opcode], value.node.inputs, {}), value.shape, value.dtype)

    return rewrite(graph, estimated)
