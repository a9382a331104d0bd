"""The CPU's maths functions and conversions, in ULP against float64, on each instruction set."""

import math
import os

import ml_dtypes
import numpy as np
import pytest
import torch

import aclnn
from aclnn.runtime.cpu import jit
from tests.support.accuracy import FUNCTIONS, SPECIAL, atan2_operands, worst_ulp
from tests.support.calling import assert_same_bits
from tests.support.machines import MACHINES, RUNNABLE, planning_for

# Every 4099th float32. ACLNN_TEST_STRIDE=1 takes all of them, in about an hour.
STRIDE = int(os.environ.get("ACLNN_TEST_STRIDE", "4099"))
HALVES = [np.float16, ml_dtypes.bfloat16]


def times_gate(gate):
    return lambda x: torch.where(x == -math.inf, 0, x * gate(x))


ACTIVATIONS = {
    **FUNCTIONS,
    "relu": torch.relu,
    "silu": times_gate(torch.sigmoid),
    "gelu": times_gate(lambda x: torch.erfc(-x / math.sqrt(2)) / 2),
    "gelu tanh": times_gate(
        lambda x: torch.sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))
    ),
    "hardsigmoid": lambda x: (x + 3).clamp(0, 6) / 6,
    "hardswish": times_gate(lambda x: (x + 3).clamp(0, 6) / 6),
}
# These have the same instructions on every machine, apart from those of the functions above.
FORMULAS = {
    "elu": torch.nn.functional.elu,
    "softplus": lambda x: torch.where(x > 20, x, x.exp().log1p()),
    "log_sigmoid": torch.nn.functional.logsigmoid,
    "mish": times_gate(lambda x: x.exp().log1p().tanh()),
}


# The host's own kernels are those of the widest of these.
MODELS = {name: each for name, each in RUNNABLE.items() if name != "host" or len(RUNNABLE) == 1}


@pytest.fixture(params=MODELS)
def machine(request):
    with planning_for(MODELS[request.param]), np.errstate(all="ignore"):
        yield


def error_of(name, x):
    operator, *options = name.split()
    exact = (ACTIVATIONS | FORMULAS)[name](torch.from_numpy(x.astype(np.float64))).numpy()
    return worst_ulp(aclnn.operators[operator](x, *options), exact)


def float32_samples():
    for start in range(0, 1 << 32, STRIDE << 22):
        stop = min(start + (STRIDE << 22), 1 << 32)
        yield np.arange(start, stop, STRIDE).astype(np.uint32).view(np.float32)
    yield np.linspace(-106, 90, 200_001, dtype=np.float32)
    yield (np.arange(1, 60_000) * (math.pi / 2)).astype(np.float32)  # where sin or cos cancels
    yield np.linspace(-1, 1, 100_001, dtype=np.float32)
    yield 1 - np.geomspace(2.0**-24, 0.01, 5000, dtype=np.float32)  # the tail of erfinv
    yield np.array(SPECIAL, np.float32)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_float32_functions_are_within_4_ulp_over_the_whole_range(name, machine):
    assert max(error_of(name, x) for x in float32_samples()) <= 4


@pytest.mark.parametrize("name", FUNCTIONS)
def test_float64_functions_are_within_4_ulp_of_pytorch(name, machine):
    generator = np.random.default_rng(0)
    bits = generator.integers(0, 1 << 64, 50_000, np.uint64).view(np.float64)
    near_one = 1 - np.geomspace(2.0**-53, 1, 5000)
    x = np.concatenate(
        [bits, generator.normal(size=50_000) * 3, np.linspace(-700, 720, 9001), near_one, SPECIAL]
    )
    assert error_of(name, x) <= 4


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_every_16_bit_input_is_within_1_ulp(name, dtype, machine):
    assert error_of(name, np.arange(1 << 16, dtype=np.uint16).view(dtype)) <= 1


