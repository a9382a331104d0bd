"""Gradients at ties, kinks, zeros and infinities, of empty tensors, and of random windows."""

import itertools
import math

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import aclnn

torch = pytest.importorskip("torch")
functional = torch.nn.functional

INF, NAN = math.inf, math.nan


def tensor(values):
    return torch.tensor(values, dtype=torch.float64)


def noise(*shape, seed=0):
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


def compare(operator, reference, *arguments, cotangent=None, **options):
    arguments = [each.detach() if isinstance(each, torch.Tensor) else each for each in arguments]
    if cotangent is None:
        cotangent = noise(*reference(*arguments).shape, seed=1)
    ours = [x for x in aclnn.vjp(operator)(cotangent, *arguments, **options) if x is not None]
    leaves = [x.requires_grad_() for x in arguments if getattr(x, "dtype", None) is torch.float64]
    theirs = torch.autograd.grad(reference(*arguments), leaves, cotangent)
    torch.testing.assert_close(ours, list(theirs), rtol=1e-11, atol=1e-12, equal_nan=True)


SPECIAL = [-INF, -3.0, -2.0, -1.0, -0.0, 0.0, 0.5, 1.0, 2.0, 3.0, INF, NAN]


@pytest.mark.parametrize("name", ["pow", "div", "mul"])
def test_binary_operators_at_special_values(name):
    x, y = tensor(list(itertools.product(SPECIAL, repeat=2))).T
    compare(getattr(aclnn, name), getattr(torch, name), x, y)


@pytest.mark.parametrize("number", [-1, 0, 0.5, 1, 1.5, 2, 3])
def test_powers_with_a_number_at_special_values(number):
    compare(aclnn.pow, torch.pow, tensor(SPECIAL), number)
    compare(aclnn.pow, torch.pow, number, tensor(SPECIAL))


@pytest.mark.parametrize("name", ["exp", "log", "sqrt", "rsqrt", "erf", "tanh", "sigmoid", "relu"])
def test_functions_at_special_values(name):
    compare(getattr(aclnn, name), getattr(torch, name), tensor(SPECIAL))


@pytest.mark.parametrize("bounds", [(-1, 2), (None, 0), (0, None), (1, 1), (2, -1)])
def test_clamp_at_its_bounds(bounds):
    compare(aclnn.clamp, torch.clamp, tensor(SPECIAL), *bounds)


def test_an_infinite_cotangent_stays_out_of_the_branch_not_taken():
    mask, x = torch.tensor([True, False]), tensor([-1.0, 1.0])
    compare(aclnn.where, torch.where, mask, x, x, cotangent=tensor([INF, NAN]))
    compare(aclnn.relu, torch.relu, x, cotangent=tensor([INF, NAN]))


@pytest.mark.parametrize("name", ["silu", "sigmoid", "gelu", "glu"])
def test_second_derivatives_at_zero(name):
    x = tensor([0.0, -0.0, 1.0, 0.0, -0.0, 0.0])
    function, backward = getattr(functional, name), aclnn.vjp(getattr(aclnn, name))
    compare(
        aclnn.compose(lambda grad, x: backward(grad, x)[0]),
        lambda grad, x: torch.func.vjp(function, x)[1](grad)[0],
        *(torch.ones_like(function(x)), x),
    )


def test_equal_maxima_share_the_gradient_of_amax():
    compare(aclnn.amax, torch.amax, tensor([[1, 3, 3], [-INF] * 3, [1, NAN, 2], [INF, 0, 1]]), 1)


@pytest.mark.parametrize("geometry", [(2, 2, 0), (3, 2, 1), (3, 1, 1), (9, 4, 4)])
def test_max_pool_picks_the_element_that_pytorch_picks(geometry):
    generator = torch.Generator().manual_seed(0)
    x = tensor([-INF, 0.0, -0.0, 1.0, NAN])[torch.randint(5, (4, 9, 9), generator=generator)]
    x[0], x[1] = -INF, x[1].nan_to_num(1)
    cotangent = noise(*functional.max_pool2d(x, *geometry).shape)
    cotangent[:, 0, 1] = INF
    compare(aclnn.max_pool2d, functional.max_pool2d, x, *geometry, cotangent=cotangent)


