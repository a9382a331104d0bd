"""Attention in a region, whether PyTorch's fused op or spelled as products and a softmax."""

import math

import pytest
import torch
from torch.nn import functional

from tests.support.compiling import reported, steps_of, takes_products

pytestmark = takes_products
ATTENTION = "Attention"


def tensors(key_heads=4):
    """The first query sees no key."""
    query = torch.randn(2, 19, 4, 16).transpose(1, 2)
    hidden = torch.rand(2, 1, 19, 33) < 0.3
    hidden[:, :, 0] = True
    return query, *torch.randn(2, 2, key_heads, 33, 16), hidden


def bias_of(hidden):
    return torch.zeros(hidden.shape).masked_fill(hidden, -math.inf)


def agree(found, expected):
    torch.testing.assert_close(
        found, expected, rtol=1e-4, atol=1e-5, equal_nan=True, check_stride=True
    )


@pytest.mark.parametrize("options", [{"is_causal": True}, {"scale": 0.1}, {"attn_mask": None}])
def test_the_fused_op_and_its_gradient(options):
    *inputs, hidden = tensors(2)
    options = {**options, "attn_mask": ~hidden} if "attn_mask" in options else options

    def attend(*inputs):
        return functional.scaled_dot_product_attention(*inputs, enable_gqa=True, **options)

    (ours, reports), cotangent = reported(attend), torch.randn(inputs[0].shape)
    inputs = [each.requires_grad_() for each in inputs]
    found, expected = ours(*inputs), attend(*inputs)
    agree(found, expected)
    agree(*(torch.autograd.grad(each, inputs, cotangent) for each in (found, expected)))
    assert [each.fallbacks for each in reports] == [[], []]


def repeated(x):
    return x[:, :, None].expand(-1, -1, 2, -1, -1).flatten(1, 2)


SPELLINGS = {
    "plain": lambda q, k, v, hidden: (q @ k.mT).softmax(-1) @ v,
    "bias": lambda q, k, v, hidden: (q @ k.mT * 0.25 + bias_of(hidden)).softmax(-1) @ v,
    "fill": lambda q, k, v, hidden: (q @ k.mT / 4).masked_fill(hidden, -math.inf).softmax(3) @ v,
    "rank 3": lambda q, k, v, hidden: (q[0] @ k[0].mT + bias_of(hidden)[0]).softmax(-1) @ v[0],
    "groups": lambda q, k, v, _: (q @ repeated(k[:, :2]).mT).softmax(-1) @ repeated(v[:, :2]),
    "narrow values": lambda q, k, v, hidden: functional.scaled_dot_product_attention(
        q, k, v[..., :8], ~hidden
    ),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_spelled_attention_stores_no_scores(name):
    inputs, (ours, reports) = tensors(), reported(SPELLINGS[name], dynamic=name == "bias")
    agree(ours(*inputs), SPELLINGS[name](*inputs))
    assert ATTENTION in steps_of(reports[0]) and not reports[0].fallbacks


def test_a_nan_among_the_values_reaches_a_query_that_sees_no_key():
    query, key, value, hidden = tensors()
    value[0, 0, 3, 5] = math.nan
    for function in (SPELLINGS["narrow values"], functional.scaled_dot_product_attention):
        mask = hidden if function is SPELLINGS["narrow values"] else ~hidden
        agree(reported(function)[0](query, key, value, mask), function(query, key, value, mask))


def with_weights(q, k, v, hidden):
    weights = (q @ k.mT).softmax(-1)
    return weights @ v, weights


LOOKALIKES = {
    "weights are read": with_weights,
    "other axis": lambda q, k, v, hidden: (q @ k.mT).softmax(-2) @ v,
    "finite fill": lambda q, k, v, hidden: (q @ k.mT).masked_fill(hidden, -3).softmax(-1) @ v,
    "negative scale": lambda q, k, v, hidden: (q @ k.mT * -0.5).softmax(-1) @ v,
    "other rows": lambda q, k, v, _: (q @ k.mT).view(8, 33, 19).softmax(-1).view(2, 4, 19, 33) @ v,
}


@pytest.mark.parametrize("name", LOOKALIKES)
def test_what_only_looks_like_attention_keeps_its_meaning(name):
    inputs, (ours, reports) = tensors(), reported(LOOKALIKES[name])
    agree(ours(*inputs), LOOKALIKES[name](*inputs))
    assert ATTENTION not in steps_of(reports[0])


def test_a_large_bias_absorbs_scores_of_16_bits():
    def attend(q, k, v, bias):
        return (q @ k.mT + bias).softmax(-1) @ v

    inputs = *torch.randn(3, 1, 2, 5, 8).half(), torch.full((5, 5), -6e4).half()
    torch.testing.assert_close(reported(attend)[0](*inputs), attend(*inputs), rtol=0, atol=5e-3)
