"""The model's lines and modules in `explain`'s plans, its times, and its page."""

import gc
import queue
import weakref

import pytest
import torch
from torch import nn

import aclnn
from aclnn.runtime import limits
from tests.support.pages import HOSTILE, assert_inert, of_class, parse, text_of


class Gate(nn.Module):
    def forward(self, x):
        return x.tanh() * x


class Twin(nn.Module):
    def forward(self, x):
        return torch.tanh(x) * x


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([Gate(), Gate()])
        self.named = nn.ModuleDict({HOSTILE: Twin()})
        self.register_buffer("calls", torch.zeros(4))

    def forward(self, x):
        for layer in (*self.layers, self.named[HOSTILE]):
            x = torch.special.i0(layer(x))  # which stays in PyTorch, and so parts the regions
        return x + self.calls.add_(1)


@pytest.fixture(autouse=True)
def known_limits(monkeypatch):
    monkeypatch.setattr(limits, "bandwidth", lambda device: 1e10)


def test_places_that_share_a_region_have_their_own_lines_modules_and_times():
    model, results = Model(), queue.SimpleQueue()  # which `explain` does not restore
    keep = torch._dynamo.disable(lambda module, inputs, result: results.put(result.clone()))
    model.register_forward_hook(keep)
    found = aclnn.explain(model, x := torch.rand(4) / 2, timed=True)
    torch.testing.assert_close(results.get_nowait(), Model()(x))
    assert not model.calls.any()
    places = found.regions[0].places
    origins = [each.plan.launches[0].origin for each in places]
    assert [(each.function, each.module, each.lines[0].text) for each in origins] == [
        ("Gate", "layers.0", "return x.tanh() * x"),
        ("Gate", "layers.1", "return x.tanh() * x"),
        ("Twin", f"named.{HOSTILE}", "return torch.tanh(x) * x"),
    ]
    assert [each.timings.by_operator[0].name for each in places] == ["tanh"] * 3
    (fallback,) = found.fallbacks
    assert fallback.count == 3 and fallback.seconds > 0

    assert_inert(root := parse(found.to_html()))
    summaries = [text_of(each.find("summary")) for each in of_class(root, "region")]
    assert "2 \N{MULTIPLICATION SIGN}" in summaries[0] and HOSTILE in summaries[1]
    assert all(each in text_of(root) for each in ("Time by module", "aten.i0", fallback.reason))
    assert len(of_class(parse(found.to_html(full=True)), "region")) == len(summaries) + 1
    (frame,) = parse(found._repr_html_())
    assert parse(frame.get("srcdoc")).find("body/h1").text == "Model"


def test_a_backward_graph_has_the_forward_lines_and_untimed_pages_show_bytes():
    found = aclnn.explain(nn.Sequential(Gate()), torch.rand(4, requires_grad=True), backward=True)
    steps = [step for each in found.graphs[1].regions for step in each.plan.steps]
    described = {(x.origin.is_gradient, x.origin.lines[0].text) for x in steps}
    assert described == {(True, "return x.tanh() * x")}
    assert {x.origin.module for x in steps if x.origin.name == "tanh_backward"} == {"0"}
    assert all(place.timings is None for each in found.regions for place in each.places)
    assert "Bytes moved by source line" in text_of(parse(found.to_html()))


def test_a_model_without_regions_has_a_page_and_bad_options_are_refused():
    found = aclnn.explain(lambda: 1, timed=True)
    assert_inert(parse(found.to_html()))
    with pytest.raises(aclnn.AclnnError, match="`full` must be True or False"):
        found.to_html(full="yes")
    with pytest.raises(aclnn.AclnnError, match="`timed` must be True or False"):
        aclnn.explain(Gate(), torch.ones(2), timed="yes")


def test_an_explanation_keeps_neither_the_model_nor_its_input():
    model, x = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.GELU()), torch.ones(4, 8)
    references = weakref.ref(model[0].weight), weakref.ref(x)
    explanation = aclnn.explain(model, x, timed=True)
    del model, x
    gc.collect()
    assert explanation.regions and [each() for each in references] == [None, None]
