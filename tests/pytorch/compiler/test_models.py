"""Stock models, small and random, against eager mode."""

import copy

import pytest
import torch
import transformers

import aclnn
from aclnn.api import segmented
from aclnn.pytorch.compiler.region import Region
from benchmarks.networks import NETWORKS
from tests.support.compiling import reported, takes_products, training_step


@pytest.mark.parametrize("name", ["distilbert", "resnet18"])
def test_training_gives_the_results_and_gradients_of_eager_mode(name):
    model, inputs = NETWORKS[name](tiny=True)
    eager, (ours, _) = copy.deepcopy(model.train()), reported(model)
    expected = training_step(eager, eager, inputs)
    torch.testing.assert_close(training_step(ours, model, inputs), expected, rtol=1e-3, atol=2e-4)


@takes_products
@pytest.mark.parametrize(
    ("name", "freeze"), [("bert", True), ("smollm2", False), ("vit", True), ("resnet50", True)]
)
def test_inference_is_one_region(name, freeze):
    model, inputs = NETWORKS[name](tiny=True)
    ours, reports = reported(model.eval(), freeze=freeze)
    with torch.inference_mode():
        torch.testing.assert_close(ours(*inputs), model(*inputs), rtol=1e-4, atol=1e-5)
    ((region,),) = (each.regions for each in reports)
    assert region.count == 1 and not reports[0].fallbacks


def test_a_frozen_depthwise_block():
    layers = [torch.nn.Conv2d(3, 24, 3, padding=1), torch.nn.BatchNorm2d(24), torch.nn.ReLU6()]
    layers += [torch.nn.Conv2d(24, 24, 3, 2, 1, groups=24), torch.nn.BatchNorm2d(24, affine=False)]
    model, x = torch.nn.Sequential(*layers), torch.randn(2, 3, 12, 12)
    model(x * 3 + 1)
    with torch.no_grad():
        found = reported(model.eval(), freeze=True)[0](x)
        torch.testing.assert_close(found, model(x), rtol=1e-4, atol=1e-5, check_stride=True)


def test_a_new_sequence_length_compiles_nothing():
    model, _ = NETWORKS["smollm2"](tiny=True)
    (ours, reports), counts = reported(model, dynamic=True), set()
    for length in (23, 27, 29, 23):
        inputs = torch.randint(96, (3, length)), torch.ones(3, length, dtype=torch.int64)
        found, expected = (training_step(each, model, inputs) for each in (ours, model))
        torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4)
        counts.add((len(reports), aclnn.cache_info().kernels_compiled))
    assert len(counts) == 1


def counted(monkeypatch, owner, name):
    calls, method = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: calls.append(name) or method(*given))
    return calls


@takes_products
def test_repeated_layers_are_planned_once(monkeypatch):
    layers = [torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.GELU()) for _ in range(24)]
    model, x = torch.nn.Sequential(*layers), torch.randn(8, 64)
    plans = counted(monkeypatch, segmented._Planner, "_plan")
    with torch.no_grad():
        torch.testing.assert_close(reported(model, freeze=True)[0](x), model(x))
    assert 1 <= len(plans) <= 3


@takes_products
@pytest.mark.parametrize("cache", ["static", "dynamic"])
def test_generating_plans_nothing_for_a_new_token(cache, monkeypatch):
    sizes = {"hidden_size": 128, "intermediate_size": 96, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=96, num_hidden_layers=1, num_attention_heads=4, eos_token_id=None, **sizes
    )
    model, prompt = transformers.LlamaForCausalLM(config).eval(), torch.tensor([[5, 6, 7]])
    options = {"output_logits": True, "return_dict_in_generate": True, "max_new_tokens": 12}
    expected = model.generate(prompt, **options).logits
    plans, counts = counted(monkeypatch, Region, "_prepare"), []
    model.forward, reports = reported(model.forward, freeze=True)
    model.register_forward_hook(lambda *_: counts.append(len(plans)))
    found = model.generate(prompt, cache_implementation=cache, **options).logits
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5)
    assert len(set(counts[3:])) == 1
    if cache == "static":
        ops = {op for region in reports[-1].regions for op in region.ops}
        assert "aten.index_copy_.default" in ops and not reports[-1].fallbacks
