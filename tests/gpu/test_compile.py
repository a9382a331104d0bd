"""The torch.compile back end, and operators inside Inductor's graphs, against eager mode."""

import copy

import pytest
import torch
from torch.nn import functional

import aclnn
from tests.gpu.card import assert_near, exactly, thorough
from tests.support.compiling import reported, training_step


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def network(name, card):
    pytest.importorskip("transformers")
    from benchmarks.networks import NETWORKS

    model, inputs = NETWORKS[name](tiny=True)
    return model.to(card.device), card.placed(inputs)


def assert_ran_here(reports, card):
    """A graph that was left to PyTorch would agree with it too."""
    places = {(each.kind, region.plan.device) for each in reports for region in each.regions}
    assert reports and places == {(each.kind, card.device) for each in reports}
    reasons = {fallback.reason for each in reports for fallback in each.fallbacks}
    assert not [each for each in reasons if "raises an error" in each]


@thorough
@pytest.mark.parametrize("name", ["smollm2", "vit", "resnet18"])
def test_training_gives_the_results_and_gradients_of_eager_mode(name, card):
    model, inputs = network(name, card)
    eager, (ours, reports) = copy.deepcopy(model.train()), reported(model)
    expected = training_step(eager, eager, inputs)
    torch.testing.assert_close(training_step(ours, model, inputs), expected, rtol=1e-3, atol=2e-4)
    assert_ran_here(reports, card)


@thorough
@pytest.mark.parametrize(
    ("name", "options"), [("bert", {"freeze": True}), ("whisper", {"everything": True})]
)
def test_inference_gives_the_results_of_eager_mode(name, options, card):
    model, inputs = network(name, card)
    ours, reports = reported(model.eval(), **options)
    with torch.inference_mode():
        torch.testing.assert_close(ours(*inputs), model(*inputs), rtol=1e-4, atol=2e-5)
    assert_ran_here(reports, card)


@thorough
def test_training_under_autocast_is_as_accurate_as_eager_mode(card):
    model, inputs = network("smollm2", card)
    ours, reports = reported(model)

    def step(function, is_narrow):
        with torch.autocast(torch.device(card.device).type, torch.bfloat16, is_narrow):
            logits = function(*inputs)
        loss = functional.cross_entropy(logits.float().flatten(0, 1), inputs[0].flatten())
        return torch.cat([x.flatten() for x in torch.autograd.grad(loss, [*model.parameters()])])

    exact = step(model, False)
    assert (step(ours, True) - exact).norm() < 2 * (step(model, True) - exact).norm()
    assert_ran_here(reports, card)


@thorough
def test_generating_with_a_static_cache(card):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 128, "intermediate_size": 96, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=96, num_hidden_layers=1, num_attention_heads=4, eos_token_id=None, **sizes
    )
    model = transformers.LlamaForCausalLM(config).eval().to(card.device)
    prompt = card.placed(torch.tensor([[5, 6, 7]]))
    options = {"output_logits": True, "return_dict_in_generate": True, "max_new_tokens": 6}
    expected = model.generate(prompt, **options).logits
    model.forward, reports = reported(model.forward)
    # On CUDA, transformers would put Inductor around a model that has a static cache.
    found = model.generate(prompt, cache_implementation="static", disable_compile=True, **options)
    torch.testing.assert_close(found.logits, expected, rtol=1e-4, atol=2e-5)
    assert_ran_here(reports, card)


def block(x, weight):
    return (functional.silu(x * 2) @ weight / 8).softmax(-1) + x


def test_a_region_follows_streams_alignments_and_captures(card):
    memory, weight = card.noise(48 * 64 + 1), card.noise(64, 64)
    aligned, shifted = memory[:-1].view(48, 64), memory[1:].view(48, 64)
    ours, reports = reported(block)
    for x in (aligned, aligned, aligned, shifted, shifted, aligned):
        with card.side_stream():
            card.delay()
            memory.normal_()
            found = ours(x, weight).clone()
        assert_near(found, block(*exactly((x, weight))))
    replay, found = card.captured(lambda: ours(aligned, weight))
    memory.normal_()
    replay()
    assert_near(found, block(*exactly((aligned, weight))))
    assert_ran_here(reports, card)


@thorough
def test_explain_times_each_region_and_restores_the_generator(card):
    arguments = card.noise(48, 64), card.noise(64, 64)
    torch.manual_seed(1)
    explanation = aclnn.explain(
        lambda x, w: block(x, w) + torch.rand_like(x), arguments, timed=True
    )
    places = [place for region in explanation.regions for place in region.places]
    assert places and all(place.timings.seconds > 0 for place in places)
    drawn = card.noise(8)
    torch.manual_seed(1)
    assert torch.equal(drawn, card.noise(8))


@thorough
def test_sizes_may_change_and_tensors_may_be_on_the_host(card):
    def mixed(x, weight, scale):
        steps = torch.arange(len(x), device=x.device)
        return block(x, weight) * scale.exp() + steps[:, None]

    ours, reports = reported(mixed, dynamic=True)
    for rows in (5, 33, 130):
        arguments = card.noise(rows, 64), card.noise(64, 64), torch.tensor(0.5)
        assert_near(ours(*arguments), mixed(*exactly(arguments)))
    assert card.device in {region.plan.device for region in reports[0].regions}


@thorough
@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_operators_run_inside_inductors_graphs(mode, card):
    def loss(library, x, weight):
        return (library.softmax(library.matmul(x.sin(), weight) / 16, -1) * x).sum()

    compiled = torch.compile(lambda *each: loss(aclnn, *each), mode=mode, fullgraph=True)
    for _ in range(4):  # with graphs, it warms up, records, and then replays
        tensors = [card.noise(256, 256).requires_grad_() for _ in range(2)]
        wide = [each.requires_grad_() for each in exactly(tensors)]
        found = torch.autograd.grad(compiled(*tensors), tensors)
        assert_near(found, torch.autograd.grad(loss(torch, *wide), wide))
        del found  # the next replay overwrites it
