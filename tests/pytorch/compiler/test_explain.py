"""`explain` calls the model, and leaves no trace of that."""

import copy
import random

import numpy as np
import pytest
import torch
from torch import nn

import aclnn


class Restless(nn.Module):
    """It changes all that it can, inside graphs and between them."""

    def __init__(self, fails):
        super().__init__()
        self.norm, self.outside = nn.BatchNorm1d(3), nn.BatchNorm1d(3)
        self.table = nn.Embedding(4, 3, max_norm=0.1)
        self.register_buffer("last", torch.zeros(3))
        self.calls, self.history, self.fails = 0, [], fails

    @torch.compiler.disable
    def scale(self, x):
        x.mul_(self.table.weight.exp())

    @torch.compiler.disable
    def between(self, x):
        self.norm.bias.data.add_(1)
        self.norm.weight.grad.add_(random.random() + np.random.rand())
        self.outside.weight.grad = torch.ones(3)
        x = self.outside(x) + self.table(torch.arange(4))
        if self.fails:
            raise ZeroDivisionError
        return x

    def forward(self, x, cache):
        self.calls += 1
        self.scale(x)
        cache["keys"][0].add_(1)
        cache["keys"].append(x * 2)
        y = nn.functional.dropout(self.norm(x + 10))
        self.last = y.mean(0).detach()
        self.history.append(self.last)
        return self.between(y).tanh()


def draws():
    return torch.rand(2).tolist(), random.random(), np.random.rand()


def seed():
    torch.manual_seed(1), random.seed(1), np.random.seed(1)


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("wrapped", [False, True])
def test_the_model_its_inputs_and_the_generators_are_untouched(backward, fails, wrapped):
    model, x, cache = Restless(fails), torch.randn(4, 3), {"keys": [torch.zeros(2)]}
    model.norm.weight.grad = torch.ones(3)
    before, last = copy.deepcopy((model.state_dict(), x, cache)), model.last
    seed()
    expected = draws()
    seed()
    function = (lambda *inputs: model(*inputs)) if wrapped else model
    if fails:
        with pytest.raises(ZeroDivisionError):
            aclnn.explain(function, (x, cache), backward=backward)
    else:
        assert aclnn.explain(function, (x, cache), backward=backward).regions
    torch.testing.assert_close((model.state_dict(), x, cache), before, rtol=0, atol=0)
    assert (model.calls, model.history) == (0, []) and model.last is last
    assert model.norm.weight.grad.tolist() == [1, 1, 1] and model.outside.weight.grad is None
    assert not x.requires_grad and draws() == expected


def test_a_pending_backward_pass_still_runs():
    leaf, norm = torch.randn(4, 3, requires_grad=True), nn.BatchNorm1d(3)
    x, scale = leaf.exp(), leaf.sin()
    loss = (norm(x).square() * scale).sum()
    expected = torch.autograd.grad(loss, leaf, retain_graph=True)
    aclnn.explain(lambda x: norm(x.mul_(2)) * scale, x, backward=True)
    torch.testing.assert_close(torch.autograd.grad(loss, leaf), expected, rtol=0, atol=0)


def test_a_shape_that_changes_in_place_comes_back():
    x = torch.arange(6.0).view(2, 3)
    aclnn.explain(lambda x: x.t_().add_(1) * 2, x)
    assert x.tolist() == [[0, 1, 2], [3, 4, 5]]


def test_a_whole_training_step_is_undone():
    model, generator = nn.Linear(3, 3), torch.Generator().manual_seed(0)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    before, state = copy.deepcopy(model.state_dict()), generator.get_state()

    def step():
        with torch.enable_grad():
            model(torch.randn(2, 3, generator=generator)).tanh().sum().backward()
        optimizer.step()

    assert aclnn.explain(step).regions
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert model.weight.grad is None and not optimizer.state
    assert torch.equal(generator.get_state(), state)


def test_a_lazy_module_stays_lazy():
    model = nn.Sequential(nn.LazyLinear(3), nn.Tanh())
    assert aclnn.explain(model, torch.ones(2, 5)).regions
    assert model[0].has_uninitialized_params()
    assert model(torch.ones(2, 7)).shape == (2, 3)


def test_a_key_value_cache_keeps_its_length():
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 9}
    model = transformers.LlamaModel(transformers.LlamaConfig(intermediate_size=8, **sizes))
    tokens = torch.tensor([[1, 2, 3]])
    with torch.no_grad():
        cache = model(tokens, use_cache=True).past_key_values
    assert aclnn.explain(model, tokens[:, :1], {"past_key_values": cache}).regions
    assert cache.get_seq_length() == 3


def test_a_backward_pass_that_saves_its_own_tensors_at_dynamic_sizes():
    report = aclnn.explain(torch.nn.LayerNorm(4), torch.randn(3, 4), backward=True, dynamic=True)
    assert [each.kind for each in report.graphs] == ["forward", "backward"]


@pytest.mark.parametrize("dynamic", [False, True])
def test_interpolate_is_whole_at_static_sizes_and_ours_at_any(dynamic):
    def function(x):
        return torch.nn.functional.interpolate(x, scale_factor=1.5, mode="bilinear")

    x, kernels = torch.rand(2, 3, 4, 6), torch.ops.aten.upsample_bilinear2d.vec.py_kernels
    before = dict(kernels)
    report = str(aclnn.explain(function, x, dynamic=dynamic))
    assert ("upsample_bilinear2d" in report) != dynamic
    assert ("_unsafe_index" in report) == dynamic and "mostly copies" not in report
    compiled = torch.compile(function, backend="aclnn", dynamic=dynamic)
    torch.testing.assert_close(compiled(x), function(x))
    assert kernels == before
