"""A plan of many launches runs as one graph, whatever changes between its runs."""

import gc
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import aclnn
from aclnn import AclnnError
from aclnn.runtime.cuda import graphs, streams
from tests import standin
from tests.support.calling import assert_near, assert_same_bits, noise, place, read
from tests.support.cuda import captured, new_stream
from tests.support.machines import forget_plans

X, Y = noise(32), noise(32, seed=1)
LAUNCHES = 20


def formula(x, y, scale):
    """Only its first step reads `y`, and only its last takes `scale`. No two steps commute."""
    total = x + y
    for _ in range(LAUNCHES // 2 - 1):
        total = x - total
        total = total + total
    return total * scale


chain = aclnn.compose(formula)


@pytest.fixture(autouse=True)
def no_graph_yet():
    forget_plans()


def bound(gpu, x=X, y=Y, scale=3.0):
    out = gpu.tensor(0 * X)
    _, executor = chain.get_workspace_size(gpu.tensor(x), gpu.tensor(y), scale, out=out, fuse=False)
    workspace = aclnn.empty_workspace(executor)

    def run(stream=None, workspace=workspace):
        chain.run(workspace, executor, stream)

    def check():
        assert_same_bits(gpu.read(out), formula(x, y, np.float32(scale)))
        standin.view(out.data_ptr(), X.nbytes)[:] = bytes(X.nbytes)

    return SimpleNamespace(run=run, check=check, executor=executor, out=out, workspace=workspace)


def updates():
    return [each.updates for each in standin.graph_launches]


@pytest.mark.parametrize("stream", [0, streams.LEGACY, streams.PER_THREAD, new_stream])
def test_every_run_is_one_graph_launch_and_makes_nothing(stream, gpu):
    plan, stream = bound(gpu), stream() if callable(stream) else stream
    before = dict(vars(standin.counters)), aclnn.cache_info()
    for _ in range(4):
        plan.run(stream)
        plan.check()
    assert [each[:2] for each in standin.graph_launches] == [(stream, LAUNCHES)] * 4
    assert len(standin.launches) == 4 * LAUNCHES
    assert updates()[1:] == [0] * 3
    assert (vars(standin.counters), aclnn.cache_info()) == before


def test_only_the_nodes_whose_tensors_or_numbers_changed_are_updated(gpu):
    plan = bound(gpu)
    plan.run()
    chain.run(plan.workspace, plan.executor.rebind(y=gpu.tensor(-Y)))
    assert_same_bits(gpu.read(plan.out), formula(X, -Y, np.float32(3)))
    x, y, _ = (each.owner for each in plan.executor._tensors)
    _, renumbered = chain.get_workspace_size(x, y, 5.0, out=plan.out, fuse=False)
    chain.run(plan.workspace, renumbered)
    assert_same_bits(gpu.read(plan.out), formula(X, Y, np.float32(5)))
    plan.run()
    plan.check()
    plan.run(workspace=aclnn.empty_workspace(plan.executor))
    plan.check()
    assert updates()[1:] == [1, 2, 1, LAUNCHES]


def test_an_update_leaves_the_launches_in_flight_alone(gpu):
    plans = [bound(gpu), bound(gpu, Y, X, -2.0), bound(gpu, -X, Y, 0.5)]
    with standin.deferred():
        for plan in plans:
            plan.run()
    assert len(standin.graph_launches) == 3
    for plan in plans:
        plan.check()


def test_the_one_call_form_has_a_graph_from_its_second_call(gpu):
    for scale in (2.0, 3.0, 4.0, 5.0, 6.0, 6.0):
        result = chain(gpu.tensor(X), gpu.tensor(Y), scale, fuse=False)
        assert_same_bits(gpu.read(result), formula(X, Y, np.float32(scale)))
    assert len(standin.graph_launches) == 5


def test_the_one_call_form_without_torch(cuda):
    x, y, out = (place(each, cuda) for each in (X, Y, 0 * X))
    for scale in (2.0, 3.0, 3.0, 3.0, 3.0):
        chain(x.tensor, y.tensor, scale, out=out.tensor, fuse=False)
        assert_same_bits(read(out), formula(X, Y, np.float32(scale)))


def test_a_graph_never_makes_one_stream_wait_for_another(gpu):
    first, second, one, other = bound(gpu), bound(gpu, Y, X), new_stream(), new_stream()
    with standin.deferred():
        first.run(one)
        second.run(other)
        aclnn.synchronize(other)
        second.check()
        assert not gpu.read(first.out).any()
    first.check()
    second.run(other)  # now that it is idle, the graph moves
    second.check()
    assert [each.stream for each in standin.graph_launches] == [one, other]


@pytest.mark.parametrize("stream", [None, streams.PER_THREAD, new_stream])
def test_threads_share_a_graph(stream, gpu):
    plans = [bound(gpu, noise(32, seed=seed), scale=2.0 + seed) for seed in range(4)]

    def work(plan):
        handle = stream() if callable(stream) else stream
        for _ in range(5):
            plan.run(handle)
            plan.check()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, plans))
    assert standin.graph_launches


