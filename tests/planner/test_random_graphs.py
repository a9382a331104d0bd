"""Random composed graphs, fused and unfused, against PyTorch.

For a long run: ACLNN_TEST_GRAPHS=5000 pytest tests/planner/test_random_graphs.py -k cpu
"""

import os

import numpy as np
import pytest
from hypothesis import HealthCheck, given, note, settings
from hypothesis import strategies as st

import aclnn
from aclnn.dtypes import UINT8
from aclnn.selftest.comparison import poison
from aclnn.selftest.memory import LAYOUTS, Guarded, Placement
from aclnn.selftest.references import wide
from tests.support.calling import array, assert_same_bits, place, read, run
from tests.support.graphs import random_graph

GRAPHS = int(os.environ.get("ACLNN_TEST_GRAPHS", "100"))
# The noisy values hold a few draws of the error, not its worst case.
SAFETY_FACTOR = 10
# A zero stride would change an input's values, and is no layout for an output.
LAYOUT_CHOICES = ["dense"] * 6 + [name for name in LAYOUTS if name != "expanded"]


def results_of(graph, layouts, in_place, device, fuse):
    layouts = iter(layouts)
    inputs = [place(values, device, next(layouts)) for values in graph.inputs.values()]
    outputs = [
        place(poison(value.exact.numpy(), value.dtype), device, next(layouts))
        for value in graph.outputs
    ]
    for index, value in enumerate(graph.outputs if in_place else ()):
        for given_value, guarded in zip(graph.inputs, inputs):
            alike = (given_value.shape, given_value.dtype) == (value.shape, value.dtype)
            if alike and guarded not in outputs:
                outputs[index] = guarded
                break
    operator = graph.composed()
    size, executor = operator.get_workspace_size(
        [each.tensor for each in inputs], out=tuple(each.tensor for each in outputs), fuse=fuse
    )
    workspace = Guarded(np.full(size, 0xFF, np.uint8), UINT8, Placement((1,), 1), device)
    operator.run(workspace.tensor if size else None, executor)
    read(workspace)
    for each in inputs:
        if each not in outputs:
            assert_same_bits(read(each), each.initial)
    return [read(each) for each in outputs]


def check_graph(graph, chooser, device):
    count = len(graph.inputs) + len(graph.outputs)
    layouts = [chooser.choice(LAYOUT_CHOICES) for _ in range(count)]
    in_place = chooser.randrange(3) == 2
    fused, unfused = (results_of(graph, layouts, in_place, device, fuse) for fuse in (True, False))
    for value, *results in zip(graph.outputs, fused, unfused):
        exact = value.exact.numpy()
        for mode, result in zip(("fused", "unfused"), results):
            context = f"{value}, {mode}, in {layouts}, {in_place=}"
            if value.dtype.is_float:
                bound = SAFETY_FACTOR * value.error
                np.testing.assert_allclose(wide(result), exact, 0, bound, False, context)
            else:
                np.testing.assert_array_equal(result, exact, context)
        if not graph.has_float_sums:
            assert_same_bits(*results, f"{value} in {layouts}, {in_place=}")


@pytest.mark.parametrize("large", [False, True], ids=["small", "large"])
def test_fused_and_unfused_graphs_match_pytorch(large, device):
    count = GRAPHS // (8 if large else 1) // (1 if device == "cpu" else 14)

    @settings(max_examples=max(count, 2), deadline=None, suppress_health_check=list(HealthCheck))
    @given(st.randoms(use_true_random=False))
    def check(chooser):
        graph = random_graph(chooser, large)
        note(repr(graph))
        check_graph(graph, chooser, device)

    check()


def test_a_part_of_a_temporary_that_nothing_reads_is_not_computed(device):
    @aclnn.compose
    def graph(x, y):
        sums = aclnn.reduce_sum(x, [3], True)
        picked = aclnn.cat([sums, sums], 2)[::-1, :, :3, ::2]
        largest = aclnn.amax(picked + picked, [0, 1, 3], True)
        return aclnn.cat([largest, largest], 1)[:, 1::2, :2], aclnn.cat([sums, y])

    x, y = array(np.arange(32).reshape(2, 4, 2, 2), "int64"), np.ones((5, 4, 2, 1), np.int64)
    largest, joined = run(graph, device, x, y)
    assert largest.ravel().tolist() == [114, 122]
    assert_same_bits(joined, np.concatenate([x.sum(3, keepdims=True), y]))


@pytest.mark.parametrize("dim", [0, 1])
def test_a_sum_down_the_rows_of_a_norm_covers_every_piece_of_a_cat(dim, device):
    @aclnn.compose
    def graph(x, y):
        joined = aclnn.cat([x, y], dim)
        return aclnn.softmax(joined), aclnn.reduce_sum(joined, [0, 1])

    x = array(np.arange(6 * 7 * 4).reshape(6, 7, 4))
    assert_same_bits(run(graph, device, x, 2 * x)[1], 3 * x.sum((0, 1)))
