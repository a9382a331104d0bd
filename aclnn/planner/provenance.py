"""Which of a plan's steps each value and each nest comes from."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable

from aclnn.kernels.ir.loops import Nest, NestKind
from aclnn.l0ops.bounds import DEPEND
from aclnn.l0ops.graph import (
    CONSTANT,
    INPUT,
    SCALAR,
    Alias,
    Elementwise,
    Leaf,
    Node,
    Op,
    Value,
    View,
)
from aclnn.l0ops.movement import BROADCAST, CONTIGUOUS
from aclnn.l0ops.panels import panels_of
from aclnn.layout import is_dense
from aclnn.planner.graph import Graph
from aclnn.planner.program import Lead

_NUMBERS = CONSTANT, SCALAR


class Provenance:
    """`copied` are the inputs that steps read from a dense copy."""

    def __init__(self, graph: Graph, copied: Collection[Value]) -> None:
        self._graph = graph
        strided = {
            value
            for value, strides in graph.inputs.items()
            if not (value in copied or panels_of(value) or is_dense(value.shape, strides))
        }
        # The steps that need a kernel when nothing is fused.
        self.working = {step for step in graph.steps if _does_work(step, strided)}
        self._results = {value: result for result, value in graph.step_results.items()}
        self.step_of = _assign_steps(graph)

    def origin(self, value: Value) -> Value | None:
        """The input or the step's result that a value stands for, if any."""
        return value if value.node.op is INPUT else self._results.get(value)

    def steps_done(self, root: Value, visited: Iterable[Value]) -> frozenset[int]:
        """The steps whose work a nest does, from the values that its lowering went through."""
        done = set()
        for value in visited:
            if value.node.op in _NUMBERS or value.node.op is INPUT:
                continue
            step = self._graph.steps[self.step_of[value]]
            # An alias only leads to the value that is computed, or to where that is stored.
            aliased = value.aliased
            computes = aliased is None or aliased.node.op in _NUMBERS
            if self._graph.fuse:
                does = computes or (isinstance(step.op, Alias) and step.op is not DEPEND)
            else:
                does = step in self.working and (
                    computes or value is root or value in self._results
                )
            if does:
                done.add(self.step_of[value])
        return frozenset(done or {self.step_of[root]})

    def lead(self, nest: Nest, root: Value, visited: Iterable[Value], done: frozenset[int]) -> Lead:
        """A reduction is its root's. Elementwise work is that of the step with the most of it."""
        has_own_kernel, step = nest.kind is not NestKind.LOOPS, self.step_of[root]
        operations = dict.fromkeys(done, 0)
        if len(done) > 1:
            for value in visited:
                op = value.node.op
                if not isinstance(op, (Alias, Leaf)) and self.step_of[value] in done:
                    operations[self.step_of[value]] += _cost(op)
        if not (has_own_kernel or nest.reduced) or step not in done:
            step = max(done, key=lambda each: (operations[each], each))
        points = math.prod(nest.extents)
        return Lead(has_own_kernel, bool(nest.reduced), points, len(nest.body.instructions), step)


def _cost(op: Op) -> int:
    """A view is the cheapest of all, and counts only where a nest computes nothing."""
    if isinstance(op, Elementwise):
        return 8 * max(op.opcode.cost, 1)
    return 1 if isinstance(op, View) else 16


def _does_work(step: Node, strided_inputs: Collection[Value]) -> bool:
    if step.op is CONTIGUOUS:
        return step.inputs[0] in strided_inputs
    return step.op is not BROADCAST and not isinstance(step.op, Alias)


def _assign_steps(graph: Graph) -> dict[Value, int]:
    """The step that each value belongs to. One that is no step's result takes its first user's.

    Products share a widened operand, and without fusion launches follow the order of steps.
    """
    indices = {step: index for index, step in enumerate(graph.steps)}
    step_of = {value: indices[result.node] for result, value in graph.step_results.items()}
    step_of.update((holds, check.step) for holds, check in graph.checks.items())
    for value in reversed(graph.values):
        step = step_of[value]
        for operand in value.node.inputs:
            step_of[operand] = min(step_of.get(operand, step), step)
    return step_of
