"""Passes leave their input alone, and the verifiers catch a pass that breaks a graph."""

import numpy as np
import pytest
from attrs import evolve

import aclnn
from aclnn.dtypes import FLOAT32
from aclnn.kernels.cpu.machine import host
from aclnn.kernels.cpu.target import CpuTarget
from aclnn.l0ops.graph import placeholder, postorder
from aclnn.l0ops.movement import contiguous, narrow, view_copy
from aclnn.l0ops.products import matmul
from aclnn.l0ops.reduction import SUM, reduce_sum
from aclnn.layout import checked_layout
from aclnn.planner.bufferization import bufferize
from aclnn.planner.graph import rewrite
from aclnn.planner.inlining import inline
from aclnn.planner.pipeline import make_plan
from aclnn.planner.request import Request
from aclnn.planner.verifier import verify_graph, verify_program
from tests.support.calling import run


def request_for(function, *shapes):
    inputs = [placeholder(f"x{index}", shape, FLOAT32) for index, shape in enumerate(shapes)]
    result = view_copy(function(*map(contiguous, inputs)))
    layouts = [checked_layout("x", each.shape, None, FLOAT32, "cpu") for each in (*inputs, result)]
    return Request("graph", "native", "cpu", True, (), inputs, [result], layouts, (), ())


def squared_sum(x):
    total = reduce_sum(x, dims=(0,))
    return total * total


def test_planning_leaves_the_level_0_graph_as_it_was():
    def long_sum_of_a_product(x, w):
        return reduce_sum(matmul(x, w, dtype=FLOAT32), dims=(0, 1))

    def snapshot():
        values = postorder(request.results, lambda value: value.operands)
        return [(value, value.body, value.node.inputs, dict(value.node.attrs)) for value in values]

    request = request_for(long_sum_of_a_product, (1 << 18, 8), (8, 8))
    before = snapshot()
    first, second = (make_plan(request, CpuTarget(host())) for _ in range(2))
    assert len(first.launches) == 3, "the product and the sum are both rewritten"
    assert snapshot() == before and str(first) == str(second)


def replacing_the_sum(replacement):
    def rule(_, value):
        return replacement(value.node.inputs[0]) if value.node.op is SUM else value

    return lambda graph: rewrite(graph, rule)


BROKEN = {
    "is not inlined": replacing_the_sum(lambda x: reduce_sum(x, dims=(0,))),
    "cannot make": replacing_the_sum(lambda x: narrow(x, 0, 0, 2)),
    "no input of the call": replacing_the_sum(lambda x: placeholder("y", (1, 9), FLOAT32)),
    "comes before one of its inputs": lambda graph: evolve(graph, values=graph.values[::-1]),
    "the outputs and the checks need": lambda graph: evolve(graph, outputs={}),
}


@pytest.mark.parametrize("complaint", BROKEN)
def test_a_broken_graph_is_caught(complaint):
    graph = inline(request_for(squared_sum, (4, 9)))
    verify_graph(graph)
    with pytest.raises(AssertionError, match=complaint):
        verify_graph(BROKEN[complaint](graph))


def test_a_broken_loop_program_is_caught():
    request = request_for(squared_sum, (4, 9))
    program = bufferize(inline(request), request.layouts, ())
    verify_program(program)
    with pytest.raises(AssertionError, match="read before it is written"):
        verify_program(evolve(program, groups=program.groups[::-1]))
    with pytest.raises(AssertionError, match="nothing writes"):
        verify_program(evolve(program, groups=program.groups[1:]))


@pytest.mark.parametrize("fuse", [True, False])
def test_a_constant_that_must_lie_in_memory_is_written_there(fuse, device):
    """A product of depth 0 is the constant 0, and rows are gathered only from memory."""
    graph = aclnn.compose(lambda x, w, rows: aclnn.embedding(x @ w, rows) + 1)
    x, w = np.ones((3, 0), "f4"), np.ones((0, 4), "f4")
    assert run(graph, device, x, w, np.array([2, 0]), fuse=fuse).tolist() == [[1] * 4] * 2
