"""CuPy's arrays and streams. NumPy takes its place in a rehearsal."""

import contextlib
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import aclnn
from tests.support.calling import assert_near, assert_same_bits, noise

X, WEIGHT = noise((256, 256)), noise((256, 256), seed=1)
layer = aclnn.compose(lambda x, weight: aclnn.tanh(x @ weight / 64))


def expected(x):
    return np.tanh(x.astype(np.float64) @ WEIGHT / 64)


@pytest.fixture
def cupy(card):
    if not card.is_real:
        idle = {"new_stream": contextlib.nullcontext, "delay": lambda stream: None}
        return SimpleNamespace(array=np.array, read=np.array, **idle)
    module = pytest.importorskip("cupy")

    def delay(stream):
        with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
            card.delay()

    def new_stream():
        torch.cuda.synchronize()
        return module.cuda.Stream(non_blocking=True)

    return SimpleNamespace(
        array=module.array, read=module.asnumpy, new_stream=new_stream, delay=delay
    )


VIEWS = {
    "dense": lambda x: x,
    "transposed": lambda x: x.T,
    "sliced": lambda x: x[1:, 3::2],
    "reversed": lambda x: x[::-1, ::-1],
    "empty": lambda x: x[:0],
}


@pytest.mark.parametrize("dtype", ["float32", "float16", "int64"])
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_views_are_read_and_written_in_place(view, dtype, cupy):
    values, wanted = X.astype(dtype), np.zeros(X.shape, dtype)
    x, out = cupy.array(values), cupy.array(wanted)
    aclnn.neg(view(x), out=view(out))
    view(wanted)[...] = -view(values)
    assert_same_bits(cupy.read(out), wanted)


@pytest.mark.parametrize("is_named", [False, True])
@pytest.mark.parametrize("two_phases", [False, True])
def test_a_launch_is_ordered_with_cupys_current_stream(two_phases, is_named, cupy, card):
    x, weight, out = map(cupy.array, (X, WEIGHT, X))
    _, executor = layer.get_workspace_size(x, weight, out=out)
    workspace, stream = aclnn.empty_workspace(executor), cupy.new_stream()
    named = card.named(stream) if is_named else None
    for sign in (-1, 1, -1, 1):  # the first round compiles, which outlasts a delay
        with stream:
            cupy.delay(stream)
            x *= -1
            if two_phases:
                layer.run(workspace, executor, named)
            else:
                layer(x, weight, out=out, stream=named)
            assert_near(cupy.read(out), expected(sign * X), 1e-4, 1e-5)


def test_its_arrays_go_beside_torchs(cupy, card):
    x, out = card.placed((torch.from_numpy(X), torch.zeros(X.shape)))
    layer(x, aclnn.pack(cupy.array(WEIGHT)), out=out)
    assert_near(out.cpu().numpy(), expected(X), 1e-4, 1e-5)
