"""What must hold between the planner's passes. The tests check it before and after each one."""

from __future__ import annotations

from collections import Counter

from aclnn.dtypes import BOOL
from aclnn.l0ops.graph import INPUT, Alias, Composite, Concat, Elementwise, Reduce, Value, View
from aclnn.layout import with_extent
from aclnn.planner.graph import Graph
from aclnn.planner.program import LoopProgram


def verify_graph(graph: Graph) -> None:
    """Raise AssertionError unless it is a graph of well-formed primitives, with nothing dead."""
    seen: set[Value] = set()
    used = {*graph.outputs, *graph.checks, *graph.updates, *graph.kept}
    for value in graph.values:
        op, inputs = value.node.op, value.node.inputs
        assert value not in seen, f"{op.name} is listed twice"
        assert seen.issuperset(inputs), f"{op.name} comes before one of its inputs"
        assert not isinstance(op, Composite) and value.body is None, f"{op.name} is not inlined"
        assert op is not INPUT or value in graph.inputs, f"`{value.label}` is no input of the call"
        assert _is_well_formed(value), f"{op.name} cannot make {value} of {list(inputs)}"
        seen.add(value)
        used.update(inputs)
    assert used == seen, "the values must be those that the outputs and the checks need"
    assert graph.inputs.keys().isdisjoint(graph.outputs), "an output is an input"
    assert all(holds.dtype is BOOL for holds in graph.checks), "a check is not of a bool tensor"
    steps = set(graph.steps)
    for result, value in graph.step_results.items():
        name = result.node.op.name
        assert result.node in steps and value in seen, f"the result of {name} is not in the graph"
        alike = (value.shape, value.dtype) == (result.shape, result.dtype)
        assert alike, f"the result of {name} was {result}, and has become {value}"


def _is_well_formed(value: Value) -> bool:
    op, inputs, attrs = value.node.op, value.node.inputs, value.node.attrs
    if isinstance(op, Elementwise):
        return all(each.shape == value.shape for each in inputs)
    if not isinstance(op, Alias | Concat | Reduce | View):
        return True
    if isinstance(op, Reduce):
        extents = enumerate(inputs[0].shape)
        return (
            value.shape == tuple(1 if axis in attrs["dims"] else n for axis, n in extents)
            and all(each.shape == inputs[0].shape for each in inputs)
            and op.opcode.admits(value.dtype, [each.dtype for each in inputs])
        )
    if any(each.dtype is not value.dtype for each in inputs):
        return False
    if isinstance(op, Alias):
        return len(inputs) == 1 and inputs[0].size == value.size
    if isinstance(op, Concat):
        dim = attrs["dim"]
        extent = sum(each.shape[dim] for each in inputs)
        return all(with_extent(each.shape, dim, extent) == value.shape for each in inputs)
    return len(op.coordinates(value.node)) == inputs[0].rank


def verify_program(program: LoopProgram) -> None:
    """Raise AssertionError unless each temporary is read only after all its writers have run."""
    unfinished = Counter(buffer for group in program.groups for buffer in group.writes)
    for group in (*program.groups, *program.checks):
        assert group.steps, "a nest belongs to no step"
        for buffer in group.reads:
            known = (
                buffer in unfinished if buffer in program.temporaries else buffer < program.slots
            )
            assert known, f"nothing writes buffer {buffer}, which is read"
            assert not unfinished[buffer], f"buffer {buffer} is read before it is written"
        unfinished.subtract(group.writes)
