"""Real models, each as a module with one tensor for a result, and its inputs.

With `tiny=True` a model is small and random, and nothing is downloaded.
"""

import torch
import transformers
from torch import nn
from torch.nn import functional

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


class FirstResult(nn.Module):
    """A model of transformers', down to its logits or its last hidden state."""

    def __init__(self, model, *names, **options):
        super().__init__()
        self.model, self.names, self.options = model, names, options

    def forward(self, *inputs):
        return self.model(**dict(zip(self.names, inputs)), **self.options)[0]


def load(kind, name, small, tiny):
    auto = getattr(transformers, kind)
    if tiny:
        return auto.from_config(transformers.AutoConfig.for_model(**small))
    return auto.from_pretrained(name, dtype=torch.float32)


def _text(kind, name, batch, length, small):
    def build(tiny=False):
        model = load(kind, name, {"vocab_size": 96, **small}, tiny)
        shape = (2, 11) if tiny else (batch, length)
        mask = torch.ones(shape, dtype=torch.int64)
        mask[1:, -3:] = 0
        options = {"use_cache": False} if model.can_generate() else {}
        module = FirstResult(model, "input_ids", "attention_mask", **options)
        return module, (torch.randint(model.config.vocab_size, shape), mask)

    return build


def _vision(name, small):
    def build(tiny=False):
        model, side = (
            load("AutoModelForImageClassification", name, small, tiny),
            32 if tiny else 224,
        )
        return FirstResult(model, "pixel_values"), (torch.randn(1 + tiny, 3, side, side),)

    return build


def whisper(tiny=False):
    small = {"model_type": "whisper", "d_model": 24, "encoder_layers": 2, "decoder_layers": 1}
    small |= {"encoder_ffn_dim": 48, "max_source_positions": 20}
    encoder = load("AutoModel", "openai/whisper-tiny", small, tiny).encoder
    frames = 2 * encoder.config.max_source_positions
    return FirstResult(encoder, "input_features"), (torch.randn(1, 80, frames),)


def mobilenet_v2(tiny=False):
    """Its weights are random, so its batch norms are first fitted to them."""
    config = transformers.MobileNetV2Config(
        num_labels=1000, tf_padding=False, depth_multiplier=0.1 if tiny else 1.0
    )
    model = FirstResult(transformers.MobileNetV2ForImageClassification(config), "pixel_values")
    side = 64 if tiny else 224
    torch.optim.swa_utils.update_bn([torch.randn(4, 3, side, side)], model)
    return model, (torch.randn(1, 3, side, side),)


class Residual(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.append(nn.Conv2d(inputs, outputs, 1, stride, bias=False))
            self.downsample.append(nn.BatchNorm2d(outputs))

    def forward(self, x):
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        y += self.downsample(x)
        return y.relu_()


class ResNet18(nn.Module):
    """Its parameters have the names that timm's checkpoint uses."""

    def __init__(self, width=64, classes=1000):
        super().__init__()
        self.conv1 = nn.Conv2d(3, width, 7, 2, 3, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        for stage in range(4):
            inputs, outputs = width << max(stage - 1, 0), width << stage
            blocks = Residual(inputs, outputs, outputs // inputs), Residual(outputs, outputs, 1)
            self.add_module(f"layer{stage + 1}", nn.Sequential(*blocks))
        self.fc = nn.Linear(8 * width, classes)

    def forward(self, x):
        x = functional.max_pool2d(self.bn1(self.conv1(x)).relu_(), 3, 2, 1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(functional.adaptive_avg_pool2d(x, 1).flatten(1))


def resnet18(tiny=False):
    if tiny:
        return ResNet18(width=4, classes=10), (torch.randn(3, 3, 64, 64),)
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    model = ResNet18()
    model.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    return model, (torch.randn(8, 3, 224, 224),)


class Block(nn.Module):
    """What a Llama layer's feed-forward half does between its products, spelt as such models do."""

    def __init__(self, width):
        super().__init__()
        self.gamma = nn.Parameter(torch.rand(width) + 0.5)

    def forward(self, x):
        normalized = self.gamma * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6))
        gate, up = normalized.chunk(2, -1)
        return functional.silu(gate) * up


def block(tiny=False):
    rows, width = (6, 16) if tiny else (1024, 4096)
    return Block(width), (torch.randn(rows, width, requires_grad=True),)


_SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
_BERT = {"model_type": "bert", "intermediate_size": 48, **_SMALL}
_LLAMA = {**_BERT, "model_type": "llama", "num_key_value_heads": 2, "head_dim": 16}
_DISTILBERT = {"model_type": "distilbert", "hidden_dim": 48, **_SMALL}
_VIT = {**_BERT, "model_type": "vit", "image_size": 32, "patch_size": 8}
_RESNET = {"model_type": "resnet", "embedding_size": 8, "hidden_sizes": [16, 32], "depths": [2, 1]}
_MINILM = "sentence-transformers/all-MiniLM-L6-v2"
NETWORKS = {
    "block": block,
    "minilm-1x16": _text("AutoModel", _MINILM, 1, 16, _BERT),
    "minilm-8x64": _text("AutoModel", _MINILM, 8, 64, _BERT),
    "bert": _text("AutoModel", "google-bert/bert-base-uncased", 1, 128, _BERT),
    "distilbert": _text("AutoModel", "distilbert/distilbert-base-uncased", 8, 64, _DISTILBERT),
    "smollm2": _text("AutoModelForCausalLM", "HuggingFaceTB/SmolLM2-135M-Instruct", 1, 128, _LLAMA),
    "vit": _vision("google/vit-base-patch16-224", _VIT),
    "whisper": whisper,
    "resnet18": resnet18,
    "resnet50": _vision("microsoft/resnet-50", _RESNET),
    "mobilenet-v2": mobilenet_v2,
}
