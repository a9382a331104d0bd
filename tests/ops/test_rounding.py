"""The steps that each profile records, and where it rounds, against simulations in PyTorch.

A simulation computes each step in float64 and rounds it. Where the library's float32 lands beside
a 16-bit tie, an element may differ, so each test also shows that the other choice of rounding
points differs far more often.
"""

import numpy as np
import pytest
import torch

import aclnn
from aclnn.selftest.oracles import to_numpy, to_torch
from aclnn.selftest.references import wide
from tests.support.calling import array, assert_near, assert_same_bits, noise, run
from tests.support.specs import plan, spec

OLD = ("910", "310p", "310b")
A2 = ("910b", "910_93")
CHAIN = ["SplitV", "Sigmoid", "Mul", "Mul", "Sub", "Mul", "ConcatD"]


def steps(*call, **changes):
    return [step.op for step in plan(*call, **changes).steps]


def rounder(dtype):
    return lambda tensor: tensor.to(getattr(torch, dtype)).double()


def unrounded(tensor):
    return tensor


def doubles(*arrays):
    return [to_torch(each).double() for each in arrays]


def assert_follows(actual, right, wrong):
    """`right` and `wrong` are simulations, before the final rounding."""
    dtype = to_torch(actual).dtype
    misses = [np.mean(wide(actual) != wide(to_numpy(each.to(dtype)))) for each in (right, wrong)]
    assert misses[0] <= 0.002 and misses[1] > 0.02, misses


def in_order(is_first, first, second):
    return (first, second) if is_first else (second, first)


@pytest.mark.parametrize("platform", ["native", *OLD, *A2, "950"])
def test_steps_of_the_gates(platform):
    for dtype in ("f16", "f32", "f64", *(() if platform in OLD else ("bf16",))):
        single = platform == "native" or (platform == "950" and dtype != "f64")
        body = (
            ["GluGrad"] if single else ["Cast", "Cast", *CHAIN, "Cast"] if dtype == "f16" else CHAIN
        )
        assert steps("glu_backward", platform, dtype) == ["Contiguous"] * 2 + body + ["ViewCopy"]
        assert steps("glu_backward", platform, dtype, (0, 64)) == []

        single = platform == "native" or (platform not in OLD and dtype != "f64")
        body = ["Glu"] if single else ["SplitV", "Sigmoid", "Mul"]
        assert steps("glu", platform, dtype) == ["Contiguous", *body, "Cast", "ViewCopy"]


def test_only_float16_is_widened_in_the_chain():
    for dtype, inside in (("f16", "float32"), ("bf16", "bfloat16")):
        recorded = plan("glu_backward", "910b", dtype).steps
        assert {step.outputs[0].dtype for step in recorded if step.op in CHAIN} == {inside}


def glu_backward_chain(grad, x, step):
    a, b = x.chunk(2, -1)
    gate = step(b.sigmoid())
    grad_a = step(grad * gate)
    return torch.cat([grad_a, step(step(a - step(a * gate)) * grad_a)], -1)


@pytest.mark.parametrize(
    ("platform", "dtype", "at_every_step"),
    [
        ("910b", "bfloat16", True),
        ("910b", "float16", False),
        ("310p", "float16", False),
        ("950", "bfloat16", False),
        ("native", "bfloat16", False),
    ],
)
def test_glu_backward_rounds_where_the_chip_does(platform, dtype, at_every_step, device):
    grad, x = noise((64, 67), dtype), noise((64, 134), dtype, scale=1, seed=1)
    fused, unfused = (
        run(aclnn.glu_backward, device, grad, x, platform=platform, fuse=fuse) for fuse in (1, 0)
    )
    assert_same_bits(fused, unfused)
    points = in_order(at_every_step, rounder(dtype), unrounded)
    assert_follows(fused, *(glu_backward_chain(*doubles(grad, x), step) for step in points))


def test_the_bfloat16_chain_cancels_as_the_gate_nears_one(device):
    grad, x = array([1], "bfloat16"), array([1, 8], "bfloat16")
    assert run(aclnn.glu_backward, device, grad, x, platform="910b")[1] == 0
    assert_near(run(aclnn.glu_backward, device, grad, x, platform="950")[1], 3.352e-4, 2**-8)


@pytest.mark.parametrize("platform", ["310p", "910b", "native"])
def test_glu_rounds_its_gate_only_on_old_chips(platform, device):
    x = noise((64, 134), "float16")
    a, b = doubles(x)[0].chunk(2, -1)
    points = in_order(platform in OLD, rounder("float16"), unrounded)
    result = run(aclnn.glu, device, x, platform=platform)
    assert_follows(result, *(a * step(b.sigmoid()) for step in points))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("name", ["add", "sub", "mul", "div"])
def test_a_number_is_rounded_first_unless_the_chip_keeps_it_wide(name, dtype, device):
    x = noise(4099, dtype, scale=0.3)
    # Nearly halfway between two 16-bit values, so that rounding it shows.
    number = 1 + 0.45 * torch.finfo(getattr(torch, dtype)).eps
    wide_on = {"native": True, "910b": (name, dtype) == ("mul", "bfloat16")}
    wide_on["950"] = name in ("add", "mul")
    for platform, is_wide in wide_on.items():
        simulations = [getattr(torch, name)(*doubles(x), each) for each in (number, 1.0)]
        result = run(aclnn.operators[name], device, x, number, platform=platform)
        assert_follows(result, *in_order(is_wide, *simulations))


