"""CUDA tensors that come through `__cuda_array_interface__` and DLPack."""

import ctypes

import numpy as np
import pytest

import aclnn
from aclnn.dtypes import FLOAT32
from aclnn.runtime.cuda.memory import DeviceBuffer
from aclnn.runtime.intake import dlpack
from tests.calling import assert_same_bits, noise, place, read
from tests.cuda.helpers import captured, interface_of, new_stream

X = noise((6, 10))
_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(
    ("PyCapsule_New", ctypes.pythonapi)
)
_CAPSULE_NAME = ctypes.c_char_p(b"dltensor")


class Producer:
    """A DLPack 0 producer that notes the streams that it is asked to order."""

    def __init__(self, tensor):
        self.tensor, self.streams = tensor, []
        shape, strides, dtype = tensor.layout[:3]
        axes = [(ctypes.c_int64 * len(shape))(*each) for each in (shape, strides)]
        code = 4 if dtype == "bfloat16" else 2
        kind = code, 8 * dtype.itemsize, 1
        self.description = dlpack._Description(tensor.address, 2, 0, len(shape), *kind, *axes, 0)

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream=None):
        self.streams.append(stream)
        return _new_capsule(ctypes.addressof(self.description), _CAPSULE_NAME, None)


@pytest.mark.parametrize("layout", ["dense", "transposed", "negative", "misaligned"])
@pytest.mark.parametrize("wrap", [interface_of, Producer])
def test_foreign_tensors_are_used_in_place(wrap, layout, cuda):
    x, out = place(X, cuda, layout), place(np.zeros_like(X), cuda, layout, 1)
    wrapped = wrap(out.tensor)
    assert aclnn.neg(wrap(x.tensor), out=wrapped) is wrapped
    assert_same_bits(read(out), -X)


def test_an_interface_may_leave_out_its_strides_and_be_empty(cuda):
    x, out = place(X, cuda), place(np.zeros_like(X), cuda)
    aclnn.neg(interface_of(x.tensor, strides=None, version=2), out=out.tensor)
    assert_same_bits(read(out), -X)
    empty = interface_of(x.tensor, shape=(0, 10), data=(0, False))
    aclnn.neg(empty, out=empty)


def test_an_interface_is_on_the_device_of_its_memory(standin_cuda):
    x = interface_of(place(X, "cuda:1").tensor)
    assert aclnn.neg.get_workspace_size(x, x)[1].plan.device == "cuda:1"


def test_a_dlpack_producer_orders_the_stream_of_each_run(cuda):
    data = noise(40, "bfloat16")
    x, out, stream = Producer(place(data, cuda).tensor), place(data, cuda), new_stream()
    _, executor = aclnn.neg.get_workspace_size(x, out.tensor)
    for each in (None, stream, 2):
        aclnn.neg.run(None, executor, each)
    with captured(stream):
        aclnn.neg.run(None, executor, stream)
    assert x.streams == [-1, 1, stream, 2]
    assert_same_bits(read(out), -data)


def test_other_cuda_inputs_need_an_output(cuda):
    with pytest.raises(aclnn.AclnnError, match="out"):
        aclnn.neg(interface_of(place(X, cuda).tensor))


@pytest.mark.parametrize(
    ("changes", "text"),
    [
        ({"typestr": "<V2"}, "bfloat16"),
        ({"typestr": ">f4"}, "byte order"),
        ({"typestr": "<c8"}, "dtypes"),
        ({"typestr": "nonsense"}, "valid __cuda_array_interface__"),
        ({"shape": None}, "valid __cuda_array_interface__"),
        ({"shape": (6, -1)}, "negative"),
        ({"shape": (6, 1 << 70)}, "64-bit"),
        ({"shape": (1,) * 17, "strides": None}, "rank"),
        ({"shape": (1 << 34, 10)}, "whole extent"),
        ({"strides": (40,)}, "stride for each"),
        ({"strides": (40, 2)}, "multiples"),
        ({"data": (0, False)}, "null"),
        ({"data": (-4096, False)}, "whole extent"),
        ({"data": (X.ctypes.data, False)}, "device memory"),
        ({"data": 0}, "valid __cuda_array_interface__"),
        ({"mask": X}, "masked"),
        ({"stream": 0}, "stream"),
        ({"stream": 9}, "stream"),
    ],
)
def test_a_bad_interface_is_refused(changes, text, cuda):
    x, out = place(X, cuda), place(np.zeros_like(X), cuda)
    with pytest.raises(aclnn.AclnnError, match=f"161002.*`input`.*{text}"):
        aclnn.neg(interface_of(x.tensor, **changes), out=out.tensor)
    assert not read(out).any()


def test_an_interface_that_raises_or_is_read_only_is_refused(cuda):
    class Failing:
        @property
        def __cuda_array_interface__(self):
            raise RuntimeError("it requires grad")

    x = place(X, cuda).tensor
    with pytest.raises(aclnn.AclnnError, match=r"161002.*it requires grad"):
        aclnn.neg(Failing(), out=x)
    with pytest.raises(aclnn.AclnnError, match=r"161002.*writable"):
        aclnn.neg(x, out=interface_of(x, data=(x.address, True)))


def test_a_buffer_refuses_what_does_not_fit(cuda):
    buffer = DeviceBuffer(16, cuda)
    for strides, offset in (((1,), 4), ((-1,), 8), ((2,), 0)):
        with pytest.raises(aclnn.AclnnError, match="within the buffer"):
            buffer.view((4,), strides, FLOAT32, offset)
    with pytest.raises(aclnn.AclnnError, match="16 bytes"):
        buffer.upload(np.zeros(15, np.uint8))
    with pytest.raises(aclnn.AclnnError, match="CUDA"):
        DeviceBuffer(16, "cpu")
