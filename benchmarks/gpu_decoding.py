"""The model of examples/llama.py with random weights, which are made on the device."""

from typing import NamedTuple

import torch
from torch.nn import functional

import aclnn
from examples import llama

EPS = 1e-5


class Sizes(NamedTuple):
    layers: int
    width: int
    hidden: int
    heads: int
    key_heads: int
    words: int
    context: int


LLAMA_2_7B = Sizes(32, 4096, 11008, 32, 32, 32000, 1024)


class RandomLlama:
    """Its caches are full of noise too, so it can decode at any place."""

    def __init__(self, sizes, dtype, device):
        self.sizes, size = sizes, sizes.width // sizes.heads
        generator = torch.Generator(device).manual_seed(0)

        def noise(*shape, scale=1.0):
            return (torch.randn(shape, generator=generator, device=device) * scale).to(dtype)

        def matrix(depth, columns):
            return aclnn.pack(noise(depth, columns, scale=depth**-0.5)), None, None

        def gamma():
            return 1 + noise(sizes.width, scale=0.1)

        def layer():
            width, hidden = sizes.width, sizes.hidden
            qkv = width, width + 2 * sizes.key_heads * size
            shapes = qkv, (width, width), (width, 2 * hidden), (hidden, width)
            caches = [noise(1, sizes.context, sizes.key_heads, size) for _ in range(2)]
            return [gamma(), gamma(), None, None], [matrix(*each) for each in shapes], caches

        self.table, self.x = noise(sizes.words, sizes.width), noise(1, sizes.width)
        self.layers = [layer() for _ in range(sizes.layers)]
        self.head = gamma(), matrix(sizes.width, sizes.words)
        self.frequencies = torch.from_numpy(llama.rotary_frequencies({"head_dim": size})).to(device)
        self.position = torch.zeros(1, dtype=torch.int32, device=device)
        self.logits = torch.empty(sizes.words, device=device)
        arguments = self.x, self.position, self.frequencies, self.layers, self.head, EPS
        _, self.executor = llama.transformer.get_workspace_size(*arguments, out=self.logits)
        self.workspace = aclnn.empty_workspace(self.executor)

    def feed(self, token, position):
        self.x.copy_(self.table[token])
        self.position.fill_(position)

    def step(self):
        llama.transformer.run(self.workspace, self.executor)

    def bytes_read(self, position):
        """Each matrix once, and the caches as far as they are in use."""
        matrices = [each for _, own, _ in self.layers for each in own] + [self.head[1]]
        caches = (each[:, : position + 1] for _, _, own in self.layers for each in own)
        return sum(each[0].nbytes for each in matrices) + sum(each.nbytes for each in caches)

    def wide_caches(self, dtype):
        return [[each[0].to(dtype, copy=True) for each in own] for _, _, own in self.layers]

    def error(self, caches):
        """Of the latest logits, relative to PyTorch's in the dtype of `caches`, which it writes."""
        expected = self._in_pytorch(caches)
        return float((self.logits - expected).norm() / expected.norm())

    def _in_pytorch(self, caches):
        dtype, position, sizes = caches[0][0].dtype, int(self.position), self.sizes
        angles = position * self.frequencies.to(dtype)

        def linear(x, matrix, gamma=None):
            x = x if gamma is None else functional.rms_norm(x, x.shape, gamma.to(dtype), EPS)
            return x @ matrix[0].unpack().to(dtype)

        def rotated(x):
            first, second = x.chunk(2, -1)
            return x * angles.cos() + torch.cat([-second, first], -1) * angles.sin()

        x = self.x[0].to(dtype)
        for (gammas, (qkv, output, gate_and_up, down), _), own in zip(self.layers, caches):
            heads = linear(x, qkv, gammas[0]).view(-1, len(angles))
            query, key, value = heads.split([sizes.heads, sizes.key_heads, sizes.key_heads])
            own[0][position], own[1][position] = rotated(key), value
            group = sizes.heads // sizes.key_heads
            keys, values = (each[: position + 1].repeat_interleave(group, 1) for each in own)
            scores = torch.einsum("hd,shd->hs", rotated(query), keys) / len(angles) ** 0.5
            x = x + linear(torch.einsum("hs,shd->hd", scores.softmax(-1), values).flatten(), output)
            gate, up = linear(x, gate_and_up, gammas[1]).chunk(2)
            x = x + linear(functional.silu(gate) * up, down)
        return linear(x, self.head[1], self.head[0])
