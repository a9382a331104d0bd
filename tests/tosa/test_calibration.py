"""`calibrate`: every intermediate gets its own parameters, and the error is what it says."""

import pickle

import numpy as np
import pytest

import aclnn
from aclnn import AclnnError, Quantized
from tests.tosa import calls
from tests.tosa.helpers import gelu, normal, planned, real, work

CALLS = calls.CALIBRATED | calls.PRODUCTS
INTEGER_OPERATORS = {
    *("Table", "Rescale", "Add", "Sub", "Mul", "Clamp", "ReduceSum", "ReduceMax", "BatchMatMul"),
    *("Slice", "Pad", "ConcatD", "Transpose"),
}


@aclnn.compose
def scaled_gelu(x, factor=2):
    return aclnn.gelu(x * factor) + 1


def relative(close, exact):
    return np.linalg.norm(np.subtract(close, exact)) / np.linalg.norm(exact)


@pytest.mark.parametrize(
    ("name", "dtype", "bound"),
    [
        *((name, "int8", 0.04) for name in CALLS),
        *((name, "int16", 2e-3) for name in calls.CALIBRATED),
    ],
)
def test_a_calibrated_operator_is_all_integers_and_close(name, dtype, bound):
    function, *tensors = CALLS[name]
    original = aclnn.compose(function)
    operator, error = aclnn.calibrate(original, tuple(tensors), dtype=dtype, platform="native")
    plan, result = planned(operator, *operator.quantize(*tensors), platform="ethos_u55", fuse=True)
    assert set(work(plan)) <= INTEGER_OPERATORS
    assert result.values.dtype == dtype
    exact = original(*(each.astype(float) for each in tensors))
    assert error == pytest.approx(relative(real(result), exact), 0.01) and error < bound


def test_each_range_is_that_of_all_the_samples():
    samples = [np.array([-1, 0.5], np.float32), np.array([[0.25, 3]], np.float16)]
    operator, _ = aclnn.calibrate(scaled_gelu, iter(samples))
    spans = {"x": (-1, 3), "Mul.1": (-2, 6), "Gelu.1": (gelu(-2), gelu(6)), "Add.1": (0, 7)}
    assert list(operator.parameters) == list(spans)
    for (scale, zero_point), (low, high) in zip(operator.parameters.values(), spans.values()):
        assert scale == pytest.approx((high - low) / 255, 1e-6)
        assert zero_point == -128 - round(low / scale)


def test_softmax_is_split_before_it_is_calibrated():
    operator, _ = aclnn.calibrate(aclnn.softmax, calls.X)
    assert list(operator.parameters) == [
        "input",
        "Sub.1",
        "Exp.1",
        "ReduceSum.1",
        "Reciprocal.1",
        "Mul.1",
    ]


def test_the_error_is_that_of_the_worst_output_over_all_samples():
    original = aclnn.compose(lambda x: (x * 2, None, [aclnn.exp(x * 4), x > 0]))
    samples = [normal(50), normal(70)]
    operator, error = aclnn.calibrate(original, samples)
    close = np.concatenate([real(operator(x)[2][0]) for x in samples])
    exact = np.exp(4.0 * np.concatenate(samples))
    masks = [
        np.concatenate([each(x)[2][1] for x in samples]) * 1.0 for each in (operator, original)
    ]
    assert error == pytest.approx(max(relative(close, exact), relative(*masks)), 1e-3)


def test_it_takes_other_shapes_floats_and_other_parameters():
    operator, _ = aclnn.calibrate(scaled_gelu, {"x": normal(999), "factor": 3})
    x = normal(7, 5) / 2
    (codes, factor), exact = operator.quantize(x, factor=3), gelu(3.0 * x) + 1
    expected = operator(codes, factor, platform="tosa_int")
    assert abs(real(expected) - exact).max() <= 4 * expected.scale
    for same in (operator, operator, pickle.loads(pickle.dumps(operator))):
        np.testing.assert_array_equal(same(x, 3).values, expected.values)
    assert abs(real(operator(aclnn.quantize(x), 3)) - exact).max() <= 4 * expected.scale
    assert "Quantize" in work(planned(operator, x, 3, platform="tosa_int+host")[0])
    with pytest.raises(AclnnError, match="step Quantize"):
        operator(x, 3, platform="tosa_int")


