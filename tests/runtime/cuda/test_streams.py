"""Streams, contexts, graph capture, and how long things stay alive."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import aclnn
from aclnn.runtime.cuda import driver, memory, modules, streams, workspaces
from tests import standin
from tests.support.calling import assert_same_bits, noise, place, read
from tests.support.cuda import captured, interface_of, new_stream
from tests.support.machines import forget_plans
from tests.support.unfused import X, expected, with_workspace


def planned(device):
    x, out = place(X, device), place(np.zeros_like(X), device)
    size, executor = with_workspace.get_workspace_size(x.tensor, out=out.tensor, fuse=False)
    assert size
    return executor, aclnn.empty_workspace(executor), x, out


class Protocol:
    def __init__(self, handle, version=0):
        self.answer = version, handle

    def __cuda_stream__(self):
        return self.answer


def like_torch(handle, device="cuda"):
    """A `torch.Stream`, which is no `torch.cuda.Stream`."""
    return SimpleNamespace(device=SimpleNamespace(type=device), native_handle=handle)


def like_old_cupy(handle):
    fields = {"__module__": "cupy.cuda.stream", "ptr": handle, "wait_event": None}
    return type("Stream", (), fields)()


STREAM_KINDS = {
    "torch.Stream": like_torch,
    "CuPy 13": like_old_cupy,
    "int": int,
    "numpy": np.uint64,
    "protocol": Protocol,
    "attribute": lambda handle: SimpleNamespace(cuda_stream=handle),
    "cuda-python": lambda handle: driver.api().CUstream(handle),
}


@pytest.mark.parametrize("kind", STREAM_KINDS)
def test_every_kind_of_stream_gets_the_launches(kind, standin_cuda):
    executor, workspace, _, out = planned(standin_cuda)
    for handle in (new_stream(), 0, streams.LEGACY, streams.PER_THREAD):
        standin.launches.clear()
        with_workspace.run(workspace, executor, STREAM_KINDS[kind](handle))
        assert [launch.stream for launch in standin.launches] == [handle] * 3
    assert_same_bits(read(out), expected(X))


@pytest.mark.parametrize(
    "stream",
    [
        *(-1, 7, 1 << 64, True, 0.0, "0", object(), Protocol(0, version=1), Protocol("0")),
        *(Protocol, like_torch(1 << 20, "xpu"), SimpleNamespace(ptr=1 << 20)),
    ],
    ids=lambda stream: type(stream).__name__,
)
def test_a_bad_stream_is_refused_before_anything_runs(stream, cuda):
    executor, workspace, x, out = planned(cuda)
    with pytest.raises(aclnn.AclnnError, match=r"161002.*`stream`"):
        with_workspace.run(workspace, executor, stream)
    with pytest.raises(aclnn.AclnnError, match=r"161002.*`stream`"):
        with_workspace(x.tensor, out=out.tensor, stream=stream)
    assert not read(out).any()


def test_run_only_launches(standin_cuda):
    executor, workspace, _, _ = planned(standin_cuda)
    before = dict(vars(standin.counters)), aclnn.cache_info()
    with_workspace.run(workspace, executor)
    assert (vars(standin.counters), aclnn.cache_info()) == before
    assert [launch.stream for launch in standin.launches] == [0] * 3


def test_the_workspace_may_change_and_lie_at_any_address(cuda):
    executor, _, _, out = planned(cuda)
    for shift in (1, 16, 255):
        buffer = memory.DeviceBuffer(shift + executor.workspace_size, cuda)
        view = buffer.view((executor.workspace_size,), None, buffer.layout.dtype, shift)
        buffer.upload(np.zeros(buffer.nbytes, np.uint8))
        with_workspace.run(view, executor)
        assert buffer.download().any()
        assert_same_bits(read(out), expected(X))


def test_a_graph_captures_run_and_replays_it_on_new_data(cuda):
    executor, workspace, x, out = planned(cuda)
    with captured(stream := new_stream()) as graph:
        with_workspace.run(workspace, executor, stream)
    assert not read(out).any()
    for data in (X, -X):
        graph.replay()
        assert_same_bits(read(out), expected(data))
        aclnn.neg(x.tensor, out=x.tensor)
        read(x)


def test_the_one_call_form_is_captured_only_without_a_workspace(cuda):
    x, out = place(X, cuda), place(np.zeros_like(X), cuda)
    unused = memory.DeviceBuffer(8, cuda)
    with captured(stream := new_stream()) as graph:
        del unused  # freeing it now would spoil the capture
        with pytest.raises(aclnn.AclnnError, match="use the two phases"):
            with_workspace(x.tensor, out=out.tensor, stream=stream, fuse=False)
        with_workspace(x.tensor, out=out.tensor, stream=stream)
    graph.replay()
    assert_same_bits(read(out), expected(X))


def current_context():
    return int(driver.call("cuCtxGetCurrent"))


def test_any_thread_runs_on_any_device_and_keeps_its_context(standin_cuda):
    executor, workspace, _, out = planned("cuda:1")

    def work():
        with_workspace.run(workspace, executor)
        assert current_context() == 0
        for name in ("cuda:0", "cuda:1"):
            with (device := driver.device_named(name)):
                with_workspace.run(workspace, executor)
                planned("cuda:1")
                assert current_context() == int(device.context)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(work).result()
    assert {launch.device for launch in standin.launches} == {1}
    assert_same_bits(read(out), expected(X))


def test_threads_run_rebound_executors_at_once(cuda):
    executor, _, _, _ = planned(cuda)

    def work(seed):
        data = noise(100, seed=seed)
        x, out = place(data, cuda), place(np.zeros_like(X), cuda)
        own = executor.rebind(x=x.tensor, out=out.tensor)
        workspace, stream = aclnn.empty_workspace(own), new_stream()
        for _ in range(10):
            with_workspace.run(workspace, own, stream)
        assert_same_bits(read(out), expected(data))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(8)))


def test_tensors_on_two_devices_are_refused(standin_cuda):
    with pytest.raises(aclnn.AclnnError, match=r"161002.*cuda:1"):
        aclnn.neg(place(X, "cuda:0").tensor, out=place(X, "cuda:1").tensor)


def test_a_stream_of_another_device_is_a_runtime_error(standin_cuda):
    executor, workspace, _, _ = planned(standin_cuda)
    with pytest.raises(aclnn.AclnnError, match=r"361001.*cuLaunchKernel"):
        with_workspace.run(workspace, executor, new_stream("cuda:1"))
    assert standin.take_faults()
    assert current_context() == 0


@pytest.mark.parametrize("names_its_stream", [True, False])
def test_an_interfaces_stream_is_ordered_both_ways(names_its_stream, standin_cuda):
    """Without the stream's name the result is wrong, which shows that the test can fail."""
    x, out = place(X, standin_cuda), place(np.zeros_like(X), standin_cuda)
    theirs, ours = new_stream(), new_stream()
    foreign = interface_of(x.tensor, stream=None)
    _, negate = aclnn.neg.get_workspace_size(x.tensor, x.tensor)
    _, double = aclnn.mul.get_workspace_size(foreign, 2, out.tensor)
    foreign.__cuda_array_interface__["stream"] = theirs if names_its_stream else None
    with standin.deferred():
        aclnn.neg.run(None, negate, theirs)
        aclnn.mul.run(None, double, ours)
        aclnn.neg.run(None, negate, theirs)
        with driver.device_named(standin_cuda):
            driver.call("cuStreamSynchronize", theirs)
    assert np.array_equal(read(out), -2 * X) == names_its_stream


