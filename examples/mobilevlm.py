"""MobileVLM's two projectors, each as one executor with one workspace. It needs torch.

Both turn a 24 x 24 grid of image patches into 144 tokens for the language model.

    python examples/mobilevlm.py [--width 2048] [--dtype float32] [--device cpu]
"""

import argparse

import torch
from torch import nn
from torch.nn import functional

import aclnn

GRID = 24
PROFILES = (
    *("native", "ascend910", "ascend910b", "ascend910_93"),
    *("ascend310p", "ascend310b", "ascend950", "tosa_fp"),
)


def linear(x, weight, bias=None):
    transposed = aclnn.permute(weight, (1, 0))
    return x @ transposed if bias is None else aclnn.addmm(bias, x, transposed)


def as_map(tokens):
    """A view, like `as_tokens`: the data stays channels-last throughout."""
    side = round(tokens.shape[0] ** 0.5)
    return aclnn.permute(aclnn.reshape(tokens, (1, side, side, -1)), (0, 3, 1, 2))


def as_tokens(image):
    return aclnn.reshape(aclnn.permute(image, (0, 2, 3, 1)), (-1, image.shape[1]))


def normalized(tokens, weight, bias):
    return aclnn.layer_norm(tokens, tokens.shape[-1], weight, bias)[0]


def widened(patches, weights):
    return linear(aclnn.gelu(linear(patches[0], *weights[:2])), *weights[2:])


def block(tokens, weights, stride):
    filters, first_norm, squeeze, excite = weights[0], weights[1:3], weights[3:5], weights[5:7]
    mixed = aclnn.conv_depthwise2d(as_map(tokens), filters, 3, stride=stride, padding=1)
    hidden = aclnn.hardswish(normalized(as_tokens(mixed), *first_norm))
    pooled = as_tokens(aclnn.adaptive_avg_pool2d(as_map(hidden), 1))
    gate = aclnn.hardsigmoid(linear(aclnn.relu(linear(pooled, *squeeze)), *excite))
    return normalized(linear(hidden * gate, weights[7]), *weights[8:])


@aclnn.compose
def ldp(patches, mlp, first, second):
    tokens = widened(patches, mlp)
    return block(block(tokens, first, 1) + tokens, second, 2)[None]


@aclnn.compose
def ldp_v2(patches, mlp, position):
    pooled = aclnn.avg_pool2d(as_map(widened(patches, mlp)), 2)
    filters, bias = position
    return as_tokens(aclnn.conv_depthwise2d(pooled, filters, 3, bias, padding=1) + pooled)[None]


def torch_mlp(width):
    return nn.Sequential(nn.Linear(width // 2, width), nn.GELU(), nn.Linear(width, width))


class TorchBlock(nn.Module):
    def __init__(self, width, stride):
        super().__init__()
        self.depthwise = nn.Conv2d(width, width, 3, stride, 1, groups=width, bias=False)
        self.first_norm = nn.LayerNorm(width)
        self.squeeze, self.excite = nn.Linear(width, width // 4), nn.Linear(width // 4, width)
        self.pointwise = nn.Linear(width, width, bias=False)
        self.second_norm = nn.LayerNorm(width)

    def forward(self, x):
        """Takes and gives [N, H, W, C]."""
        mixed = self.depthwise(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        hidden = functional.hardswish(self.first_norm(mixed))
        gate = self.excite(self.squeeze(hidden.mean((1, 2), keepdim=True)).relu())
        return self.second_norm(self.pointwise(hidden * functional.hardsigmoid(gate)))


class TorchLdp(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.mlp = torch_mlp(width)
        self.first, self.second = TorchBlock(width, 1), TorchBlock(width, 2)

    def forward(self, patches):
        x = self.mlp(patches).unflatten(1, (GRID, GRID))
        return self.second(self.first(x) + x).flatten(1, 2)


class TorchLdpV2(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.mlp = torch_mlp(width)
        self.position = nn.Conv2d(width, width, 3, padding=1, groups=width)

    def forward(self, patches):
        x = self.mlp(patches).unflatten(1, (GRID, GRID)).permute(0, 3, 1, 2)
        pooled = functional.avg_pool2d(x, 2)
        return (self.position(pooled) + pooled).flatten(2).transpose(1, 2)


PROJECTORS = {"LDP": (ldp, TorchLdp), "LDPv2": (ldp_v2, TorchLdpV2)}


def random_case(module_type, width, dtype, device="cpu"):
    """A module, and the operator's arguments: the patches, then each part's weights."""
    module = module_type(width).requires_grad_(False)
    for vector in (each for each in module.parameters() if each.ndim == 1):
        vector += torch.randn_like(vector) / 4  # so that a misplaced norm or bias shows
    module.to(device, dtype)
    patches = torch.randn(1, GRID * GRID, width // 2).to(device, dtype)
    return module, (patches, *(list(part.parameters()) for part in module.children()))


def show_verdicts(operator, arguments, out):
    for profile in PROFILES:
        try:
            plan = operator.get_workspace_size(*arguments, out=out, platform=profile)[1].plan
            verdict = f"accepted, {len(plan.steps)} steps"
            verdict += "".join(f"\n{'':18}note: {note}" for note in plan.notes)
        except aclnn.AclnnError as error:
            verdict = f"refused: {error}"
        print(f"  {profile:14}{verdict}")


def main():
    parser = argparse.ArgumentParser(description="Run MobileVLM's projectors.")
    parser.add_argument("--width", type=int, default=2048, help="the language model's")
    parser.add_argument("--dtype", choices=("float32", "float16", "bfloat16"), default="float32")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    dtype = getattr(torch, options.dtype)
    torch.manual_seed(0)
    for name, (operator, module_type) in PROJECTORS.items():
        module, arguments = random_case(module_type, options.width, dtype, options.device)
        out = arguments[0].new_empty(1, GRID * GRID // 4, options.width)
        _, executor = operator.get_workspace_size(*arguments, out=out)
        operator.run(aclnn.empty_workspace(executor), executor)
        print(executor.plan, f"\n\n{name} on each profile:")
        show_verdicts(operator, arguments, out)

        expected = module.double()(arguments[0].double())
        error = ((out - expected).norm() / expected.norm()).item()
        if not error < 16 * torch.finfo(dtype).eps:
            raise SystemExit(f"{name} is wrong: its relative error is {error:.1e}")
        print(f"{name} is correct: {error:.1e} from PyTorch in float64\n")


if __name__ == "__main__":
    main()
