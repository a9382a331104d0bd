"""The running statistics of `batch_norm`, which it updates in place beside its outputs."""

import numpy as np
import pytest
import torch

import aclnn
from tests.support.calling import noise


def tensors():
    x, weight, bias = noise((4, 3, 5)) + 2, noise(3, seed=1), noise(3, seed=2)
    return [torch.tensor(each) for each in (x, weight, bias)], [torch.zeros(3), torch.ones(3)]


def two_phases(x, *arguments):
    out = torch.empty_like(x)
    _, executor = aclnn.batch_norm.get_workspace_size(x, *arguments, out=out)
    aclnn.batch_norm.run(aclnn.empty_workspace(executor), executor)
    assert executor.plan.updated == ("running_mean", "running_var")
    return out


@aclnn.compose
def composed(x, weight, bias, mean, variance, training, momentum):
    return aclnn.batch_norm(x, weight, bias, mean, variance, training, momentum)[0]


@pytest.mark.parametrize("form", [lambda *given: aclnn.batch_norm(*given)[0], two_phases, composed])
def test_training_updates_the_running_statistics_as_pytorch_does(form):
    (given, ours), (_, theirs) = tensors(), tensors()
    for momentum in (0.1, 0.5, 0.1, 0.1, 0.1):
        expected = torch.batch_norm(*given, *theirs, True, momentum, 1e-5, False)
        torch.testing.assert_close(form(*given, *ours, True, momentum), expected)
        torch.testing.assert_close(ours, theirs)


def test_outside_training_they_are_only_read():
    x, running = noise((4, 3)), np.ones(3, np.float32)
    running.flags.writeable = False
    np.testing.assert_allclose(aclnn.batch_norm(x, None, None, running, running, eps=0)[0], x - 1)
    with pytest.raises(aclnn.AclnnError, match="`running_var` is required"):
        aclnn.batch_norm(x, None, None, running)


@pytest.mark.parametrize("name", ["batch_norm", "group_norm"])
def test_autograd_records_two_calls_that_update_the_same_statistics(name):
    def gradients(norm):
        given, running = tensors()
        x, *parameters = (each.requires_grad_() for each in given)
        state = (*running, True) if name == "batch_norm" else ()
        result = norm(norm(x, *parameters, *state).sin(), *parameters, *state)
        return *torch.autograd.grad(result.exp().sum(), given), *running

    oracles = {
        "batch_norm": lambda *given: torch.batch_norm(*given, 0.1, 1e-5, False),
        "group_norm": lambda x, *parameters: torch.group_norm(x, 1, *parameters),
    }
    found = gradients(lambda *given: aclnn.operators[name](*given)[0])
    torch.testing.assert_close(found, gradients(oracles[name]), rtol=1e-4, atol=1e-4)


def test_a_gradient_updates_nothing():
    given, running = tensors()
    aclnn.vjp(aclnn.batch_norm)((given[0], None, None), *given, *running, True)
    torch.testing.assert_close(running, tensors()[1])
