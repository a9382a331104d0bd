"""The CPU's window kernels, whose unguarded loads must never leave their tensors."""

import random

import ml_dtypes
import numpy as np
import pytest
import torch
from attrs import evolve
from torch.nn import functional

import aclnn
from aclnn.kernels.cpu.machine import host
from aclnn.kernels.cpu.schedule import Prefetch
from aclnn.runtime.cpu import jit
from tests.support.fences import against_a_guard_page
from tests.support.junk import EFFORT
from tests.support.machines import MACHINES, RUNNABLE, planning_for

generator = np.random.default_rng(0)


def small_integers(shape, dtype, channels_last, at_end):
    """Their sums are exact in every dtype."""
    order = (0, 2, 3, 1) if channels_last else (0, 1, 2, 3)
    values = generator.integers(-3, 4, [shape[axis] for axis in order]).astype(dtype)
    return against_a_guard_page(values, at_end).transpose(np.argsort(order))


def wide(array):
    return torch.from_numpy(array.astype(np.float64))


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
@pytest.mark.parametrize(
    "name", [name for name in RUNNABLE if RUNNABLE[name].lanes != host().lanes or name == "host"]
)
def test_windows_stay_inside_their_tensors(name, dtype, channels_last):
    cases = [((1, 5, 6, 7), 1, 1), ((2, 19, 4, 70), 2, 1), ((1, 19, 4, 22), 2, 0)]
    with planning_for(RUNNABLE[name]):
        for (shape, stride, padding), at_end in ((c, e) for c in cases for e in (False, True)):
            x = small_integers(shape, dtype, channels_last, at_end)
            weight = small_integers((shape[1], 1, 3, 3), dtype, False, at_end)
            bias = weight[:, 0, 0, 0].copy()
            expected = functional.conv2d(
                *map(wide, (x, weight, bias)), stride, padding, 1, shape[1]
            )
            out = small_integers(expected.shape, dtype, channels_last, at_end)
            aclnn.conv_depthwise2d(x, weight, 3, bias, stride, padding, out=out)
            assert torch.equal(wide(out), expected)

            aclnn.max_pool2d(x, 3, stride, padding, out=out)
            assert torch.equal(wide(out), functional.max_pool2d(wide(x), 3, stride, padding))

            options = [3, 3], [stride] * 2, [padding] * 2, False, True, 1
            expected = torch.ops.aten.avg_pool2d_backward(wide(out), wide(x), *options)
            aclnn.avg_pool2d_backward(out, x, *options, out=x)
            assert torch.equal(wide(x), expected)


@pytest.mark.parametrize("name", RUNNABLE)
def test_interleaved_rows_are_written_in_bands(name):
    with planning_for(RUNNABLE[name]):
        for seed in range(6 * EFFORT):
            chooser = random.Random(seed)
            stride = [chooser.choice([2, 3]), chooser.choice([1, 2, 3, 5])]
            kernel = [each + chooser.choice([0, 0, 1]) for each in stride]
            sides = chooser.choice([7, 67, 130]), chooser.choice([4, 7, 19])
            shape = 2, chooser.choice([1, 15]), *(n * step for n, step in zip(sides, stride))
            layout = np.float32, chooser.random() < 0.3, chooser.random() < 0.5
            x = small_integers(shape, *layout)
            grad = small_integers(functional.avg_pool2d(wide(x), kernel, stride).shape, *layout)
            options = kernel, stride, [0, 0], False, True, 2
            expected = torch.ops.aten.avg_pool2d_backward(wide(grad), wide(x), *options)
            aclnn.avg_pool2d_backward(grad, x, *options, out=x)
            assert torch.equal(wide(x), expected)


