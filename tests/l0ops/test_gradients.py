"""Every gradient rule, against PyTorch and against finite differences."""

import contextlib
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pytest

import aclnn
from aclnn.api.definition import REGISTRY
from aclnn.dtypes import as_dtype
from aclnn.selftest.oracles import to_torch
from aclnn.selftest.rows import Input
from aclnn.selftest.samples import SMALL
from aclnn.selftest.table import TABLE
from tests.support.calling import run
from tests.support.interpreter import interpreting
from tests.support.thinning import is_thinned

torch = pytest.importorskip("torch")

from torch.utils._pytree import tree_leaves, tree_map, tree_map_only  # noqa: E402

STEP = 1e-6


class Case(NamedTuple):
    operator: Any
    arguments: tuple[Any, ...]
    reference: Callable[..., Any]
    roundings: int
    is_thinned: bool = False


def case_of(row, sample):
    """With the arguments by position, which is how their gradients come."""
    operator, given = aclnn.operators[row.name], sample.arguments
    declared = inspect.signature(operator).parameters
    names = [name for name, _ in operator._inputs]

    def reference(*arguments):
        named = {name: each for name, each in zip(names, arguments) if name in given}
        return (row.smooth_oracle or row.oracle)(**named)

    arguments = tuple(given.get(name, declared[name].default) for name in names)
    return Case(operator, arguments, reference, row.gradient_roundings, is_thinned(row))


CASES = {
    f"{row.name} {sample.name}": case_of(row, sample)
    for row in TABLE.values()
    for sample in row.gradients
}


def composed(name, function, reference, *arguments):
    CASES[f"compose {name}"] = Case(aclnn.compose(function), arguments, reference or function, 3)


composed("reuse", lambda x, y: x * x * y + x, None, SMALL, Input((6,)))
composed("halves", lambda x: x[:, :3] * x[:, 3:] + x[:, 1:4], None, SMALL)
composed("rows", lambda x: [row * index for index, row in enumerate(x)], None, SMALL)
composed("strides", lambda x: x[1::2, None, :-1:3] * x[0, 4], None, Input((5, 9)))
composed("backwards", lambda x: x[::-1, 6:0:-4], lambda x: x.flip(0)[:, [6, 2]], Input((5, 9)))
composed(
    "mask",
    lambda x: aclnn.where(x > 0, x * x, -x),
    lambda x: torch.where(x > 0, x * x, -x),
    SMALL,
)
composed(
    "block",
    lambda x, gamma: aclnn.swiglu(aclnn.rms_norm(x, gamma)[0]) * 2,
    lambda x, gamma: TABLE["swiglu"].oracle(TABLE["rms_norm"].oracle(x, gamma)[0]) * 2,
    *(Input((5, 32)), Input((32,))),
)
composed(
    "attention",
    lambda q, k, v: aclnn.softmax(q @ aclnn.permute(k, (0, 2, 1)) / 8) @ v,
    lambda q, k, v: torch.softmax(q @ k.mT / 8, -1) @ v,
    *[Input((2, 5, 4))] * 3,
)


@pytest.fixture
def case(request):
    """Where the formula is all that is an operator's own, nothing is compiled."""
    chosen = CASES[request.param]
    with interpreting() if chosen.is_thinned else contextlib.nullcontext():
        yield chosen


every_case = pytest.mark.parametrize("case", CASES, indirect=True)


def is_float(value):
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def floats(tree):
    return list(filter(is_float, tree_leaves(tree)))


def arguments_of(case, dtype=torch.float64):
    random, dtype = np.random.default_rng(0), as_dtype(dtype)
    return tree_map_only(Input, lambda each: to_torch(each.draw(random, dtype)), case.arguments)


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


@every_case
def test_first_and_second_derivatives_in_float64(case):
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


@every_case
def test_a_16_bit_gradient_is_rounded_once(case, request):
    dtype = (torch.float16, torch.bfloat16)[len(request.node.callspec.id) % 2]
    arguments = arguments_of(case, dtype)
    cotangent = noise_like(case.operator(*arguments), 1)
    gradients = aclnn.vjp(case.operator)(cotangent, *arguments)
    assert [x.dtype for x in floats(gradients)] == [x.dtype for x in floats(arguments)]
    half_step = torch.finfo(dtype).eps / 2
    slack = 2e-6 if case.roundings == 1 else case.roundings * half_step
    assert_close(gradients, expected_gradients(case, cotangent, arguments), half_step, slack)


@every_case
def test_step_by_step_on_an_ascend_profile(case):
    options = {"platform": "ascend910b"}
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
    for operator in set(REGISTRY.values()) - covered:
        with pytest.raises(aclnn.AclnnError, match="must have a gradient rule"):
            aclnn.vjp(operator)


ON_CUDA = [
    *("gelu small_tanh", "pow small", "div broadcast", "layer_norm small", "amax small"),
    *("compose block", "compose strides", "constant_pad_nd small", "embedding tall"),
    *("max_pool2d overlapping", "avg_pool2d ragged", "adaptive_avg_pool2d ragged"),
    *("convolution grouped", "conv_depthwise2d multiplier", "matmul batches"),
    *("grouped_matmul small", "weight_quant_batch_matmul ragged"),
    *("rotary_position_embedding half", "cross_entropy_loss mean"),
    "moe_gating_top_k_softmax small",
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
