"""Small models of transformers and diffusers that once stopped the trace, or ran only in part."""

import json

import pytest
from typer.testing import CliRunner

import aclnn
from aclnn.cli import app

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

STACK = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1}
STACK |= {"num_attention_heads": 4}
TEXT = {**STACK, "num_key_value_heads": 2}
VISION = {**STACK, "image_size": 32, "patch_size": 8}
ROPE = {"rope_parameters": {"rope_type": "default", "mrope_section": [2, 1, 1]}}
# For each class: its configuration, and an op that shows that the hard part was reached.
MODELS = {
    "LlavaForConditionalGeneration": (
        {"text_config": TEXT, "vision_config": VISION, "vision_feature_layer": -1},
        "convolution_backward",
    ),
    "Gemma3ForConditionalGeneration": (
        {"text_config": TEXT, "vision_config": VISION, "mm_tokens_per_image": 4},
        "convolution_backward",
    ),
    "Qwen2VLForConditionalGeneration": (
        {"text_config": TEXT | ROPE, "vision_config": {"depth": 1, "hidden_size": 32}},
        "convolution_backward",
    ),
    "MixtralForCausalLM": (TEXT, "_grouped_mm"),
    "BartForConditionalGeneration": (
        {"encoder_layers": 1, "decoder_layers": 1, "encoder_layerdrop": 0.1},
        "nll_loss_backward",
    ),
    "BlipForConditionalGeneration": (
        {"text_config": STACK, "vision_config": VISION},
        "convolution_backward",
    ),
    "ClapModel": (
        {"text_config": STACK, "audio_config": {"depths": [1, 1, 1, 1]}},
        "convolution_backward",
    ),
    "VideoMAEForVideoClassification": (VISION, "convolution_backward"),
    "EncodecModel": ({"upsampling_ratios": [8, 40], "target_bandwidths": [1.5]}, "lstm"),
}


def check(folder, name, settings):
    config = getattr(transformers, name).config_class(architectures=[name], **settings)
    config.save_pretrained(folder)
    options = "--platform", "910b", "--dtype", "float16", "--tokens", "8", "--backward", "--json"
    return json.loads(CliRunner().invoke(app, ["check", str(folder), *options]).stdout)


@pytest.fixture(autouse=True)
def no_kernels_from_the_hub(monkeypatch):
    monkeypatch.setenv("USE_HUB_KERNELS", "0")


@pytest.mark.parametrize("name", MODELS)
def test_every_tower_is_run(name, tmp_path):
    settings, op = MODELS[name]
    report = check(tmp_path, name, settings)
    assert report["error"] is None
    assert report["coverage"]["ran"] == report["coverage"]["layers"] > 0
    assert any(op in each["aten_op"] for each in report["findings"])


def test_inputs_that_do_not_fit_are_not_blamed_on_the_model(tmp_path):
    # Its image is smaller than one patch, and it refuses any other size.
    report = check(tmp_path, "ViTForImageClassification", {**VISION, "image_size": 4})
    assert not report["ok"] and any("made up" in each["fix"] for each in report["causes"])


def test_text_alone_does_not_pass_a_model_with_a_vision_tower():
    config = transformers.LlavaConfig(**MODELS["LlavaForConditionalGeneration"][0])
    with torch.device("meta"):
        model = transformers.LlavaForConditionalGeneration(config).eval()
    report = aclnn.check(model, {"input_ids": torch.ones(1, 4, dtype=torch.int64)}, "910b")
    assert not report.ok and "model.vision_tower" in report.coverage.not_run


@pytest.mark.parametrize("options", [{}, {"do_sample": True, "top_p": 0.9}, {"num_beams": 2}])
def test_generate_is_traced_for_every_token(options):
    with torch.device("meta"):
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**TEXT)).eval()
    shapes = []

    def generate(ids):
        shapes.append(model.generate(ids, max_new_tokens=3, **options).shape)

    report = aclnn.check(generate, [torch.tensor([[5, 6]])], "910b")
    assert report.error is None and shapes == [(1, 5)]


def test_a_diffusers_model_gets_a_report_and_is_restored():
    diffusers = pytest.importorskip("diffusers")
    model = diffusers.AutoencoderKL(block_out_channels=(32,))
    config, weight = dict(model.config), model.quant_conv.weight
    report = aclnn.check(model, [torch.ones(1, 3, 8, 8)], "910b", backward=True)
    assert report.error is None and report.coverage.ran == report.coverage.layers
    assert dict(model.config) == config and model.quant_conv.weight is weight
