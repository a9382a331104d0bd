"""Plain torch tensors whose device is CUDA, on a build or a machine where torch has no GPU.

torch can describe such a tensor, and run next to nothing on it. That is all that aclnn needs, and
unlike a subclass that poses as one, it takes the warm paths that a real one takes.
"""

import numpy as np
import torch

from aclnn.dtypes import as_dtype
from aclnn.layout import checked_layout, dense_strides
from aclnn.runtime.cuda import driver
from aclnn.runtime.cuda.memory import DeviceBuffer
from benchmarks.idle_cuda import tensor_at
from tests import standin


class TorchOnStandIn:
    """It fakes what aclnn asks of torch.cuda: memory, the current device and the current stream."""

    # A cached plan keeps the functions that it first found, so those ask the latest of these.
    latest = None

    def __init__(self, monkeypatch):
        cls, native, on_host = TorchOnStandIn, torch._C, torch.empty_strided
        monkeypatch.setattr(cls, "latest", self)
        self.stream, self.device = 0, 0
        self.allocations = []  # the size of each, and the stream that was current
        self._buffers = []

        def anywhere(shape, strides, *, device=None, **options):
            if (
                device is None
                or torch.device(device).type != "cuda"
                or torch._guards.active_fake_mode()
            ):
                return on_host(shape, strides, device=device, **options)
            return cls.latest.empty(shape, strides, options["dtype"], device.index)

        def on_current(shape, strides, dtype):
            return cls.latest.empty(shape, strides, dtype, cls.latest.device)

        for owner, name, function in (
            (torch, "empty_strided", anywhere),
            (torch.cuda, "is_initialized", lambda: True),
            (native._dynamo.guards, "_empty_strided_cuda", on_current),
            (native, "_cuda_getDevice", lambda: cls.latest.device),
            # `synchronize` goes on asking in later tests, which have no fake.
            (native, "_cuda_getCurrentRawStream", lambda _: cls.latest.stream if cls.latest else 0),
        ):
            monkeypatch.setattr(owner, name, function, raising=False)

    def empty(self, shape, strides, dtype, ordinal=0, offset=0):
        """In an allocation that ends where it does, which a capture may be given too."""
        layout = checked_layout("shape", (*shape,), (*strides,), as_dtype(dtype), f"cuda:{ordinal}")
        with driver.beside_captures():
            self._buffers.append(buffer := DeviceBuffer(offset + layout.high, layout.device))
        self.allocations.append((layout.high, self.stream))
        return tensor_at(buffer.address + offset, shape, strides, dtype, ordinal)

    def tensor(self, values, ordinal=0, offset=0):
        dtype = getattr(torch, values.dtype.name)
        tensor = self.empty(values.shape, dense_strides(values.shape), dtype, ordinal, offset)
        standin.view(tensor.data_ptr(), values.nbytes)[:] = values.tobytes()
        return tensor

    def read(self, tensor):
        """It waits for no stream."""
        dtype = as_dtype(tensor.dtype).numpy
        memory = standin.view(tensor.data_ptr(), tensor.untyped_storage().nbytes())
        strides = [each * dtype.itemsize for each in tensor.stride()]
        return np.ndarray(tensor.shape, dtype, memory, 0, strides).copy()
