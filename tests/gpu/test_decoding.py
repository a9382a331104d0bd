"""A decode step of the Llama example, with one executor for every place in the text."""

import pytest
import torch

import aclnn
from tests.gpu.card import thorough

pytest.importorskip("tokenizers")

from benchmarks.gpu_decoding import RandomLlama, Sizes

# It has enough launches to go as one graph launch.
SIZES = Sizes(layers=8, width=128, hidden=192, heads=4, key_heads=2, words=96, context=80)
LIMITS = {torch.float32: 1e-4, torch.bfloat16: 0.05}


@pytest.mark.parametrize("is_captured", [False, True])
@pytest.mark.parametrize(
    "dtype", [torch.float32, pytest.param(torch.bfloat16, marks=thorough)], ids=str
)
def test_each_step_gives_the_logits_of_pytorch(dtype, is_captured, card):
    model = RandomLlama(SIZES, dtype, card.device)
    # The steps that warm it up write the last place, which no later step reads.
    model.feed(0, SIZES.context - 1)
    step = card.captured(model.step)[0] if is_captured else model.step
    caches = model.wide_caches(torch.float64)
    for token, position in zip((5, 17, 3, 80, 41, 9), range(29, 35)):
        model.feed(token, position)
        step()
        assert model.error(caches) < LIMITS[dtype]
    aclnn.synchronize()
