"""All that differs between a test on a GPU and its rehearsal on the CPU."""

import contextlib
import os

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from tests.conftest import cuda_driver

IN_FULL = cuda_driver() == "gpu" or bool(os.environ.get("ACLNN_TEST_REHEARSAL"))
# The suite rehearses the cheap tests. `tools/check_gpu.py --rehearse` takes these too.
thorough = pytest.mark.skipif(not IN_FULL, reason="it needs a GPU, or a full rehearsal")


class Card:
    device, is_real, streams = "cuda:0", True, torch.cuda

    def placed(self, tree):
        return tree_map_only(torch.Tensor, lambda x: x.detach().to(self.device, copy=True), tree)

    def noise(self, *shape, dtype=torch.float32):
        return torch.randn(shape, device=self.device).to(dtype)

    def delay(self):
        """Keeps the current stream busy for about 50 ms, so that what fails to wait comes first."""
        torch.cuda._sleep(100_000_000)

    def named(self, stream):
        """The `stream` argument for it."""
        return stream

    @contextlib.contextmanager
    def side_stream(self):
        """It follows the work so far, and the stream that was current then waits for it."""
        before, stream = self.streams.current_stream(), self.streams.Stream()
        stream.wait_stream(before)
        with self.streams.stream(stream):
            yield stream
        before.wait_stream(stream)

    def captured(self, function):
        """What replays the function as a CUDA graph, and the results that each replay writes."""
        with self.side_stream():
            for _ in range(3):
                function()
        return self._captured(function)

    def _captured(self, function):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            results = function()
        return graph.replay, results


class Rehearsal(Card):
    """torch's streams for the CPU do nothing."""

    device, is_real, streams = "cpu", False, torch.cpu

    def delay(self):
        pass

    def named(self, stream):
        return None

    def _captured(self, function):
        results = function()

        def replay():
            for old, new in zip(tree_leaves(results), tree_leaves(function())):
                if old is not None:
                    old.detach().copy_(new.detach())

        return replay, results


class TorchBuffer:
    """A torch tensor with the interface of the library's `DeviceBuffer`."""

    def __init__(self, size, device):
        self._bytes = torch.empty(size, dtype=torch.uint8, device=device)

    def upload(self, image):
        self._bytes.copy_(torch.from_numpy(image))

    def download(self):
        return self._bytes.to("cpu", copy=True).numpy()

    def view(self, shape, strides, dtype, byte_offset):
        elements = self._bytes.view(getattr(torch, dtype))
        return elements.as_strided(shape, strides, byte_offset // dtype.itemsize)


def assert_near(found, exact, dtype=None):
    """In norm, to a few roundings of `dtype`, which is by default that of each result."""
    for ours, theirs in zip(tree_leaves(found), tree_leaves(exact), strict=True):
        assert ours.shape == theirs.shape
        theirs = theirs.detach().to(ours.device, torch.float64)
        error = float((ours.detach().double() - theirs).norm() / theirs.norm())
        assert error < max(2 * torch.finfo(dtype or ours.dtype).eps, 1e-5)


def exactly(tree):
    """In float64, and apart from autograd."""
    return tree_map_only(
        torch.Tensor, lambda x: x.detach().double() if x.is_floating_point() else x, tree
    )
