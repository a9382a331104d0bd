"""Warm calls skip the checks, so each fact that a check looks at must send a call the long way."""

import functools
import gc
import itertools
import sys
import weakref

import ml_dtypes
import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

import aclnn
from aclnn import AclnnError
from aclnn.api.base import BaseOperator
from aclnn.runtime.executor import Executor

CODES = torch.int16, torch.int8


def warm(call):
    for _ in range(3):
        result = call()
    return result


@pytest.fixture
def quickly(monkeypatch):
    """Warms a call, and then makes it again with the long way closed."""

    def again(call):
        warm(call)
        with monkeypatch.context() as patch:
            patch.delattr(BaseOperator, "_read")
            patch.delattr(Executor, "_run")
            return call()

    return again


@pytest.mark.parametrize("wrap", [torch.from_numpy, np.asarray])
def test_every_plain_kind_of_call_has_a_shortcut(quickly, wrap):
    x = np.arange(12.0).reshape(3, 4).copy()
    given, out, sums = wrap(x), wrap(np.empty((3, 4))), wrap(np.empty((3, 1)))
    ones, rms = wrap(np.ones(4)), x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-6)
    for call, expected in [
        (lambda: aclnn.add(given, 2, alpha=0.5), x + 1),
        (lambda: aclnn.neg(given, out=out), -x),
        (lambda: aclnn.neg(given[1:, ::2]), -x[1:, ::2]),
        (lambda: aclnn.cast(given, "int8"), x),
        (lambda: aclnn.inplace_fill_scalar(out, 3), np.full((3, 4), 3)),
        (lambda: aclnn.rms_norm(given, ones, out=out)[0], rms),
        (lambda: aclnn.rms_norm(given, ones, out=(out, sums))[0], rms),
        (lambda: aclnn.split_with_size(given, [1, 2])[1], x[1:]),
        (lambda: aclnn.softmax(given, fuse=False), np.exp(x) / np.exp(x).sum(1, keepdims=True)),
        (lambda: aclnn.neg(given[:0]), x[:0]),
    ]:
        result = quickly(call)
        assert type(result) is type(given)
        np.testing.assert_allclose(result, expected)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.uint8, np.int64])
def test_arrays_of_each_family_of_dtypes_have_a_shortcut(quickly, dtype):
    assert quickly(lambda: aclnn.add(np.ones(2, dtype), 1)).tolist() == [2, 2]


def test_products_indices_and_codes_have_shortcuts(quickly):
    x, indices = np.arange(1 << 14, dtype=np.float64).reshape(128, 128) % 7, np.array([3, 1])
    np.testing.assert_array_equal(quickly(lambda: aclnn.matmul(x, x)), x @ x)
    np.testing.assert_array_equal(quickly(lambda: aclnn.embedding(x, indices)), x[[3, 1]])
    with pytest.raises(AclnnError, match=r"aclnnEmbedding.*out of range"):
        aclnn.embedding(x, np.array([3, 128]))
    codes, out = np.array([-4, 6], np.int8), aclnn.Quantized(np.empty(2, np.int8), 1.0)
    for scale in (0.5, 2.0):
        given = aclnn.Quantized(codes, scale)
        assert quickly(lambda: aclnn.neg(given, out=out)) is out  # noqa: B023
        assert out.values.tolist() == [4 * scale, -6 * scale]
        result = quickly(lambda: aclnn.relu(given))  # noqa: B023
        np.testing.assert_allclose(result.dequantize(), [0, 6 * scale], atol=result.scale)


@pytest.mark.parametrize("wrap", [torch.from_numpy, np.asarray])
def test_a_composed_function_has_a_shortcut_for_numbers_that_keep_changing(quickly, wrap):
    def descend(p, g, rate, step):
        return p - rate / step * g**rate

    operator, counter = aclnn.compose(descend), itertools.count(3)
    p, g = np.arange(6.0), np.arange(1.0, 7.0)

    def call(rate=None, g=g):
        step = next(counter)
        numbers = rate or 0.11 * step, step
        result = operator(wrap(p), wrap(g), *numbers)
        np.testing.assert_allclose(result, descend(p, g, *numbers), rtol=1e-12)

    quickly(call)
    call(2.0)  # an exponent that has a plan of its own
    call(g=np.arange(1.0, 13.0)[::2])
    quickly(call)


def test_packed_weights_have_shortcuts_and_differ_by_their_own_shapes(quickly):
    x, weight = np.arange(8.0)[None], np.arange(128.0).reshape(8, 16)
    layers = aclnn.compose(lambda x, layers: x @ layers[0][0][0])
    for columns in (16, 13):  # their panels are alike
        packed, expected = aclnn.pack(weight[:, :columns]), x @ weight[:, :columns]
        np.testing.assert_array_equal(quickly(functools.partial(aclnn.matmul, x, packed)), expected)
        np.testing.assert_array_equal(quickly(functools.partial(layers, x, [[[packed]]])), expected)


