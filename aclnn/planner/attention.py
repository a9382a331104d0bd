"""Deciding who does each attention."""

from __future__ import annotations

from aclnn.kernels.target import Target
from aclnn.l0ops.attention.meaning import opened
from aclnn.l0ops.attention.primitives import ATTEND, ATTEND_GRAD
from aclnn.l0ops.graph import Value
from aclnn.planner.graph import Graph, rewrite


def assign_attention(graph: Graph, target: Target) -> Graph:
    if not any(value.node.op in (ATTEND, ATTEND_GRAD) for value in graph.values):
        return graph

    def assign(old: Value, value: Value) -> Value:
        if old.node.op not in (ATTEND, ATTEND_GRAD):
            return value
        return opened(value, value.node.inputs)

    return rewrite(graph, assign)