def check_random_window(chooser):
    """Yields the strips in its plans."""

    def pair(*choices):
        return tuple(chooser.choice(choices) for _ in range(2))

    kernel, stride, dilation = pair(2, 3, 3, 4, 5), pair(1, 1, 1, 2, 3), pair(1, 1, 1, 2)
    padding = tuple(chooser.randint(0, each // 2) for each in kernel)
    sides = [
        (k - 1) * d + chooser.choice([1, 4, 5, 7, 10, 19, 37]) for k, d in zip(kernel, dilation)
    ]
    shape = chooser.randint(1, 2), chooser.choice([1, 3, 8, 19, 32, 70]), *sides
    dtype = chooser.choice([np.float32, np.float32, ml_dtypes.bfloat16, np.float16, np.float64])
    layout = pair(False, True)
    x = small_integers(shape, dtype, *layout)
    x = x[:, :, :: chooser.choice([1, 1, 1, -1]), :: chooser.choice([1, 1, 1, -1])]
    weight = small_integers((shape[1], 1, *kernel), dtype, False, layout[1])
    window = stride, padding, dilation
    sums = functional.conv2d(wide(x), wide(weight), None, *window, shape[1])
    other, out = (small_integers(sums.shape, dtype, *layout) for _ in range(2))

    def convolve(x, weight, other):
        return aclnn.relu(aclnn.conv_depthwise2d(x, weight, kernel, None, *window)) + other

    def pool(x, weight, other):
        return aclnn.max_pool2d(-x, kernel, *window) * other

    maxima = functional.max_pool2d(-wide(x), kernel, *window)
    for function, expected in ((convolve, sums.relu() + wide(other)), (pool, maxima * wide(other))):
        operator = aclnn.compose(function)
        _, executor = operator.get_workspace_size(x, weight, other, out=out)
        operator.run(aclnn.empty_workspace(executor), executor)
        np.testing.assert_array_equal(wide(out), expected)
        for section in executor.plan.launches[-1].kernel.sections:
            if section.schedule.window:
                yield section.schedule


def test_strips_of_rows_share_only_what_their_windows_have_in_common():
    schedules = []
    for seed in range(16 * EFFORT):
        chooser = random.Random(seed)
        machine = chooser.choice(list(RUNNABLE.values()))
        with planning_for(evolve(machine, cache_bytes=chooser.choice([0, 1 << 30]))):
            schedules += check_random_window(chooser)
    assert {(1, 0), (0, 1)} <= {each.window.shift for each in schedules}
    assert any(isinstance(each, Prefetch) for schedule in schedules for each in schedule.walk())


@aclnn.compose
def activated_pool(x):
    pooled = aclnn.avg_pool2d(x, 3, 1, 1)
    return aclnn.rsqrt(aclnn.gelu(pooled) + aclnn.tanh(pooled) ** 2 + aclnn.exp(pooled))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
@pytest.mark.parametrize("name", MACHINES)
def test_rows_shorter_than_a_register_compile_for_each_instruction_set(name, dtype):
    with planning_for(MACHINES[name]):
        for width in (2, 5, 9):
            x = aclnn.TensorSpec((1, 1, 2, width), dtype)
            (launch,) = activated_pool.get_workspace_size(x, out=x)[1].plan.launches[-1:]
            assert jit.compile_object(launch.source, MACHINES[name]).startswith(b"\x7fELF")


def test_a_short_row_takes_the_same_maths_as_a_long_one():
    for width in (2, 5, 40):
        x = generator.uniform(0, 2, (1, 2, 3, width)).astype(np.float32)
        np.testing.assert_array_equal(activated_pool(x), activated_pool(x, fuse=False))


def test_a_result_added_in_place_is_not_added_twice_where_vectors_overlap():
    x, total = (generator.integers(0, 9, (1, 2, 3, 11)).astype(np.float32) for _ in range(2))
    expected = wide(total) + functional.max_pool2d(wide(x), 3, 1, 1)
    aclnn.compose(lambda x, total: total + aclnn.max_pool2d(x, 3, 1, 1))(x, total, out=total)
    assert torch.equal(wide(total), expected)


def test_filters_are_staged_again_for_each_block_of_channels():
    x = torch.randn(2, 1100, 5, 6).contiguous(memory_format=torch.channels_last)
    weight = torch.randn(1100, 1, 3, 3)
    result = aclnn.conv_depthwise2d(x, weight, 3, padding=1)
    expected = functional.conv2d(x.double(), weight.double(), padding=1, groups=1100)
    torch.testing.assert_close(result, expected.float())
    assert result.stride() == x.stride()


def test_a_large_image_is_padded_as_it_is_read(monkeypatch):
    def workspace(*shape):
        x, weight = aclnn.TensorSpec(shape, "float32"), aclnn.TensorSpec((64, 64, 3, 3), "float32")
        return aclnn.convolution.get_workspace_size(x, weight, padding=1, out=x)[0]

    assert max(workspace(1, 64, 512, 512), workspace(5, 64, 224, 224)) < 16 << 20
    monkeypatch.setattr("aclnn.planner.products.MAX_PADDED_BYTES", 0)
    x, weight, bias = torch.randn(3, 6, 37, 41), torch.randn(8, 3, 3, 3), torch.randn(8)
    expected = functional.conv2d(x.double(), weight.double(), bias.double(), (2, 1), 1, 1, 2)
    for each in (x, x.contiguous(memory_format=torch.channels_last)):
        result = aclnn.convolution(each, weight, bias, (2, 1), 1, groups=2)
        torch.testing.assert_close(result, expected.float())


@pytest.mark.parametrize("multiplier", [1, 2])
def test_a_depthwise_convolution_stores_its_costly_input_and_not_its_columns(multiplier):
    @aclnn.compose
    def layer(x, weight):
        return aclnn.conv_depthwise2d(aclnn.gelu(x), weight, 3, padding=1)

    shapes = (1, 8, 20, 20), (8 * multiplier, 1, 3, 3), (1, 8 * multiplier, 20, 20)
    x, weight, out = (aclnn.TensorSpec(shape, "bfloat16") for shape in shapes)
    plan = layer.get_workspace_size(x, weight, out=out)[1].plan
    assert len(plan.launches) == 2 and max(each.size for each in plan.buffers) <= 8 * 20 * 20 * 4
