"""Plans know their card, and fill it when rows or columns are few."""

import numpy as np
import pytest
import torch

import aclnn
from aclnn import TensorSpec
from aclnn.kernels.cuda.cublas import CublasCall
from aclnn.kernels.cuda.target import DEFAULT_CARD, WITHOUT_BFLOAT16
from aclnn.kernels.target import Card
from aclnn.runtime.cuda import driver
from aclnn.selftest.references import wide
from tests import standin
from tests.support.calling import assert_near, assert_same_bits, noise, place, read, run
from tests.support.cuda import checked, launches, spec
from tests.support.machines import forget_plans


@pytest.fixture
def t4(standin_cuda):
    standin.set_architecture(75)
    standin.set_multiprocessors(40)
    forget_plans()
    yield standin_cuda
    forget_plans()


def softmax_plan(shape, dim, device="cuda"):
    x = TensorSpec(shape, "bfloat16", device=device)
    return aclnn.softmax.get_workspace_size(x, dim, x)[1].plan


def test_each_device_is_planned_for_its_own_card(t4):
    small, large = (softmax_plan((64, 1 << 17), 1, device) for device in (t4, "cuda:1"))
    assert (small.card, large.card) == (Card(75, 40), Card(90, 132))
    assert (len(small.launches), len(large.launches)) == (1, 3)
    assert "card: sm_75 with 40 multiprocessors\n" in str(small)


def test_a_plan_without_its_card_names_the_default():
    plan = softmax_plan((4, 4), 1, "cuda:99")
    assert plan.card == DEFAULT_CARD
    assert "sm_90 with 132 multiprocessors, assumed" in str(plan)
    assert softmax_plan((4, 4), 1, "cpu").card is None


def test_a_plan_for_the_default_is_not_run_on_another_card(t4, monkeypatch):
    def without_a_driver():
        raise driver.failure("no CUDA driver can be loaded")

    x = place(noise((4, 4), "bfloat16"), t4).tensor
    with monkeypatch.context() as patch:
        patch.setattr(driver, "api", without_a_driver)
        assert softmax_plan((4, 4), 1).card == DEFAULT_CARD
    assert aclnn.softmax.get_workspace_size(x, 1, x)[1].plan.card == Card(75, 40)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_a_t4_multiplies_bfloat16_without_cublas(dtype, t4):
    x, y = noise((40, 70), dtype), noise((70, 50), dtype, seed=1)
    plan = checked(lambda x, y: x @ y, torch.matmul, t4, x, y)
    by_library = any(isinstance(each.kernel, CublasCall) for each in plan.launches)
    assert by_library == (dtype == "float16")
    assert (WITHOUT_BFLOAT16 in plan.notes) == (dtype == "bfloat16")


def row_operators(shape):
    x, row = spec(shape, "bfloat16"), spec(shape[1:], "bfloat16")
    statistic, wide_row = spec((shape[0], 1)), spec(shape[1:])
    gradients = {"grad_input": x, "grad_weight": row, "grad_bias": row}
    inputs = x, x, shape[1:], statistic, statistic, row, row
    yield launches(aclnn.layer_norm, x, shape[1:], row, row, 1e-5, x, statistic, statistic)
    yield launches(aclnn.layer_norm_backward, *inputs, **gradients)
    yield launches(aclnn.rms_norm, x, row, 1e-6, x, statistic)
    yield launches(aclnn.rms_norm_backward, x, x, statistic, row, x, wide_row)


def any_axis_operators(shape, dim):
    x, kept = spec(shape, "bfloat16"), (shape[1 - dim],)
    yield launches(aclnn.softmax, x, dim, x)
    yield launches(aclnn.log_softmax, x, dim, x)
    yield launches(aclnn.softmax_backward, x, x, dim, x)
    yield launches(aclnn.log_softmax_backward, x, x, dim, x)
    yield launches(aclnn.reduce_sum, x, (dim,), out=spec(kept, "bfloat16"))
    yield launches(aclnn.argmax, x, dim, out=spec(kept, "int64"))


@pytest.mark.parametrize(
    ("shape", "dim"),
    [
        *(((16384, 4096), 0), ((100_000, 8), 0), ((1 << 18, 3), 0)),
        *(((1, 1 << 20), 1), ((8, 128_256), 1), ((64, 1 << 17), 1), ((300, 8192), 1)),
    ],
)
def test_each_launch_that_reads_the_tensor_fills_the_card(shape, dim):
    for found in (*any_axis_operators(shape, dim), *(row_operators(shape) if dim else ())):
        large = [each for each in found if each.bytes_moved >= 2 * shape[0] * shape[1]]
        assert min(each.kernel.blocks for each in large) >= 132


def test_a_divided_softmax_reads_its_input_twice():
    for shape, dim in (((16384, 4096), 0), ((1, 131072), 1)):
        found = softmax_plan(shape, dim).launches
        assert len(found) == 3 and found[0].kernel.blocks >= 132
        assert sum(each.bytes_moved for each in found) < 3.1 * 2 * shape[0] * shape[1]


@pytest.mark.parametrize(
    ("shape", "dim", "where"),
    [((5, 66_003), 1, "cuda"), ((14_003, 5), 0, "cuda"), ((2, 1 << 20), 1, "cpu")],
)
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_parts_of_a_row_may_be_masked_or_far_apart(name, shape, dim, where, request):
    device = where if where == "cpu" else request.getfixturevalue("cuda")
    x = noise(shape)
    rows = x if dim else x.T
    rows[0, :3000], rows[1, -1000:] = -np.inf, rows[1, -1000:] + 200
    if len(rows) > 2:
        rows[2], rows[3, 7], rows[4, -1] = -np.inf, np.inf, np.nan
    result = run(aclnn.operators[name], device, x, dim)
    exact = getattr(torch, name)(torch.from_numpy(wide(x)), dim).numpy()
    assert_near(result, exact, 3e-6, 1e-30)
    assert_same_bits(run(aclnn.operators[name], device, x, dim), result)


def test_a_divided_row_may_be_its_own_output(cuda):
    x = noise((1, 70_000))
    tensor = place(x, cuda)
    aclnn.softmax(tensor.tensor, -1, out=tensor.tensor)
    assert_near(read(tensor), torch.softmax(torch.from_numpy(wide(x)), 1).numpy(), 3e-6)
