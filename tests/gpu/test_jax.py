"""JAX's arrays, which are immutable, and are computed on streams of its own."""

import numpy as np
import pytest
import torch

import aclnn
from aclnn.selftest.oracles import to_numpy
from tests.support.calling import assert_near, assert_same_bits, noise


@pytest.fixture
def jax(card):
    module = pytest.importorskip("jax")
    if card.is_real and module.default_backend() != "gpu":
        pytest.skip("this build of JAX has no CUDA")
    return module


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int32"])
def test_an_array_is_an_input_in_both_forms(dtype, jax, card):
    values = noise((33, 65), dtype)
    x = jax.numpy.asarray(values)
    outs = [torch.zeros(x.shape, dtype=getattr(torch, dtype), device=card.device) for _ in range(2)]
    aclnn.neg(x, out=outs[0])
    _, executor = aclnn.neg.get_workspace_size(x, outs[1])
    del x  # the executor keeps it
    aclnn.neg.run(None, executor)
    for out in outs:
        assert_same_bits(to_numpy(out.cpu()), -values)


def test_an_array_is_no_output(jax):
    values = noise(40)
    x = jax.numpy.asarray(values)
    with pytest.raises(aclnn.AclnnError, match="writable"):
        aclnn.neg(x, out=x)
    assert_same_bits(np.asarray(x), values)


def test_a_launch_waits_for_an_array_that_is_still_being_computed(jax, card):
    size = 1 << 26 if card.is_real else 1 << 10

    @jax.jit
    def slowly(start):
        def step(_, x):
            return jax.numpy.roll(x, 1) + 1

        return jax.lax.fori_loop(0, 100, step, jax.numpy.full(size, start))

    out = torch.zeros(size, device=card.device)
    for start in (1.0, 2.0, 3.0):  # the first round compiles
        aclnn.neg(slowly(start), out=out)
        assert (out == -100 - start).all()
        with card.side_stream():
            aclnn.neg(slowly(-start), out=out)
        assert (out == start - 100).all()


def test_a_weight_can_be_packed(jax, card):
    x, weight = noise((2, 48)), noise((48, 200), seed=1)
    packed, out = aclnn.pack(jax.numpy.asarray(weight)), card.noise(2, 200)
    aclnn.matmul(jax.numpy.asarray(x), packed, out=out)
    assert_near(out.cpu().numpy(), x.astype(np.float64) @ weight, 1e-5, 1e-4)
