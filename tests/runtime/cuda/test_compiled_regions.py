"""The regions of a compiled model, on CUDA."""

from unittest import mock

import numpy as np
import pytest
import torch

import aclnn
from aclnn.api.base import BaseOperator
from aclnn.runtime.warm import warm_call
from benchmarks.idle_cuda import region_on_cuda
from tests import standin
from tests.support.calling import assert_near, noise
from tests.support.cuda import captured, new_stream

X, Y = noise((8, 16)), noise((8, 16), seed=1)


def function(x, y):
    """Softmaxes along different axes take a launch each, with a workspace between them."""
    return ((x * y).softmax(0).softmax(1) + 1).mT * 2


@pytest.fixture(scope="module")
def region():
    torch.compiler.reset()
    return region_on_cuda(function, *map(torch.from_numpy, (X, Y)), options={"everything": True})


def check(gpu, results, x, y):
    (result,), exact = results, function(*(torch.from_numpy(each).double() for each in (x, y)))
    assert (result.device.type, result.stride()) == ("cuda", exact.stride())
    assert_near(gpu.read(result), exact.numpy(), 1e-5)


def test_a_region_is_launched_without_the_checks_on_the_current_stream(region, gpu):
    check(gpu, region(gpu.tensor(X), gpu.tensor(Y)), X, Y)
    tensors, gpu.stream = (gpu.tensor(-Y), gpu.tensor(X)), new_stream()
    standin.launches.clear()
    gpu.allocations.clear()
    with mock.patch.object(BaseOperator, "_call", side_effect=AssertionError):
        check(gpu, region(*tensors), -Y, X)
        with captured(gpu.stream) as graph:
            results = region(*tensors)
    graph.replay()
    check(gpu, results, -Y, X)
    assert {launch.stream for launch in standin.launches} == {gpu.stream}
    assert [stream for _, stream in gpu.allocations] == [gpu.stream] * 4  # with the workspaces


def test_a_tensor_that_is_not_aligned_gets_a_plan_of_its_own(region, gpu):
    for offset in (4, 0, 8, 4, 4, 0):
        check(gpu, region(gpu.tensor(X, offset=offset), gpu.tensor(Y)), X, Y)


def test_an_error_that_a_kernel_found_stops_a_region(region, gpu):
    tensors = gpu.tensor(X), gpu.tensor(Y)
    region(*tensors)
    aclnn.embedding(tensors[0], gpu.tensor(np.array([8])))
    with pytest.raises(aclnn.AclnnError, match="An earlier launch"):
        region(*tensors)
    check(gpu, region(*tensors), X, Y)


def test_frozen_weights_are_found_on_the_device(gpu):
    packed, x = aclnn.pack(gpu.tensor(Y.T.copy())), gpu.tensor(X)
    product = aclnn.compose(lambda weight, x: aclnn.matmul(x, weight))
    _, executor = product.get_workspace_size(packed, x, out=gpu.tensor(X @ Y.T))
    (result,) = warm_call(executor._prepared, (packed, x), None)((packed, gpu.tensor(-X)))
    assert_near(gpu.read(result), -X.astype(np.float64) @ Y.T, 1e-5, 1e-4)
