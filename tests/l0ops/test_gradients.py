"""Every gradient rule, against PyTorch and against finite differences."""

import numpy as np
import pytest

import aclnn
from tests.support.calling import run

torch = pytest.importorskip("torch")

from torch.utils._pytree import tree_leaves, tree_map, tree_map_only  # noqa: E402

from tests.support.gradient_cases import CASES, Random  # noqa: E402

STEP = 1e-6
# A tensor of this shape holds rows' statistics, which are float32 beside 16-bit tensors.
STATISTICS = (3, 1)


def is_float(value):
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def floats(tree):
    return list(filter(is_float, tree_leaves(tree)))


def arguments_of(case, dtype=torch.float64):
    generator = torch.Generator().manual_seed(0)

    def make(value):
        if not isinstance(value, Random):
            return value
        noise = torch.randn(value.shape, generator=generator, dtype=torch.float64)
        wide = dtype.itemsize == 2 and value.shape == STATISTICS
        noise = noise.abs() + 0.5 if value.positive else noise * 2
        return noise.to(torch.float32 if wide else dtype)

    return tree_map(make, case.arguments, is_leaf=lambda value: isinstance(value, Random))


def noise_like(tree, seed):
    generator = torch.Generator().manual_seed(seed)

    def make(x):
        return torch.randn(x.shape, generator=generator).to(x.dtype) if is_float(x) else None

    return tree_map(make, tree)


def in_float64(tree):
    return tree_map(lambda x: x.detach().double().requires_grad_() if is_float(x) else x, tree)


def pulled_back(results, cotangents, inputs):
    """PyTorch's gradients, with zeros where it has none."""
    total = sum((x * g).sum() for x, g in zip(floats(results), floats(cotangents), strict=True))
    total = total + sum(x.sum() * 0 for x in floats(inputs))
    return torch.autograd.grad(total, floats(inputs), create_graph=True)


def expected_gradients(case, cotangent, arguments):
    wide = in_float64(arguments)
    return pulled_back(case.reference(*wide), in_float64(cotangent), wide)


def assert_close(actual, expected, relative, of_largest):
    for ours, theirs in zip(floats(actual), expected, strict=True):
        largest = float(theirs.detach().abs().max()) if theirs.numel() else 0
        torch.testing.assert_close(
            ours.double(), theirs.detach(), rtol=relative, atol=of_largest * max(largest, 1e-3)
        )


def assert_matches_differences(operator, cotangent, arguments, gradients):
    """Along a random direction in each argument by itself."""
    for tensor, gradient in zip(floats(arguments), floats(gradients), strict=True):
        direction, original = noise_like(tensor, 3), tensor.clone()
        sides = []
        for step in (STEP, -STEP):
            tensor.copy_(original + step * direction)
            pairs = zip(floats(operator(*arguments)), floats(cotangent), strict=True)
            sides.append(sum(float((x * g).sum()) for x, g in pairs))
        tensor.copy_(original)
        slope = (sides[0] - sides[1]) / (2 * STEP)
        assert float((gradient * direction).sum()) == pytest.approx(slope, rel=1e-6, abs=1e-6)


@pytest.mark.parametrize("name", CASES)
def test_first_and_second_derivatives_in_float64(name):
    case = CASES[name]
    arguments = arguments_of(case)
    backward = aclnn.vjp(case.operator)
    cotangent = noise_like(case.operator(*arguments), 1)
    first = backward(cotangent, *arguments)
    outer = noise_like(first, 2)
    second = aclnn.vjp(backward)(outer, cotangent, *arguments)

    wide_cotangent, wide = in_float64((cotangent, arguments))
    expected = pulled_back(case.reference(*wide), wide_cotangent, wide)
    assert_close(first, expected, 1e-11, 1e-12)
    assert_close(second, pulled_back(expected, outer, (wide_cotangent, wide)), 1e-10, 1e-11)
    assert_matches_differences(case.operator, cotangent, arguments, first)
    assert_matches_differences(backward, outer, (cotangent, *arguments), second)


@pytest.mark.parametrize("name", CASES)
def test_a_16_bit_gradient_is_rounded_once(name):
    case, dtype = CASES[name], (torch.float16, torch.bfloat16)[len(name) % 2]
    arguments = arguments_of(case, dtype)
    cotangent = noise_like(case.operator(*arguments), 1)
    gradients = aclnn.vjp(case.operator)(cotangent, *arguments)
    assert [x.dtype for x in floats(gradients)] == [x.dtype for x in floats(arguments)]
    half_step = torch.finfo(dtype).eps / 2
    slack = 2e-6 if case.roundings == 1 else case.roundings * half_step
    assert_close(gradients, expected_gradients(case, cotangent, arguments), half_step, slack)


@pytest.mark.parametrize("name", CASES)
def test_step_by_step_on_an_ascend_profile(name):
    case, options = CASES[name], {"platform": "ascend910b"}
    arguments = arguments_of(case, torch.float32)
    backward = aclnn.vjp(case.operator)
    try:
        cotangent = noise_like(case.operator(*arguments, **options), 1)
    except aclnn.AclnnError as refusal:
        with pytest.raises(aclnn.AclnnError) as same:
            backward(None, *arguments, **options)
        assert same.value.detail == refusal.detail
        return
    first = backward(cotangent, *arguments, **options)
    outer = noise_like(first, 2)
    second = aclnn.vjp(backward)(outer, cotangent, *arguments, **options)

    wide_cotangent, wide = in_float64((cotangent, arguments))
    expected = pulled_back(case.reference(*wide), wide_cotangent, wide)
    assert_close(first, expected, 1e-5, 2e-6)
    assert_close(second, pulled_back(expected, outer, (wide_cotangent, wide)), 1e-4, 1e-5)


def test_every_operator_has_a_case_or_is_refused():
    covered = {case.operator for case in CASES.values()}
    for operator in set(aclnn.operators.values()) - covered:
        with pytest.raises(aclnn.AclnnError, match="must have a gradient rule"):
            aclnn.vjp(operator)


ON_CUDA = [
    *("gelu tanh", "pow", "div broadcast", "layer_norm", "compose block", "compose strides"),
    *("amax", "constant_pad_nd", "max_pool2d overlapping", "avg_pool2d ragged", "embedding tall"),
    *("adaptive_avg_pool2d ragged", "convolution grouped", "conv_depthwise2d", "matmul batches"),
]


@pytest.mark.parametrize("name", ON_CUDA)
def test_on_cuda(name, cuda):
    case = CASES[name]
    arguments = arguments_of(case, torch.float32)
    cotangent = noise_like(case.operator(*arguments), 1)
    arrays = tree_map_only(torch.Tensor, torch.Tensor.numpy, (cotangent, *arguments))
    gradients = run(aclnn.vjp(case.operator), cuda, *arrays)
    gradients = tree_map_only(np.ndarray, torch.tensor, gradients)
    assert_close(gradients, expected_gradients(case, cotangent, arguments), 1e-5, 2e-6)
