"""Random composed graphs, fused and unfused, against PyTorch.

For a long run: ACLNN_TEST_GRAPHS=5000 pytest tests/planner/test_random_graphs.py -k cpu
"""

import os

import numpy as np
import pytest
from hypothesis import HealthCheck, given, note, settings
from hypothesis import strategies as st

import aclnn
from tests.support.calling import array, assert_same_bits, run
from tests.support.graph_checks import check_graph
from tests.support.graphs import random_graph

GRAPHS = int(os.environ.get("ACLNN_TEST_GRAPHS", "100"))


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
