"""`Quantized`, `quantize`, and the integer steps other than tables."""

import pickle

import numpy as np
import pytest

import aclnn
from aclnn import AclnnError, Quantized
from tests.tosa import calls
from tests.tosa.helpers import (
    empty,
    every_code,
    gelu,
    nearest_codes,
    normal,
    planned,
    real,
    rescale,
    run_on,
    work,
)

CODES = np.arange(-128, 128).astype(np.int8)


@pytest.mark.parametrize(
    ("argument", "arguments"),
    [
        *(("scale", (CODES, each)) for each in (0, -1.0, np.nan, np.inf, 1e-60, 1e60, 10**999)),
        *(("scale", (CODES, each)) for each in (None, "1", True, 1j, np.ones(2))),
        *(("zero_point", (CODES, 1.0, each)) for each in (128, -129, 0.5, None, True, 10**999)),
        ("zero_point", (CODES.astype(np.int16), 1.0, 1)),
        *(("values", (CODES.astype(each), 1.0)) for each in ("uint8", "int32", "float32")),
        *(("values", (each, 1.0)) for each in (None, [1, 2], Quantized(CODES, 1.0))),
    ],
)
def test_bad_parameters_are_refused(argument, arguments):
    with pytest.raises(AclnnError, match=f"`{argument}`"):
        Quantized(*arguments)


def test_attributes_are_plain_and_fixed():
    x = Quantized(CODES, np.float32(0.5), np.int8(-3))
    assert x.values is CODES and (type(x.scale), type(x.zero_point)) == (float, int)
    with pytest.raises(AttributeError):
        x.scale = 0
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(x)).dequantize(), (CODES + 3.0) / 2)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_quantize_picks_executorchs_parameters(dtype):
    x = np.linspace(-1, 3, 1001).astype(dtype)
    with aclnn.use_platform("ethos_u55"):
        narrow, wide = aclnn.quantize(x), aclnn.quantize(x, "int16")
        assert narrow.dequantize().dtype == np.float32
    assert (narrow.scale, narrow.zero_point) == (np.float32(4 / 255), -64)
    assert (wide.scale, wide.zero_point) == (np.float32(3 / 32767), 0)
    for each in (narrow, wide):
        assert abs(real(each) - x).max() <= 0.51 * each.scale


@pytest.mark.parametrize("x", [np.zeros(3), np.zeros((0, 2)), np.array(5.0), np.full(2, -1e-20)])
def test_quantize_holds_degenerate_ranges(x):
    np.testing.assert_allclose(aclnn.quantize(x).dequantize(), x, 1e-6)


def test_quantize_with_given_parameters_rounds_halves_to_even():
    x = np.array([0.25, 0.75, -0.25, 1.25, np.inf, -np.inf, np.nan], np.float32)
    assert aclnn.quantize(x, scale=0.5, zero_point=3).values.tolist() == [3, 5, 3, 5, 127, -128, 3]


@pytest.mark.parametrize(
    ("argument", "call"),
    [
        ("x", lambda: aclnn.quantize(np.array([1, np.nan]))),
        ("x", lambda: aclnn.quantize(np.array([1, np.inf]))),
        ("x", lambda: aclnn.quantize(CODES)),
        ("x", lambda: aclnn.quantize(None)),
        ("x", lambda: aclnn.quantize(aclnn.TensorSpec(3, "float32"))),
        ("x", lambda: aclnn.compose(lambda x: aclnn.quantize(x))(normal(3))),
        ("dtype", lambda: aclnn.quantize(normal(3), "uint8")),
        ("scale", lambda: aclnn.quantize(normal(3), zero_point=1)),
        ("input", lambda: aclnn.gelu(every_code("int8"), platform="ascend910b")),
        ("input", lambda: aclnn.gelu(every_code("int8"), platform="tosa_fp")),
        ("approximate", lambda: aclnn.gelu(every_code("int8"), "fast")),
        ("out", lambda: aclnn.gelu(every_code("int8"), out=CODES.copy())),
        ("out", lambda: aclnn.gelu(every_code("int8"), out=empty(3, "int8", 1))),
    ],
)
def test_bad_calls_are_refused(argument, call):
    with pytest.raises(AclnnError, match=f"`{argument}`"):
        call()


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("name", ["add", "sub", "mul"])
@pytest.mark.parametrize(("dtype", "bits"), [("int8", 20), ("int16", 12)])
def test_arithmetic_is_tosas_bit_for_bit(device, name, dtype, bits, fuse):
    x, y = aclnn.quantize(normal(40, 33) + 1, dtype), aclnn.quantize(normal(33) * 3, dtype)
    operator, out = aclnn.operators[name], empty((40, 33), dtype, 0.05, 9 * (dtype == "int8"))
    plan, _ = planned(operator, x, y, out=out, platform="ethos_u55")
    assert work(plan) == ["Rescale", "Rescale", name.capitalize(), "Rescale"]
    scale = x.scale * y.scale if name == "mul" else 2 * max(x.scale, y.scale) / 2**bits
    left, right = (
        rescale(each.values, 1 if name == "mul" else each.scale / scale, (each.zero_point, 0))
        for each in (x, y)
    )
    exact = {"add": left + right, "sub": left - right, "mul": left * right}[name]
    result = run_on(device, operator, x, y, out=out, platform="ethos_u55", fuse=fuse)
    expected = rescale(exact, scale / out.scale, (0, out.zero_point), dtype)
    np.testing.assert_array_equal(result.values, expected)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("name", calls.QUANTIZED)
