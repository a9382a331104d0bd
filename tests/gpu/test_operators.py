"""Every operator on torch's tensors, and the main ones at sizes that fill a card."""

import pytest
import torch
from attrs import evolve
from torch.nn import functional
from torch.utils._pytree import tree_leaves

import aclnn
from aclnn.selftest.cases import cases_of
from aclnn.selftest.oracles import to_numpy
from aclnn.selftest.runner import Outcome, Trial
from aclnn.selftest.table import TABLE
from tests.gpu.card import IN_FULL, assert_near, exactly, thorough
from tests.support.calling import assert_same_bits

aten = torch.ops.aten
ROWS = list(TABLE) if IN_FULL else list(TABLE)[::40]


def chosen_cases(row):
    """Dense in the narrowest float that it takes, and strided in another dtype."""
    cases = cases_of(row, "standard", layouts=["dense"])
    cases = [each for each in cases if each.sample is cases[0].sample]
    dense = next((each for each in cases if each.dtype == "bfloat16"), cases[0])
    other = next((each for each in cases if each.dtype == "float32"), cases[-1])
    return dense, evolve(other, layout="sliced")


def passed(case, device):
    trial = Trial(case, device)
    result = trial.run("native", True)
    assert result.outcome is Outcome.OK, f"{case.name}: {result.detail}"
    return trial


@pytest.mark.parametrize("name", ROWS)
def test_both_forms_match_the_reference(name, card, torch_memory):
    row = TABLE[name]
    dense, strided = chosen_cases(row)
    passed(strided, card.device)
    trial = passed(dense, card.device)
    if row.in_place or not trial.inputs or row.outputs.keys() & dense.sample.arguments.keys():
        return  # it has no call that allocates just these results on the device
    given = {key: each for key, each in trial.arguments.items() if key not in row.outputs}
    for _ in range(4):  # the later calls take the warm path
        results = [x for x in tree_leaves(aclnn.operators[name](**given)) if x is not None]
        assert results
        for ours, checked in zip(results, trial.outputs.values()):
            assert ours.device == checked.tensor.device
            assert_same_bits(to_numpy(ours.cpu()), checked.read()[0], dense.name)


def norm_backward(library, x, y, weight):
    shape = list(weight.shape)
    wide = x if x.dtype == torch.float64 else x.float()
    _, mean, rstd = torch.native_layer_norm(wide, shape, None, None, 1e-5)
    arguments = y, x, shape, mean, rstd, weight, weight
    if library is aclnn:
        return aclnn.layer_norm_backward(*arguments)
    return aten.native_layer_norm_backward(*arguments, [True] * 3)


# Ours and PyTorch's, of two matrices and a row.
LARGE = {
    "gelu": (lambda x, y, w: aclnn.gelu(x), lambda x, y, w: functional.gelu(x)),
    "silu": (lambda x, y, w: aclnn.silu(x), lambda x, y, w: functional.silu(x)),
    "gelu_backward": (
        lambda x, y, w: aclnn.gelu_backward(y, x),
        lambda x, y, w: aten.gelu_backward(y, x),
    ),
    "silu_backward": (
        lambda x, y, w: aclnn.silu_backward(y, x),
        lambda x, y, w: aten.silu_backward(y, x),
    ),
    "transpose": (lambda x, y, w: aclnn.permute(x, (1, 0)), lambda x, y, w: x.T),
    "softmax": (lambda x, y, w: aclnn.softmax(x, 1), lambda x, y, w: x.softmax(1)),
    "softmax_columns": (lambda x, y, w: aclnn.softmax(x, 0), lambda x, y, w: x.softmax(0)),
    "softmax_backward": (
        lambda x, y, w: aclnn.softmax_backward(y, x, 1),
        lambda x, y, w: aten._softmax_backward_data(y, x, 1, x.dtype),
    ),
    "sum_columns": (lambda x, y, w: aclnn.reduce_sum(x, [0]), lambda x, y, w: x.sum(0)),
    "cumsum": (lambda x, y, w: aclnn.cumsum(x, 1), lambda x, y, w: x.cumsum(1)),
    "sort": (lambda x, y, w: aclnn.sort(x, dim=1)[0], lambda x, y, w: x.sort(1)[0]),
    "rms_norm": (
        lambda x, y, w: aclnn.rms_norm(x, w, 1e-6)[0],
        lambda x, y, w: functional.rms_norm(x, w.shape, w, 1e-6),
    ),
    "layer_norm": (
        lambda x, y, w: aclnn.layer_norm(x, w.shape, w, w)[0],
        lambda x, y, w: functional.layer_norm(x, w.shape, w, w),
    ),
    "layer_norm_backward": (
        lambda *each: norm_backward(aclnn, *each),
        lambda *each: norm_backward(torch, *each),
    ),
}
SHAPES = {"square": (4096, 4096), "few_rows": (2, 1 << 20), "few_columns": (1 << 19, 24)}


@thorough
@pytest.mark.unsanitized
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("name", LARGE)
def test_grids_that_fill_the_card_are_right_and_repeat(name, shape, card):
    """The stand-in runs one block at a time, so only a card can show a race between blocks."""
    rows, columns = (each if card.is_real else min(each, 96) for each in SHAPES[shape])
    x, y = (card.noise(rows, columns, dtype=torch.bfloat16) for _ in range(2))
    arguments, (ours, theirs) = (x, y, card.noise(columns, dtype=torch.bfloat16)), LARGE[name]
    first = ours(*arguments)
    assert_near(first, theirs(*exactly(arguments)))
    for _ in range(5):
        torch.testing.assert_close(ours(*arguments), first, rtol=0, atol=0)


@pytest.mark.unsanitized
def test_a_tensor_may_have_more_than_two_billion_elements(card):
    size = (1 << 31) + 77 if card.is_real else 1001
    x = torch.randint(-127, 128, (size,), dtype=torch.int8, device=card.device)
    assert torch.equal(aclnn.neg(x), -x)


@thorough
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32], ids=str)
def test_a_packed_weight_serves_any_number_of_rows(dtype, card):
    """From nine rows on, that is cuBLAS, which must not round float32 to TF32."""
    weight, bias = card.noise(520, 264, dtype=dtype), card.noise(520, dtype=dtype)
    packed = aclnn.pack(weight.T)
    assert torch.equal(packed.unpack(), weight.T)
    for rows in (1, 8, 9, 300):
        x = card.noise(rows, 264, dtype=dtype)
        product = exactly(x) @ exactly(weight).T
        assert_near(aclnn.matmul(x, packed), product)
        assert_near(aclnn.addmm(bias, x, packed), product + bias)


@thorough
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_a_convolution_of_a_real_layer(dtype, card):
    shapes = (4, 32, 28, 28), (48, 32, 3, 3), (48,)
    tensors = [card.noise(*shape, dtype=dtype) for shape in shapes]
    assert_near(aclnn.convolution(*tensors, 1, 1), functional.conv2d(*exactly(tensors), 1, 1))


def test_a_bad_index_is_reported_and_the_device_goes_on(card):
    table, indices = card.noise(10, 8), card.placed(torch.tensor([3, 10]))
    with pytest.raises(aclnn.AclnnError, match="161002"):
        aclnn.embedding(table, indices)
        aclnn.synchronize()
    assert torch.equal(aclnn.embedding(table, indices % 10), table[[3, 0]])
    aclnn.synchronize()
