"""Where the device's results are the chip's and not the CPU's. The oracle is float64."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import aclnn

on = pytest.mark.aclnn_platform


def hf32(x):
    mantissa, exponent = x.double().frexp()
    return torch.ldexp((mantissa * 2**11).round(), exponent - 11)


def half(x):
    return x.half().double()


def assert_matches(function, oracle, *inputs):
    """Results and gradients, for a cotangent that no rounding changes."""
    here = [each.npu().requires_grad_() for each in inputs]
    exact = [each.double().requires_grad_() for each in inputs]
    results = function(*here), oracle(*exact)
    cotangent = torch.randint(-3, 4, results[1].shape)
    results[0].backward(cotangent.float().npu())
    results[1].backward(cotangent.double())
    for got, wanted in (results, *((a.grad, b.grad) for a, b in zip(here, exact))):
        assert_close(got.cpu(), wanted.float(), rtol=1e-5, atol=1e-5)


def rounded(function, rounding):
    return lambda *inputs: function(*(x + (rounding(x) - x).detach() for x in inputs))


@on("910b", "950")
def test_gelu_has_the_tanh_form_before_the_950(aclnn_platform):
    form = "none" if aclnn_platform == "ascend950" else "tanh"
    assert_matches(F.gelu, lambda x: F.gelu(x, approximate=form), torch.linspace(-4, 4, 33))


@on("910b", "310p")
@pytest.mark.parametrize("product", [torch.mm, torch.matmul, F.linear])
def test_float32_products(product, aclnn_platform):
    rounding = half if aclnn_platform == "ascend310p" else torch.Tensor.double
    assert_matches(product, rounded(product, rounding), torch.randn(9, 9), torch.randn(9, 9))


def test_hf32_follows_its_flags(monkeypatch):
    image, kernel, matrix = torch.randn(2, 3, 6, 6), torch.randn(4, 3, 3, 3), torch.randn(9, 9)
    assert_matches(F.conv2d, rounded(F.conv2d, hf32), image, kernel)
    assert F.conv2d((image * 1e30).npu(), kernel.npu()).isfinite().all()
    monkeypatch.setattr(torch.npu.conv, "allow_hf32", False)
    monkeypatch.setattr(torch.npu.matmul, "allow_hf32", True)
    assert_matches(F.conv2d, F.conv2d, image, kernel)
    assert_matches(torch.matmul, rounded(torch.matmul, hf32), matrix, matrix)


@on("910")
def test_the_report_names_the_first_overflow(found):
    x = torch.full((2, 2), 100.0, device="npu")
    square = x @ x
    cube = square @ x
    assert cube.tolist() == [[4e6] * 2] * 2
    assert F.linear(cube, x).isinf().all()
    assert torch.mm(cube, x).isinf().all()
    (first,) = (each for each in found("differs") if "first op that overflows" in each.reason)
    assert "4e+06" in first.reason
    path, _, line = first.source.rpartition(":")
    with open(path) as file:
        assert "F.linear(cube, x)" in file.readlines()[int(line) - 1]


@on("310p")
def test_where_float16_arithmetic_rounds():
    x, y = torch.randn(2, 16, 16).half()
    here, there, tenth = x.npu(), y.npu(), half(torch.tensor(0.1))
    assert (here * 0.1).cpu().equal((x.double() * tenth).half())
    assert not (here * 0.1).cpu().equal(x * 0.1)
    assert (here.new_tensor([100, -100]) ** 3).tolist() == [65504, -65504]
    whole = torch.randint(-64, 64, (16, 16))
    total = torch.addmm(there, *[whole.half().npu()] * 2)
    assert total.cpu().equal((half(whole @ whole) + y).half())
    gate = half(x[:, 8:].double().sigmoid())
    assert F.glu(here).cpu().equal((x[:, :8] * gate).half())


def test_there_is_no_conversion_to_float64():
    x = torch.ones(2, device="npu", dtype=torch.float16, requires_grad=True)
    with pytest.warns(UserWarning, match="float32"):
        wide = x.double()
    wide.sum().backward()
    assert wide.dtype is torch.float32 and x.grad.tolist() == [1, 1]
    assert x.cpu().double().npu().dtype is torch.float64


@on("910")
def test_the_910_sorts_and_pools_float32_as_float16():
    x = torch.tensor([1.0002, 1.0001, 0.5, 0.25])
    assert x.npu().sort(stable=True)[1].tolist() == [3, 2, 0, 1]
    assert F.max_pool2d(x.view(1, 1, 2, 2).npu(), 2).item() == 1


@on("310p")
def test_the_310p_compares_int64_as_float32():
    values, indices = torch.tensor([2**24, 2**24 + 1]).npu().max(0)
    assert (values.item(), indices.item()) == (2**24, 0)


def test_integers_past_float32_and_a_remainder_by_zero(found):
    x = torch.tensor([2**24 + 1, 7], dtype=torch.int32).npu()
    assert (x % x.new_tensor([2, 0])).tolist() == [0, 7]
    assert any("remainder by 0" in each.reason for each in found("differs"))


@on("910b", "950")
def test_batch_norm_saves_the_variance_and_still_has_the_right_gradient(aclnn_platform):
    def norm(x, weight):
        return torch.native_batch_norm(x, weight, None, None, None, True, 0.1, 1e-5)

    x, weight = torch.randn(8, 3), torch.randn(3)
    variance = x.double().var(0, correction=0)
    saved = (variance + 1e-5).rsqrt() if aclnn_platform == "ascend950" else variance
    assert_close(norm(x.npu(), weight.npu())[2].cpu(), saved.float())
    assert_matches(*[lambda *inputs: norm(*inputs)[0]] * 2, x, weight)


def test_a_dtype_that_the_chip_takes_and_the_cpu_does_not():
    counts = torch.histc(torch.tensor([0, 2, 2], dtype=torch.int32).npu(), 3, 0, 2)
    assert counts.dtype is torch.int32 and counts.tolist() == [1, 0, 2]
    pooled = F.avg_pool3d(torch.arange(8.0).half().view(1, 1, 2, 2, 2).npu(), 2)
    assert pooled.dtype is torch.float16 and pooled.item() == 3.5


def test_fused_adamw_ignores_an_infinite_gradient(found):
    def stepped(fused):
        weight = torch.ones(2, device="npu", requires_grad=True)
        optimizer, scaler = torch.optim.AdamW([weight], fused=fused), torch.npu.amp.GradScaler()
        scaler.scale(weight.sum() * 1e38).backward()
        scaler.step(optimizer)
        return weight[0].item()

    assert stepped(fused=False) == 1 and math.isnan(stepped(fused=True))
    assert any("found_inf" in each.reason for each in found("differs"))


def test_the_device_and_a_check_give_the_same_verdicts(found):
    def step(model, x):
        return model(x).softmax(-1) @ x.mT

    def calls(findings):
        return {(x.verdict, x.aten_op, x.aclnn_op, x.direction, x.reason) for x in findings}

    layers = torch.nn.Linear(8, 8), torch.nn.GELU(), torch.nn.LayerNorm(8), torch.nn.Dropout()
    model, x = torch.nn.Sequential(*layers).npu(), torch.ones(2, 4, 8).npu()
    checked = aclnn.check(lambda x: step(model, x), x.requires_grad_(), "910b", backward=True)
    step(model, x).backward(torch.ones(2, 4, 4).npu())
    assert checked.ok and calls(found("ok", "doubtful", "differs")) == calls(checked.findings)