def test_the_one_call_form_keeps_everything_until_the_stream_is_done(standin_cuda):
    x, out, stream = place(X, standin_cuda), place(np.zeros_like(X), standin_cuda), new_stream()
    alive, foreign = weakref.ref(x.tensor), interface_of(x.tensor)
    with standin.deferred():
        before = standin.counters.synchronisations
        with_workspace(foreign, out=out.tensor, stream=stream, fuse=False)
        assert standin.counters.synchronisations == before
        del x, foreign
        gc.collect()
        assert alive() is not None
    assert_same_bits(read(out), expected(X))
    aclnn.neg(interface_of(out.tensor), out=out.tensor)
    gc.collect()
    assert alive() is None


def test_planning_running_and_dropping_leaks_no_device_memory(standin_cuda):
    def live():
        gc.collect()
        memory.DeviceBuffer(1, standin_cuda)  # frees what was dropped
        return standin.counters.allocations - standin.counters.frees

    before = live()
    for _ in range(50):
        executor, workspace, x, out = planned(standin_cuda)
        with_workspace.run(workspace, executor)
        with_workspace(x.tensor, out=out.tensor, fuse=False)
    del executor, workspace, x, out
    assert live() <= before


def test_a_graph_keeps_its_kernels_and_loading_others_spoils_no_capture(cuda):
    x, out = place(X, cuda), place(np.zeros_like(X), cuda)
    with captured(stream := new_stream()) as graph:
        for formula, source in ((lambda x: -x, x), (lambda x: x * x, out), (lambda x: x + x, out)):
            modules._MODULES.clear()
            forget_plans()
            gc.collect()
            aclnn.compose(formula)(source.tensor, out=out.tensor, stream=stream)
    graph.replay()
    assert_same_bits(read(out), 2 * (X * X))


def test_workspaces_come_from_a_pool_that_keeps_its_memory(standin_cuda):
    x, out = place(X, standin_cuda), place(np.zeros_like(X), standin_cuda)
    with captured(new_stream()):  # which allocating on another stream must not spoil
        with_workspace(x.tensor, out=out.tensor, fuse=False)
    assert_same_bits(read(out), expected(X))
    handle = workspaces.pool_of(driver.device_named(standin_cuda))
    assert standin.state.find(int(handle), standin.memory_calls.Pool).release_threshold == 1 << 30


def test_without_pools_a_workspace_lasts_until_the_stream_is_done(standin_cuda, monkeypatch):
    standin.state.devices[0].has_pools = False
    monkeypatch.setattr(workspaces, "pool_of", workspaces.pool_of.__wrapped__)
    x, out, stream = place(X, standin_cuda), place(np.zeros_like(X), standin_cuda), new_stream()
    with standin.deferred():
        for source in (x, out):
            with_workspace(source.tensor, out=out.tensor, stream=stream, fuse=False)
    assert_same_bits(read(out), expected(expected(X)))