@pytest.mark.parametrize("name", FORMULAS)
@np.errstate(all="ignore")
def test_rectifiers_are_within_1_ulp_in_16_bits_and_6_in_float32(name):
    for dtype in HALVES:
        assert error_of(name, np.arange(1 << 16, dtype=np.uint16).view(dtype)) <= 1
    # Below this, mish multiplies a subnormal number.
    assert max(error_of(name, x[~(x < -87)]) for x in float32_samples()) <= 6


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_atan2_is_within_4_ulp_and_follows_c_at_the_edges(dtype, machine):
    y, x = atan2_operands(dtype, 200_000)
    result, exact = aclnn.atan2(y, x), np.arctan2(y.astype(np.float64), x)
    assert worst_ulp(result, exact) <= 4
    np.testing.assert_array_equal(np.signbit(result[exact == 0]), np.signbit(exact[exact == 0]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rounding_and_remainders_are_exact(dtype, machine):
    x, y = atan2_operands(dtype, 2000)
    halves = np.ldexp(1.0, np.finfo(dtype).nmant) + np.arange(-4, 4) / 2
    x[-40:] = np.concatenate([halves, -halves, np.arange(-12, 12) / 2])
    for name in ("floor", "ceil", "trunc", "round"):
        assert_same_bits(aclnn.operators[name](x), getattr(np, name)(x), name)
    # Quotients on either side of a whole number, in vectors that need no long division.
    divisors = np.random.default_rng(0).uniform(0.01, 9, 30_000).astype(dtype)
    multiples = (divisors * np.geomspace(1, 2.0**22, 30_000).round()).astype(dtype)
    for top, bottom in ((x, y), (multiples, divisors), (np.nextafter(multiples, 0), -divisors)):
        assert_same_bits(aclnn.fmod(top, bottom), np.fmod(top, bottom))


def test_logarithms_and_powers_that_are_whole_are_exact(machine):
    twos, tens = np.arange(-149, 128, dtype=np.float32), np.arange(11, dtype=np.float32)
    powers = np.ldexp(np.float32(1), twos.astype(int))
    np.testing.assert_array_equal(aclnn.exp2(twos), powers)
    np.testing.assert_array_equal(aclnn.log2(powers), twos)
    np.testing.assert_array_equal(aclnn.log10((10 ** tens.astype(int)).astype(np.float32)), tens)
    np.testing.assert_array_equal(aclnn.log10(np.array([10.0**n for n in range(23)])), range(23))
    assert aclnn.erfc(twos * 0).tolist() == aclnn.cosh(twos * 0).tolist() == [1] * len(twos)


def test_float32_powers_are_within_2_ulp_and_follow_c_at_the_edges(machine):
    generator = np.random.default_rng(0)
    edges = [*SPECIAL, 0.5, -0.5, 2, -2, 3, -3, 2.5, 1e-42, 1e30, -1e30, 2**24 - 1]
    base, exponent = (each.ravel() for each in np.meshgrid(edges, edges))
    spread = np.exp(generator.normal(size=100_000) * generator.choice([0.01, 1, 20], 100_000))
    base = np.concatenate([base, spread]).astype(np.float32)
    exponent = np.concatenate([exponent, generator.uniform(-100, 85, 100_000) / np.log(spread)])
    exponent = exponent.astype(np.float32)
    exact = torch.pow(torch.tensor(base).double(), torch.tensor(exponent).double()).numpy()
    result = aclnn.pow(base, exponent)
    assert worst_ulp(result, exact) <= 2
    np.testing.assert_array_equal(np.signbit(result[exact == 0]), np.signbit(exact[exact == 0]))


def test_float32_powers_are_within_2_ulp_where_the_logarithm_is_least_accurate(machine):
    generator = np.random.default_rng(0)
    base = generator.choice([0.5**0.5, 2**0.5], 200_000) + generator.uniform(-0.02, 0.02, 200_000)
    base, exponent = base.astype("f4"), generator.uniform(-210, 210, 200_000).astype("f4")
    assert worst_ulp(aclnn.pow(base, exponent), base.astype(np.float64) ** exponent) <= 2


def test_float32_powers_that_float32_can_hold_are_exact(machine):
    base, exponent = np.meshgrid(np.arange(-300.0, 300), np.arange(16.0))
    held = np.abs(base**exponent) < 2**24
    result = aclnn.pow(base.astype(np.float32), exponent.astype(np.float32))
    np.testing.assert_array_equal(result[held], (base**exponent)[held])


def test_a_lone_special_power_is_noticed_and_leaves_its_neighbours_alone(machine):
    edges = [*SPECIAL, 2, -2, 3, -3, 2.5, 1e-42, 3e38, -3e38]
    pairs = np.array(np.meshgrid(edges, edges), np.float32).reshape(2, -1)
    rows = np.arange(pairs.shape[1])
    operands = np.random.default_rng(0).uniform(0.1, 9, (2, len(rows), 128)).astype(np.float32)
    expected = aclnn.pow(*operands)
    operands[:, rows, rows % 64] = pairs
    result = aclnn.pow(*operands)
    lone = result[rows, rows % 64]
    assert worst_ulp(lone, torch.pow(*torch.tensor(pairs).double()).numpy()) <= 2
    expected[rows, rows % 64] = lone
    np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("source", [np.float32, np.float64])
@pytest.mark.parametrize("dtype", HALVES)
def test_narrowing_rounds_once_to_nearest_even(source, dtype, machine):
    """LLVM's own narrowing calls a missing symbol for each of these but float16 with F16C."""
    infinity = int(np.array(np.inf, dtype).view(np.uint16))
    codes = np.arange(infinity, dtype=np.uint16)
    values = codes.view(dtype).astype(np.float64)
    ties = (values + np.diff(values, append=2 * values[-1] - values[-2]) / 2).astype(source)
    x = np.concatenate([np.nextafter(ties, source(0)), ties, np.nextafter(ties, source(np.inf))])
    expected = np.concatenate([codes, codes + (codes & 1), codes + 1])
    np.testing.assert_array_equal(aclnn.cast(x, dtype).view(np.uint16), expected)
    np.testing.assert_array_equal(aclnn.cast(-x, dtype).view(np.uint16), expected | 0x8000)
    nans = np.array([0x7F800001, 0x7FFFFFFF, 0xFFFFFFFF] * 30, np.uint32).view(np.float32)
    assert np.isnan(aclnn.cast(nans.astype(source), dtype)).all()


@pytest.mark.parametrize("dtype", HALVES)
def test_widening_is_exact(dtype, machine):
    x = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    np.testing.assert_array_equal(aclnn.cast(x, "float32"), x.astype(np.float32))


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_a_value_does_not_depend_on_its_place_in_a_vector(name, machine):
    operator, *options = name.split()
    x = np.linspace(-9, 9, 64, dtype=np.float32)
    whole = aclnn.operators[operator](x, *options)
    uniform = aclnn.operators[operator](np.broadcast_to(x[:, None], (64, 3)), *options)
    np.testing.assert_array_equal(uniform[:, 2], whole)
    np.testing.assert_array_equal(aclnn.operators[operator](x[5:12], *options), whole[5:12])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_value_does_not_depend_on_a_neighbour_that_takes_a_rare_branch(name, dtype, machine):
    operator = aclnn.operators[name]
    x = np.geomspace(1e-3, 60, 33 * 64, dtype=dtype)
    calm = operator(x)
    tiny = np.finfo(dtype).smallest_subnormal
    for rare in (*SPECIAL, -math.nan, tiny, 80, 700, 1e10):
        mixed = x.copy()
        mixed[::33] = rare  # in each lane of the widest vector in turn
        expected = calm.copy()
        expected[::33] = operator(np.array([rare], dtype))
        np.testing.assert_array_equal(operator(mixed), expected)


@pytest.mark.parametrize("name", ["tanh", "erf", "sin", "tan", "atan", "sinh"])
def test_odd_functions_are_exactly_odd_and_keep_the_sign_of_zero(name, machine):
    x = np.concatenate([np.zeros(70), np.geomspace(1e-45, 1e6, 5000)]).astype(np.float32)
    positive, negative = (aclnn.operators[name](each).view(np.uint32) for each in (x, -x))
    assert not positive[:70].any()
    np.testing.assert_array_equal(negative, positive ^ 0x80000000)


@pytest.mark.parametrize(("name", "start"), [("tanh", 9.5), ("erf", 4)])
def test_saturating_functions_reach_1_and_never_pass_it(name, start, machine):
    x = np.linspace(0, 30, 100_001, dtype=np.float32)
    result = aclnn.operators[name](x)
    assert result.max() == 1
    assert (result[x >= start] == 1).all()


@pytest.mark.skipif("avx2" not in RUNNABLE, reason="needs AVX2")
@pytest.mark.parametrize("name", FUNCTIONS)
@planning_for(RUNNABLE.get("avx2"))
def test_the_typical_error_with_avx2_is_at_most_twice_pytorchs_at_any_scale(name):
    noise = np.abs(np.random.default_rng(0).normal(size=20_000))
    for scale in (1e-4, 0.01, 0.3, 1, 3):
        x = torch.tensor(noise * scale, dtype=torch.float32)
        x = x[FUNCTIONS[name](x).isfinite()]
        exact = FUNCTIONS[name](x.double())
        ours, theirs = aclnn.operators[name](x), getattr(torch, name)(x)
        assert ((ours - exact) / exact).norm() <= 2 * ((theirs - exact) / exact).norm(), scale


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64"])
@pytest.mark.parametrize("target", ["avx2", "avx512", "neon"])
def test_the_functions_call_no_library_on_any_instruction_set(target, dtype):
    rarer = "expm1", "exp2", "log1p", "log10", "sinh", "acos", "atan", "erfc", "erfinv", "round"

    def every(x):
        for name in ("exp", "log", "tanh", "erf", "rsqrt", "gelu", *rarer * (dtype != "bfloat16")):
            x = aclnn.operators[name](x)
        return x

    x, machine = aclnn.TensorSpec((100,), dtype), MACHINES[target]
    with planning_for(machine):
        _, executor = aclnn.compose(every).get_workspace_size(x, out=x)
        modules = [jit.optimized(each.source, machine) for each in executor.plan.launches]
    for module in modules:
        assert not {"callq", "bl"} & set(jit.target_machine(machine).emit_assembly(module).split())