def test_a_capture_records_the_launches_themselves(gpu):
    plan, other, stream = bound(gpu), bound(gpu, Y, X), new_stream()
    plan.run(stream)
    plan.check()
    with captured(stream) as graph:
        plan.run(stream)
    other.run(stream)  # which changes our graph, and must not change the user's
    graph.replay()
    plan.check()
    assert sum(launch.captured for launch in standin.launches) == LAUNCHES


def test_a_capture_on_another_stream_is_not_spoilt(gpu):
    with captured(new_stream()):
        plan = bound(gpu)
        for stream in (new_stream(), new_stream()):
            plan.run(stream)
            plan.check()
    assert len(standin.graph_launches) == 2


def test_a_failed_update_is_finished_by_the_next_run(gpu):
    first, second = bound(gpu), bound(gpu, Y, X, 7.0)
    first.run()
    first.check()
    for plan in (first, second):
        standin.inject("cuGraphExecKernelNodeSetParams", 2, after=5)
        with pytest.raises(AclnnError, match=r"361001.*cuGraphExecKernelNodeSetParams"):
            second.run()
        plan.run()
        plan.check()


def test_a_stream_of_another_device_is_a_runtime_error(gpu):
    with pytest.raises(AclnnError, match=r"361001.*cuLaunchKernel"):
        bound(gpu).run(new_stream("cuda:1"))
    assert standin.take_faults()


def test_a_bad_index_in_a_graph_is_reported(gpu):
    lookup = aclnn.compose(lambda table, ids: formula(*[aclnn.embedding(table, ids)] * 2, 2.0))
    out, ids = gpu.tensor(noise((1, 8))), gpu.tensor(np.array([4]))
    _, executor = lookup.get_workspace_size(gpu.tensor(noise((4, 8))), ids, out=out, fuse=False)
    lookup.run(aclnn.empty_workspace(executor), executor)
    assert standin.graph_launches
    with pytest.raises(AclnnError, match=r"161002.*GatherV2"):
        aclnn.synchronize()


def test_graphs_go_with_their_plans(gpu):
    bound(gpu).run()
    live = standin.counters.graphs
    for _ in range(2):
        forget_plans()
        gc.collect()
        bound(gpu).run()
    assert standin.counters.graphs <= live


def test_a_plan_that_calls_cublas_is_launched_call_by_call(gpu):
    x, weight = noise((16, 32)), noise((32, 32), seed=1)
    layer = aclnn.compose(lambda x, weight: formula(x, x @ weight, 2.0))
    for _ in range(4):
        result = layer(gpu.tensor(x), gpu.tensor(weight), fuse=False)
    assert len(standin.launches) > 4 * graphs.MIN_LAUNCHES and not standin.graph_launches
    wide = x.astype(np.float64)
    assert_near(gpu.read(result), formula(wide, wide @ weight, 2.0), 1e-4, 1e-2)


def test_the_environment_can_turn_graphs_off(gpu, monkeypatch):
    monkeypatch.setenv("ACLNN_CUDA_GRAPHS", "no")
    with pytest.raises(AclnnError, match=r"`ACLNN_CUDA_GRAPHS` must be 0 or 1"):
        bound(gpu)
    monkeypatch.setenv("ACLNN_CUDA_GRAPHS", "0")
    plan = bound(gpu)
    plan.run()
    plan.check()
    assert not standin.graph_launches
