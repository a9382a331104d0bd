"""Exports, run on Arm's reference model and checked by Arm's validator."""

import numpy as np
import pytest

import aclnn
from tests.tosa import calls
from tests.tosa.helpers import (
    INTEGER_PROFILES,
    TABLED,
    empty,
    every_code,
    gelu,
    gelu_inputs,
    planned,
)
from tests.tosa.tools import ours_and_reference, validated

pytestmark = pytest.mark.usefixtures("arm_tools")
DTYPES = ("int8", "int16")


def assert_same_codes(operator, *arguments, platform="tosa_int", **options):
    for ours, theirs in ours_and_reference(operator, *arguments, platform=platform, **options):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", TABLED)
def test_tables_match_on_every_code(name, dtype):
    operator, others, _ = TABLED[name]
    assert_same_codes(operator, every_code(dtype), *others)


@pytest.mark.parametrize(("source", "target"), [DTYPES, DTYPES[::-1]])
def test_tables_between_the_two_widths(source, target):
    x = every_code(source)
    out = empty(x.values.shape, target, *((0.02, -100) if target == "int8" else (1e-4,)))
    assert_same_codes(aclnn.gelu, x, out=out)


@pytest.mark.parametrize("scale", [1e-9, 3e-4, 0.25, 2.0**-13, 7.0, 1e7])
@pytest.mark.parametrize("target", DTYPES)
@pytest.mark.parametrize("source", DTYPES)
def test_rescale_matches_on_every_code(source, target, scale):
    x = every_code(source)
    out = empty(x.values.shape, target, scale, 5 * (target == "int8"))
    assert_same_codes(aclnn.reshape, x, -1, out=out)


@pytest.mark.parametrize("operator", [aclnn.add, aclnn.sub, aclnn.mul])
def test_arithmetic_matches_on_every_pair_of_codes(operator):
    codes = every_code("int8").values
    assert_same_codes(
        operator, aclnn.Quantized(codes[:, None], 0.1, 127), aclnn.Quantized(codes, 0.037, -128)
    )


@pytest.mark.parametrize("platform", ["tosa_fp", *INTEGER_PROFILES])
@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_gelu(platform, approximate):
    for x in gelu_inputs().values():
        if platform == "tosa_fp":
            ((ours, theirs),) = ours_and_reference(aclnn.gelu, x, approximate, platform=platform)
            np.testing.assert_allclose(theirs, ours, 1e-5, 1e-5)
            np.testing.assert_allclose(theirs, gelu(x.astype(float), approximate), 1e-5, 1e-5)
        for dtype in DTYPES if platform != "tosa_fp" else ():
            assert_same_codes(aclnn.gelu, aclnn.quantize(x, dtype), approximate, platform=platform)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float16", 1e-2)])
@pytest.mark.parametrize("name", calls.FLOAT)
def test_float_chains(name, dtype, tolerance, tmp_path):
    function, *tensors = calls.FLOAT[name]
    operator, tensors = aclnn.compose(function), [each.astype(dtype) for each in tensors]
    for ours, theirs in ours_and_reference(operator, *tensors, platform="tosa_fp"):
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance)
    assert validated(planned(operator, *tensors, platform="tosa_fp")[0], tmp_path)


def check_integer_call(operator, tensors, folder):
    assert_same_codes(operator, *tensors)
    assert validated(planned(operator, *tensors, platform="tosa_int")[0], folder)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", calls.QUANTIZED)
def test_quantized_calls(name, dtype, tmp_path):
    function, *tensors = calls.QUANTIZED[name]
    tensors = [aclnn.quantize(each, dtype) for each in tensors]
    if dtype == "int16" and name in ("layout", "windows"):
        # The validator rejects CONCAT of int16, which Arm's conformance tests list under EXT-INT16.
        assert_same_codes(aclnn.compose(function), *tensors)
    else:
        check_integer_call(aclnn.compose(function), tensors, tmp_path)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", calls.CALIBRATED)
def test_calibrated_calls(name, dtype, tmp_path):
    function, *tensors = calls.CALIBRATED[name]
    operator, _ = aclnn.calibrate(aclnn.compose(function), tuple(tensors), dtype=dtype)
    check_integer_call(operator, operator.quantize(*tensors), tmp_path)


