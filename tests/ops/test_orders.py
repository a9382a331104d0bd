"""Scans and sorts, at the sizes where their kernels and the planner change their ways."""

import math

import numpy as np
import pytest
import torch

import aclnn
from aclnn import TensorSpec
from aclnn.selftest.families import sorting
from aclnn.selftest.references import wide
from tests.support.calling import array, assert_same_bits, noise, run
from tests.support.interpreter import interpreting
from tests.support.machines import RUNNABLE, planning_for


def plan_of(operator, *arguments, **options):
    return operator._plan_alone(arguments, operator._inferred, None, options.get("fuse"))


def kinds(plan):
    return [nest.kind.value for launch in plan.launches for nest in launch.nests]


def keys(shape, dtype, distinct):
    """Wide keys that differ in either half alone, and among floats NaN and both zeros."""
    random = np.random.default_rng(0)
    if dtype == "int64":
        pool = (random.integers(-3, 3, distinct) << 32) + random.integers(-(2**31), 2**31, distinct)
        pool[:2] = -(2**63), 2**63 - 1
    else:
        pool = random.integers(-9, 9, distinct) * (1 + random.integers(0, 2**20, distinct) * 2**-20)
        pool = pool * (1 + random.integers(0, 3, distinct) * 2**-45)
        pool[:6] = math.nan, -math.nan, 0.0, -0.0, math.inf, -math.inf
    return array(random.choice(pool, shape), dtype)


