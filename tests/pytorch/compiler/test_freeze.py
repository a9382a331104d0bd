"""`options={"freeze": True}`: packed weights, which never go stale."""

import copy
import gc
import weakref

import pytest
import torch
from torch import nn

from aclnn.pytorch.compiler import weights
from aclnn.pytorch.compiler.passes import freezing
from aclnn.pytorch.compiler.rules.winograd import WINOGRAD, transformed_filters
from tests.support.compiling import reported, steps_of, takes_products

pytestmark = takes_products


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution, self.norm = nn.Conv2d(4, 8, 3, padding=1), nn.BatchNorm2d(8)
        self.first, self.second = nn.Linear(64, 24), nn.Linear(64, 40)

    def forward(self, x):
        x = self.norm(self.convolution(x)).relu().flatten(2)
        return self.first(x), self.second(x).tanh()


@pytest.fixture
def packs(monkeypatch):
    """A weak reference to each weight that is packed."""
    made, pack = [], freezing.pack

    def noting(*arguments):
        packed = pack(*arguments)
        made.append(weakref.ref(packed))
        return packed

    monkeypatch.setattr(freezing, "pack", noting)
    return made


def agrees(ours, model, x):
    with torch.no_grad():
        torch.testing.assert_close(ours(x), model(x), rtol=1e-4, atol=1e-5, check_stride=True)


def trained(model, x, compiles=False, **options):
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.1, **options)
    sum(each.sum() for each in model(x)).backward()
    (reported(lambda: optimizer.step())[0] if compiles else optimizer.step)()


def moved(model, x):
    for _ in range(2):  # so that a storage may come back to its old address
        for each in model.parameters():
            each.data = each.data * 1.5


CHANGES = {
    "in place": lambda model, x: nn.init.normal_(model.second.weight),
    "a bias": lambda model, x: nn.init.normal_(model.second.bias),
    "state": lambda model, x: model.load_state_dict(Network().state_dict()),
    "assigned": lambda model, x: model.load_state_dict(Network().state_dict(), assign=True),
    "storage": moved,
    "statistics": lambda model, x: (model.train()(x + 1), model.eval()),
    "optimiser": trained,
    "foreach optimiser": lambda model, x: trained(model, x, foreach=True),
    "fused optimiser": lambda model, x: trained(model, x, fused=True),
    "compiled fused optimiser": lambda model, x: trained(model, x, True, fused=True),
    "compiled optimiser": lambda model, x: trained(model, x, compiles=True),
}


def test_a_changed_weight_is_packed_again():
    model, x = Network().eval(), torch.randn(2, 4, 8, 8)
    ours, _ = reported(model, freeze=True)
    for name, change in CHANGES.items():
        agrees(ours, model, x)
        before = torch.cat(model(x), -1)
        change(model, x)
        assert not torch.allclose(torch.cat(model(x), -1), before, atol=1e-3), name
    agrees(ours, model, x)


def test_weights_are_packed_once_for_all_graphs_and_go_with_their_model(packs):
    model = Network().eval()
    ours, reports = reported(model, freeze=True, dynamic=False)
    for batch in (2, 3, 2):
        agrees(ours, model, torch.randn(batch, 4, 8, 8))
    assert len(reports) == len(packs) == 2, "the two products share an input, and are one"
    assert [len(each.regions) + len(each.fallbacks) for each in reports] == [1, 1]
    del model, ours
    gc.collect()
    assert [each() for each in packs] == [None, None] and not weights._WEIGHTS


def test_one_graph_serves_several_models(packs):
    models, x = [Network().eval() for _ in range(2)], torch.randn(2, 4, 8, 8)
    ours, reports = reported(lambda model, x: model(x), freeze=True)
    for model in models * 2:
        agrees(lambda x, model=model: ours(model, x), model, x)
    assert (len(reports), len(packs)) == (1, 4)


def test_nothing_is_kept_without_it_or_in_training(packs):
    model, x = Network().eval(), torch.randn(2, 4, 8, 8)
    ours, _ = reported(model)
    agrees(ours, model, x)
    model.first.weight.data.add_(1)
    agrees(ours, model, x)
    twin = copy.deepcopy(model)
    for each in (reported(model, freeze=True)[0], twin):
        each(x)[0].sum().backward()
    torch.testing.assert_close(
        model.first.weight.grad, twin.first.weight.grad, rtol=1e-4, atol=1e-4
    )
    assert not packs


def test_a_weight_that_cannot_be_watched_is_not_packed(packs):
    with torch.inference_mode(), pytest.warns(UserWarning, match="made in inference mode"):
        model, x = Network().eval(), torch.randn(2, 4, 8, 8)
        ours, _ = reported(model, freeze=True)
        for _ in range(2):
            agrees(ours, model, x)
            model.first.weight.add_(1)
    assert not packs


def test_a_weight_that_the_graph_writes_is_not_packed(packs):
    layer = nn.Linear(64, 64)

    def function(x):
        layer.weight.mul_(2)
        return layer(x)

    ours, x = reported(function, freeze=True)[0], torch.randn(8, 64)
    with torch.no_grad():
        for _ in range(2):
            torch.testing.assert_close(ours(x), layer(x), rtol=1e-4, atol=1e-5)
    assert not packs


def test_a_computed_weight_is_packed_and_can_still_be_a_result(packs):
    layer = nn.Linear(64, 64)

    def function(x):
        weight = layer.weight * 2
        return x @ weight, weight

    ours, x = reported(function, freeze=True)[0], torch.randn(8, 64)
    with torch.no_grad():
        ours(x)[1].zero_()
    agrees(ours, function, x)
    assert len(packs) == 1


@pytest.mark.parametrize(
    ("shape", "padding"), [((1, 128, 12, 12), 1), ((2, 128, 9, 12), (1, 0)), ((3, 128, 10, 10), 0)]
)
def test_winograds_method_has_at_most_twice_pytorchs_error(shape, padding):
    layer, x = nn.Conv2d(128, 136, 3, padding=padding, bias=padding == 1), torch.randn(shape)
    ours, reports = reported(layer, freeze=True)
    with torch.no_grad():
        found, expected, exact = ours(x), layer(x), copy.deepcopy(layer).double()(x.double())
        filters, padding = transformed_filters(layer.weight), list(layer.padding)
        torch.testing.assert_close(WINOGRAD(x, filters, layer.bias, padding), expected)
    assert "WinogradInput" in steps_of(reports[0]) and found.stride() == expected.stride()
    assert (found - exact).norm() < 2 * (expected - exact).norm()


def test_a_weight_computed_from_running_statistics_follows_them():
    layer, norm, x = nn.Linear(64, 64), nn.BatchNorm1d(64), torch.randn(8, 64)

    def folded(x):
        return x @ (layer.weight * norm.running_var.rsqrt())

    ours, _ = reported(folded, freeze=True)
    for _ in range(2):
        agrees(ours, folded, x)
        norm(x * 5)
