"""Where the maths operators and their gradients are not smooth, against PyTorch."""

import math

import numpy as np
import pytest
import torch
from torch.nn import functional

import aclnn
from aclnn.dtypes import as_dtype
from tests.support.calling import array, assert_same_bits, run
from tests.support.interpreter import interpreting

KINKS = [-2.0, -1.0, 0.0, 0.5, 1.0, 2.0]
# The operator, PyTorch's, and their numbers.
PIECEWISE = {
    "maximum": (torch.maximum, None),
    "minimum": (torch.minimum, None),
    "atan2": (torch.atan2, None),
    "xlogy": (torch.xlogy, None),
    "abs": (torch.abs, ()),
    "hardtanh": (functional.hardtanh, ()),
    "elu": (functional.elu, (2.0,)),
    "leaky_relu": (functional.leaky_relu, ()),
    "softplus": (functional.softplus, (2, 1)),
    "log_sigmoid": (functional.logsigmoid, ()),
    "threshold": (functional.threshold, (0.5, 9)),
    "logit": (torch.logit, ()),
}


@pytest.mark.parametrize("name", PIECEWISE)
def test_gradients_at_kinks_and_ties_are_pytorchs(name):
    function, numbers = PIECEWISE[name]
    grid = torch.cartesian_prod(*[torch.tensor(KINKS, dtype=torch.float64)] * 2).T
    tensors = [each.clone().requires_grad_() for each in grid[: 2 if numbers is None else 1]]
    expected = torch.autograd.grad(function(*tensors, *numbers or ()).sum(), tensors)
    with interpreting():
        found = torch.autograd.grad(aclnn.operators[name](*tensors, *numbers or ()).sum(), tensors)
    torch.testing.assert_close(found, expected, equal_nan=True)


@pytest.mark.parametrize("name", ["elu", "softplus", "mish", "log_sigmoid"])
def test_two_derivatives_stay_finite_far_from_0(name):
    x = torch.tensor([-1e30, -200, -90, 30, 90, 200, 1e30], requires_grad=True)
    with interpreting():
        (first,) = torch.autograd.grad(aclnn.operators[name](x).sum(), x, create_graph=True)
        (second,) = torch.autograd.grad(first.sum(), x)
    rising = (x < 0) if name == "log_sigmoid" else (x > 0)
    torch.testing.assert_close((first, second), (rising.float(), torch.zeros(7)))


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16", "int32", "int64"])
def test_integer_division_never_traps_and_is_exact_at_the_limits(dtype, device):
    dtype = as_dtype(dtype)
    low, high = dtype.lowest, dtype.highest
    edges = [low, low + 1, max(low, -7), max(low, -1), 0, 1, 3, high // 3, high - 1, high]
    x, y = (each.copy() for each in np.meshgrid(*[array(edges, dtype)] * 2))
    all_three = aclnn.compose(lambda x, y: (x // y, x % y, aclnn.fmod(x, y)))
    pairs = list(zip(x.ravel().tolist(), y.ravel().tolist()))
    expected = (
        [dtype.convert(a // b) if b else 0 for a, b in pairs],
        [a % b if b else a for a, b in pairs],
        [abs(a) % abs(b) * (1 if a > 0 else -1) if b else a for a, b in pairs],
    )
    assert tuple(each.ravel().tolist() for each in run(all_three, device, x, y)) == expected


def test_shifts_are_pythons_operators_in_a_composed_function():
    x = array([-77, 0, 5, 100], "int32")
    shifted = aclnn.compose(lambda x: (x << 3 >> 1) + (1 << (x & 3)))(x)
    assert_same_bits(shifted, (x << 3 >> 1) + (np.int32(1) << (x & 3)))


def test_lerp_reaches_both_ends_exactly():
    start, end = array([1e-8, 3, -1e20]), array([7, 1e-30, 0.1])
    assert_same_bits(aclnn.lerp(start, end, 0.0), start)
    assert_same_bits(aclnn.lerp(start, end, 1.0), end)


def test_softplus_does_not_overflow_below_a_high_threshold():
    assert aclnn.softplus(array([100, 1e30]), 1, math.inf).tolist() == array([100, 1e30]).tolist()