def assert_in_order(results, x, k, descending):
    _, indices = sorting.sort(wide(x), -1, descending)
    assert np.array_equal(results[1], indices[..., :k])
    assert_same_bits(results[0], np.take_along_axis(x, indices, -1)[..., :k])


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
def test_a_row_of_any_length_is_sorted_stably(dtype):
    for length in (2, 31, 32, 33, 97, 1000, 8191, 8192, 8193, *[70_001] * (dtype == "float32")):
        x = keys((2, length), dtype, 7 + length // 3)
        assert_in_order(aclnn.sort(x, descending=True), x, length, True)


def test_runs_are_merged_alike_on_each_back_end(device):
    """The last run has no partner at first, and ends in padding."""
    x = keys((1, 4 * 2048 + 77), "float32", 3000)
    assert_in_order(run(aclnn.sort, device, x), x, x.shape[1], False)
    with interpreting():
        assert_in_order(aclnn.sort(x[:, ::-1]), x[:, ::-1], x.shape[1], False)


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_topk_is_the_start_of_the_stable_order(dtype):
    for length, k in ((40, 1), (1000, 32), (1000, 33), (9000, 4096), (9000, 4097), (150_001, 50)):
        x = keys((2, length), dtype, 7 + length // 9)
        # In the second row, each element displaces one that was kept.
        x[1] = np.sort(x[1])
        assert_in_order(aclnn.topk(x, k), x, k, True)


def test_topk_takes_several_rounds_on_a_gpu(cuda):
    x = keys((1, 2 * 2048 + 5), "float32", 3000)
    assert_in_order(run(aclnn.topk, cuda, x, 1024), x, 1024, True)


@aclnn.compose
def each_kernel(x):
    return aclnn.sort(x)[1], aclnn.topk(x, 3)[1], aclnn.cumsum(x, 1), aclnn.cumsum(x, 0)


@pytest.mark.parametrize("name", [name for name in RUNNABLE if name != "host"])
def test_each_width_of_vector(name):
    x = array(np.random.default_rng(0).integers(0, 99, (5, 8300)))
    with planning_for(RUNNABLE[name]):
        found = each_kernel(x)
    orders = x.argsort(kind="stable"), (-x).argsort(kind="stable")[:, :3]
    assert all(map(np.array_equal, found, (*orders, x.cumsum(1), x.cumsum(0))))


def test_a_vocabulary_is_searched_in_parts_and_never_stored():
    plan = plan_of(aclnn.topk, TensorSpec((1, 150_000), "float32"), 50, -1, True, True)
    assert plan.launches[0].kernel.tasks > 1 and plan.workspace_size < 1 << 13


@pytest.mark.parametrize("reverse", [False, True])
def test_a_long_running_sum_is_scanned_in_parts(reverse, device):
    x = array(np.random.default_rng(0).integers(-99, 99, 140_003), "float32")
    way = slice(None, None, -1 if reverse else 1)
    assert_same_bits(run(aclnn.cumsum, device, x, 0, reverse=reverse), x[way].cumsum()[way])
    plan = plan_of(aclnn.cumsum, TensorSpec(x.shape, "float32"), 0, None, False, reverse)
    assert all(launch.kernel.tasks > 1 for launch in (plan.launches[0], plan.launches[-1]))


@pytest.mark.parametrize("shape", [(2, 1300), (70, 9), (3, 11, 70)])
def test_the_gradient_of_a_running_product_passes_through_zeros(shape, device):
    x = np.exp(noise(shape, "float64", scale=0.1))
    x[:, shape[1] // 2], x[0, -2] = 0, 0
    grad, leaf = noise(shape, "float64", seed=1), torch.tensor(x, requires_grad=True)
    (expected,) = torch.autograd.grad(leaf.cumprod(1), leaf, torch.tensor(grad))
    found = run(aclnn.vjp(aclnn.cumprod), device, grad, x, 1)[0]
    np.testing.assert_allclose(found, expected, 1e-10, 1e-12)


def test_a_scan_takes_in_the_work_before_and_after_it():
    @aclnn.compose
    def tail_mass(x, limit):
        return aclnn.cumsum(aclnn.exp(x), -1, reverse=True) < limit

    x = noise((5, 300))
    out = np.empty(x.shape, bool)
    size, executor = tail_mass.get_workspace_size(x, 90.0, out=out)
    assert (size, kinds(executor.plan)) == (0, ["scan"])
    tail_mass.run(None, executor)
    assert np.array_equal(out, np.exp(wide(x))[:, ::-1].cumsum(1)[:, ::-1] < 90)


def test_a_row_that_is_no_single_axis_is_stored_first(device):
    @aclnn.compose
    def both(x):
        flat = x.T.reshape(-1)
        return aclnn.cumsum(flat, 0), aclnn.argsort(aclnn.cat([flat, x[0]]))

    x = array(np.random.default_rng(0).integers(0, 9, (6, 7)), "int32")
    sums, order = run(both, device, x)
    assert np.array_equal(sums, x.T.cumsum())
    assert np.array_equal(order, np.concatenate([x.T.ravel(), x[0]]).argsort(kind="stable"))


def test_a_scan_and_a_sort_may_overwrite_their_input():
    x = array(np.random.default_rng(0).integers(0, 99, (3, 500)), "float32")
    sums, values = x.copy(), x.copy()
    aclnn.cumsum(sums, 1, out=sums, exclusive=True)
    aclnn.sort(values, out=(values, np.empty(x.shape, np.int64)))
    assert np.array_equal(sums, x.cumsum(1) - x) and np.array_equal(values, np.sort(x))


@pytest.mark.parametrize("right", [False, True])
def test_a_search_agrees_with_pytorch_at_every_length_and_with_nan(right):
    x = array([*np.arange(-1, 20, 0.5), math.nan, math.inf])
    for length in (1, 2, 3, 4, 7, 8, 9, 70_000):
        row = array(np.sort([*np.arange(length - 1) // 2, math.nan]))
        expected = torch.searchsorted(torch.tensor(row), torch.tensor(x), right=right)
        with interpreting():
            assert np.array_equal(aclnn.searchsorted(row, x, right=right), expected), length


def test_data_that_only_a_run_can_check_is_reported():
    row = array([1, 2, 3])
    with pytest.raises(aclnn.AclnnError, match="`sorter` must lie within a row of 3"):
        aclnn.searchsorted(row, row, sorter=array([0, 1, 3], "int64"))
    with pytest.raises(aclnn.AclnnError, match="`input` must be finite"):
        aclnn.histc(array([1, math.inf]), 4)
    with pytest.raises(aclnn.AclnnError, match="`target` must each be `ignore_index` or"):
        aclnn.nll_loss(noise((3, 4)), array([0, 4, 1], "int64"))


LONG_ROWS = {
    "softmax": (lambda x: aclnn.softmax(x), lambda x: x.softmax(-1)),
    "layer_norm": (
        lambda x: aclnn.layer_norm(x, x.shape[1:])[0],
        lambda x: torch.layer_norm(x, x.shape[1:]),
    ),
    "argmax": (lambda x: aclnn.argmax(x, -1), lambda x: x.argmax(-1)),
}


@pytest.mark.parametrize("name", LONG_ROWS)
def test_a_few_very_long_rows_are_shared_among_threads(name, device):
    operator, oracle = aclnn.compose(LONG_ROWS[name][0]), LONG_ROWS[name][1]
    x = noise((1, 150_001))
    x[0, [70_000, 140_000, -1]] = 9
    np.testing.assert_allclose(run(operator, device, x), oracle(torch.tensor(wide(x))), 1e-5, 1e-6)
    plan = plan_of(operator, TensorSpec(x.shape, "float32"))
    assert plan.workspace_size < 1 << 12
    for launch in plan.launches:
        assert launch.bytes_moved < x.nbytes / 2 or launch.kernel.tasks >= 4
