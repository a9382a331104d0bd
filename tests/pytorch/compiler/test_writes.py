"""Inputs that a compiled function changes are updated in place."""

import copy

import pytest
import torch
from torch import nn

from tests.support.compiling import reported


def both(function, *tensors, **options):
    """Checks the results and the inputs against eager mode's, twice. Returns the reports."""
    ours, reports = reported(function, **options)
    given, expected = ([each.clone() for each in tensors] for _ in range(2))
    for _ in range(2):
        versions = [each._version for each in (*given, *expected)]
        torch.testing.assert_close((ours(*given), given), (function(*expected), expected))
        changed = [each._version > old for each, old in zip((*given, *expected), versions)]
        assert changed[: len(given)] == changed[len(given) :]
    return reports


def swap(x, y):
    old = x.clone()
    x.copy_(y)
    y.copy_(old)


def reads_round_a_fallback(x, y):
    before = x.sin()
    x.mul_(y.logcumsumexp(0))
    return before, x.logcumsumexp(1), x.mT + 1


def reads_an_old_view(x, y):
    old = x.flip(0)[:2] * 2
    x.add_(x.mT * 1)
    y.add_(1)
    return old + y[:2], x


def reads_a_view_that_pytorch_makes(x, y):
    old = x.diagonal() * 2
    x.add_(1)
    return old + x.logcumsumexp(0)


def reads_an_undeclared_view(x, y):
    old = x.unsafe_chunk(1)[0] * 2
    x.zero_()
    return old + y.logcumsumexp(0)


def scatters_and_returns(x, y):
    new = x.index_copy(0, torch.tensor([2]), y[:1])
    x.copy_(new)
    return new


def scatters_after_a_read(x, y):
    new = x.index_copy(0, torch.tensor([2]), y[:1])
    total = (x + new).logcumsumexp(0) + x
    x.copy_(new)
    return total


def scatters_elements(x, y):
    index = torch.tensor([[1, 0, 3, 3]])
    x.scatter_add_(0, index, y)
    y.scatter_(0, index, x)


def scatters_from_itself(x, y):
    x.index_add_(0, torch.tensor([1, 2]), x[:2].clone())
    y[torch.tensor([0, 3])] = y[1:3] * 2
    return x.diagonal().logcumsumexp(0), y.sum(0)


@pytest.mark.parametrize(
    "function",
    [
        *(swap, reads_round_a_fallback, reads_an_old_view, reads_a_view_that_pytorch_makes),
        *(scatters_and_returns, scatters_after_a_read, scatters_elements, scatters_from_itself),
        reads_an_undeclared_view,
    ],
)
def test_writes_keep_the_order_of_eager_mode(function):
    both(function, *torch.randn(2, 4, 4))


@pytest.mark.parametrize("spelling", ["index_copy_", "subscript"])
def test_a_cache_is_not_copied(spelling):
    def append(cache, place, row):
        if spelling == "subscript":
            cache[:, place] = row * 2
        else:
            cache.index_copy_(1, place, row * 2)
        place.add_(1)
        return cache[:, :4].sum(1)

    (report,) = both(append, torch.randn(2, 512, 16), torch.tensor([1]), torch.randn(2, 1, 16))
    (region,) = report.regions
    assert not report.fallbacks
    assert sum(each.bytes_moved for each in region.plan.launches) < 2048


def test_a_bad_index_raises_as_in_eager_mode_and_writes_nothing_after_it():
    def function(total, table, index):
        total.add_(table.index_select(0, index)[0] + 1)

    ours, total = reported(function)[0], torch.zeros(3)
    with pytest.raises(IndexError):
        ours(total, torch.ones(2, 3), torch.tensor([2]))
    assert total.tolist() == [0, 0, 0]
    ours, _ = reported(lambda cache, index: cache.index_copy_(0, index, torch.ones(1)))
    for index in (3, -1):
        with pytest.raises(IndexError):
            ours(total, torch.tensor([index]))
    assert total.tolist() == [0, 0, 0]


def test_an_index_that_the_region_overwrites_still_raises_an_index_error():
    def append(cache, place):
        cache.index_copy_(0, place, torch.ones(1))
        place.add_(1)

    with pytest.raises(IndexError):
        reported(append)[0](torch.zeros(3), torch.tensor([-1]))


def decays_afterwards(weight, buffer):
    result = weight * (buffer + 1) * buffer[1].exp()
    buffer.mul_(0.5)
    return result


def counts_first(weight, buffer):
    buffer.add_(1)
    return (weight * buffer.clone()).sin()


@pytest.mark.parametrize("platform", ["native", "ascend910b"])
@pytest.mark.parametrize("function", [decays_afterwards, counts_first])
def test_a_gradient_uses_what_a_buffer_held_at_the_time(function, platform):
    weight, start = torch.randn(8, 4, 4, requires_grad=True), torch.randn(4, 4)

    def outcome(step):
        buffer = start.clone()
        total = step(weight, buffer).sum() + step(weight, buffer).sum()
        return torch.autograd.grad(total, weight), buffer

    torch.testing.assert_close(outcome(reported(function, platform=platform)[0]), outcome(function))


def test_inputs_may_come_to_overlap_or_start_at_any_byte():
    ours, _ = reported(lambda x, y: x.add_(y * 1))
    ours(torch.zeros(999), torch.zeros(999))
    memory = torch.arange(1000.0)
    ours(memory[1:], memory[:-1])
    assert memory[1:].tolist() == list(range(1, 1999, 2))
    odd = torch.frombuffer(bytearray(3997), dtype=torch.float32, offset=1)
    ours(odd, torch.ones(999))
    assert odd.tolist() == [1] * 999


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("AdamW", {}),
        ("AdamW", {"foreach": True, "amsgrad": True}),
        ("SGD", {"foreach": True, "momentum": 0.9, "weight_decay": 0.1}),
    ],
)
def test_an_optimiser_step_is_one_pass_over_each_parameter(kind, options):
    model = nn.Sequential(nn.Linear(64, 64), nn.Linear(64, 64, bias=False))
    models = model, copy.deepcopy(model)
    ours, theirs = (getattr(torch.optim, kind)(n.parameters(), 0.01, **options) for n in models)
    step, reports = reported(lambda: ours.step())
    for _ in range(3):
        for first, second in zip(*(each.parameters() for each in models)):
            first.grad = second.grad = torch.randn_like(first)
        step(), theirs.step()
    torch.testing.assert_close(*([*each.parameters()] for each in models))
    assert not reports[-1].fallbacks
    assert all(each.plan.workspace_size < 64 * 64 for each in reports[-1].regions)
    assert sum(each.count for each in reports[-1].regions) == 3
