"""Calls that repeat on CUDA, which go through native code and must behave as the first did."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch

import aclnn
from aclnn import AclnnError
from aclnn.api.base import BaseOperator
from aclnn.dtypes import FLOAT32
from aclnn.runtime.cuda import driver, launcher
from aclnn.runtime.cuda.image import Image
from aclnn.runtime.cuda.memory import DeviceBuffer
from aclnn.runtime.executor import Executor
from benchmarks.idle_cuda import tensor_at
from tests import standin
from tests.support.calling import assert_near, assert_same_bits, noise
from tests.support.capsules import CUDA, Exporter
from tests.support.cuda import captured, interface_of, new_stream
from tests.support.machines import forget_plans
from tests.support.unfused import X, expected, with_workspace


@pytest.fixture(autouse=True)
def cold():
    for each in list(aclnn.api.base.BY_KEY.values()):
        each._shortcuts.clear()


@contextlib.contextmanager
def only_warm():
    closed = {"side_effect": AssertionError("it went the long way")}
    with (
        mock.patch.object(BaseOperator, "_read", **closed),
        mock.patch.object(Executor, "_run", **closed),
        mock.patch.object(Image, "relocated", **closed),
    ):
        yield


def warmed(call):
    for _ in range(3):
        call()
    standin.launches.clear()
    return call


def warm_run(gpu, ordinal=0):
    x, out = gpu.tensor(X, ordinal), gpu.tensor(0 * X, ordinal)
    _, executor = with_workspace.get_workspace_size(x, out=out, fuse=False)
    workspace = aclnn.empty_workspace(executor)
    warmed(lambda: with_workspace.run(workspace, executor))
    standin.view(out.data_ptr(), X.nbytes)[:] = bytes(X.nbytes)
    return SimpleNamespace(x=x, out=out, executor=executor, workspace=workspace)


def own(values):
    buffer = DeviceBuffer(values.nbytes, "cuda:0")
    buffer.upload(values)
    return buffer.view(values.shape, None, FLOAT32)


def streams_used():
    return [launch.stream for launch in standin.launches]


def test_run_takes_the_stream_that_is_current_or_named(gpu):
    bound, current, named = warm_run(gpu), new_stream(), new_stream()
    gpu.stream, version, counters = current, bound.out._version, dict(vars(standin.counters))
    with only_warm():
        for stream in (None, named, SimpleNamespace(cuda_stream=named), 0, 2):
            with_workspace.run(bound.workspace, bound.executor, stream)
    assert streams_used() == [each for each in (current, named, named, 0, 2) for _ in range(3)]
    assert (bound.out._version, vars(standin.counters)) == (version + 5, counters)
    assert_same_bits(gpu.read(bound.out), expected(X))


def test_run_follows_its_workspace_to_any_address(gpu):
    bound = warm_run(gpu)
    for offset in (16, 240):
        other = gpu.tensor(np.zeros(bound.executor.workspace_size, np.uint8), offset=offset)
        with only_warm():
            with_workspace.run(other, bound.executor)
        assert gpu.read(other).any()
        assert_same_bits(gpu.read(bound.out), expected(X))


def test_a_warm_run_refuses_what_a_first_one_does(gpu):
    bound = warm_run(gpu)
    size, version = bound.executor.workspace_size, bound.out._version
    for workspace, stream, text in (
        (None, None, "`workspace`"),
        (gpu.tensor(np.zeros(size - 1, np.uint8)), None, "at least"),
        (gpu.tensor(np.zeros(size, np.uint8), 1), None, "real memory on cuda:0"),
        (torch.zeros(size, dtype=torch.uint8), None, "real memory on cuda:0"),
        (tensor_at(bound.x.data_ptr(), (size,), (1,), torch.uint8), None, "overlaps `x`"),
        *((bound.workspace, each, "`stream`") for each in (7, -1, 1 << 64, True, "0")),
    ):
        with pytest.raises(AclnnError, match=text):
            with_workspace.run(workspace, bound.executor, stream)
    bound.x.requires_grad_()
    with pytest.raises(AclnnError, match="must not require grad"):
        with_workspace.run(bound.workspace, bound.executor)
    bound.x.requires_grad_(False).data = gpu.tensor(X)
    with pytest.raises(AclnnError, match="must keep the pointer"):
        with_workspace.run(bound.workspace, bound.executor)
    assert (standin.launches, bound.out._version) == ([], version)


def test_the_one_call_form_allocates_from_torch_on_the_current_stream(gpu):
    x, other = gpu.tensor(X), gpu.tensor(-X)
    warmed(lambda: with_workspace(x, fuse=False))
    gpu.stream = stream = new_stream()
    gpu.allocations.clear()
    with only_warm():
        results = with_workspace(other, fuse=False), with_workspace(x, fuse=False, stream=stream)
    assert streams_used() == [stream] * 6
    assert [current for _, current in gpu.allocations] == [stream] * 4
    for result, values in zip(results, (-X, X)):
        assert_same_bits(gpu.read(result), expected(values))


def test_a_warm_call_on_another_stream_still_waits_for_the_current_one(gpu):
    x, stream = gpu.tensor(X), new_stream()
    warmed(lambda: with_workspace(x, fuse=False, stream=stream))
    with standin.deferred():
        aclnn.neg(x, out=x)
        result = with_workspace(x, fuse=False, stream=stream)
        aclnn.synchronize(stream)
        assert_same_bits(gpu.read(result), expected(-X))


def test_the_device_and_the_alignment_tell_calls_apart(gpu):
    values = noise(4096)
    tensors = [gpu.tensor(values, *place) for place in ((0, 0), (1, 0), (0, 8), (0, 4))]
    for x in tensors:
        warmed(lambda x=x: aclnn.neg(x))
    warmed(lambda: aclnn.neg(torch.from_numpy(values)))
    with only_warm():
        results = list(map(aclnn.neg, tensors))
        assert_same_bits(aclnn.neg(torch.from_numpy(values)).numpy(), -values)
    assert [launch.device for launch in standin.launches] == [0, 1, 0, 0]
    for x, result in zip(tensors, results):
        assert result.device == x.device
        assert_same_bits(gpu.read(result), -values)
    with pytest.raises(AclnnError, match="cuda:1"):
        aclnn.neg(tensors[0], out=tensors[1])


def test_a_warm_call_sees_a_new_overlap(gpu):
    whole, out = gpu.tensor(noise(104)), gpu.tensor(X)
    first, later = (tensor_at(whole.data_ptr() + n, (100,), (1,), torch.float32) for n in (0, 16))
    warmed(lambda: aclnn.neg(first, out=out))
    aclnn.neg(first, out=later)
    assert_same_bits(gpu.read(later), -noise(104)[:100])


def test_new_numbers_reach_the_kernels(gpu):
    x, scaled = gpu.tensor(X), aclnn.compose(lambda x, scale: x * scale)
    for scale in (2.0, 3.0, 5.0, 6.0):
        scaled(x, scale)
    with only_warm():
        for scale in (7.0, -0.5):
            assert_same_bits(gpu.read(scaled(x, scale)), X * np.float32(scale))


def test_each_thread_keeps_its_context(gpu):
    bound = warm_run(gpu, 1)

    def work(device):
        with device or contextlib.nullcontext():
            with_workspace.run(bound.workspace, bound.executor)
            return int(driver.call("cuCtxGetCurrent"))

    devices = None, driver.device_named("cuda:0"), driver.device_named("cuda:1")
    with only_warm(), ThreadPoolExecutor(3) as pool:
        contexts = list(pool.map(work, devices))
    assert contexts == [0, *(int(each.context) for each in devices[1:])]
    assert [launch.device for launch in standin.launches] == [1] * 9


@pytest.mark.parametrize(
    ("function", "status", "text"),
    [
        ("cuCtxGetCurrent", 3, "NOT_INITIALIZED.*does not survive fork"),
        ("cuCtxPushCurrent", 201, "INVALID_CONTEXT"),
        ("cuStreamIsCapturing", 400, "INVALID_HANDLE"),
        ("cuMemAllocFromPoolAsync", 2, "OUT_OF_MEMORY"),
        ("cuLaunchKernel", 700, "ILLEGAL_ADDRESS.*restart"),
        ("cuLaunchKernel", 123456, "123456"),
    ],
)
def test_a_driver_error_leaves_nothing_behind(function, status, text, standin_cuda):
    x, out, stream = own(X), own(X), new_stream()
    call = warmed(lambda: with_workspace(x, out=out, fuse=False, stream=stream))
    live = standin.counters.allocations - standin.counters.frees
    standin.inject(function, status)
    with only_warm():
        with pytest.raises(AclnnError, match=f"361001.*{function} returned.*{text}"):
            call()
        assert (standin.state.thread.contexts, standin.state.thread.capture_mode) == ([], 0)
        call()
    assert standin.counters.allocations - standin.counters.frees == live
    assert_same_bits(out.base.download().view(np.float32), expected(X))


def test_an_error_that_a_kernel_found_stops_the_next_warm_call(gpu):
    table, good, bad = gpu.tensor(noise((4, 8))), *(gpu.tensor(np.array([n])) for n in (3, 4))
    bound = warm_run(gpu)
    warmed(lambda: aclnn.embedding(table, good))
    with only_warm():
        for call in (
            lambda: aclnn.embedding(table, good),
            lambda: with_workspace.run(bound.workspace, bound.executor),
        ):
            aclnn.embedding(table, bad)
            standin.launches.clear()
            with pytest.raises(AclnnError, match=r"161002.*An earlier launch on cuda:0"):
                call()
            assert not standin.launches
            call()


def test_a_capture_records_warm_calls(gpu):
    bound, mine = warm_run(gpu), own(X)
    warmed(lambda: with_workspace(bound.out, fuse=False))
    allocating = warmed(lambda: with_workspace(mine, out=mine, fuse=False, stream=gpu.stream))
    gpu.stream = new_stream()
    with only_warm(), captured(gpu.stream) as graph:
        with_workspace.run(bound.workspace, bound.executor)
        result = with_workspace(bound.out, fuse=False)
        with pytest.raises(AclnnError, match="use the two phases"):
            allocating()
    assert not gpu.read(bound.out).any()
    graph.replay()
    assert_same_bits(gpu.read(result), expected(expected(X)))


def test_producers_are_asked_on_every_run(standin_cuda):
    x, out, theirs, ours = own(X), own(X), new_stream(), new_stream()
    foreign = interface_of(x, stream=None)
    _, executor = aclnn.neg.get_workspace_size(foreign, out)
    warmed(lambda: aclnn.neg.run(None, executor, ours))
    with only_warm():
        for named in (None, ours):
            foreign.__cuda_array_interface__["stream"] = named
            aclnn.neg.run(None, executor, ours)
    foreign.__cuda_array_interface__["stream"] = 0
    with pytest.raises(AclnnError, match="must name its stream"):
        aclnn.neg.run(None, executor)
    foreign.__cuda_array_interface__["stream"] = theirs
    with standin.deferred():
        aclnn.mul(x, 2, out=x, stream=theirs)
        aclnn.neg.run(None, executor, ours)
        aclnn.synchronize(ours)
    assert_same_bits(out.base.download().view(np.float32), -2 * X)


def test_a_dlpack_producer_is_told_the_stream_of_every_run(standin_cuda):
    x, stream, told = own(X), new_stream(), []

    class Producer(Exporter):
        def __dlpack__(self, stream=None, **options):
            told.append(stream)
            return self.capsule(versioned=True)

    producer = Producer(x.address, X.shape, (1,), "float32", (CUDA, 0))
    producer.__cuda_array_interface__ = {**x.__cuda_array_interface__, "version": 2}
    _, executor = aclnn.neg.get_workspace_size(producer, own(X))
    told.clear()
    warmed(lambda: aclnn.neg.run(None, executor, stream))
    assert told == [stream] * 3


def test_threads_take_turns_with_cublas(gpu):
    left, right = noise((3, 1, 16, 32)), noise((2, 32, 20), seed=1)
    tensors = gpu.tensor(left), gpu.tensor(right)
    warmed(lambda: aclnn.matmul(*tensors))
    with only_warm(), ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: aclnn.matmul(*tensors), range(8)))
    assert "cublasGemmStridedBatchedEx" in {launch.name for launch in standin.launches}
    for result in results:
        assert_near(gpu.read(result), left.astype(np.float64) @ right, 1e-5, 1e-4)
    standin.inject("cublasSetWorkspace_v2", 7)
    with pytest.raises(AclnnError, match="cublasSetWorkspace_v2 returned CUBLAS_STATUS_INVALID"):
        aclnn.matmul(*tensors)
    aclnn.matmul(*tensors)


def test_without_the_native_launcher_cuda_python_launches(gpu, monkeypatch):
    monkeypatch.setattr(launcher, "_builtin", lambda: None)
    forget_plans()
    x, out = own(X), own(X)
    warmed(lambda: with_workspace(x, out=out, fuse=False))
    assert_same_bits(out.base.download().view(np.float32), expected(X))
    bound = warm_run(gpu)
    with_workspace.run(bound.workspace, bound.executor)
    assert_same_bits(gpu.read(bound.out), expected(X))
    forget_plans()
