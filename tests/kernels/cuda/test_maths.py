"""The maths functions in CUDA kernels. The stand-in computes `.approx` instructions exactly."""

import math

import mpmath
import numpy as np
import pytest
import torch

import aclnn
from aclnn.dtypes import as_dtype
from aclnn.selftest.references import wide
from tests.support.accuracy import FUNCTIONS, atan2_operands, worst_ulp
from tests.support.calling import array, assert_same_bits, run

NAMES = [name for name in FUNCTIONS if name not in ("sqrt", "sigmoid")]


def every_magnitude(dtype):
    """Random bit patterns, the range where the functions bend, and the special values."""
    random, size = np.random.default_rng(0), np.dtype(dtype).itemsize
    patterns = random.integers(0, 256, 20_000 * size, np.uint8).view(dtype)
    multiples = np.arange(1, 4000) * 37 * (math.pi / 2)
    # The closest that a float64 and a float32 come to a multiple of pi / 2.
    hardest = [math.ldexp(6381956970095103, 797), math.ldexp(16367173, 72)]
    special = [0.0, -0.0, 1, -1, math.inf, -math.inf, math.nan, 2.0**16, 2.0**30]
    with np.errstate(over="ignore"):
        bends = random.normal(0, 4, 7000), random.uniform(-1, 1, 3000)
        rest = np.concatenate([*bends, multiples, hardest, special])
        return np.concatenate([patterns[np.isfinite(patterns)], rest.astype(dtype)])


def reference(name, x):
    if name in (
        "sin",
        "cos",
        "tan",
    ):  # the C library is itself eight units off at the hardest argument
        function = getattr(mpmath, name)
        exact = np.array([float(function(each)) for each in x.tolist()])
        return np.copysign(exact, np.where(exact == 0, x, exact))  # mpmath has no -0
    return FUNCTIONS[name](torch.from_numpy(x).double()).numpy()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", NAMES)
def test_within_four_units_in_the_last_place(name, dtype, cuda):
    x = every_magnitude(dtype)
    result, exact = run(aclnn.operators[name], cuda, x, out_like=x), reference(name, x)
    with np.errstate(over="ignore"):
        nearest = exact.astype(dtype)
    ordinary = np.isfinite(nearest) & (exact != 0)
    assert_same_bits(result[~ordinary], nearest[~ordinary])
    errors = np.abs(result[ordinary] - exact[ordinary]) / np.spacing(np.abs(nearest[ordinary]))
    assert errors.max() <= 4


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@np.errstate(all="ignore")
def test_atan2_is_within_four_units_in_the_last_place(dtype, cuda):
    y, x = atan2_operands(dtype, 20_000)
    assert worst_ulp(run(aclnn.atan2, cuda, y, x), np.arctan2(y.astype(np.float64), x)) <= 4


@pytest.mark.parametrize(
    ("dtype", "lowest", "error"), [("float32", -12, 1e-5), ("float64", -37, 1e-12)]
)
def test_gelu_keeps_its_lower_tail(dtype, lowest, error, cuda):
    x = np.linspace(lowest, -0.01, 2000).astype(dtype)
    exact = [a * math.erfc(-a / math.sqrt(2)) / 2 for a in x.tolist()]
    np.testing.assert_allclose(run(aclnn.gelu, cuda, x, out_like=x), exact, error)


ACTIVATIONS = {
    "gelu": lambda x: x * torch.special.erfc(-x / math.sqrt(2)) / 2,
    "sigmoid": torch.sigmoid,
    "silu": lambda x: x * torch.sigmoid(x),
    "tanh": torch.tanh,
    "hardswish": torch.nn.functional.hardswish,
}


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_are_within_one_unit_for_every_16_bit_input(name, dtype, cuda):
    x = np.arange(1 << 16, dtype=np.uint16).view(as_dtype(dtype).numpy)
    x = x[np.isfinite(x.astype(np.float32))]
    nearest = array(ACTIVATIONS[name](torch.from_numpy(wide(x))).numpy(), dtype)
    result = run(aclnn.operators[name], cuda, x, out_like=x)

    def rank(values):
        bits = values.view(np.int16).astype(int)
        return np.where(bits < 0, -(bits & 0x7FFF), bits)

    assert np.abs(rank(result) - rank(nearest)).max() <= 1
