"""Four real models and one block, each as a module with one tensor for a result, and its inputs.

With `tiny=True` a model is small and random, and nothing is downloaded.
"""

import torch
from torch import nn
from torch.nn import functional


class Transformer(nn.Module):
    """A model of transformers', down to its logits or its last hidden state."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, tokens, mask):
        return self.model(input_ids=tokens, attention_mask=mask, use_cache=False)[0]


def _transformer(kind, name, batch, length, small):
    def build(tiny=False):
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        auto = getattr(transformers, kind)
        if tiny:
            model = auto.from_config(transformers.AutoConfig.for_model(vocab_size=96, **small))
        else:
            model = auto.from_pretrained(name, dtype=torch.float32)
        shape = (2, 11) if tiny else (batch, length)
        mask = torch.ones(shape, dtype=torch.int64)
        mask[1:, -3:] = 0
        return Transformer(model), (torch.randint(model.config.vocab_size, shape), mask)

    return build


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
NETWORKS = {
    "block": block,
    "smollm2": _transformer(
        "AutoModelForCausalLM",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        1,
        128,
        {
            "model_type": "llama",
            "intermediate_size": 48,
            "num_key_value_heads": 2,
            "head_dim": 16,
            **_SMALL,
        },
    ),
    "distilgpt2": _transformer(
        "AutoModelForCausalLM", "distilbert/distilgpt2", 1, 128, {"model_type": "gpt2", **_SMALL}
    ),
    "minilm": _transformer(
        "AutoModel",
        "sentence-transformers/all-MiniLM-L6-v2",
        8,
        64,
        {"model_type": "bert", "intermediate_size": 48, **_SMALL},
    ),
    "resnet18": resnet18,
}