def embedding(weight, indices):
    return functional.embedding(indices, weight)


@pytest.mark.parametrize(
    ("rows", "width", "count", "distinct"),
    [(3, 2, 1, 3), (2, 1, 50, 2), (40, 3, 70, 40), (900, 64, 513, 1), (200, 16, 1500, 30)],
)
def test_embedding_sums_repeated_rows_and_keeps_infinities_in_theirs(rows, width, count, distinct):
    indices = torch.randint(distinct, (count,), generator=torch.Generator().manual_seed(0))
    cotangent = noise(count, width)
    cotangent[count // 2, 0] = INF
    compare(aclnn.embedding, embedding, noise(rows, width), indices, cotangent=cotangent)


def test_an_index_out_of_range_adds_to_no_row():
    indices = torch.tensor([1, -1, 3, 2**32 + 1, -(2**63), 1])
    grad = noise(3, 1)
    with pytest.raises(aclnn.AclnnError, match=r"161002.*GatherV2Grad"):
        aclnn.vjp(aclnn.embedding)(tensor([[1.0]] * 6), noise(3, 1), indices, out=(grad, None))
    assert grad.tolist() == [[0], [2], [0]]


def test_empty_tensors():
    compare(aclnn.mul, torch.mul, noise(0, 3), noise(3))
    compare(aclnn.matmul, torch.matmul, noise(2, 0), noise(0, 3))
    compare(aclnn.matmul, torch.matmul, noise(0, 2, 4), noise(1, 4, 3))
    compare(aclnn.mean, torch.mean, noise(0, 3), 0)
    compare(aclnn.softmax, torch.softmax, noise(3, 0), -1)
    compare(aclnn.convolution, functional.conv2d, noise(0, 2, 4, 4), noise(3, 2, 3, 3), noise(3))
    compare(aclnn.max_pool2d, functional.max_pool2d, noise(0, 2, 4, 4), 2)
    compare(aclnn.embedding, embedding, noise(4, 3), torch.zeros(0, dtype=torch.int64))
    compare(aclnn.constant_pad_nd, torch.constant_pad_nd, noise(2, 0), (1, 1))
    layer_norm = aclnn.compose(lambda *arguments: aclnn.layer_norm(*arguments)[0])
    _, _, grad_weight = aclnn.vjp(layer_norm)(noise(0, 3), noise(0, 3), 3, noise(3))[0]
    assert grad_weight.tolist() == [0, 0, 0]


def test_a_convolution_whose_padded_map_is_not_stored(monkeypatch):
    monkeypatch.setattr("aclnn.planner.products.MAX_PADDED_BYTES", 0)
    arguments = noise(5, 4, 7, 7), noise(6, 4, 3, 3), noise(6), 1, 1
    compare(aclnn.convolution, functional.conv2d, *arguments)


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@given(pairs(1, 9), pairs(1, 4), pairs(1, 4), pairs(0, 3), pairs(1, 3), st.sampled_from([1, 2, 4]))
def test_random_convolutions(extents, kernel, stride, padding, dilation, groups):
    assume(all(n + 2 * p > d * (k - 1) for n, k, p, d in zip(extents, kernel, padding, dilation)))
    compare(
        aclnn.convolution,
        lambda *arguments: functional.conv2d(*arguments, groups),
        *(noise(2, 4, *extents), noise(8, 4 // groups, *kernel), None, stride, padding, dilation),
        groups=groups,
    )


@given(st.lists(st.slices(7), min_size=1, max_size=3), st.slices(5))
def test_random_slices(rows, columns):
    x = noise(7, 5)

    def reference(x):
        return torch.cat([x[list(range(7)[each])][:, list(range(5)[columns])] for each in rows])

    compare(aclnn.compose(lambda x: aclnn.cat([x[each, columns] for each in rows])), reference, x)
