"""torch's CUDA tensors.

Beside the stand-in, torch has no CUDA. There a CPU tensor poses as one, and the two things that the
library asks of torch.cuda, memory and the current stream, are faked.
"""

import contextlib
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import aclnn
from aclnn.layout import dense_strides
from aclnn.runtime.cuda import driver
from aclnn.runtime.cuda.memory import DeviceBuffer
from aclnn.runtime.intake import torch_tensors
from tests import standin
from tests.conftest import cuda_driver
from tests.support.calling import assert_near, assert_same_bits, noise
from tests.support.cuda import captured, new_stream

X = noise(100)


class Posing(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl
    device = torch.device("cuda:0")

    def data_ptr(self):
        return self.buffer.address


class FakeTorchCuda:
    # A cached plan keeps the functions that it first found, so those ask the latest fake.
    latest = None

    def __init__(self, monkeypatch):
        monkeypatch.setattr(FakeTorchCuda, "latest", self)
        self.current, self.allocated_on = 0, []
        self._empty_strided = torch.empty_strided
        # As in torch's allocator, blocks are reserved ahead, so a capture can be given one.
        self._pool = [DeviceBuffer(4096, "cuda:0") for _ in range(16)]
        self._used = []
        monkeypatch.setattr(
            torch, "empty_strided", lambda *given, **named: self.latest._allocate(*given, **named)
        )
        monkeypatch.setattr(
            torch._C,
            "_cuda_getCurrentRawStream",
            # `synchronize` goes on asking in later tests, which have no fake.
            lambda ordinal: self.latest.current if self.latest else 0,
            raising=False,
        )

    def _allocate(self, shape, strides, dtype, device):
        assert device == Posing.device
        tensor = self._empty_strided(shape, strides, dtype=dtype).as_subclass(Posing)
        tensor.buffer = self._pool.pop()
        self._used.append(tensor.buffer)
        self.allocated_on.append(self.current)
        return tensor

    def tensor(self, values):
        tensor = self._allocate(
            values.shape, dense_strides(values.shape), torch.float32, Posing.device
        )
        tensor.buffer.upload(np.resize(values, 1024))
        return tensor

    def read(self, tensor):
        return tensor.buffer.download().view(np.float32)[: tensor.numel()].reshape(tensor.shape)

    def new_stream(self):
        return new_stream()

    @contextlib.contextmanager
    def using(self, stream):
        before, self.current = self.current, stream
        yield
        self.current = before

    @contextlib.contextmanager
    def capturing(self):
        with self.using(new_stream()), captured(self.current) as graph:
            yield graph


class RealTorchCuda:
    new_stream = staticmethod(torch.cuda.Stream)
    using = staticmethod(torch.cuda.stream)

    def tensor(self, values):
        return torch.from_numpy(values).cuda()

    def read(self, tensor):
        torch.cuda.synchronize()
        return tensor.cpu().numpy()

    @contextlib.contextmanager
    def capturing(self):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            yield graph


@pytest.fixture
def torch_cuda(cuda, monkeypatch):
    if cuda_driver() == "standin":
        return FakeTorchCuda(monkeypatch)
    if not torch.cuda.is_available():
        pytest.skip("this build of torch has no CUDA")
    return RealTorchCuda()


@pytest.fixture
def three_launches():
    return aclnn.compose(lambda x: (x + x) * x - x)


EXPECTED = (X + X) * X - X


def test_a_packed_weight_is_a_copy_in_torchs_memory(torch_cuda):
    x, weight = noise((2, 20)), noise((20, 30), seed=1)
    original = torch_cuda.tensor(weight)
    packed = aclnn.pack(original)
    aclnn.neg(original, out=original)
    assert (packed.dtype, packed.unpack().device) == (original.dtype, original.device)
    assert_same_bits(torch_cuda.read(packed.unpack()), weight)
    result = aclnn.matmul(torch_cuda.tensor(x), packed)
    assert_near(torch_cuda.read(result), x.astype(np.float64) @ weight, 1e-5, 1e-4)


def test_results_and_workspaces_are_torch_tensors(torch_cuda, three_launches):
    x = torch_cuda.tensor(X)
    result = three_launches(x, fuse=False)
    assert (result.device, result.shape) == (x.device, x.shape)
    assert_same_bits(torch_cuda.read(result), EXPECTED)

    out = torch_cuda.tensor(np.zeros_like(X))
    _, executor = three_launches.get_workspace_size(x, out=out, fuse=False)
    workspace, version = aclnn.empty_workspace(executor), out._version
    assert workspace.device == x.device
    three_launches.run(workspace, executor)
    assert out._version > version
    assert_same_bits(torch_cuda.read(out), EXPECTED)


def test_a_side_stream_may_be_current_or_named(torch_cuda, three_launches):
    x, stream = torch_cuda.tensor(X), torch_cuda.new_stream()
    with torch_cuda.using(stream):
        first = three_launches(x, fuse=False)
    second = three_launches(x, fuse=False, stream=stream)
    for result in (first, second):
        assert_same_bits(torch_cuda.read(result), EXPECTED)


def test_a_graph_captures_both_forms(torch_cuda, three_launches):
    x, out = torch_cuda.tensor(-X), torch_cuda.tensor(np.zeros_like(X))
    _, executor = three_launches.get_workspace_size(x, out=out, fuse=False)
    workspace = aclnn.empty_workspace(executor)
    with torch_cuda.capturing() as graph:
        aclnn.compose(lambda x: -x)(x, out=x)
        three_launches.run(workspace, executor)
        result = three_launches(x, fuse=False)
    assert not torch_cuda.read(out).any()
    graph.replay()
    for each in (out, result):
        assert_same_bits(torch_cuda.read(each), EXPECTED)


def test_none_means_the_stream_that_is_current_at_the_run(standin_cuda, torch_cuda, three_launches):
    x, stream = torch_cuda.tensor(X), new_stream()
    _, executor = three_launches.get_workspace_size(x, out=torch_cuda.tensor(X))
    three_launches.run(None, executor)
    allocations = standin.counters.allocations
    with torch_cuda.using(stream):
        three_launches.run(None, executor)
        three_launches(x, fuse=False)
    assert [launch.stream for launch in standin.launches] == [0] + [stream] * 4
    assert torch_cuda.allocated_on[-2:] == [stream] * 2  # the result and the workspace
    assert standin.counters.allocations == allocations


def test_an_untested_torch_is_asked_for_its_stream_in_public(monkeypatch):
    streams = {1: SimpleNamespace(cuda_stream=1 << 20)}
    monkeypatch.setattr(torch_tensors, "torch_is_tested", lambda: False)
    monkeypatch.setattr(torch.cuda, "current_stream", streams.get)
    monkeypatch.delattr(torch._C, "_cuda_getCurrentRawStream", raising=False)
    assert torch_tensors.stream_getter(1)() == 1 << 20


def test_a_named_stream_waits_for_the_current_one(standin_cuda, torch_cuda, three_launches):
    x, stream = torch_cuda.tensor(-X), new_stream()
    with standin.deferred():
        aclnn.compose(lambda x: -x)(x, out=x)
        result = three_launches(x, fuse=False, stream=stream)
        with driver.device_named(standin_cuda):
            driver.call("cuStreamSynchronize", stream)
    assert_same_bits(torch_cuda.read(result), EXPECTED)