def test_slices_of_one_tensor_share_a_shortcut(quickly):
    rows = iter(torch.arange(40.0).view(5, 8))
    assert quickly(lambda: aclnn.neg(next(rows)))[0] == -24


def test_an_output_may_be_an_input_on_some_warm_calls_only(quickly):
    x, other = torch.ones(4, 4), torch.zeros(4, 4)
    quickly(lambda: aclnn.add(x, x, out=x))
    assert (x == 16).all()
    x = torch.arange(16.0).view(4, 4)
    quickly(lambda: aclnn.neg(x.T, out=other))
    for sign in (-1, 1, -1, 1):
        expected = -x.T.clone()
        torch.testing.assert_close(aclnn.neg(x.T, out=x), expected)
        assert x[3, 3] == 15 * sign


def test_warm_outputs_must_still_be_apart():
    x, gamma, memory = torch.ones(2, 4), torch.ones(4), torch.empty(16)
    warm(lambda: aclnn.rms_norm(x, gamma, out=(memory[:8].view(2, 4), memory[8:10].view(2, 1))))
    for start in (0, 6):
        with pytest.raises(AclnnError, match="share no element"):
            out = memory[:8].view(2, 4), memory[start : start + 2].view(2, 1)
            aclnn.rms_norm(x, gamma, out=out)


def test_a_quantized_output_keeps_its_place_among_masked_results():
    x, out = np.ones((2, 4), "f4"), aclnn.Quantized(np.empty((2, 4), "i1"), 0.1)
    _, mean, rstd = aclnn.layer_norm(x, 4)
    arguments = x, x, [4], mean, rstd, x[0], x[0], (True, False, False)
    assert warm(lambda: aclnn.layer_norm_backward(*arguments, out=out)) == (out, None, None)


def test_warm_codes_must_still_have_their_dtype():
    wide, changed = (aclnn.Quantized(torch.ones(4, dtype=each), 0.5) for each in CODES)
    changed.values.data = wide.values
    warm(lambda: aclnn.neg(wide))
    with pytest.raises(AclnnError, match="must still hold values of int8"):
        aclnn.neg(changed)


def test_a_constant_under_a_function_transform_is_the_same_cold_and_warm():
    constant, negate = torch.ones(7), aclnn.compose(lambda x: -x)
    for _ in range(4):
        gradient = torch.func.grad(lambda y: (y * negate(constant)).sum())(torch.ones(7))
        assert gradient.tolist() == [-1] * 7


def shrunk(size):
    x = torch.ones(2, 4)
    x.untyped_storage().resize_(size)
    return x


@pytest.mark.parametrize(
    "make",
    [
        lambda: shrunk(0),
        lambda: shrunk(28),
        lambda: torch.ones(2, 4)._neg_view(),
        lambda: torch.ones(2, 4).to_sparse(),
        lambda: torch.ones(2, 4, device="meta"),
        lambda: torch._efficientzerotensor(2, 4),
        lambda: torch._to_functional_tensor(torch.ones(2, 4)),
        lambda: torch.frombuffer(bytearray(33), dtype=torch.float32, offset=1).view(2, 4),
        lambda: np.ones((2, 4), ">f4"),
        lambda: np.ma.ones((2, 4), "f4"),
        lambda: np.ndarray((2, 4), "f4", np.zeros(33, "u1"), 1),
        lambda: np.lib.stride_tricks.as_strided(np.ones(7, "f4"), (2, 4), (16, 4)),
    ],
)
def test_what_only_looks_like_a_warm_tensor_is_refused_quietly(make, capfd):
    warm(lambda: (aclnn.neg(torch.ones(2, 4)), aclnn.neg(np.ones((2, 4), "f4"))))
    with pytest.raises(AclnnError):
        aclnn.neg(make())
    assert capfd.readouterr().err == ""


def test_a_warm_output_must_still_be_writable():
    x, out = np.ones(3), np.zeros(3)
    warm(lambda: aclnn.neg(x, out=out))
    out.flags.writeable = False
    with pytest.raises(AclnnError, match="writable"):
        aclnn.neg(x, out=out)


def test_modes_and_gradients_are_noticed_on_a_warm_call(quickly):
    x = torch.ones(3)
    warm(lambda: aclnn.neg(x))
    with pytest.raises(AclnnError, match="make_fx"):
        make_fx(lambda x: aclnn.neg(x))(x)
    with forward_ad.dual_level(), pytest.raises(AclnnError, match="forward mode"):
        aclnn.neg(forward_ad.make_dual(x, x))
    with torch.inference_mode():
        assert quickly(lambda: aclnn.neg(torch.ones(3))).is_inference()
    x.requires_grad_()
    assert quickly(lambda: aclnn.neg(x)).requires_grad
    with torch.no_grad():
        assert not aclnn.neg(x).requires_grad


@pytest.mark.parametrize("odd", [1 << 70, "x" * 1000, "\ud800", [[[[[[[1]]]]]]], [0] * 5000])
def test_arguments_too_large_to_note_go_the_long_way(odd):
    warm(lambda: aclnn.reduce_sum(np.ones(2), 0))
    with pytest.raises(AclnnError):
        aclnn.reduce_sum(np.ones(2), odd)


