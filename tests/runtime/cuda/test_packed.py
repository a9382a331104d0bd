"""Packed weights on a device, where they are dense copies."""

import copy
import pickle

import numpy as np
import pytest

import aclnn
from aclnn.selftest.references import wide
from tests.support.calling import assert_near, assert_same_bits, noise, place, read
from tests.support.cuda import interface_of

WEIGHT = noise((48, 200), seed=1)


def values_of(tensor):
    layout = tensor.layout
    stored = tensor.base.download().view(layout.dtype.numpy)
    return np.lib.stride_tricks.as_strided(
        stored, layout.shape, [each * stored.itemsize for each in layout.strides]
    )


def assert_multiplies(packed, device, rows=2):
    x, out = noise((rows, 48)), place(np.zeros((rows, 200), np.float32), device)
    aclnn.matmul(place(x, device).tensor, packed, out=out.tensor)
    assert_near(read(out), wide(x) @ wide(WEIGHT), 1e-5, 1e-4)


@pytest.mark.parametrize("layout", ["dense", "transposed", "negative"])
def test_one_copy_serves_any_number_of_rows(layout, cuda):
    weight = place(WEIGHT, cuda, layout).tensor
    packed = aclnn.pack(interface_of(weight))
    aclnn.neg(weight, out=weight)
    assert (packed.shape, packed.nbytes) == (WEIGHT.shape, WEIGHT.nbytes)
    assert_same_bits(values_of(packed.unpack()), WEIGHT)
    for rows in (1, 20):
        assert_multiplies(packed, cuda, rows)


@pytest.mark.parametrize("duplicate", [copy.copy, lambda each: pickle.loads(pickle.dumps(each))])
def test_a_pickle_holds_the_values_and_returns_to_the_device(duplicate, cuda):
    assert_multiplies(duplicate(aclnn.pack(place(WEIGHT, cuda).tensor)), cuda)
    half = noise((4, 3, 2, 2), "bfloat16")
    packed = duplicate(aclnn.pack(place(half, cuda).tensor, "convolution"))
    assert packed.kind == "convolution"
    assert_same_bits(values_of(packed.unpack()), half)


def test_a_pickle_keeps_the_order_of_int4_along_the_depth(cuda):
    words = np.arange(24, dtype=np.int32).reshape(4, 6)
    packed = pickle.loads(pickle.dumps(aclnn.pack(place(words, cuda, "transposed").tensor)))
    assert packed.unpack().layout.strides == (1, 4)
    np.testing.assert_array_equal(values_of(packed.unpack()), words)


def test_a_weight_on_another_device_is_refused(cuda):
    x, out = (place(noise(shape), cuda).tensor for shape in ((2, 48), (2, 200)))
    with pytest.raises(aclnn.AclnnError, match="device"):
        aclnn.matmul(x, aclnn.pack(WEIGHT), out=out)