def test_integer_steps_stay_near_the_float_ones(name, dtype):
    function, *tensors = calls.QUANTIZED[name]
    operator, tensors = aclnn.compose(function), [aclnn.quantize(x, dtype) for x in tensors]
    result = operator(*tensors, platform="ethos_u55")
    assert abs(real(result) - operator(*map(real, tensors))).max() <= 2 * result.scale
    np.testing.assert_array_equal(operator(*tensors).values, result.values)


@pytest.mark.parametrize(
    "function",
    [
        *(lambda x: x + 1e6, lambda x: x * 0, lambda x: aclnn.add(x, x, 0), lambda x: x * x),
        *(lambda x: aclnn.clamp(x, 10), lambda x: aclnn.clamp(x, -np.inf, 1e30), lambda x: 2**x),
        *(lambda x: aclnn.where(x > 0, x, -50), lambda x: x[:, None] @ x[None], lambda x: x * 1e-9),
    ],
)
def test_a_result_without_out_covers_the_inputs_whole_range(function):
    operator, x = aclnn.compose(function), every_code("int8")
    result = operator(x, platform="tosa_int")
    assert abs(real(result) - operator(real(x))).max() <= result.scale


@pytest.mark.parametrize("number", [0, 0.21, 0.2, -3.63, 100, -np.inf])
def test_comparisons_with_a_number_are_exact(number):
    x = every_code("int8")
    for name in ("eq", "ne", "lt", "le", "gt", "ge"):
        expected = getattr(x.dequantize(), f"__{name}__")(np.float32(number))
        result = aclnn.operators[name](x, number, platform="ethos_u85")
        np.testing.assert_array_equal(result, expected)


def test_an_empty_piece_does_not_widen_a_concatenation():
    assert aclnn.cat([empty((0, 2), "int8", 100.0), empty((1, 2), "int8", 1.0)]).scale == 1


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_a_far_finer_out_saturates_and_does_not_overflow(dtype):
    x, out = every_code("int16"), empty(65536, dtype, 1e-9)
    for operator, exact in ((aclnn.mul, real(x) ** 2), (aclnn.add, 2 * real(x))):
        operator(x, x, out=out, platform="ethos_u55")
        assert abs(out.values - nearest_codes(exact, out)).max() <= 1


def test_a_narrow_out_saturates_only_its_own_result():
    x = every_code("int8")
    operator = aclnn.compose(lambda x: (y := aclnn.gelu(x), y * 2))
    narrow, wide = operator(x, out=(empty(256, "int8", 1e-3), empty(256, "int8", 0.1)))
    assert narrow.values[-1] == 127
    assert abs(real(wide) - 2 * gelu(real(x))).max() <= 0.1


def test_floats_in_or_out_on_native():
    x, floats = every_code("int8"), np.empty(256, np.float32)
    np.testing.assert_allclose(aclnn.gelu(x, out=floats), gelu(real(x)), 1e-5, 1e-6)
    np.testing.assert_allclose(aclnn.cast(x, "float64"), real(x), 1e-6)
    out = aclnn.tanh(floats, out=empty(256, "int16", 1e-4))
    assert abs(out.values - nearest_codes(np.tanh(floats), out)).max() <= 1
    plan, total = planned(aclnn.add, x, floats, platform="native")
    np.testing.assert_allclose(total, real(x) + floats, 1e-5, 1e-6)
    assert plan.notes == ("Add#3 works in float32: one of its tensors is not quantised",)


def test_a_coarse_scale_is_noted():
    x = aclnn.quantize(normal(8, 8))
    assert (
        "worst case"
        in aclnn.matmul._plan_alone((x, x, None), aclnn.matmul._inferred, None, None).notes[0]
    )


def test_one_call_returns_out_and_may_work_in_place():
    x = Quantized(CODES.copy(), 0.03)
    expected = aclnn.tanh(x, out=empty(256, "int8", 0.03)).values
    assert aclnn.tanh(x, out=x) is x
    np.testing.assert_array_equal(x.values, expected)


def test_warm_calls_tell_parameters_apart():
    for scale in (0.03, 0.01, 0.03, 0.01):
        x = Quantized(CODES, scale)
        for result in (aclnn.tanh(x), aclnn.tanh(x, out=empty(256, "int8", 1 - 33 * scale))):
            assert abs(real(result) - np.tanh(real(x))).max() <= 0.51 * result.scale


def test_rebind_needs_the_planned_parameters():
    x, out = every_code("int8"), empty(256, "int8", 0.01)
    spec = Quantized(aclnn.TensorSpec(256, "int8"), x.scale, x.zero_point)
    _, executor = aclnn.tanh.get_workspace_size(spec, out)
    for wrong in (CODES, Quantized(CODES, x.scale), Quantized(CODES[:5], x.scale, x.zero_point)):
        with pytest.raises(AclnnError, match="`input`"):
            executor.rebind(input=wrong)
    aclnn.tanh.run(None, executor.rebind(input=x))
    assert abs(real(out) - np.tanh(real(x))).max() <= 0.0051


def test_torch_tensors_agree_with_pytorchs_quantisation():
    torch = pytest.importorskip("torch")
    x = torch.from_numpy(normal(64, 64)).requires_grad_()
    codes = aclnn.quantize(x)
    result = aclnn.gelu(codes)

    def faked(tensor, like):
        return torch.fake_quantize_per_tensor_affine(tensor, like.scale, like.zero_point, -128, 127)

    assert result.values.dtype is torch.int8
    assert torch.equal(codes.dequantize(), faked(x, codes))
    assert torch.equal(
        result.dequantize(), faked(torch.nn.functional.gelu(faked(x, codes)), result)
    )
