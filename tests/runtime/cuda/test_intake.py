"""CUDA tensors that come through `__cuda_array_interface__` and DLPack."""

import numpy as np
import pytest

import aclnn
from aclnn.dtypes import FLOAT32
from aclnn.runtime.cuda import driver
from aclnn.runtime.cuda.memory import DeviceBuffer
from tests import standin
from tests.support.calling import assert_same_bits, noise, place, read
from tests.support.capsules import MANAGED
from tests.support.cuda import captured, interface_of, new_stream
from tests.support.producers import (
    CuPy,
    Jax,
    OldCuPy,
    Producer,
    Streamless,
    TensorFlow,
    UnsignedCuPy,
)

X = noise((6, 10))


@pytest.mark.parametrize("layout", ["dense", "transposed", "negative", "misaligned"])
@pytest.mark.parametrize("wrap", [interface_of, Producer, CuPy, UnsignedCuPy, OldCuPy])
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
    assert x.streams == [None, None, stream, 2]
    assert_same_bits(read(out), -data)


def finish(stream):
    with driver.device_named("cuda:0"):
        driver.call("cuStreamSynchronize", stream)


@pytest.mark.parametrize("two_phases", [False, True])
@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("library", [Producer, CuPy, OldCuPy, Jax, TensorFlow, Streamless])
def test_a_launch_follows_the_work_that_makes_its_input(library, named, two_phases, standin_cuda):
    x, out = place(X, standin_cuda), place(np.zeros_like(X), standin_cuda)
    theirs, ours = new_stream(), new_stream() if named else None
    foreign = library(x.tensor, theirs)
    _, negate = aclnn.neg.get_workspace_size(x.tensor, x.tensor)
    _, double = aclnn.mul.get_workspace_size(foreign, 2, out.tensor)
    with standin.deferred():
        aclnn.neg.run(None, negate, theirs)
        if two_phases:
            aclnn.mul.run(None, double, ours)
        else:
            aclnn.mul(foreign, 2, out=out.tensor, stream=ours)
        finish(ours or 0)
    assert_same_bits(read(out), -2 * X)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("library", [CuPy, OldCuPy])
def test_cupy_on_its_own_stream_reads_what_was_written(library, named, dtype, standin_cuda):
    data = noise(40, dtype)
    zeros = np.zeros_like(data)
    x, out, seen = (place(each, standin_cuda) for each in (data, zeros, zeros))
    theirs, ours = new_stream(), new_stream() if named else None
    _, copy = aclnn.neg.get_workspace_size(out.tensor, seen.tensor)
    with standin.deferred():
        aclnn.neg(x.tensor, out=library(out.tensor, theirs), stream=ours)
        aclnn.neg.run(None, copy, theirs)
        finish(theirs)
    assert_same_bits(read(seen), data)


def test_cupy_can_capture_the_one_call_form(cuda):
    x, out, stream = place(X, cuda), place(np.zeros_like(X), cuda), new_stream()
    arrays = CuPy(x.tensor, stream), CuPy(out.tensor, stream)
    aclnn.neg.get_workspace_size(*arrays)
    with captured(stream) as graph:
        aclnn.neg(arrays[0], out=arrays[1], stream=stream)
    assert not read(out).any()
    graph.replay()
    assert_same_bits(read(out), -X)


@pytest.mark.parametrize("library", [Jax, TensorFlow])
def test_an_immutable_array_is_no_output(library, cuda):
    x = place(X, cuda)
    with pytest.raises(aclnn.AclnnError, match=r"161002.*`out` must be writable"):
        aclnn.neg(x.tensor, out=library(x.tensor))
    assert_same_bits(read(x), X)


def test_managed_memory_is_on_the_device_that_it_was_made_for(standin_cuda):
    x, out = place(X, "cuda:1"), place(np.zeros_like(X), "cuda:1")
    aclnn.neg(Producer(x.tensor, device=(MANAGED, 0)), out=out.tensor)
    assert [launch.device for launch in standin.launches] == [1]
    assert_same_bits(read(out), -X)


def test_our_own_array_has_no_work_in_flight_when_it_names_no_stream(standin_cuda):
    x, out = place(X, standin_cuda), place(np.zeros_like(X), standin_cuda)
    with standin.deferred():
        aclnn.neg(x.tensor, out=out.tensor, stream=new_stream())
        interface = out.tensor.__cuda_array_interface__
        seen = bytes(standin.view(interface["data"][0], X.nbytes))
    assert interface["stream"] is None and seen == (-X).tobytes()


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
