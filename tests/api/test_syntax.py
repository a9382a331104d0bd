"""A traced tensor's methods, signs and subscripts mean what they do to PyTorch."""

import numpy as np
import pytest
import torch

import aclnn
from tests.support.calling import array, assert_near, assert_same_bits, noise, place, read, run

X, I, J = noise((4, 5, 6)), array([[3, -1, 0]], "int64"), array([[-4], [2]], "int32")  # noqa: E741

EXPRESSIONS = """
x[0].T @ x.mT[1].mT, x.permute(2, 0, 1), x.permute((1, 0, 2)).reshape(5, -1), x.transpose(0, -1)
x.sum(), x.sum(1), x.mean((0, 2), keepdim=True), x.sum(axis=0, keepdims=True), abs(x), +x
(x * 3).to(torch.int32) // 2, x // 0.75, x % -1.5, 7 % (abs(i) + 1), -7 // (abs(i) + 2)
(x > 0) & ~(x > 1) | (x < -2) ^ True, i & 6, 8 | j, i ^ j, ~i
x[i], x[:, i], x[..., j], x[i, j], x[i, :, j], x[:, i, j], x[1:, None, i], x[2, i], x[i[0, 0]]
"""


@pytest.mark.parametrize("expression", EXPRESSIONS.strip().splitlines())
def test_expressions(expression, device):
    function = eval(f"lambda x, i, j: ({expression})")
    expected = function(*map(torch.from_numpy, (X, I, J)))
    for ours, theirs in zip(run(aclnn.compose(function), device, X, I, J), expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.numpy().dtype)
        assert_near(ours, theirs.numpy(), 1e-5, 1e-5)


STATEMENTS = """
x[0] += 1; x[1:, 2] *= x[:3, 2] + 0; x[...] -= 2; y = x * 2; y[0] //= 1; x[3] = y[0] + y[1]
x.mT[:, 1] = 3; flat = x.reshape(-1, 3); flat[7:9] = flat[:2]; x[0, 0, :3] = flat[8][None]
copy = x.transpose(1, 0, 2).reshape(-1); x[0] = 0; copy[1] = 9; x[1, 1] = copy[:6]
x[i] = 5; x[:, j[:, 0]] = x[:, :2] * 2; x[1][i, j] += 1; x[i[0, 1:], :, j[:, 0]] = x[0, :, 0] + 0
"""


@pytest.mark.parametrize("statements", STATEMENTS.strip().splitlines())
def test_assignments(statements, device):
    namespace, expected = {}, X.copy()
    exec(f"def function(x, i, j): {statements}", namespace)
    namespace["function"](expected, I, J)
    x, *indices = (place(each, device) for each in (X, I, J))
    aclnn.compose(namespace["function"])(x.tensor, *(each.tensor for each in indices))
    assert_near(read(x), expected)


def put(x, at, rows):
    x[at] = rows


def test_of_repeated_indices_the_last_stays_and_one_out_of_range_writes_nothing():
    x = np.zeros(3, np.float32)
    with pytest.raises(aclnn.AclnnError, match="IndexPut#"):
        aclnn.compose(put)(x, array([2, -1, 3, -4, 0], "int64"), array([1, 2, 3, 4, 5]))
    assert x.tolist() == [5, 0, 2]
    with pytest.raises(aclnn.AclnnError, match="out of range"):
        aclnn.compose(lambda x, i: x[0 * i, i])(X, array([5], "int64"))


def test_rows_are_gathered_where_they_lie():
    for function in (lambda x, i: x[i], lambda x, i: x[1][:, i]):
        out = np.empty_like(function(X, I))
        assert aclnn.compose(function).get_workspace_size(X, I, out=out)[0] < X[1].nbytes


def elsewhere(x, i):
    row = x[0]
    row += 1
    x[1] = row


@pytest.mark.parametrize(
    ("function", "pattern"),
    [
        (lambda x, i: x[x > 0], "mask"),
        (lambda x, i: x[0, :, i], "NumPy and PyTorch"),
        (lambda x, i: x.transpose(0, 3), "dim"),
        (lambda x, i: x[0, 0].mT, "rank"),
        (lambda x, i: x & 1, "dtypes"),
        (elsewhere, r"`p = p \+ x`"),
    ],
)
def test_what_is_refused(function, pattern):
    with pytest.raises(aclnn.AclnnError, match=pattern):
        aclnn.compose(function)(X.copy(), I)


def test_a_strided_argument_cannot_be_written_through_any_reshape():
    with pytest.raises(aclnn.AclnnError, match="`x` must be contiguous"):
        aclnn.compose(lambda x: put(x.reshape(-1), slice(3, 20), 0))(X.copy().T)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int64"])
def test_no_integer_division_traps(dtype, device):
    limits = np.iinfo(dtype)
    edges = array([limits.min, limits.max, 0, 1, 7, -1, -7], dtype)
    x, y = (each.copy() for each in np.meshgrid(edges, edges))
    quotient, rest = run(aclnn.compose(lambda x, y: (x // y, x % y)), device, x, y)
    with np.errstate(all="ignore"):
        assert_same_bits(quotient, x // y)
        assert_same_bits(rest, np.where(y == 0, x, x % y))


def test_a_float_remainder_is_exact_however_large_the_quotient(device):
    x, y = array([[3e38], [1e-38], [-1], [1]]), array([1e-45, 0.1, -3, 2e38])
    assert_near(run(aclnn.remainder, device, x, y), np.remainder(x, y), 0)
    assert run(aclnn.floor_divide, device, x[3], y[1:2]).tolist() == [9]


def layer(weights, x):
    hidden = abs(x @ weights["up"].T)[:, weights["order"]]
    return {"y": hidden * weights["rest"][0]["scale"], "none": None}


def test_dicts_pass_through_calls_executors_and_gradients():
    def weights(seed):
        up, scale = (torch.from_numpy(noise(each, seed=seed)) for each in ((3, 4), (2,)))
        return {"up": up, "order": torch.tensor([2, 0]), "rest": [{"scale": scale}]}

    composed, x = aclnn.compose(layer), torch.from_numpy(noise((5, 4)))
    out = torch.empty(5, 2)
    _, executor = composed.get_workspace_size(weights(0), x, out={"none": None, "y": out})
    executor = executor.rebind(weights=dict(reversed(weights(1).items())))
    composed.run(aclnn.empty_workspace(executor), executor)
    assert_near(out, layer(weights(1), x)["y"], 1e-5, 1e-6)
    with pytest.raises(aclnn.AclnnError, match="keys"):
        executor.rebind(weights={"up": x})

    gradients = []
    for function in (layer, composed, torch.compile(composed, backend="aot_eager")):
        given = weights(2)
        function(given | {"up": given["up"].requires_grad_()}, x)["y"].sum().backward()
        gradients.append(given["up"].grad)
    explicit, _ = aclnn.vjp(composed)({"y": torch.ones(5, 2), "none": None}, weights(2), x)
    for each in (*gradients[1:], explicit["up"]):
        assert_near(each, gradients[0], 1e-5, 1e-6)
    assert explicit["order"] is None


def test_a_dict_cannot_be_changed_and_has_plain_keys():
    with pytest.raises(aclnn.AclnnError, match="must not be changed"):
        aclnn.compose(lambda state: state.update(x=-state["x"]) or state["x"])({"x": X})
    with pytest.raises(aclnn.AclnnError, match="keys"):
        aclnn.compose(lambda state: state[1.0])({1.0: X})
