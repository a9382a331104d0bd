"""Inputs on which a traced graph or a plain formula would part from eager mode."""

import logging
import math

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.nn import functional

import aclnn


def compiled(function, **options):
    return torch.compile(function, backend="aclnn", fullgraph=True, **options)


def assert_identical(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True, check_stride=True)


def channels_last():
    return torch.arange(120.0).view(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("dynamic", [False, True])
def test_the_strides_after_an_op_of_pytorchs_are_the_real_ones(dynamic):
    def function(x):
        y = x.roll(1, 0) + 1
        return y.as_strided((5, 6), (3, 1)), y * 2, y.contiguous() * 2, y.reshape(2, -1) * 2

    found = compiled(function, dynamic=dynamic)(channels_last())
    assert found[0][0, :3].tolist() == [61, 81, 101]
    assert_identical(found, function(channels_last()))


@pytest.mark.parametrize("training", [False, True])
def test_the_strides_of_a_region_are_the_real_ones(training):
    norm, x = torch.nn.BatchNorm1d(3).train(training), torch.randn(2, 4, 3).transpose(1, 2)

    def function(x):
        return norm(x), norm(x).transpose(1, 2).reshape(-1)

    found = compiled(function)(x)
    assert found[0].stride() == (12, 4, 1)
    torch.testing.assert_close(found, function(x), check_stride=True)


def test_strides_that_dynamo_has_read_wrongly_leave_the_function_to_eager_mode():
    def function(x):
        y = x.roll(1, 0) + 1
        return y.as_strided(y.shape, y.stride()) * 2

    with pytest.warns(UserWarning, match="as_strided"):
        found = torch.compile(function, backend="aclnn")(channels_last())
    assert_identical(found, function(channels_last()))


def test_a_norms_statistics_keep_their_real_dtype():
    x, weight = torch.randn(4, 32).bfloat16(), torch.randn(32)

    def function(x):
        return torch.native_layer_norm(x, (32,), weight, weight, 1e-5)[1:]

    torch.testing.assert_close(compiled(function)(x), function(x))


def test_integers_do_not_pass_through_a_float():
    result = compiled(lambda x: torch.addcmul(x, x, x, value=2.0))(torch.tensor([4097]))
    assert result.tolist() == [33574915]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_number_beside_16_bits_is_rounded_where_eager_mode_rounds_it(dtype):
    def function(x, lone):
        return x - 0.1, 0.1 - x, x * 0.1, x / 0.1, x + lone, lone * x, x * lone, lone / x

    x, lone = torch.cat([torch.tensor([0.1]), torch.randn(255)]).to(dtype), torch.tensor(0.1)
    found = compiled(function)(x, lone)
    assert found[0][0] == 0
    assert_identical(found, function(x, lone))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_variance_is_summed_as_widely_as_in_eager_mode(dtype):
    x = torch.tensor([2e18, -2e18] * 128, dtype=dtype)
    assert compiled(lambda x: x.var())(x).item() == pytest.approx(4.016e36, rel=1e-2)


def test_a_product_that_is_scaled_by_zero_is_not_read():
    bias, x, y = torch.randn(2, 3), torch.full((2, 3), math.nan), torch.randn(3, 3)
    assert torch.equal(compiled(lambda x: torch.addmm(bias, x, y, alpha=0))(x), bias)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.masked_fill(x > 0, -1e9).softmax(-1),
        lambda x: x.masked_fill(x > 0, torch.tensor(-1e9)).softmax(-1),
        lambda x: x.clamp(-1e9, 1e9) + 1,
        lambda x: functional.pad(x, (1, 1), value=-1e9) + 1,
        lambda x: torch.add(x, x, alpha=1e9),
    ],
)
def test_a_number_that_overflows_raises_as_in_eager_mode(function):
    x = torch.randn(4).half()
    for each in (function, compiled(function)):
        with pytest.raises(RuntimeError, match="without overflow"):
            each(x)


def test_an_error_that_tracing_misses_is_still_raised():
    def function(x):
        return functional.hardswish(x) + 1

    for each in (function, compiled(function)):
        with pytest.raises(RuntimeError, match="not implemented for 'Long'"):
            each(torch.arange(4))


def test_floats_become_integers_as_in_eager_mode():
    x = torch.tensor([[-1.0, 300], [1, 0]])
    assert compiled(lambda x: x.sum(0, dtype=torch.uint8))(x).tolist() == [0, 44]

    def function(x):
        return x.int(), x.long(), x.sum(0, dtype=torch.int32)

    x = torch.tensor([[math.nan, math.inf, -math.inf, 3e9, -3e9, 1e30, -2.5]])
    assert_identical(compiled(function)(x), function(x))


def test_an_overflow_still_shows_after_an_activation():
    def function(x):
        return functional.silu(x) + functional.gelu(x, approximate="tanh")

    x = torch.tensor([-math.inf, math.inf, 1], requires_grad=True)
    results = [each(x) for each in (compiled(function), function)]
    torch.testing.assert_close(*results, equal_nan=True)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x) for y in results), equal_nan=True)


def test_a_later_number_that_a_rule_cannot_take_goes_to_pytorch(caplog):
    def function(x, limit):
        return (x < limit).t() + 1

    counter, x = CompileCounterWithBackend("aclnn"), torch.arange(6, dtype=torch.uint8).view(2, 3)
    ours = torch.compile(function, backend=counter, fullgraph=True)
    with caplog.at_level(logging.INFO, "aclnn"):
        for limit in (3, 4, 256, 5, 256):
            assert_identical(ours(x, limit), function(x, limit))
    assert counter.frame_count == 2
    assert "aten.lt.Scalar" in caplog.text and "does not fit in uint8" in caplog.text


def test_a_later_number_raises_as_in_eager_mode():
    ours, x = (
        compiled(lambda x, n: x.masked_fill(x > 1, n) + 1, dynamic=True),
        torch.arange(3).half(),
    )
    assert ours(x, 5).tolist() == [1, 2, 6]
    with pytest.raises(RuntimeError, match="without overflow"):
        ours(x, 70000)
    assert ours(x, 6).tolist() == [1, 2, 7]


@pytest.mark.parametrize("bad", [3, -1])
def test_a_bad_index_raises_even_in_a_row_that_is_not_read(bad):
    def function(indices):
        return functional.embedding(indices, table)[-1] * 2

    table, options = torch.randn(3, 4), {"everything": True}
    assert not aclnn.explain(function, torch.tensor([0, 1]), options=options).fallbacks
    ours = compiled(function, options=options)
    for _ in range(2):
        with pytest.raises(IndexError):
            ours(torch.tensor([bad, 1]))
        assert torch.equal(ours(torch.tensor([0, 1])), table[1] * 2)


def test_an_untested_torch_gets_public_interfaces(monkeypatch):
    def function(x):
        return x.t() * 2 + 1

    for module in ("warm", "intake.torch_tensors"):
        monkeypatch.setattr(f"aclnn.runtime.{module}.torch_is_tested", lambda: False)
    ours = compiled(function, dynamic=True)
    ours(torch.randn(3, 4))
    for name in ("TensorGuards", "_empty_strided_cpu"):
        monkeypatch.delattr(torch._C._dynamo.guards, name)
    for shape in ((3, 4), (5, 6), (5, 6), (3, 4)):
        assert_identical(ours(x := torch.randn(shape)), function(x))
