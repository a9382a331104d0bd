"""Matrix products with cuBLAS and without it, against PyTorch in float64."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional

import aclnn
from aclnn.kernels.cuda import cublas as planning
from aclnn.kernels.cuda import heuristics
from aclnn.kernels.cuda.cublas import CublasCall
from aclnn.kernels.cuda.schedule import Style
from aclnn.kernels.cuda.target import WITHOUT_CUBLAS
from aclnn.runtime.cuda import cublas, driver
from aclnn.runtime.cuda.memory import DeviceBuffer
from aclnn.selftest.references import wide
from tests import standin
from tests.standin.cublas_calls import GEMM
from tests.support.calling import array, assert_near, noise, place, read
from tests.support.cuda import (
    TOLERANCES,
    captured,
    checked,
    new_stream,
    python,
    schedules_of,
    spec,
)
from tests.support.machines import forget_plans


def calls_of(plan):
    return [each.kernel for each in plan.launches if isinstance(each.kernel, CublasCall)]


def checked_product(ours, theirs, device, shapes, dtype="float32", layout="dense"):
    """It must go to cuBLAS if there is one, and otherwise be tiled, with a note."""
    inputs = [noise(shape, dtype, seed=seed) for seed, shape in enumerate(shapes)]
    plan = checked(ours, theirs, device, *inputs, layout=layout)
    tiled = Style.PRODUCT in {each.style for each in schedules_of(plan)}
    generated = not cublas.is_available()
    assert (not calls_of(plan), tiled, WITHOUT_CUBLAS in plan.notes) == (generated,) * 3
    return plan


def product(x, y):
    return x @ y


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_a_linear_layer_in_every_dtype(dtype, either_way):
    plan = checked_product(
        lambda x, weight, bias: aclnn.relu(aclnn.addmm(bias, x, aclnn.permute(weight, (1, 0)))),
        lambda x, weight, bias: functional.linear(x, weight, bias).relu(),
        either_way,
        [(70, 45), (130, 45), (130,)],
        dtype,
    )
    assert len(plan.launches) == 1 + len(calls_of(plan))
    for call in calls_of(plan):
        operands, results = call.matrices[0].dtype, call.matrices[2].dtype
        assert (str(operands), results) == (dtype, operands.compute)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_the_library_rounds_a_bare_16_bit_product_itself(dtype, with_cublas):
    plan = checked_product(product, product, with_cublas, [(3, 30, 300), (300, 40)], dtype)
    ((call,), (scratch,)) = calls_of(plan), plan.buffers
    assert (len(plan.launches), scratch.size) == (1, planning.SCRATCH_BYTES)
    assert [str(each.dtype) for each in call.matrices] == [dtype] * 3


@pytest.mark.parametrize("order", range(8))
def test_each_matrix_may_be_transposed(order, either_way):
    def turned(matrix, bit):
        return matrix.transpose(1, 0) if order & bit else matrix

    def ours(x, y):
        x, y = (aclnn.permute(m, (1, 0)) if order & bit else m for m, bit in ((x, 1), (y, 2)))
        return aclnn.permute(x @ y, (1, 0)) if order & 4 else x @ y

    shapes = [(33, 65) if order & 1 else (65, 33), (40, 33) if order & 2 else (33, 40)]
    checked_product(ours, lambda x, y: turned(turned(x, 1) @ turned(y, 2), 4), either_way, shapes)


@pytest.mark.parametrize("layout", ["transposed", "sliced", "stepped", "negative", "misaligned"])
def test_a_batch_in_any_layout(layout, either_way):
    checked_product(product, product, either_way, [(3, 30, 20), (3, 20, 40)], layout=layout)


def test_matrices_in_memory_need_one_call_and_only_the_scratch(with_cublas):
    for layout in ("dense", "sliced", "misaligned"):
        plan = checked_product(product, product, with_cublas, [(30, 20), (20, 40)], layout=layout)
        assert len(plan.launches) == 1
        assert [buffer.size for buffer in plan.buffers] == [planning.SCRATCH_BYTES]


@pytest.mark.parametrize(
    ("left", "right", "batch", "calls"),
    [((2, 3), (2, 3), 6, 1), ((1, 1), (2, 3), 6, 1), ((2, 1), (1, 3), 3, 2)],
)
def test_batch_axes_join_where_one_stride_serves(left, right, batch, calls, either_way):
    plan = checked_product(product, product, either_way, [(*left, 30, 20), (*right, 20, 40)])
    assert all((each.batch, each.calls) == (batch, calls) for each in calls_of(plan))


def test_a_batch_too_long_for_one_call(with_cublas, monkeypatch):
    monkeypatch.setattr(planning, "MAX_EXTENT", 2)
    plan = checked_product(product, product, with_cublas, [(5, 30, 20), (5, 20, 40)])
    assert [each.calls for each in calls_of(plan)] == [3]


@pytest.mark.parametrize("layout", ["dense", "channels_last"])
@pytest.mark.parametrize(("dtype", "groups"), [("float32", 1), ("bfloat16", 2)])
def test_a_convolution(dtype, groups, layout, either_way):
    checked_product(
        lambda *tensors: aclnn.convolution(*tensors, (1, 2), 1, groups=groups),
        lambda *tensors: functional.conv2d(*tensors, (1, 2), 1, groups=groups),
        either_way,
        [(2, 6, 9, 14), (40, 6 // groups, 3, 3), (40,)],
        dtype,
        layout,
    )


def test_what_pads_a_tile_spreads_no_nan(without_cublas):
    x, y = np.abs(noise((65, 17))), np.abs(noise((17, 65), seed=1))
    x[64, 16] = y[0, 0] = np.inf
    checked(product, product, without_cublas, x, y)


def test_blocks_take_further_tiles_when_the_grid_is_full(without_cublas, monkeypatch):
    monkeypatch.setattr(heuristics, "MAX_BLOCKS", 2)
    plan = checked_product(product, product, without_cublas, [(130, 20), (20, 70)])
    assert [each.wide for each in schedules_of(plan)] == [True]


def test_products_of_two_dtypes_share_a_launch(without_cublas):
    def both(x, y):
        return aclnn.cat([aclnn.cast(x @ x, "float64"), y @ y])

    inputs = noise((40, 40), "float64"), noise((40, 40), seed=1)
    plan = checked(
        lambda y, x: both(x, y),
        lambda y, x: torch.cat([x @ x, y @ y]),
        without_cublas,
        *inputs,
        tolerance=TOLERANCES["float32"],
    )
    assert [each.style for each in schedules_of(plan)] == [Style.PRODUCT] * 2


def test_float32_is_not_rounded_to_tf32(either_way):
    x = array(np.full((128, 128), 1 + 2**-20))
    checked(product, product, either_way, x, array(np.eye(128)), tolerance=2**-30)


X, Y = noise((40, 30)), noise((30, 50), seed=1)


def planned(device, scale=1):
    x, y, out = (place(each, device) for each in (scale * X, Y, np.zeros((40, 50), np.float32)))
    operator = aclnn.compose(lambda x, y: -(x @ y))
    _, executor = operator.get_workspace_size(x.tensor, y.tensor, out=out.tensor)
    workspace = aclnn.empty_workspace(executor)
    return (lambda stream=None: operator.run(workspace, executor, stream)), out


def assert_product(out, scale=1):
    assert_near(read(out), -scale * wide(X) @ wide(Y), 1e-5, scale * 1e-4)


def test_run_only_enqueues_on_the_given_stream(standin_cuda):
    run, out = planned(standin_cuda)
    before, stream = (dict(vars(standin.counters)), aclnn.cache_info()), new_stream()
    with standin.deferred():
        run(stream)
        assert (vars(standin.counters), aclnn.cache_info()) == before
    launched = [(each.name, each.stream) for each in standin.launches]
    assert launched == [(GEMM, stream), ("aclnn_map", stream)]
    assert_product(out)


def test_a_graph_captures_a_product(with_cublas):
    run, out = planned(with_cublas)
    with captured(stream := new_stream()) as graph:
        run(stream)
    assert not read(out).any()
    graph.replay()
    assert_product(out)


def test_the_first_product_may_be_planned_during_a_capture(standin_cuda):
    cublas._handles.clear()
    x, y, out = (place(each, standin_cuda) for each in (X, Y, np.zeros((40, 50), np.float32)))
    operator = aclnn.compose(lambda x, y: -(x @ y))
    workspace = DeviceBuffer(2 * planning.SCRATCH_BYTES, standin_cuda)
    with captured(stream := new_stream()) as graph:
        _, executor = operator.get_workspace_size(x.tensor, y.tensor, out=out.tensor)
        operator.run(workspace, executor, stream)
    graph.replay()
    assert_product(out)


def test_threads_keep_their_own_streams_and_workspaces_on_each_device(standin_cuda):
    devices = ["cuda:0", "cuda:1"] * 2
    jobs = [(*planned(each, 2**index), new_stream(each)) for index, each in enumerate(devices)]

    def work(job):
        for _ in range(10):
            job[0](job[2])
        assert int(driver.call("cuCtxGetCurrent")) == 0

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(len(jobs)) as pool:
            list(pool.map(work, jobs))
    finally:
        sys.setswitchinterval(interval)
    for index, (_, out, stream) in enumerate(jobs):
        names = [each.name for each in standin.launches if each.stream == stream]
        assert names == [GEMM, "aclnn_map"] * 10
        assert_product(out, 2**index)


def test_threads_that_make_their_first_products_at_once_share_one_handle(standin_cuda, monkeypatch):
    """A plan takes one lock for all its products, which would leave a second handle unguarded."""
    device, call, both = driver.device_named(standin_cuda), cublas._call, threading.Barrier(2)
    forget_plans()
    cublas._handles.clear()

    def at_once(function, *arguments):
        if function == "cublasCreate_v2":
            both.wait(60)
        call(function, *arguments)

    monkeypatch.setattr(cublas, "_call", at_once)
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(cublas._handle_for, [device] * 2)
    assert first is second is cublas._handle_for(device)
    run, out = planned(standin_cuda)
    run()
    assert_product(out)


@pytest.mark.parametrize("function", ["cublasCreate_v2", "cublasSetMathMode", GEMM])
def test_an_error_is_reported_and_the_next_call_works(function, standin_cuda):
    forget_plans()  # whose programs hold a handle
    cublas._handles.clear()
    standin.inject(function, 3)
    with pytest.raises(aclnn.AclnnError, match=f"361001.*{function}.*ALLOC_FAILED"):
        planned(standin_cuda)[0]()
    run, out = planned(standin_cuda)
    run()
    assert_product(out)


def test_a_small_product_has_no_note_and_no_workspace(without_cublas):
    x = spec((8, 8))
    size, executor = aclnn.compose(product).get_workspace_size(x, x, out=x)
    assert (size, executor.plan.notes) == (0, ())


PLAN_A_PRODUCT = """
import sys
{preparation}
import aclnn
from aclnn.runtime.cuda import cublas

x = aclnn.TensorSpec((64, 64), "float32", device="cuda")
plan = aclnn.matmul.get_workspace_size(x, x, x)[1].plan
print(plan.notes, plan.launches[0].source, cublas.describe())
"""


def test_planning_finds_cublas_on_the_library_path(standin_cuda):
    folder = str(Path(standin.cublas_path()).parent)
    printed = python(PLAN_A_PRODUCT.format(preparation=""), LD_LIBRARY_PATH=folder)
    assert printed.startswith(f"() // {GEMM}: m=64 n=64 k=64")


def test_planning_without_cublas_says_what_to_install():
    printed = python(PLAN_A_PRODUCT.format(preparation="sys.modules['cuda'] = None"))
    assert WITHOUT_CUBLAS in printed and "aclnn_product" in printed
    assert "pip install 'nvidia-cublas" in printed