@pytest.mark.parametrize("count", [63, 64, 700])
def test_any_number_of_tensors_takes_a_shortcut(count, quickly):
    pieces = [torch.full((1,), each) for each in range(count)]
    assert quickly(lambda: aclnn.cat(pieces)).tolist() == list(range(count))
    whole, sizes = np.arange(count), [1] * count
    assert np.array_equal(quickly(lambda: aclnn.split_with_size(whole, sizes)), whole[:, None])
    out = torch.zeros(count, dtype=torch.int64)
    _, executor = aclnn.cat.get_workspace_size(pieces, 0, out)
    quickly(lambda: aclnn.cat.run(None, executor))
    assert out.tolist() == list(range(count))


def test_a_shortcut_reports_a_bad_index_and_then_goes_on(quickly, monkeypatch):
    table, indices, out = np.eye(3), np.array([2]), np.zeros((1, 3))
    _, executor = aclnn.embedding.get_workspace_size(table, indices, out)
    quickly(lambda: aclnn.embedding.run(None, executor))
    monkeypatch.delattr(Executor, "_run")
    indices[0] = 3
    with pytest.raises(AclnnError, match="GatherV2#"):
        aclnn.embedding.run(None, executor)
    indices[0] = 1
    aclnn.embedding.run(None, executor)
    assert out.tolist() == [[0, 1, 0]]


two_steps = aclnn.compose(lambda x: x * 2 + 1)


@pytest.fixture
def unfused():
    x, out = torch.arange(8.0).view(2, 4).clone(), torch.empty(2, 4)
    size, executor = two_steps.get_workspace_size(x, out=out, fuse=False)
    assert size
    return x, out, executor


def test_a_warm_run_takes_any_workspace_like_its_last(quickly, unfused):
    x, out, executor = unfused
    size = executor.workspace_size
    memory, starts = np.full(size + 400, 0xA5, np.uint8), iter([200, 208, 216, 8])
    version = out._version

    def run():
        memory[:], start = 0xA5, next(starts)
        two_steps.run(memory[start : start + size], executor)

    quickly(run)
    torch.testing.assert_close(out, x * 2 + 1)
    assert (memory[:8] == 0xA5).all() and (memory[8 + size :] == 0xA5).all()
    assert out._version == version + 4


def test_a_warm_run_measures_a_workspace_whose_items_have_any_size(unfused):
    executor = unfused[-1]
    warm(lambda: two_steps.run(np.empty((), f"V{executor.workspace_size}"), executor))
    with pytest.raises(AclnnError, match="must hold at least"):
        two_steps.run(np.empty((), "V1"), executor)


def test_a_warm_run_refuses_a_workspace_over_a_tensor():
    memory = np.zeros(4096, np.uint8)
    x, out = memory[:32].view("f4"), np.empty(8, "f4")
    size, executor = two_steps.get_workspace_size(x, out=out, fuse=False)
    warm(lambda: two_steps.run(memory[32 : 32 + size], executor))
    with pytest.raises(AclnnError, match="overlaps `x`"):
        two_steps.run(memory[24 : 24 + size], executor)


@pytest.mark.parametrize(
    "change",
    [
        lambda x, out, workspace: x.set_(x.clone()),
        lambda x, out, workspace: x.t_(),
        lambda x, out, workspace: out.resize_(1, 4),
        lambda x, out, workspace: out.untyped_storage().resize_(64),
        lambda x, out, workspace: out.requires_grad_(),
        lambda x, out, workspace: torch.utils.swap_tensors(x, x.clone()),
        lambda x, out, workspace: workspace.untyped_storage().resize_(0),
        lambda x, out, workspace: workspace.resize_(8),
    ],
)
def test_a_warm_run_notices_a_changed_tensor(quickly, unfused, change):
    x, out, executor = unfused
    workspace = aclnn.empty_workspace(executor)
    quickly(lambda: two_steps.run(workspace, executor))
    change(x, out, workspace)
    with pytest.raises(AclnnError):
        two_steps.run(workspace, executor)


@pytest.mark.parametrize("wrap", [torch.from_numpy, np.asarray])
def test_warm_calls_keep_every_reference_count(wrap):
    x, out, table = (wrap(np.ones((2, 4))) for _ in range(3))
    bad = wrap(np.array([9]))
    _, executor = aclnn.neg.get_workspace_size(x, out)

    def calls():
        aclnn.neg.run(None, executor)
        aclnn.neg(x, out=out)
        with pytest.raises(AclnnError):
            aclnn.embedding(table, bad)
        return [weakref.ref(each) for each in (aclnn.neg(x[:1]), *aclnn.layer_norm(x, 4))]

    def counts():
        gc.collect()
        return [sys.getrefcount(each) for each in (x, out, table, bad, executor._watched)]

    warm(lambda: aclnn.embedding(table, bad * 0))
    warm(calls)
    before = counts()
    assert [each() for each in warm(calls)] == [None] * 4
    assert counts() == before
