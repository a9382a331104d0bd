"""The two phases, the executor, and the one-call form."""

import copy
import gc
import inspect
import pickle
import weakref

import ml_dtypes
import numpy as np
import pytest
import torch

import aclnn
from aclnn import TensorSpec, glu_backward
from aclnn.api.base import BaseOperator


class Exported:
    """Speaks DLPack and nothing else."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class OldExported:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


def as_numpy(tensor):
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return tensor.numpy()


def arguments(dtype=torch.float32, seed=0):
    generator = torch.Generator().manual_seed(seed)
    grad, x = (torch.randn(5, width, generator=generator).to(dtype) for width in (19, 38))
    return grad, x, torch.full_like(x, torch.nan)


def assert_gradient(out, grad, x):
    expected = torch.ops.aten.glu_backward(grad.double(), x.double(), -1)
    torch.testing.assert_close(out, expected.to(out.dtype))


@pytest.mark.parametrize("wrap", [lambda each: each, as_numpy, Exported, OldExported])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_every_kind_of_tensor_is_used_in_place(wrap, dtype):
    grad, x, out = arguments(dtype)
    x = x.t().contiguous().t()
    # A capsule from before DLPack 1 cannot say that its memory may be written.
    written = out if wrap is OldExported else wrap(out)
    size, executor = glu_backward.get_workspace_size(wrap(grad), wrap(x), -1, written)
    assert size == 0 and out.isnan().all()
    for _ in range(2):
        x.neg_()
        glu_backward.run(None, executor)
        assert_gradient(out, grad, x)


def test_the_one_call_form_returns_the_callers_kind_of_tensor():
    grad, x, out = arguments()
    for _ in range(3):
        assert_gradient(glu_backward(grad, x), grad, x)
        assert_gradient(glu_backward(grad.numpy(), input=x, dim=1), grad, x)
        assert_gradient(
            torch.from_numpy(glu_backward(grad.numpy().copy(), x.numpy().copy())), grad, x
        )
        assert type(glu_backward(Exported(grad), Exported(x))) is np.ndarray
        assert glu_backward(grad, x, out=out.fill_(0)) is out
        assert_gradient(out, grad, x)


def test_several_outputs_come_as_a_tuple_with_none_for_those_left_out():
    x, gamma = torch.randn(3, 8), torch.ones(8)
    for _ in range(3):
        y, mean, rstd = aclnn.layer_norm(x, 8)
        torch.testing.assert_close(y, torch.layer_norm(x, [8]))
    assert aclnn.layer_norm(x, [8], out=(y, None, rstd))[1] is None
    assert aclnn.rms_norm(x, gamma, out=y)[1].shape == (3, 1)
    masked = aclnn.layer_norm_backward(y, x, [8], mean, rstd, output_mask=[False, True, False])
    assert [each is None for each in masked] == [True, False, True]
    for _ in range(3):
        assert [each.shape[1] for each in aclnn.split_with_size(x, [3, 5], 1)] == [3, 5]


def test_numbers_are_told_apart_by_type_and_bits():
    integers, ones = np.array([True]), np.ones(1, np.float32)
    for _ in range(3):
        assert [aclnn.add(integers, each).dtype for each in (True, 1, 1.0)] == ["?", "i8", "f4"]
        assert [aclnn.div(ones, zero)[0] for zero in (0.0, -0.0)] == [np.inf, -np.inf]


@pytest.mark.parametrize(
    "kind",
    [
        bytearray,
        lambda size: torch.empty(size, dtype=torch.complex64),
        lambda size: torch.empty(size, dtype=torch.uint8),
        lambda size: np.empty(-(-size // 8), np.complex64),
    ],
)
def test_any_writable_buffer_is_a_workspace(kind):
    grad, x, out = arguments()
    size, executor = glu_backward.get_workspace_size(grad, x, -1, out, platform="ascend910b")
    glu_backward.run(kind(size), executor)
    assert_gradient(out, grad, x)


def test_a_workspace_may_lie_at_any_address_and_is_really_used():
    grad, x, out = arguments()
    size, executor = glu_backward.get_workspace_size(grad, x, -1, out, platform="ascend910b")
    for offset in range(1, 66):
        memory = np.full(size + 130, 0xA5, np.uint8)
        glu_backward.run(memoryview(memory)[offset : offset + size], executor)
        assert (memory[:offset] == 0xA5).all() and (memory[offset + size :] == 0xA5).all()
        assert (memory != 0xA5).sum() > size // 2
    assert_gradient(out, grad, x)


@pytest.mark.parametrize(
    "stand_in", [lambda each: TensorSpec(each.shape, each.dtype), lambda each: each.to("meta")]
)
def test_a_plan_without_memory_compiles_nothing_and_runs_once_rebound(stand_in):
    grad, x, out = arguments()
    before = aclnn.cache_info()
    _, executor = glu_backward.get_workspace_size(stand_in(grad), stand_in(x), -1, stand_in(out))
    assert aclnn.cache_info() == before
    with pytest.raises(aclnn.AclnnError, match="no memory for out"):
        glu_backward.run(None, executor.rebind(grad_out=grad, input=x))
    glu_backward.run(None, executor.rebind(grad_out=grad, input=x, out=out))
    assert_gradient(out, grad, x)


def test_rebind_leaves_the_first_executor_as_it_was():
    (grad, x, out), (_, other, other_out) = arguments(), arguments(seed=1)
    _, executor = glu_backward.get_workspace_size(grad, x, -1, out)
    second = executor.rebind(input=other, out=other_out.numpy())
    assert second.plan is executor.plan
    glu_backward.run(None, second)
    assert out.isnan().all()
    glu_backward.run(None, executor)
    assert_gradient(out, grad, x)
    assert_gradient(other_out, grad, other)


def test_rebind_plans_again_for_an_overlap():
    grad, x, out = arguments()
    memory = torch.cat([x.flatten(), torch.zeros(3)])
    shifted = memory[3:].view_as(x)
    size, executor = glu_backward.get_workspace_size(grad, x, -1, out)
    executor = executor.rebind(input=memory[:-3].view_as(x), out=shifted)
    assert size == 0 and executor.workspace_size >= x.nbytes
    glu_backward.run(aclnn.empty_workspace(executor), executor)
    assert_gradient(shifted, grad, x)


def test_a_warm_call_still_sees_an_overlap():
    memory = torch.arange(2000.0)
    source, apart, shifted = memory[:900], memory.clone()[5:905], memory[5:905]
    for _ in range(3):
        aclnn.neg(source, out=apart)
    torch.testing.assert_close(aclnn.neg(source, out=shifted), -torch.arange(900.0))


def test_warm_calls_with_sizes_dtypes_and_lists_are_read_only_once(monkeypatch):
    x, y = torch.randn(2, 3, 4)
    regroup = aclnn.compose(lambda first, second: aclnn.cat(first) - aclnn.mean(aclnn.cat(second)))
    calls = [
        (lambda: aclnn.layer_norm(x, x.shape[1:])[0], torch.layer_norm(x, x.shape[1:])),
        (lambda: aclnn.cast(x, torch.float16), x.half()),
        (lambda: aclnn.cast(x, torch.float64), x.double()),
        (lambda: aclnn.cat([x, y]), torch.cat([x, y])),
        (lambda: aclnn.cat([y, x]), torch.cat([y, x])),
        (lambda: aclnn.cat([x, y[:1]]), torch.cat([x, y[:1]])),
        (lambda: regroup([x, y], [x]), torch.cat([x, y]) - x.mean()),
        (lambda: regroup([x], [y, x]), x - torch.cat([y, x]).mean()),
    ]
    for turn in range(3):
        if turn == 2:
            monkeypatch.delattr(BaseOperator, "_read")
        for call, expected in calls:
            torch.testing.assert_close(call(), expected)


@pytest.mark.parametrize("x", [np.ones((2, 3)), torch.ones(2, 3)])
def test_an_array_of_sizes_is_no_tensor_to_a_warm_call(x):
    for sizes in ([3, 2], [3, 2], [3, 2], [1, 6], [6, 1]):
        given = np.array(sizes)
        assert list(aclnn.reshape(x, given).shape) == given.tolist() == sizes


def test_a_warm_list_still_records_autograd():
    x = torch.ones(3)
    for _ in range(3):
        aclnn.cat([x, x])
    aclnn.cat([x.requires_grad_(), x]).sum().backward()
    assert x.grad.tolist() == [2, 2, 2]


def test_an_output_that_is_exactly_its_input_needs_no_copy():
    grad, x, _ = arguments()
    original = x.clone()
    size, executor = glu_backward.get_workspace_size(grad, x, -1, x)
    assert size == 0
    glu_backward.run(None, executor)
    assert_gradient(x, grad, original)


def test_rebind_takes_lists():
    pieces = [np.ones(2), np.zeros(3)]
    _, executor = aclnn.cat.get_workspace_size(pieces, 0, out := np.empty(5))
    aclnn.cat.run(None, executor.rebind(tensors=[np.full(2, 4.0), pieces[1]]))
    assert out.tolist() == [4, 4, 0, 0, 0]


def test_writing_bumps_the_version_so_that_autograd_notices():
    grad, x, out = arguments()
    _, executor = glu_backward.get_workspace_size(grad, x, -1, out)
    for write in (
        lambda: glu_backward.run(None, executor),
        *[lambda: glu_backward(grad, x, out=out)] * 3,
    ):
        loss = (torch.ones_like(out, requires_grad=True) * out).sum()
        write()
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_parameters_are_fine_where_no_gradient_is_recorded(mode):
    grad, x, out = map(torch.nn.Parameter, arguments())
    with mode():
        _, executor = glu_backward.get_workspace_size(grad, x, -1, out)
        glu_backward.run(None, executor)
        assert_gradient(out.detach(), grad, x)
        for _ in range(3):
            assert_gradient(glu_backward(grad, x, out=torch.empty(5, 38)), grad, x)


def test_an_executor_keeps_its_tensors_alive_and_the_caches_keep_none():
    tensors = arguments()
    references = list(map(weakref.ref, tensors))
    _, executor = glu_backward.get_workspace_size(*tensors[:2], -1, tensors[2])
    for _ in range(3):
        references.append(weakref.ref(glu_backward(*tensors[:2])))
    del tensors
    gc.collect()
    assert [each() is not None for each in references] == [True] * 3 + [False] * 3
    del executor
    assert not any(each() is not None for each in references)


@aclnn.compose
def doubled_if(x, dtype):
    return x * 2 if x.dtype == dtype and dtype == torch.float32 and np.float16 != x.dtype else x


def test_a_composed_function_sees_dtypes_that_equal_every_spelling():
    assert doubled_if(torch.ones(1), np.float32) == 2
    assert doubled_if(torch.ones(1), "float32") == 1  # a plain string stays one


def test_a_composed_operator_pickles_and_takes_its_plans_with_it():
    assert pickle.loads(pickle.dumps(doubled_if)) is doubled_if
    weight = torch.ones(2)
    operator, reference = aclnn.compose(lambda x, w=weight: x * w), weakref.ref(weight)
    operator(torch.ones(2))
    del operator, weight
    gc.collect()
    assert reference() is None


def test_a_bound_array_cannot_be_resized_under_the_executor():
    x = np.ones(8)
    _, executor = aclnn.neg.get_workspace_size(x[:4], out := np.empty(4))
    with pytest.raises(ValueError, match="resize"):
        x.resize(1 << 20, refcheck=False)
    aclnn.neg.run(None, executor)
    assert (out == -1).all()
    with pytest.raises(TypeError):
        copy.copy(executor)


def test_signatures_names_and_the_public_surface():
    assert str(inspect.signature(glu_backward)) == (
        "(grad_out, input, dim=-1, *, out=None, stream=None, platform=None, fuse=None)"
    )
    assert list(inspect.signature(glu_backward.get_workspace_size).parameters)[:4] == [
        "grad_out",
        "input",
        "dim",
        "out",
    ]
    assert aclnn.operators["aclnnMuls"] is aclnn.operators["mul"] is aclnn.mul
    assert all(hasattr(aclnn, name) for name in aclnn.__all__)
    assert pickle.loads(pickle.dumps(glu_backward)) is glu_backward
    with pytest.raises(TypeError):
        aclnn.operators["mul"] = None


@pytest.mark.parametrize("runs", [0, 4])
def test_an_output_that_has_become_read_only_is_refused(runs):
    x, out = np.ones(3, np.float32), np.zeros(3, np.float32)
    _, executor = aclnn.neg.get_workspace_size(x, out)
    for _ in range(runs):
        aclnn.neg.run(None, executor)
    out[:], out.flags.writeable = 0, False
    for attempt in (lambda: aclnn.neg.run(None, executor), lambda: aclnn.profile(executor)):
        with pytest.raises(aclnn.AclnnError, match="`out` must be writable"):
            attempt()
    assert not out.any()


def test_the_version_moves_exactly_when_an_output_was_written():
    table, indices, out = torch.ones(3, 2), torch.tensor([7]), torch.ones(1, 2)
    _, executor = aclnn.embedding.get_workspace_size(table, indices, out)
    for call in (
        lambda **options: aclnn.embedding.run(None, executor, **options),
        lambda **options: aclnn.embedding(table, indices, out=out, **options),
    ):
        for options, moves in [({"stream": 1}, 0), *[({}, 1)] * 5]:
            before = out._version
            with pytest.raises(aclnn.AclnnError, match="161002"):
                call(**options)
            assert out._version - before == moves
