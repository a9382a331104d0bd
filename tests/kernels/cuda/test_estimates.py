"""16-bit activations and softmax, whose functions are estimated, against float64.

The stand-in gives `rcp.approx` and `ex2.approx` the worst errors that NVIDIA documents, which are
one and two units in the last place of float32, with each combination of signs.
"""

import contextlib
import itertools
import math

import numpy as np
import pytest
import torch

import aclnn
from aclnn.dtypes import as_dtype
from aclnn.selftest.references import wide
from tests import standin
from tests.conftest import cuda_driver
from tests.support.calling import array, assert_same_bits, noise, run
from tests.support.cuda import launches, spec

UNIT = 2.0**-23
ACTIVATIONS = {
    ("silu",): lambda x: x * torch.sigmoid(x),
    ("gelu", "none"): lambda x: x * torch.special.erfc(-x / math.sqrt(2)) / 2,
    ("gelu", "tanh"): lambda x: x * torch.sigmoid((x + 0.044715 * x**3) * math.sqrt(8 / math.pi)),
}


def worst_errors():
    if cuda_driver() != "standin":
        return [contextlib.nullcontext()]
    signs = itertools.product((UNIT, -UNIT), (2 * UNIT, -2 * UNIT))
    return list(itertools.starmap(standin.approximating, signs))


def assert_within_one_unit(compute, exact, dtype):
    def rank(values):
        bits = values.view(np.int16).astype(int)
        return np.where(bits < 0, -(bits & 0x7FFF), bits)

    nearest, is_nan = array(exact, dtype), np.isnan(exact)
    for errors in worst_errors():
        with errors:
            result = compute()
        assert np.array_equal(np.isnan(wide(result)), is_nan)
        distances = np.abs(rank(result) - rank(nearest))[~is_nan]
        assert distances.max() <= 1
        assert np.mean(distances == 0) > 0.98


@pytest.mark.parametrize(
    ("dtype", "is_slope"), [("bfloat16", False), ("bfloat16", True), ("float16", False)]
)
@pytest.mark.parametrize("form", ACTIVATIONS, ids=" ".join)
@np.errstate(invalid="ignore")
def test_every_input_gives_a_result_within_one_unit(form, dtype, is_slope, cuda):
    (name, *options), x = form, np.arange(1 << 16, dtype=np.uint16).view(as_dtype(dtype).numpy)
    # At the infinities, the formulas have only limits.
    leaf = torch.from_numpy(wide(x)).clamp(-1e60, 1e60).requires_grad_()
    exact, inputs = ACTIVATIONS[form](leaf), [x]
    if is_slope:
        name, inputs = f"{name}_backward", [array(np.full(x.shape, 0.7), dtype), x]
        (exact,) = torch.autograd.grad(exact, leaf, torch.from_numpy(wide(inputs[0])))
    operator, exact = aclnn.operators[name], exact.detach().numpy()
    with np.errstate(over="ignore"):
        assert_within_one_unit(lambda: run(operator, cuda, *inputs, *options), exact, dtype)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_softmax_is_within_one_unit_down_to_the_subnormal_numbers(name, dtype, cuda):
    x = array([np.linspace(-110, 0, 1024), *noise((3, 1024), scale=5)], dtype)
    x[1, :500] = -np.inf
    exact = getattr(torch, name)(torch.from_numpy(wide(x)), 1).numpy()
    assert_within_one_unit(lambda: run(aclnn.operators[name], cuda, x), exact, dtype)


def test_only_a_step_that_rounds_to_16_bits_estimates():
    def estimates(function, dtype, out):
        found = launches(aclnn.compose(function), spec((64,), dtype), out=spec((64,), out))
        return "estimate_" in found[0].source

    assert estimates(lambda x: aclnn.silu(x), "bfloat16", "bfloat16")
    assert not estimates(lambda x: aclnn.silu(x), "float32", "float32")
    assert not estimates(lambda x: aclnn.cast(aclnn.silu(x), "bfloat16"), "float32", "bfloat16")
    assert not estimates(lambda x: 1 / aclnn.exp(x), "bfloat16", "bfloat16")


def test_fusion_changes_no_bit_beside_an_estimate(cuda):
    operator = aclnn.compose(lambda x: aclnn.gelu(aclnn.sigmoid(x) / x) * aclnn.silu(x))
    x = noise(20_000, "bfloat16", scale=8)
    assert_same_bits(run(operator, cuda, x), run(operator, cuda, x, fuse=False))
