"""`aclnn.pack`: a copy of a weight that goes wherever the weight goes, and nowhere else."""

import copy
import pickle

import numpy as np
import pytest

import aclnn
from aclnn import AclnnError, TensorSpec
from aclnn.selftest.references import wide
from tests.support.calling import assert_near, noise

X, WEIGHT = noise((9, 70)), noise((70, 45), seed=1)
IMAGE, FILTERS = noise((1, 5, 8, 8)), noise((21, 5, 3, 3), seed=1)


@pytest.mark.parametrize(
    ("shape", "kind", "dtype"),
    [
        ((70, 45), "matmul", "float32"),
        ((3, 5, 16), "matmul", "bfloat16"),
        ((1, 1), "matmul", "float64"),
        ((0, 7), "matmul", "float16"),
        ((33, 17), "matmul", "int8"),
        ((12, 5), "matmul", "int32"),
        ((21, 5, 3, 2), "convolution", "float16"),
        ((6, 1, 3, 3), "convolution", "float32"),
        ((4, 2, 3), "convolution", "float32"),
    ],
)
def test_it_keeps_the_shape_the_dtype_and_the_values(shape, kind, dtype):
    for weight in (noise(shape, dtype, 30), noise(shape[::-1], dtype, 30).T):
        packed = aclnn.pack(weight, kind)
        for each in (packed, pickle.loads(pickle.dumps(packed)), copy.deepcopy(packed)):
            assert type(each) is aclnn.Packed and (each.shape, each.dtype) == (shape, weight.dtype)
            assert each.unpack().tobytes() == weight.tobytes() and each.nbytes == packed.nbytes


def test_a_narrow_weight_stays_that_narrow():
    for dtype in ("float32", "bfloat16", "int8", "int32"):
        weight = noise((64, 96), dtype)
        assert aclnn.pack(weight).nbytes == weight.nbytes


def test_it_is_a_copy_that_nothing_changes():
    weight = WEIGHT.copy()
    packed = aclnn.pack(weight)
    weight[...] = packed.unpack()[...] = 0
    assert_near(aclnn.matmul(X, packed), wide(X) @ wide(WEIGHT), 1e-5, 1e-4)
    with pytest.raises(AttributeError):
        packed.dtype = np.float16


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("rows", [1, 2, 9])
def test_every_product_takes_it_at_any_size(rows, fuse):
    x, bias, batch = X[:rows], noise(45), noise((3, 70, 45))
    for operator, before, weight in (
        (aclnn.matmul, [x], WEIGHT),
        (aclnn.matmul, [x[:, :3]], WEIGHT[:3, :2]),
        (aclnn.matmul, [x[0]], batch),
        (aclnn.addmm, [bias, x], WEIGHT),
        (aclnn.batch_matmul, [np.stack([x] * 3)], batch),
        (aclnn.baddbmm, [bias, np.stack([x] * 3)], batch),
    ):
        expected = wide(before[-1]) @ wide(weight) + (wide(bias) if len(before) > 1 else 0)
        assert_near(operator(*before, aclnn.pack(weight), fuse=fuse), expected, 1e-5, 1e-4)


@pytest.mark.parametrize("platform", ["910b", "310p", "tosa_fp"])
def test_a_profile_judges_it_as_the_plain_tensor(platform):
    out = np.zeros((9, 45), np.float32)
    plain, packed = (
        aclnn.matmul.get_workspace_size(X, each, out, platform=platform)[1].plan
        for each in (WEIGHT, aclnn.pack(WEIGHT))
    )
    assert (plain.steps, plain.notes) == (packed.steps, packed.notes)
    results = [aclnn.matmul(X, each, platform=platform) for each in (WEIGHT, aclnn.pack(WEIGHT))]
    assert_near(*results, 1e-5, 1e-4)
    with pytest.raises(AclnnError, match="`other` must have"):
        aclnn.matmul(X, aclnn.pack(WEIGHT.astype(np.float64)), platform="910b")


