"""The random operators: their generator, their distributions, and what they do not depend on."""

import math

import numpy as np
import pytest
import torch

import aclnn
from aclnn.selftest.references import philox, wide
from tests.support.calling import array, assert_same_bits, noise, place, read, run

COUNT = 200_000
# Kolmogorov's statistic passes this once in a million samples.
KOLMOGOROV_LIMIT = 2.7 / math.sqrt(COUNT)


def filled(operator, shape, dtype, device="cpu", layout="dense", **arguments):
    target = place(array(np.zeros(shape), dtype), device, layout)
    operator(target.tensor, **arguments)
    return read(target)


def distance_from_uniform(probabilities):
    return np.abs(np.sort(probabilities) - (np.arange(COUNT) + 0.5) / COUNT).max()


@pytest.mark.parametrize(
    ("index", "offset", "seed", "words"),
    [
        (0, 0, 0, "6627e8d5 e169c58d bc57ac4c 9b00dbd8"),
        (-1, -1, -1, "408f276d 41c83b0e a20bc7c6 6d5451fd"),
        (
            *(0x85A308D3243F6A88 - 2**64, 0x0370734413198A2E, 0x299F31D0A4093822),
            "d16cfe09 94fdcceb 5001e420 24126ea1",
        ),
    ],
)
def test_the_reference_gives_the_known_answers_of_random123(index, offset, seed, words):
    assert " ".join(f"{int(each):08x}" for each in philox(index, offset, seed)) == words


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_uniform_and_normal_numbers_have_their_distributions(dtype):
    uniform = filled(aclnn.inplace_uniform, COUNT, dtype, from_=-2, to=6, seed=1)
    assert distance_from_uniform((wide(uniform) + 2) / 8) < KOLMOGOROV_LIMIT
    normal = filled(aclnn.inplace_normal, COUNT, dtype, mean=3, std=2, seed=1)
    scores = (torch.from_numpy(wide(normal)) - 3) / 2
    assert distance_from_uniform(torch.special.ndtr(scores).numpy()) < KOLMOGOROV_LIMIT
    assert 4 < scores.abs().max() < 6


def test_neighbouring_seeds_offsets_and_elements_are_unrelated():
    streams = [
        filled(aclnn.inplace_uniform, COUNT + 8, "float32", seed=seed, offset=offset)
        for seed, offset in ((0, 0), (1, 0), (0, 1), (0, 4), (2**32, 0), (0, 2**32))
    ]
    shifted = [each[lag : lag + COUNT] for each in streams for lag in (0, 1, 4)]
    assert np.abs(np.corrcoef(shifted) - np.eye(len(shifted))).max() < 5 / math.sqrt(COUNT)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "int8"])
def test_uniform_numbers_stay_below_the_end_of_their_range(dtype):
    values = wide(filled(aclnn.inplace_uniform, COUNT, dtype, from_=-3, to=2, seed=5))
    assert values.min() == -3 and 1 <= values.max() < 2


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64"])
@pytest.mark.parametrize("operator", [aclnn.inplace_uniform, aclnn.inplace_normal])
def test_the_bits_depend_on_no_shape_layout_or_back_end(operator, dtype, device):
    stream = {"seed": 2**64 - 3, "offset": 12}
    whole = filled(operator, 70_001, dtype, **stream)
    part = filled(operator, (3, 5, 67), dtype, device, "transposed", **stream)
    assert_same_bits(part.ravel(), whole[: part.size])


def test_dropout_keeps_its_share_and_its_mask_gives_its_gradient(device):
    x = np.ones((200, 1000), np.float32)
    out, mask = aclnn.dropout(x, 0.2, seed=9)
    assert set(out.ravel()) == {0, 1.25} and abs(out.mean() - 1) < 2.5 / math.sqrt(COUNT)
    grad = noise((3, 1000))
    part, bits = run(aclnn.dropout, device, x[:3], 0.2, seed=9, layout="transposed")
    assert_same_bits(part, out[:3])
    assert_same_bits(bits, mask[: bits.size])
    assert_same_bits(run(aclnn.dropout_backward, device, grad, bits, 1.25), grad * part)


def test_autograd_drops_what_the_forward_pass_did():
    x = torch.ones(5, 67, requires_grad=True)
    out, _ = aclnn.dropout(x, 0.75, seed=3, offset=8)
    torch.testing.assert_close(torch.autograd.grad(out.sum(), x)[0], out.detach())


def test_a_new_seed_or_probability_plans_nothing():
    x = noise(300)
    results = [aclnn.dropout(x, 0.5, seed=5, offset=4)[0]]
    plans = [aclnn.dropout.get_workspace_size(x, 0.5, True, 5, 4, x)[1]._prepared.outline]
    for p, seed, offset in ((0.25, 0, 0), (0.9, -7, 1), (0.5, 1, 2**50)):
        results.append(aclnn.dropout(x, p, seed=seed, offset=offset)[0])
        plans.append(
            aclnn.dropout.get_workspace_size(x, p, True, seed, offset, x)[1]._prepared.outline
        )
    assert len({each.tobytes() for each in results}) == 4 and len(set(map(id, plans))) == 1


def test_one_executor_draws_anew_when_it_moves_its_own_offset(device):
    @aclnn.compose
    def draw(target, offset):
        aclnn.inplace_normal(target, seed=11, offset=offset)
        offset[...] = offset + 1

    out, offset = place(noise(100), device), place(array([0], "int64"), device)
    size, executor = draw.get_workspace_size(out.tensor, offset.tensor)
    workspace = place(np.zeros(size, np.uint8), device).tensor if size else None
    for step in range(3):
        draw.run(workspace, executor)
        expected = filled(aclnn.inplace_normal, 100, "float32", seed=11, offset=step)
        assert_same_bits(read(out), expected)
