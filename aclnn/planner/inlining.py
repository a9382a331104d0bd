"""From a call's level-0 graph to a graph of primitives: each composite gives way to its body."""

from __future__ import annotations

from collections.abc import Sequence

from aclnn.errors import invalid
from aclnn.kernels.ir.loops import Check
from aclnn.l0ops.bounds import bounds_by_step
from aclnn.l0ops.graph import Alias, Node, Value, postorder, steps_of
from aclnn.l0ops.updates import Update
from aclnn.planner.graph import Graph, with_inputs
from aclnn.planner.request import Request

# The result of a composite step. It is a value of its own, as a body may return one value twice.
RESULT = Alias("Result")


def inline(request: Request) -> Graph:
    lasting = [*request.updates, *request.kept]
    steps = _steps_to_plan([*lasting, *request.results])
    checks = _find_checks(steps)
    slots = enumerate(request.results, len(request.inputs))
    outputs = {result: slot for slot, result in slots if result.size}
    results = dict.fromkeys(value for step in steps for value in step.outputs)
    new: dict[Value, Value] = {}
    for value in postorder([*lasting, *outputs, *checks], lambda value: value.operands):
        if value.body is None:
            new[value] = with_inputs(value, tuple([new[each] for each in value.operands]))
        elif value in results and not isinstance(new[value.body].node.op, Update):
            new[value] = Value(Node(RESULT, (new[value.body],), {}), value.shape, value.dtype)
        else:
            new[value] = new[value.body]
    return Graph(
        values=list(dict.fromkeys(new.values())),
        inputs={value: layout.strides for value, layout in zip(request.inputs, request.layouts)},
        outputs={new[value]: slot for value, slot in outputs.items()},
        checks={new[value]: check for value, check in checks.items()},
        steps=steps,
        step_results={value: new[value] for value in results if value in new},
        fuse=request.fuse,
        notes=request.notes,
        updates=[new[value] for value in request.updates],
        kept=[new[value] for value in request.kept],
    )


def _steps_to_plan(results: Sequence[Value]) -> list[Node]:
    """An empty result needs no step, but the indices that lead to it are still checked."""
    steps = steps_of(result for result in results if result.size)
    if all(result.size for result in results):
        return steps
    checking = (step.outputs[0] for step in bounds_by_step(steps_of(results)))
    return list(dict.fromkeys((*steps, *steps_of(checking))))


def _find_checks(steps: Sequence[Node]) -> dict[Value, Check]:
    found = bounds_by_step(steps)
    checks: dict[Value, Check] = {}
    for index, step in enumerate(steps):
        for bound in found.get(step, ()):
            received = f"one out of range in the step {step.op.name}#{index}"
            detail = invalid(bound.argument, bound.rule, received).detail
            checks[bound.holds()] = Check(len(checks), index, detail)
    return checks
