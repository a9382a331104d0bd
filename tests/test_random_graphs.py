"""Random composed graphs, fused and unfused, against PyTorch.

For a long run: ACLNN_TEST_GRAPHS=5000 pytest tests/test_random_graphs.py -k cpu
"""

import os

import numpy as np
import pytest
from hypothesis import HealthCheck, given, note, settings
from hypothesis import strategies as st

from aclnn.dtypes import UINT8
from aclnn.selftest.comparison import poison
from aclnn.selftest.memory import LAYOUTS, Guarded, Placement
from aclnn.selftest.references import wide
from tests.calling import assert_same_bits, place, read
from tests.graphs import random_graph

GRAPHS = int(os.environ.get("ACLNN_TEST_GRAPHS", "60"))
# The noisy values hold one draw of the error, not its worst case.
SAFETY_FACTOR = 30
# A zero stride would change an input's values, and is no layout for an output.
LAYOUT_CHOICES = ["dense"] * 6 + [name for name in LAYOUTS if name != "expanded"]


def results_of(graph, layouts, device, fuse):
    layouts = iter(layouts)
    inputs = [place(values, device, next(layouts)) for values in graph.inputs.values()]
    outputs = [
        place(poison(value.exact.numpy(), value.dtype), device, next(layouts))
        for value in graph.outputs
    ]
    operator = graph.composed()
    size, executor = operator.get_workspace_size(
        [each.tensor for each in inputs], out=tuple(each.tensor for each in outputs), fuse=fuse
    )
    workspace = Guarded(np.full(size, 0xFF, np.uint8), UINT8, Placement((1,), 1), device)
    operator.run(workspace.tensor if size else None, executor)
    read(workspace)
    for each in inputs:
        assert_same_bits(read(each), each.initial)
    return [read(each) for each in outputs]


def check_graph(graph, chooser, device):
    count = len(graph.inputs) + len(graph.outputs)
    layouts = [chooser.choice(LAYOUT_CHOICES) for _ in range(count)]
    fused, unfused = (results_of(graph, layouts, device, fuse) for fuse in (True, False))
    for value, *results in zip(graph.outputs, fused, unfused):
        exact = value.exact.numpy()
        for mode, result in zip(("fused", "unfused"), results):
            context = f"{value}, {mode}, in {layouts}"
            if value.dtype.is_float:
                error = np.abs(value.noisy.numpy() - exact).max(initial=0)
                np.testing.assert_allclose(
                    wide(result), exact, 0, SAFETY_FACTOR * error, False, context
                )
            else:
                np.testing.assert_array_equal(result, exact, context)
        if not graph.has_float_sums:
            assert_same_bits(*results, f"{value} in {layouts}")


@pytest.mark.parametrize("large", [False, True], ids=["small", "large"])
def test_fused_and_unfused_graphs_match_pytorch(large, device):
    count = GRAPHS // (4 if large else 1) // (1 if device == "cpu" else 5)

    @settings(max_examples=max(count, 2), deadline=None, suppress_health_check=list(HealthCheck))
    @given(st.randoms(use_true_random=False))
    def check(chooser):
        graph = random_graph(chooser, large)
        note(repr(graph))
        check_graph(graph, chooser, device)

    check()