@pytest.mark.parametrize(
    ("name", "platform", "dtype", "rounds_product"),
    [
        ("add", "910b", "bfloat16", True),
        ("add", "910_93", "bfloat16", True),
        ("add", "910b", "float16", False),
        ("sub", "910b", "bfloat16", False),
        ("add", "950", "bfloat16", False),
        ("add", "native", "bfloat16", False),
    ],
)
def test_alpha_times_other_is_rounded_by_add_on_a2(name, platform, dtype, rounds_product, device):
    x, y = noise(4099, dtype), noise(4099, dtype, seed=1)
    first, second = doubles(x, y)
    points = in_order(rounds_product, rounder(dtype), unrounded)
    result = run(aclnn.operators[name], device, x, y, alpha=3, platform=platform)
    assert_follows(result, *(getattr(torch, name)(first, step(3 * second)) for step in points))


@pytest.mark.parametrize(
    "name", ["exp", "sigmoid", "hardswish", "glu", "softmax", "log_softmax", "mul"]
)
def test_a_wider_out_gains_no_precision_on_a_chip(name, device):
    x = noise((16, 134), "float16")
    inputs = (x, x) if name == "mul" else (x,)
    operator = aclnn.operators[name]
    precise = operator(*map(array, inputs))
    on_chip, on_native = (
        run(operator, device, *inputs, out_like=precise, platform=each)
        for each in ("910b", "native")
    )
    assert_near(on_native, precise, 1e-6)
    if name == "log_softmax":  # it converts its input first
        assert_near(on_chip, precise, 1e-6)
    else:
        assert_same_bits(on_chip, array(run(operator, device, *inputs, platform="910b")))
        assert not np.allclose(on_chip, precise, 1e-5)


def test_log_softmax_narrows_before_it_computes_and_softmax_after(device):
    x = noise((64, 67), scale=3)
    for name, narrows_first in (("softmax", False), ("log_softmax", True)):
        operator = aclnn.operators[name]
        result = run(operator, device, x, out_like=array(x, "float16"), platform="910b")
        points = in_order(narrows_first, rounder("float16"), unrounded)
        assert_follows(result, *(getattr(step(*doubles(x)), name)(-1) for step in points))


@pytest.mark.parametrize(
    ("name", "dtype", "inside"),
    [
        ("log", "i32", "float32"),
        ("exp", "bool", "float32"),
        ("sqrt", "i32", "float32"),
        ("sqrt", "i64", "float64"),
        ("sigmoid", "i32", "float16"),
        ("rsqrt", "i32", "float16"),
    ],
)
def test_the_dtype_that_a_chip_computes_integers_in(name, dtype, inside):
    recorded = plan(name, "910b", dtype, out=spec("f16", 2, 64)).steps
    (step,) = (each for each in recorded if each.op == name.capitalize())
    assert step.inputs[0].dtype == inside


@pytest.mark.parametrize("platform", ["910", "310p", "310b", "910b"])
def test_pow_saturates_on_910_and_310p(platform, device):
    saturates = platform in ("910", "310p")
    integers = run(aclnn.pow, device, array([2, 6, -6], "int8"), 3, platform=platform)
    assert integers.tolist() == ([8, 127, -128] if saturates else [8, -40, 40])
    floats = run(aclnn.pow, device, array([2, 50, -50], "float16"), 3, platform=platform)
    assert floats.tolist() == ([8, 65504, -65504] if saturates else [8, np.inf, -np.inf])


@pytest.mark.parametrize("platform", ["310b", "910b", "950", "native"])
@pytest.mark.parametrize("parameters", [None, "float16", "float32"])
def test_layer_norm_rounds_its_statistics_like_its_weight(platform, parameters, device):
    x = noise((33, 67), "float16")
    weight = parameters and noise(67, parameters)
    _, mean, rstd = run(aclnn.layer_norm, device, x, [67], weight, platform=platform)
    rounds = platform in ("310b", "910b") and parameters != "float32"
    exact = wide(x).mean(-1, keepdims=True), (wide(x).var(-1, keepdims=True) + 1e-5) ** -0.5
    for statistic, expected in zip((mean, rstd), exact):
        assert statistic.dtype == np.float32
        assert np.array_equal(statistic, array(statistic, "float16")) == rounds
        assert_near(statistic, expected, 2**-10 if rounds else 1e-6, 1e-7)


@pytest.mark.parametrize("platform", ["native", "910b"])
def test_add_rms_norm_normalises_the_rounded_sum(platform, device):
    x, y = noise((64, 67), "bfloat16"), noise((64, 67), "bfloat16", seed=1)
    out, _, total = run(aclnn.add_rms_norm, device, x, y, x[0], platform=platform)
    first, second, gamma = doubles(x, y, x[0])
    assert_same_bits(total, to_numpy((first + second).bfloat16()))
    sums = rounder("bfloat16")(first + second), first + second
    assert_follows(out, *(torch.rms_norm(each, [67], gamma, 1e-6) for each in sums))


def test_reductions_convert_each_element_first(device):
    x = array([0.9, 0.9, -1.9, 2.5])
    assert run(aclnn.reduce_sum, device, x, dtype="int64") == 1
    assert run(aclnn.reduce_sum, device, array([1, -1], "int8"), dtype="bool")
    assert run(aclnn.mean, device, array([2049, 2049, -2048, -2048]), dtype="float16") == 0
    assert run(aclnn.mean, device, array([[1, 2], [-1, -2]], "int32"), [1]).tolist() == [1, -1]


def test_an_integer_operand_is_rounded_to_the_result_dtype_on_a_chip(device):
    x, y = array([2049], "int32"), array([-2048], "float16")
    assert run(aclnn.add, device, x, y, platform="910b") == 0
    assert run(aclnn.add, device, x, y, platform="native") == 1