@pytest.mark.parametrize("name", calls.PRODUCTS)
def test_calibrated_products(name, tmp_path):
    function, *tensors = calls.PRODUCTS[name]
    operator, _ = aclnn.calibrate(aclnn.compose(function), tuple(tensors))
    check_integer_call(operator, operator.quantize(*tensors), tmp_path)


@pytest.mark.parametrize("dtype", ["int8", "int32"])
@pytest.mark.parametrize("name", calls.PLAIN)
def test_plain_integers(name, dtype, tmp_path):
    check_integer_call(aclnn.compose(calls.PLAIN[name]), calls.integers(dtype), tmp_path)


def test_comparing_and_selecting_codes(tmp_path):
    operator = aclnn.compose(lambda x, y: (aclnn.where(x > 0.3, x, y), x == x[0], x[::-1] <= -1))
    check_integer_call(operator, [aclnn.quantize(each) for each in (calls.X, calls.Y)], tmp_path)


def test_gelu_exports_as_the_documented_operators(tmp_path):
    def exported(x, approximate, platform):
        return validated(planned(aclnn.gelu, x, approximate, platform=platform)[0], tmp_path)[:-1]

    assert exported(calls.X, "none", "tosa_fp") == ["mul", "erf", "add", "mul", "mul"]
    tanh_form = ["mul", "mul", "mul", "add", "mul", "tanh", "add", "mul", "mul"]
    assert exported(calls.X, "tanh", "tosa_fp") == tanh_form
    assert "tensor<1x1x1xf32>" in (tmp_path / "graph.mlir").read_text()
    assert exported(every_code("int8"), "none", "tosa_int") == ["table"]
    assert exported(every_code("int16"), "tanh", "tosa_int") == ["table", "rescale"]


def test_the_validator_notices_an_operator_of_the_other_profile(tmp_path):
    (path := tmp_path / "mixed.toml").write_text('name = "tosa_int"\nextends = "tosa_fp"')
    with pytest.raises(AssertionError, match="pro_fp"):
        validated(planned(aclnn.erf, calls.X, platform=path)[0], tmp_path)


UNARY = [
    *(aclnn.tanh, aclnn.gelu, aclnn.sin, aclnn.relu, aclnn.neg, lambda x: x * x, lambda x: x / 7),
    *(lambda x: 0.3 - x, lambda x: aclnn.clamp(x, -0.2, 5), lambda x: aclnn.mean(x, 1, True) + x),
    lambda x: aclnn.permute(x, (1, 0)),
    lambda x: aclnn.amax(x, 0) * x,
]
BINARY = [
    *(aclnn.add, aclnn.mul, lambda x, y: aclnn.sub(x, y, -2.5)),
    lambda x, y: aclnn.where(x > 0.1, x, y),
    lambda x, y: aclnn.cat([x[:3], y[3:]]),
]


@pytest.mark.parametrize("seed", range(20))
def test_random_graphs_with_random_parameters(seed):
    """Fused on `native`, step by step on `tosa_int`, and on the reference model."""
    random = np.random.default_rng(seed)

    def tensor():
        dtype = random.choice(DTYPES)
        limits = np.iinfo(dtype)
        codes = random.integers(limits.min, limits.max, (9, 9), dtype, endpoint=True)
        codes[0, :2] = limits.min, limits.max
        zero_point = int(random.integers(-128, 128)) if dtype == "int8" else 0
        return aclnn.Quantized(codes, 10 ** random.uniform(-2, 3) / limits.max, zero_point)

    choices = random.integers(0, 1000, (4, 4))

    @aclnn.compose
    def graph(*values):
        for unary, binary, first, second in choices:
            x = UNARY[unary % len(UNARY)](values[-1 - first % 2])
            values += (BINARY[binary % len(BINARY)](x, values[second % len(values)]),)
        return values[-2:]

    inputs, out = (tensor(), tensor()), (tensor(), tensor())
    pairs = ours_and_reference(graph, *inputs, out=out, platform="tosa_int")
    copies = [empty((9, 9), each.values.dtype, each.scale, each.zero_point) for each in out]
    for (ours, theirs), fused in zip(pairs, graph(*inputs, out=copies)):
        np.testing.assert_array_equal(ours, theirs)
        np.testing.assert_array_equal(fused.values, theirs)