def test_it_composes_and_writes_to_other_parameters():
    operator, _ = aclnn.calibrate(scaled_gelu, x := normal(300))
    twice = aclnn.compose(lambda x: operator(operator(x) - 4))
    result = twice(*operator.quantize(x)[:1], platform="tosa_int")
    assert (
        relative(real(result), scaled_gelu(scaled_gelu(x) - 4).clip(max=result.scale * 255)) < 0.1
    )
    out = operator(x, out=Quantized(np.zeros(300, np.int16), 1e-3))
    assert relative(real(out), scaled_gelu(x)) < 0.02


def test_a_step_without_an_integer_form_stays_in_floats_between_codes():
    original = aclnn.compose(lambda x, y: aclnn.tanh(x**y))
    tensors = abs(normal(99)) + 1, normal(99) / 2
    with pytest.raises(AclnnError, match=r"Pow.*no integer form"):
        aclnn.calibrate(original, tensors, platform="ethos_u85")
    operator, error = aclnn.calibrate(original, tensors, platform="ethos_u85+host")
    plan, _ = planned(operator, *operator.quantize(*tensors), platform="ethos_u85+host")
    assert work(plan) == ["Dequantize", "Dequantize", "Pow", "Quantize", "Table"] and error < 0.02


def test_a_call_unlike_the_samples_is_refused():
    operator, _ = aclnn.calibrate(scaled_gelu, normal(9))
    with pytest.raises(AclnnError, match="`factor` must be 2, as calibrated; got 200"):
        operator(normal(9), 200)
    with pytest.raises(AclnnError, match="quantised tensors"):
        operator(normal(9), platform="ascend910b")
    branching = aclnn.compose(lambda x: aclnn.exp(x) if len(x) > 3 else aclnn.tanh(x))
    with pytest.raises(AclnnError, match=r"the next is Exp\.1; got Tanh\.1"):
        aclnn.calibrate(branching, normal(9)).operator(normal(2))
    with pytest.raises(AclnnError, match="same steps"):
        aclnn.calibrate(branching, [normal(9), normal(2)])


@pytest.mark.parametrize(
    ("argument", "arguments", "options"),
    [
        ("operator", (lambda x: x, normal(3)), {}),
        ("operator", (aclnn.inplace_copy, (normal(3), normal(3))), {}),
        ("samples", (scaled_gelu, []), {}),
        ("samples", (scaled_gelu, (normal(3), 1, 2)), {}),
        ("samples", (scaled_gelu, [(normal(3), 1), (normal(3), 2)]), {}),
        ("x", (scaled_gelu, np.array([1, np.nan])), {}),
        ("x", (scaled_gelu, aclnn.quantize(normal(3))), {}),
        ("samples", (aclnn.gelu, None), {}),
        ("samples", (aclnn.gelu, range(1 << 70)), {}),
        ("dtype", (scaled_gelu, normal(3)), {"dtype": "float16"}),
        ("platform", (scaled_gelu, normal(3)), {"platform": "u99"}),
    ],
)
def test_bad_arguments_are_refused(argument, arguments, options):
    with pytest.raises(AclnnError, match=f"`{argument}`"):
        aclnn.calibrate(*arguments, **options)


def test_torch_samples_that_need_gradients():
    torch = pytest.importorskip("torch")
    x = torch.nn.Parameter(torch.from_numpy(normal(200)))
    operator, error = aclnn.calibrate(scaled_gelu, x)
    result = operator(*operator.quantize(x)).dequantize()
    exact = torch.nn.functional.gelu(2 * x) + 1
    assert ((result - exact).norm() / exact.norm()).item() == pytest.approx(error, 1e-3)
