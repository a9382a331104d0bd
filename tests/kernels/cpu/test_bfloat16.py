"""bfloat16 kernels keep their lanes in order and round exactly, however they hold them inside."""

import math

import ml_dtypes
import numpy as np
import pytest

import aclnn
from aclnn.kernels.cpu.heuristics import choice
from aclnn.kernels.cpu.heuristics.tabulation import tabulated
from aclnn.runtime.cpu import backend
from tests.support.machines import RUNNABLE, forget_plans, planning_for

BFLOAT16 = ml_dtypes.bfloat16
generator = np.random.default_rng(0)
EVERY = generator.permutation(1 << 16).astype(np.uint16).view(BFLOAT16).reshape(64, 1024)


@pytest.fixture(params=RUNNABLE, autouse=True)
def machine(request):
    with planning_for(RUNNABLE[request.param]), np.errstate(all="ignore"):
        yield


def wide(x):
    return x.astype(np.float32)


def assert_rounds_to(result, exact):
    expected = exact.astype(result.dtype)
    numbers = ~np.isnan(exact)
    np.testing.assert_array_equal(np.isnan(result), ~numbers)
    assert result[numbers].tobytes() == expected[numbers].tobytes()


@pytest.mark.parametrize("width", [1024, 1003])
def test_products_round_to_even_with_ties_overflow_and_subnormal_results(width):
    x = EVERY[:, :width]
    for y in (EVERY[::-1, :width], np.full(width, 1.5, BFLOAT16), EVERY[:, :1]):
        assert_rounds_to(aclnn.mul(x, y), wide(x) * wide(y))


def test_results_that_need_no_rounding():
    assert_rounds_to(aclnn.neg(EVERY), -wide(EVERY))
    assert_rounds_to(aclnn.clamp(EVERY, -2.0, 3.0), wide(EVERY).clip(-2, 3))


@pytest.mark.parametrize("bits", [0x7F800001, 0x7FFFFFFF, 0xFFFFFFFF])
def test_a_nan_of_any_payload_survives(bits):
    factor = np.array([bits], np.uint32).view(np.float32)
    scale = aclnn.compose(lambda x, y: aclnn.cast(aclnn.cast(x, "float32") * y, "bfloat16"))
    assert np.isnan(scale(np.ones(100, BFLOAT16), factor)).all()


def test_other_dtypes_in_the_same_kernel_meet_the_right_lanes():
    x, y = generator.normal(size=(2, 5, 200)).astype(BFLOAT16)
    single = generator.normal(size=(5, 200)).astype(np.float32)
    mask, product = single > 0, wide(x) * wide(y)

    def check(formula, *expected):
        results = aclnn.compose(formula)(x, y, single, mask)
        for result, exact in zip(results, expected, strict=True):
            assert_rounds_to(result, exact)

    def times(x, y):
        return aclnn.cast(x, "float32") * aclnn.cast(y, "float32")

    check(lambda x, y, s, m: [aclnn.cast(times(x, y) + s, "bfloat16")], product + single)
    check(lambda x, y, s, m: [x * y, times(x, y)], product, product)
    check(lambda x, y, s, m: [x * y, aclnn.cast(s, "bfloat16")], product, single)
    check(lambda x, y, s, m: [x * y, aclnn.lt(x, y)], product, x < y)
    check(lambda x, y, s, m: [aclnn.where(m, x * y, y)], np.where(mask, product, wide(y)))
    check(
        lambda x, y, s, m: [aclnn.where(aclnn.lt(x, y), x * y, y)],
        np.where(x < y, product, wide(y)),
    )
    check(lambda x, y, s, m: [aclnn.cast(times(x, y), "float16")], product)


TABULATED = {
    "gelu": lambda x, y: aclnn.gelu(x),
    "log": lambda x, y: aclnn.log(x),
    "gelu_backward": lambda x, y: aclnn.gelu_backward(y, x),
    "after a sum": lambda x, y: aclnn.silu(x + y) * x,
    "two tables": lambda x, y: aclnn.erf(x) - aclnn.sin(y),
    "in float32": lambda x, y: aclnn.tanh(aclnn.cast(x, "float32")),
}


@pytest.mark.parametrize("name", TABULATED)
def test_a_table_holds_what_the_formula_computes_for_every_value(name, monkeypatch):
    if backend.host().has_avx512:
        pytest.skip("AVX-512 uses no tables; the next test has it against float64")

    def results(tabulate):
        tables = []

        def spy(body):
            body, formulas = tabulate(body)
            tables.append(len(formulas))
            return body, formulas

        monkeypatch.setattr(choice, "tabulated", spy)
        forget_plans()
        call = aclnn.compose(TABULATED[name])
        found = [call(x, x[::-1]) for x in (EVERY, EVERY[:, :1003], EVERY[:, ::3], EVERY[:, :1])]
        return found, tables

    looked_up, tables = results(tabulated)
    computed, no_tables = results(lambda body: (body, ()))
    assert tables and all(tables) and no_tables == [0] * len(tables)
    for result, expected in zip(looked_up, computed, strict=True):
        assert_rounds_to(result, wide(expected))


IN_FLOAT64 = {
    "gelu": lambda x: x / 2 * np.vectorize(math.erfc)(-x / math.sqrt(2)),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "erf": np.vectorize(math.erf),
    "log": np.log,
    "sin": np.sin,
    "tanh": np.tanh,
}


@pytest.mark.parametrize("name", IN_FLOAT64)
def test_a_costly_function_of_every_finite_value_is_within_one_rounding(name):
    x = EVERY[np.isfinite(EVERY)]
    result, exact = aclnn.operators[name](x), IN_FLOAT64[name](x.astype(np.float64))
    # Half a place of bfloat16, a little for float32's own error, and its underflow.
    np.testing.assert_allclose(result.astype(np.float64), exact, 2**-8 + 2**-16, 2.0**-120)
