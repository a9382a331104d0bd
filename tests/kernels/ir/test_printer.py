"""The loops that a launch shows."""

import ast
import re

import numpy as np
import pytest

import aclnn
from aclnn import TensorSpec
from tests.support.machines import MACHINES, planning_for
from tests.support.programs import ROOT
from tests.support.specs import plan


def loops_of(operator, *arguments, **options):
    launches = operator.get_workspace_size(*arguments, **options)[1].plan.launches
    return [launch.loops for launch in launches]


def test_the_manual_shows_the_loops_of_a_softmax():
    x = TensorSpec((8, 32), "float16")
    with planning_for(MACHINES["avx2"]):
        (loops,) = loops_of(aclnn.softmax, x, -1, x)
    assert f"```text\n{loops}```" in (ROOT / "docs" / "plans.md").read_text()


def test_the_addresses_are_those_of_the_tensors():
    """The loops of a copy are Python, so they can be run."""
    values = np.arange(24, dtype=np.int32)
    x, out = values.reshape(4, 6)[:, 1::2], np.zeros((3, 4), np.int32)
    spec = TensorSpec(x.shape, "int32", (6, 2))
    (loops,) = loops_of(aclnn.permute, spec, (1, 0), TensorSpec(out.shape, "int32"))
    exec(loops, {"input": values[1:], "out": out.reshape(-1), "i32": int})
    np.testing.assert_array_equal(out, x.T)


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("embedding", r"= weight\[i1 \+ v\d+\] if v\d+ else \.\.\."),
        ("embedding", r"if v\d+: failed\[0\] = True"),
        ("conv_depthwise2d", r"v\d+: i32 = i\d \+ r0 - 1"),
        ("rms_norm_backward", r"workspace\[r0 \+ i0 // 8 \* 64\] \+= v\d+"),
        ("mean", r"= scalar\(64\.0\)"),
    ],
)
def test_guards_positions_partial_sums_and_scalars_are_shown(name, line):
    launches = plan(name, "native", "f32", (40, 64)).launches
    loops = "\n".join(launch.loops for launch in launches)
    assert re.search(line, loops), loops
    ast.parse(loops)


def test_a_new_number_is_shown_though_the_kernel_is_the_same():
    x = TensorSpec(5, "float32")
    for number in (0.1, 2.5):
        (loops,) = loops_of(aclnn.mul, x, number, x)
        assert f"scalar({number})" in loops