@pytest.mark.parametrize(
    "use",
    [
        lambda w: aclnn.relu(w),
        lambda w: aclnn.matmul(w, WEIGHT.T),
        lambda w: aclnn.add(WEIGHT, w),
        lambda w: aclnn.cat([w, w]),
        lambda w: aclnn.relu(WEIGHT, out=w),
        lambda w: aclnn.convolution(IMAGE, w),
        lambda w: aclnn.matmul(noise((3, 3)), aclnn.pack(FILTERS[0], "convolution")),
        lambda w: aclnn.compose(lambda w: w)(w),
        lambda w: aclnn.compose(lambda x, w: x @ w[:, :5])(X, w),
        lambda w: aclnn.compose(lambda x, w: x @ (w * 2))(X, w),
    ],
)
def test_any_other_use_is_refused(use):
    with pytest.raises(AclnnError, match=r"161002.*packed"):
        use(aclnn.pack(WEIGHT))


@pytest.mark.parametrize(
    ("arguments", "blamed"),
    [
        ((WEIGHT, "linear"), "kind"),
        ((WEIGHT, None), "kind"),
        ((WEIGHT[0],), "tensor"),
        ((FILTERS,), "tensor"),
        ((WEIGHT, "convolution"), "tensor"),
        ((WEIGHT.astype(np.int16),), "tensor"),
        ((FILTERS.astype(np.int8), "convolution"), "tensor"),
        (([[1.0]],), "tensor"),
    ],
)
def test_what_is_no_weight_is_refused(arguments, blamed):
    with pytest.raises(AclnnError, match=f"`{blamed}`"):
        aclnn.pack(*arguments)


def test_an_executor_is_rebound_only_to_a_weight_that_is_packed_alike():
    out, spec = np.zeros((9, 45), np.float32), aclnn.pack(TensorSpec(WEIGHT.shape, "float32"))
    _, unbound = aclnn.matmul.get_workspace_size(X, spec, out)
    aclnn.matmul.run(None, unbound.rebind(other=aclnn.pack(WEIGHT)))
    assert_near(out, wide(X) @ wide(WEIGHT), 1e-5, 1e-4)
    for other in (WEIGHT, aclnn.pack(WEIGHT[:, :44]), aclnn.pack(WEIGHT.astype(np.float16))):
        with pytest.raises(AclnnError, match="`other`"):
            unbound.rebind(other=other)
    with pytest.raises(AclnnError, match="`other`"):
        aclnn.matmul.get_workspace_size(X, WEIGHT, out)[1].rebind(other=aclnn.pack(WEIGHT))


def test_warm_calls_tell_two_weights_apart():
    weights = [noise((70, 45), seed=seed) for seed in range(2)]
    for weight, packed in [(each, aclnn.pack(each)) for each in weights] * 4:
        assert_near(aclnn.matmul(X, packed), wide(X) @ wide(weight), 1e-5, 1e-4)


def test_gradients_pass_it_by():
    grad = noise((9, 45), seed=2)
    grad_x, grad_weight = aclnn.vjp(aclnn.matmul)(grad, X, aclnn.pack(WEIGHT))[:2]
    assert grad_weight is None
    assert_near(grad_x, wide(grad) @ wide(WEIGHT).T, 1e-5, 1e-4)


def test_with_torch():
    torch = pytest.importorskip("torch")
    layer = torch.nn.Conv2d(5, 21, 3, padding=1)
    with pytest.raises(AclnnError, match="must not need a gradient"):
        aclnn.pack(layer.weight, "convolution")
    with torch.no_grad():
        packed = aclnn.pack(layer.weight, "convolution")
    assert packed.dtype is torch.float32 and torch.equal(packed.unpack(), layer.weight)

    @aclnn.compose
    def block(x, weight, bias):
        return aclnn.tanh(aclnn.convolution(x, weight, bias, padding=1))

    x = torch.tensor(IMAGE, requires_grad=True)
    expected = layer(x).tanh()
    gradients = torch.autograd.grad(expected.sum(), (x, layer.bias))
    for function in (block, torch.compile(lambda *each: block(*each), backend="aot_eager")):
        result = function(x, packed, layer.bias)
        torch.testing.assert_close(result, expected)
        ours = torch.autograd.grad(result.sum(), (x, layer.bias))
        torch.testing.assert_close(ours, gradients, rtol=1e-4, atol=1e-4)


def test_a_plan_counts_a_packed_weight_s_bytes_once():
    x, out = np.ones((128, 256), "f"), np.empty((128, 64), "f")
    weight = aclnn.pack(np.ones((256, 64), "f"))
    (launch,) = aclnn.matmul.get_workspace_size(x, weight, out)[1].plan.launches
    assert launch.bytes_moved == x.nbytes + weight.nbytes + out.nbytes
