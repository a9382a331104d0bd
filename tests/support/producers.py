"""Mocks of other libraries' CUDA arrays, which treat streams as their sources do."""

from aclnn.runtime.cuda import driver
from tests.support.capsules import CUDA, Exporter

LEGACY = 1


def _wait(stream, other):
    with driver.device_named("cuda:0"):
        event = driver.call("cuEventCreate", 0)
        driver.call("cuEventRecord", event, other)
        driver.call("cuStreamWaitEvent", stream, event, 0)
        driver.call("cuEventDestroy", event)


def _synchronize(stream):
    with driver.device_named("cuda:0"):
        driver.call("cuStreamSynchronize", stream)


class Producer(Exporter):
    """DLPack 1 and nothing else. `current` is the stream that its library works on."""

    def __init__(self, tensor, current=LEGACY, device=(CUDA, 0)):
        shape, strides, dtype = tensor.layout[:3]
        exported = [self._exported(stride, dtype.itemsize) for stride in strides]
        super().__init__(tensor.address, shape, exported, dtype, device)
        self.tensor, self.current, self.streams = tensor, current, []

    def _exported(self, stride, itemsize):
        return stride

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        self.streams.append(stream)
        consumer = LEGACY if stream is None else stream
        if consumer not in (-1, self.current):
            _wait(consumer, self.current)
        return self.capsule(versioned=max_version is not None)

    def _interface(self, read_only, **fields):
        shape, strides, dtype = self.tensor.layout[:3]
        return {
            "shape": shape,
            "strides": tuple(each * dtype.itemsize for each in strides),
            "typestr": dtype.numpy.str,
            "data": (self.tensor.address, read_only),
            **fields,
        }


class CuPy(Producer):
    @property
    def __cuda_array_interface__(self):
        return self._interface(False, version=3, stream=self.current)


class UnsignedCuPy(CuPy):
    """The releases that divide a stride in bytes by the item size as unsigned numbers."""

    def _exported(self, stride, itemsize):
        return stride * itemsize % (1 << 64) // itemsize


class OldCuPy(CuPy):
    """From before it took up DLPack 1."""

    def __dlpack__(self, stream=None):
        return super().__dlpack__(stream=stream)


class Jax(Producer):
    """It hands any stream to the driver, and with none it waits on the host."""

    @property
    def __cuda_array_interface__(self):
        return self._interface(True, version=2)

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        if stream is None:
            _synchronize(self.current)
        else:
            _wait(stream % (1 << 64), self.current)
        return self.capsule(versioned=False)


class TensorFlow(Producer):
    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        if stream is not None:
            raise RuntimeError("it does not support DLPack export with a stream")
        _synchronize(self.current)
        return self.capsule(versioned=False)


class Streamless(Producer):
    """It takes no stream, and orders the legacy one, as the standard says that None means."""

    def __dlpack__(self, *, max_version=None, copy=None):
        return super().__dlpack__(max_version=max_version)
