"""Autograd, whose backward pass for CUDA tensors runs in a thread of its own."""

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import aclnn
from tests.gpu.card import IN_FULL, assert_near, exactly
from tests.l0ops import test_gradients as table

# One call of each operator that has a gradient.
EACH = list({name.split()[0]: name for name in reversed(table.CASES)}.values())


@pytest.mark.parametrize("name", EACH if IN_FULL else EACH[::40])
def test_gradients_match_pytorch_in_float64(name, card):
    case = table.CASES[name]
    arguments = table.arguments_of(case, torch.float32)
    placed = card.placed(arguments)
    inputs = [each.requires_grad_() for each in table.floats(placed)]
    results = case.operator(*placed)
    cotangent = table.noise_like(results, 1)
    pairs = zip(table.floats(results), table.floats(card.placed(cotangent)), strict=True)
    total = sum((result * each).sum() for result, each in pairs)
    found = torch.autograd.grad(total, inputs, allow_unused=True, materialize_grads=True)
    assert {each.device for each in found} == {inputs[0].device}
    expected = table.expected_gradients(case, cotangent, arguments)
    table.assert_close([each.cpu() for each in found], expected, 1e-4, 1e-5)


def loss(library, x, weight):
    hidden = library.tanh(library.matmul(x, weight) / 16)
    return (library.softmax(hidden, -1) * x).sum()


def gradients(library, tensors, function=loss, **options):
    return torch.autograd.grad(function(library, *tensors), tensors, **options)


def expected(tensors, function=loss):
    return gradients(torch, [each.requires_grad_() for each in exactly(tensors)], function)


@pytest.fixture
def tensors(card):
    return [card.noise(256, 256).requires_grad_() for _ in range(2)]


def test_the_backward_pass_runs_on_the_stream_of_the_forward_one(card, tensors):
    for _ in range(4):  # the first compiles, which outlasts a delay
        tensors[0].detach().normal_()
        with card.side_stream():
            total = loss(aclnn, *tensors)
        # On any other stream, our kernels would read their cotangents too early.
        total.register_hook(lambda _: card.delay())
        assert_near(torch.autograd.grad(total, tensors), expected(tensors))


def test_a_gradient_has_a_gradient(card, tensors):
    def penalty(library, *inputs):
        return sum((x * x).sum() for x in gradients(library, inputs, create_graph=True))

    assert_near(gradients(aclnn, tensors, penalty), expected(tensors, penalty))


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_is_computed_again_under_its_profile(reentrant, card, tensors):
    profiles = []

    def noted(*inputs):
        x = aclnn.TensorSpec(4, "float32")
        profiles.append(aclnn.neg.get_workspace_size(x, x)[1].plan.platform)
        return loss(aclnn, *inputs)

    with aclnn.use_platform("ascend910b"):
        checkpoint(noted, *tensors, use_reentrant=reentrant).backward()
    assert profiles == ["ascend910b"] * 2
    assert_near([each.grad for each in tensors], expected(tensors))


def test_a_graph_replays_a_forward_and_a_backward_pass(card, tensors):
    replay, found = card.captured(lambda: gradients(aclnn, tensors))
    for _ in range(2):
        tensors[0].detach().normal_()
        replay()
        assert_near(found, expected(tensors))
