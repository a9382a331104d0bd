"""Convolutions and their gradients: PyTorch's values in float64, few launches, little workspace."""

import numpy as np
import pytest
import torch

import aclnn
from aclnn.kernels.cuda.cublas import CublasCall
from aclnn.planner import product_parts, strips
from aclnn.runtime.cuda import cublas
from aclnn.selftest.references import wide
from tests.support.calling import array, assert_near, noise, place, read, run
from tests.support.cuda import TOLERANCES, spec
from tests.support.machines import forget_plans

GRADIENTS = "grad_input", "grad_weight", "grad_bias"


def checked_with_gradients(device, shapes, dtype="float32", layout="dense", *, pack=False, **given):
    """The forward plan and the backward one."""
    rank = len(shapes[0]) - 2
    how = {"stride": 1, "padding": 1, "dilation": 1, "transposed": False, "output_padding": 0}
    how = {**how, "groups": 1, **given}
    spelt = [
        each if name in ("transposed", "groups") else [each] * rank for name, each in how.items()
    ]
    filters = shapes[1][1] * how["groups"] if how["transposed"] else shapes[1][0]
    inputs = [noise(shape, dtype, seed=seed) for seed, shape in enumerate([*shapes, (filters,)])]
    leaves = [torch.from_numpy(wide(each)).requires_grad_() for each in inputs]
    result = torch.convolution(*leaves, *spelt)
    grad = noise(result.shape, dtype, seed=3)
    exact = result.detach(), *torch.autograd.grad(result, leaves, torch.from_numpy(wide(grad)))

    x, weight, bias, grad = (
        place(each, device, layout if each.ndim == 4 else "dense").tensor
        for each in (*inputs, grad)
    )
    weight = aclnn.pack(weight, "convolution") if pack else weight
    outputs = [place(array(np.full(each.shape, np.nan), dtype), device) for each in exact]
    out, *gradients = (each.tensor for each in outputs)
    forget_plans()
    calls = (
        (aclnn.convolution, (x, weight, bias), {"out": out}),
        (aclnn.convolution_backward, (grad, x, weight, [filters]), dict(zip(GRADIENTS, gradients))),
    )
    plans = []
    for operator, arguments, named in calls:
        _, executor = operator.get_workspace_size(*arguments, **how, **named)
        operator.run(aclnn.empty_workspace(executor), executor)
        plans.append(executor.plan)
    for ours, theirs in zip(outputs, exact):
        tolerance = TOLERANCES[dtype]
        assert_near(read(ours), theirs.numpy(), tolerance, tolerance * float(theirs.abs().mean()))
    return plans


def library_calls(plan):
    return sum(isinstance(launch.kernel, CublasCall) for launch in plan.launches)


FORMS = {
    "1-D": ([(2, 12, 40), (16, 12, 3)], {"dilation": 2, "pack": True}),
    "3-D": ([(2, 10, 4, 5, 4), (12, 10, 2, 3, 2)], {}),
    "transposed": ([(2, 24, 6, 5), (24, 10, 3, 4)], {"transposed": True, "stride": 2}),
    "few filters": ([(2, 8, 9, 10), (6, 4, 3, 3)], {"groups": 2, "pack": True}),
}


@pytest.mark.parametrize("name", FORMS)
def test_each_form_and_its_gradients(name, either_way):
    shapes, how = FORMS[name]
    checked_with_gradients(either_way, shapes, **how)


@pytest.mark.parametrize(
    ("limit", "parts", "dtype", "layout"),
    [(70_000, 2, "float32", "dense"), (12_000, 6, "bfloat16", "channels_last")],
)
def test_parts_are_whole_images_or_else_bands(
    limit, parts, dtype, layout, with_cublas, monkeypatch
):
    monkeypatch.setattr(product_parts, "MAX_PART_BYTES", limit)
    plans = checked_with_gradients(with_cublas, [(3, 10, 8, 9), (12, 10, 3, 3)], dtype, layout)
    forget_plans()
    assert list(map(library_calls, plans)) == [parts, 2 * parts]


