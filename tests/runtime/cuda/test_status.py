"""How an error that a kernel finds reaches the host."""

import gc
import os
import threading

import numpy as np
import pytest

import aclnn
from aclnn import AclnnError
from aclnn.runtime.cuda import driver
from tests import standin
from tests.runtime.cuda.test_torch import FakeTorchCuda
from tests.support.calling import array, assert_same_bits, noise, place, read
from tests.support.cuda import captured, new_stream, python

TABLE = noise((3, 4))


def reported():
    message = r"aclnnEmbedding failed with 161002 .* on native: `indices` .* GatherV2#2"
    return pytest.raises(AclnnError, match=message)


class Lookup:
    def __init__(self, device, index=7):
        self.device = device
        arrays = TABLE, array([1, index], "int64"), noise((2, 4))
        self.tensors = [place(each, device).tensor for each in arrays]
        _, self.executor = aclnn.embedding.get_workspace_size(*self.tensors)

    def run(self, stream=None):
        aclnn.embedding.run(None, self.executor, stream)

    def set_index(self, index):
        indices = array([1, index], "int64")
        with driver.device_named(self.device):
            driver.call("cuMemcpyHtoD", self.tensors[1].address, indices.ctypes.data, 16)
            driver.call("cuCtxSynchronize")


def finish(device):
    with driver.device_named(device):
        driver.call("cuCtxSynchronize")


@pytest.mark.parametrize("own_stream", [False, True])
def test_run_does_not_wait_and_synchronize_does(own_stream, standin_cuda):
    lookup, stream = Lookup(standin_cuda), new_stream() if own_stream else None
    with standin.deferred():
        before = vars(standin.counters).copy()
        lookup.run(stream)
        assert vars(standin.counters) == before
        aclnn.synchronize(new_stream())
        with reported():
            aclnn.synchronize(stream)
        aclnn.synchronize(stream)


@pytest.mark.parametrize("form", ["phase 1", "run", "one call"])
def test_the_next_call_raises_once_and_launches_nothing(form, cuda):
    x, out = place(TABLE, cuda).tensor, place(0 * TABLE, cuda)
    _, executor = aclnn.neg.get_workspace_size(x, out.tensor, platform="910B4")
    call = {
        "phase 1": lambda: aclnn.neg.get_workspace_size(x, out.tensor),
        "run": lambda: aclnn.neg.run(None, executor),
        "one call": lambda: aclnn.neg(x, out=out.tensor),
    }[form]
    lookup = Lookup(cuda)
    lookup.run()
    finish(cuda)
    with reported():
        call()
    assert not read(out).any()
    call()
    aclnn.neg.run(None, executor)
    aclnn.synchronize()
    assert_same_bits(read(out), -TABLE)


def test_a_later_launch_does_not_hide_an_error(standin_cuda):
    bad, good = Lookup(standin_cuda), Lookup(standin_cuda, 2)
    with standin.deferred():
        bad.run()
        good.run()
        with reported():
            aclnn.synchronize()


def test_each_replay_of_a_graph_reports(cuda):
    lookup, stream = Lookup(cuda), new_stream()
    with captured(stream) as graph:
        lookup.run(stream)
        with pytest.raises(AclnnError, match="`stream` must not be capturing"):
            aclnn.synchronize(stream)
    aclnn.synchronize(stream)
    for _ in range(2):
        lookup.set_index(2)
        graph.replay()
        aclnn.synchronize(stream)
        lookup.set_index(-1)
        graph.replay()
        with reported():
            aclnn.synchronize(stream)


def test_a_graph_reports_after_its_operator_is_gone(cuda):
    def rows(table, indices):
        return aclnn.embedding(table, indices)

    (table, indices, out), stream = Lookup(cuda).tensors, new_stream()
    with captured(stream) as graph:
        aclnn.compose(rows)(table, indices, out=out, stream=stream)
    gc.collect()
    graph.replay()
    with pytest.raises(AclnnError, match=r"rows failed.*GatherV2#2"):
        aclnn.synchronize(stream)


def test_each_device_has_its_own_status(standin_cuda):
    good, bad = Lookup("cuda:0", 2), Lookup("cuda:1")
    first, second = new_stream("cuda:0"), new_stream("cuda:1")
    bad.run(second)
    good.run(first)
    aclnn.synchronize(first)
    with reported() as caught:
        aclnn.synchronize(second)
    assert "cuda:1" in str(caught.value)
    with standin.deferred():
        bad.run()
        with reported():
            aclnn.synchronize()


def test_one_of_many_threads_raises(cuda):
    lookup, errors, barrier = Lookup(cuda), [], threading.Barrier(8)

    def wait():
        barrier.wait()
        try:
            aclnn.synchronize()
        except AclnnError as error:
            errors.append(error.status)

    lookup.run()
    threads = [threading.Thread(target=wait) for _ in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert errors == [161002]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_leaves_the_error_to_its_parent(standin_cuda):
    lookup = Lookup(standin_cuda)
    lookup.run()
    if not (child := os.fork()):
        try:
            os._exit(aclnn.synchronize() or 0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    with reported():
        aclnn.synchronize()


def test_a_failure_of_the_driver_is_raised(standin_cuda):
    stream = new_stream()
    standin.inject("cuStreamSynchronize", 700)
    with pytest.raises(AclnnError, match=r"361001.*ILLEGAL_ADDRESS"):
        aclnn.synchronize(stream)


@pytest.mark.parametrize("stream", ["cuda:0", -1, 17, True, 0.0, np.zeros(2), object()])
def test_what_is_no_stream_is_refused(stream):
    with pytest.raises(AclnnError, match=r"161002.*`stream` must be None, a CUDA stream"):
        aclnn.synchronize(stream)


def test_a_program_without_cuda_loads_nothing_of_it():
    script = """
import sys, aclnn
print(aclnn.synchronize(), aclnn.synchronize(stream=0), {"cuda.bindings", "torch"} & {*sys.modules})
"""
    assert python(script).split() == ["None", "None", "set()"]


def test_none_waits_for_torchs_current_stream(standin_cuda, monkeypatch):
    torch_cuda, (table, indices, _) = FakeTorchCuda(monkeypatch), Lookup(standin_cuda).tensors
    column = aclnn.compose(lambda table, indices: aclnn.embedding(table, indices)[:, 0])
    out = torch_cuda.tensor(noise(2))
    _, executor = column.get_workspace_size(table, indices, out=out)
    with standin.deferred(), torch_cuda.using(new_stream()):
        column.run(None, executor)
        with pytest.raises(AclnnError, match="GatherV2#2"):
            aclnn.synchronize()
