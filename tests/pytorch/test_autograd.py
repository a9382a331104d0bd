"""Autograd through the one-call form, in eager mode."""

import contextlib
import gc
import weakref

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad, gradcheck, gradgradcheck
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import aclnn
from tests.support.programs import run


def leaves(*shapes, dtype=torch.float64):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(each, generator=generator).to(dtype).requires_grad_() for each in shapes]


@aclnn.compose
def gate(x, gamma):
    y, _ = aclnn.rms_norm(x, gamma)
    return aclnn.swiglu(y) * 2


def eager_gate(x, gamma):
    a, b = functional.rms_norm(x, gamma.shape, gamma, 1e-6).chunk(2, -1)
    return functional.silu(a) * b * 2


@aclnn.compose
def nested(pair, *more, scale=2):
    total = pair[0] * pair[1][0] + more[0] * scale
    return [total, (None, total > 0)], aclnn.tanh(total)


def nested_floats(x, y, z):
    (total, (_, positive)), bent = nested((x, [y, 3]), z, scale=0.5)
    assert not positive.requires_grad
    return total, bent


CASES = {
    "glu": (aclnn.glu, [(3, 4)]),
    "number first": (lambda x: aclnn.sub(2, x, alpha=3), [(3,)]),
    "broadcast": (aclnn.mul, [(2, 3), (3,)]),
    "one tensor twice": (lambda x: aclnn.mul(x, x), [(3,)]),
    "list": (lambda x, y: aclnn.cat([x, x.detach().round(), y], 1), [(2, 2), (2, 1)]),
    "list result": (lambda x: tuple(aclnn.split_with_size(x, [1, 3])), [(4,)]),
    "three results": (lambda x, w, b: aclnn.layer_norm(x, 4, w, b), [(2, 4), (4,), (4,)]),
    "product": (aclnn.matmul, [(2, 3), (3, 2)]),
    "pool": (lambda x: aclnn.avg_pool2d(x, 2, 1, 1), [(1, 1, 3, 3)]),
    "lookup": (lambda table: aclnn.embedding(table, torch.tensor([2, 0, 2])), [(3, 2)]),
    "composed": (gate, [(2, 4), (4,)]),
    "nested": (nested_floats, [(3,), (3,), (3,)]),
}


@pytest.mark.parametrize("name", CASES)
def test_gradients_match_finite_differences(name):
    function, shapes = CASES[name]
    assert gradcheck(function, leaves(*shapes))
    assert gradgradcheck(function, leaves(*shapes))


def test_a_composed_operator_trains_like_eager():
    x, gamma = leaves((5, 8), (8,))
    ours, theirs = (torch.autograd.grad(f(x, gamma).sum(), (x, gamma)) for f in (gate, eager_gate))
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_nothing_is_recorded_without_grad_mode(mode):
    x, gamma = leaves((5, 8), (8,))
    for _ in range(2):
        assert gate(x, gamma).requires_grad
        with mode():
            result = gate(x, gamma)
        assert not result.requires_grad
        torch.testing.assert_close(result, eager_gate(x, gamma).detach())


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(reentrant):
    x, gamma = leaves((5, 8), (8,))
    checkpoint(
        lambda x, gamma: gate(x.sin(), gamma), x, gamma, use_reentrant=reentrant
    ).sum().backward()
    expected = torch.autograd.grad(eager_gate(x.sin(), gamma).sum(), (x, gamma))
    torch.testing.assert_close((x.grad, gamma.grad), expected)


def test_the_backward_pass_keeps_the_profile_of_the_forward_one():
    x, grad = leaves((16, 64), (16, 32), dtype=torch.bfloat16)
    with torch.no_grad():
        chip, native = (aclnn.vjp(aclnn.glu)(grad, x, platform=p)[0] for p in ("910B", "native"))
    assert not torch.equal(chip, native)
    with aclnn.use_platform("ascend910b"):
        on_chip, by_name = aclnn.glu(x), aclnn.glu(x, platform="native")
        assert torch.equal(torch.autograd.grad(by_name, x, grad)[0], native)
    assert torch.equal(torch.autograd.grad(on_chip, x, grad)[0], chip)


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize(
    ("first", "later"), [("910B4", None), (None, "910B4"), ("910B4", "native")]
)
def test_a_checkpoint_computes_again_under_its_first_profile(first, later, reentrant):
    def layers(x):
        with aclnn.use_platform("native"):
            x = aclnn.exp(x)
        return aclnn.glu(aclnn.glu(x))

    def gradient(function, forward, backward):
        x, grad = leaves((16, 64), (16, 16), dtype=torch.bfloat16)
        with aclnn.use_platform(forward) if forward else contextlib.nullcontext():
            result = function(x)
        with aclnn.use_platform(backward) if backward else contextlib.nullcontext():
            result.backward(grad.detach())
        return x.grad

    expected = gradient(layers, first, first)
    assert not torch.equal(expected, gradient(layers, later, later))
    ours = gradient(lambda x: checkpoint(layers, x, use_reentrant=reentrant), first, later)
    assert torch.equal(ours, expected)