@pytest.mark.parametrize(
    ("kernel", "how", "dtype", "limit"),
    [
        ((3, 3), {}, "bfloat16", 1 << 20),
        ((5, 2), {"stride": 2, "padding": 2}, "float32", 15_000),
        ((3, 1), {"padding": 0}, "float32", 1 << 20),
    ],
)
def test_a_large_map_is_stored_in_strips(kernel, how, dtype, limit, with_cublas, monkeypatch):
    monkeypatch.setattr(strips, "MIN_WINDOW_BYTES", 0)
    monkeypatch.setattr(strips, "MIN_COLUMNS", 0)
    monkeypatch.setattr(product_parts, "MAX_PART_BYTES", limit)
    shapes = [(3, 10, 10, 11), (12, 10, *kernel)]
    forward, _ = checked_with_gradients(with_cublas, shapes, dtype, **how)
    forget_plans()
    calls = [each.kernel for each in forward.launches if isinstance(each.kernel, CublasCall)]
    assert calls and all(call.matrices[0].batch_stride < call.m * call.k for call in calls)


def test_a_3_by_3_convolution_moves_five_times_its_tensors(with_cublas):
    x, weight = spec((64, 64, 56, 56), "bfloat16"), spec((64, 64, 3, 3), "bfloat16")
    plan = aclnn.convolution.get_workspace_size(x, weight, None, 1, 1, out=x)[1].plan
    assert len(plan.launches) == 3
    assert sum(each.bytes_moved for each in plan.launches) < 265e6


def test_blocks_share_the_images_of_a_weight_gradient(without_cublas):
    _, backward = checked_with_gradients(without_cublas, [(3, 2, 40, 36), (2, 2, 3, 3)])
    assert backward.workspace_size < 4096


def plan_of(result, images, side=56, stride=1):
    x, weight = spec((images, 64, side, side), "bfloat16"), spec((64, 64, 3, 3), "bfloat16")
    y = spec((images, 64, side // stride, side // stride), "bfloat16")
    if result == "out":
        bias = spec((64,), "bfloat16")
        return aclnn.convolution.get_workspace_size(x, weight, bias, stride, 1, out=y)[1].plan
    mask = [each == result for each in GRADIENTS]
    named = {"stride": stride, "padding": 1, "output_mask": mask}
    named[result] = x if result == "grad_input" else weight
    return aclnn.convolution_backward.get_workspace_size(y, x, weight, None, **named)[1].plan


@pytest.mark.parametrize("result", ["out", "grad_input", "grad_weight"])
def test_a_batch_takes_few_launches_and_a_bounded_workspace(result, either_way):
    has_library = cublas.is_available()
    assert len(plan_of(result, 64).launches) <= (6 if has_library else 2)
    bound = 2 * product_parts.MAX_PART_BYTES if has_library else 32 << 20
    for shape in ((64,), (1000,), (30000, 56, 2), (12, 1024)):
        assert plan_of(result, *shape).workspace_size <= bound, shape


@pytest.mark.parametrize("fuse", [True, False])
def test_later_steps_read_a_result_that_was_made_from_strips(fuse, with_cublas, monkeypatch):
    monkeypatch.setattr(strips, "MIN_WINDOW_BYTES", 0)
    monkeypatch.setattr(strips, "MIN_COLUMNS", 0)

    @aclnn.compose
    def block(x, weight):
        inner = aclnn.relu(aclnn.convolution(x, weight, None, 1, 1))
        return aclnn.softmax((aclnn.convolution(inner, weight, None, 1, 1) + x).reshape(3, -1))

    x, weight = noise((3, 12, 9, 8)), noise((12, 12, 3, 3), scale=0.05, seed=1)
    result = run(block, with_cublas, x, weight, fuse=fuse)
    forget_plans()
    x, weight = torch.from_numpy(wide(x)), torch.from_numpy(wide(weight))
    inner = torch.conv2d(x, weight, padding=1).relu()
    exact = (torch.conv2d(inner, weight, padding=1) + x).flatten(1).softmax(1)
    assert_near(result, exact.numpy(), 2e-5)
