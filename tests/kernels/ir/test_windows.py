"""Sliding, padding and gathering are three things, and only sliding makes a window."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import aclnn
from aclnn import TensorSpec
from tests.support.calling import assert_near, noise, run
from tests.support.specs import plan


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("add", (False, False, False)),
        ("avg_pool2d", (True, False, False)),
        ("constant_pad_nd", (False, True, False)),
        ("conv_depthwise2d", (True, True, False)),
        ("embedding", (False, False, True)),
    ],
)
def test_a_nest_says_which_it_does(name, expected):
    nest = plan(name).launches[0].nests[0]
    assert (nest.slides, nest.body.pads, nest.body.gathers) == expected
    assert nest.is_irregular == any(expected)


def test_short_rows_that_are_padded_or_gathered_take_all_their_passes_in_one_launch(device):
    @aclnn.compose
    def graph(x, table, indices):
        padded = aclnn.constant_pad_nd(x, (1, 0, 0, 1), 0.5)
        return aclnn.softmax(padded), aclnn.log_softmax(aclnn.embedding(table, indices))

    arrays = x, table, indices = noise((40, 3)), noise((9, 7)), np.arange(50) % 9
    weights, logarithms = run(graph, device, *arrays)
    padded = functional.pad(torch.from_numpy(x).double(), (1, 0, 0, 1), value=0.5)
    assert_near(weights, padded.softmax(-1), 1e-5)
    assert_near(logarithms, torch.from_numpy(table[indices]).double().log_softmax(-1), 1e-5, 1e-6)
    *inputs, first, second = (
        TensorSpec(each.shape, each.dtype, device=device) for each in (*arrays, weights, logarithms)
    )
    assert len(graph.get_workspace_size(*inputs, out=(first, second))[1].plan.launches) == 1