def test_also_where_torch_is_first_imported_inside_the_block():
    code = """
import aclnn
with aclnn.use_platform("910B4"):
    import torch
    x = torch.linspace(-3, 3, 512).bfloat16().requires_grad_()
    total = torch.utils.checkpoint.checkpoint(aclnn.glu, x, use_reentrant=True).sum()
total.backward()
grad = torch.ones(256).bfloat16()
print([x.grad.equal(aclnn.glu_backward(grad, x, platform=each)) for each in ("910B4", "native")])
"""
    assert run(code) == "[True, False]"


def test_an_input_changed_before_the_backward_pass_is_noticed():
    x = leaves((4,))[0] * 1
    result = aclnn.exp(x)
    x += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


def test_a_result_may_be_changed_in_place():
    (x,) = leaves((4,))
    aclnn.exp(x).mul_(2).sum().backward()
    torch.testing.assert_close(x.grad, 2 * x.detach().exp())


def test_arrays_and_masks_take_no_gradient():
    (x,) = leaves((3,))
    mask = aclnn.gt(x, 0)
    aclnn.where(mask, aclnn.mul(x, np.array([1.0, 2.0, 3.0])), 0).sum().backward()
    assert x.grad.tolist() == (mask * torch.tensor([1.0, 2.0, 3.0])).tolist()


def test_what_cannot_be_recorded_raises():
    x, y = leaves((4,), (4,))
    out = torch.zeros(4, dtype=torch.float64)
    with pytest.raises(aclnn.AclnnError, match="`out=` records none"):
        aclnn.exp(x, out=out)
    with pytest.raises(aclnn.AclnnError, match="`out=` records none"):
        aclnn.inplace_copy(out, x)
    assert not out.any()
    with forward_ad.dual_level():
        for dual in (forward_ad.make_dual(each, torch.ones_like(y)) for each in (y, y.detach())):
            for other in (x, x.detach()):
                with pytest.raises(aclnn.AclnnError, match=r"aclnnMul .* forward mode"):
                    aclnn.mul(other, dual)


def test_a_bad_argument_is_refused_as_without_gradients():
    with pytest.raises(aclnn.AclnnError, match=r"aclnnGlu .* even extent"):
        aclnn.glu(*leaves((3,)))


def test_the_graph_is_freed_without_the_collector():
    x = leaves((4,))[0] * 1
    gc.disable()
    try:
        result = aclnn.exp(x)
        references = weakref.ref(x), weakref.ref(result)
        del x, result
        assert [each() for each in references] == [None, None]
    finally:
        gc.enable()


class Exported:
    """Another library's array, known only through DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize(
    "wrap",
    [
        lambda batch: batch,
        lambda batch: np.broadcast_to(batch[0], (2,)),
        Exported,
        lambda batch: aclnn.Quantized(batch, 1.0),
        lambda batch: aclnn.Quantized(torch.from_numpy(batch), 1.0),
    ],
    ids=["array", "broadcast", "dlpack", "quantized", "quantized_torch"],
)
def test_an_input_without_a_version_counter_may_be_refilled(wrap):
    (x,), batch, total = leaves((2,), dtype=torch.float32), np.empty(2, np.int8), 0
    product = aclnn.compose(lambda x, pair: x * aclnn.cast(pair[0], "float32"))
    for batch[:] in (1, 10):
        total = total + product(x, [wrap(batch)]).sum()
    total.backward()
    assert x.grad.tolist() == [11, 11]


def test_so_may_a_list_of_axes():
    x, dims = leaves((2, 2))[0], np.array([0])
    result = aclnn.reduce_sum(x, dims)
    dims[0] = 1
    result.backward(torch.tensor([1.0, 2.0]))
    assert x.grad.tolist() == [[1, 2], [1, 2]]


def test_run_refuses_an_input_that_needs_a_gradient_even_when_warm():
    (x,), out = leaves((4,)), torch.zeros(4, dtype=torch.float64)
    _, executor = aclnn.exp.get_workspace_size(x, out)
    for _ in range(4):
        with pytest.raises(aclnn.AclnnError, match="`input` must not require grad"):
            aclnn.exp.run(None, executor)
        assert not out.any()
        with torch.no_grad():
            aclnn.exp.run(None, executor)
        torch.testing.assert_close(out, x.detach().exp())
        out.zero_()


def test_run_refuses_an_input_that_comes_to_need_one_or_has_a_tangent():
    x, out = torch.ones(4), torch.zeros(4)
    _, executor = aclnn.exp.get_workspace_size(x, out)
    for _ in range(4):
        aclnn.exp.run(None, executor)
    with pytest.raises(aclnn.AclnnError, match="`input` must not require grad"):
        x.requires_grad_()
        aclnn.exp.run(None, executor)
    with forward_ad.dual_level(), pytest.raises(aclnn.AclnnError, match="tangent"):
        dual = forward_ad.make_dual(torch.ones(4), torch.ones(4))
        aclnn.exp.run(None, aclnn.exp.get_workspace_size(dual, out)[1])
