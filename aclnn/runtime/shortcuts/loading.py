"""Loading the native functions, and telling them where Python's and torch's things are."""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from aclnn.kernels.cpu.machine import host
from aclnn.platform.profile import Profile
from aclnn.runtime.cpu import jit
from aclnn.runtime.cpu.extension import load_builtins
from aclnn.runtime.cuda.memory import DeviceArray, DeviceBuffer
from aclnn.runtime.shortcuts.builtins import IDENTIFY, TAKE, write_builtins
from aclnn.runtime.shortcuts.records import Known
from aclnn.runtime.versions import untested_numpy, untested_python, untested_torch

_REQUIRES_GRAD = "_ZNK3c1010TensorImpl13requires_gradEv"
# The dispatch keys are the last word of a TensorImpl, which has 184 bytes before torch 2.13.
_IMPLEMENTATION_BYTES = 184
_SHIMS = (
    *(Known.GET_DIM, Known.GET_SIZES, Known.GET_STRIDES, Known.GET_DTYPE, Known.GET_DATA_PTR),
    *(Known.GET_STORAGE_OFFSET, Known.GET_STORAGE_SIZE, Known.DTYPE_ELEMENT_SIZE),
    *(Known.GET_DEVICE_INDEX, Known.GRAD_MODE_IS_ENABLED),
)
_ABOUT_PYTHON: dict[Known, object] = {
    Known.NONE: None,
    Known.INT: int,
    Known.FLOAT: float,
    Known.STR: str,
    Known.TUPLE: tuple,
    Known.LIST: list,
    Known.ARRAY: np.ndarray,
    Known.NBYTES: "nbytes",
    Known.NONE_TYPE: type(None),
    Known.BOOL: bool,
    Known.PROFILE: Profile,
    Known.DEVICE_ARRAY: DeviceArray,
    Known.DEVICE_BUFFER: DeviceBuffer,
    Known.RECORD: "_record",
}
_word_at = ctypes.c_uint64.from_address


def _decline(*arguments: Any) -> None:
    return None


class Natives:
    """`identify` and `take` are built-in functions, so calling them costs next to nothing."""

    def __init__(self) -> None:
        self._known = bytearray(8 * len(Known))
        self._alive: list[object] = []
        self._met_torch = False
        self._torch_problem: str | None = None
        self.identify: Callable[..., Any] = _decline
        self.take: Callable[..., Any] = _decline
        # Why every call takes the long way, if it does.
        self.problem = untested_python() or untested_numpy() or jit.llvmlite_problem()
        if self.problem:
            return
        self.tell(_ABOUT_PYTHON)

        source = write_builtins(host())
        self.identify, self.take = load_builtins(source, [IDENTIFY, TAKE], self._known)
        # Other threads may be inside them while the interpreter shuts down.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def tell(self, values: Mapping[Known, object]) -> None:
        """Integers as they are, and any other object by its address."""
        words = memoryview(self._known).cast("Q")
        for field, value in values.items():
            self._alive.append(value)
            words[field] = value if type(value) is int else id(value)

    def meet_torch(self) -> str | None:
        """Until then its tensors take the long way. Returns the reason if they always will."""
        if not self._met_torch:
            self._torch_problem = self.problem or untested_torch() or self._probe_torch()
            self._met_torch = True
        return self._torch_problem

    def _probe_torch(self) -> str | None:
        try:
            self.tell(_about_torch(sys.modules["torch"]))
        except (AttributeError, LookupError, OSError, RuntimeError, TypeError) as error:
            return f"probing this build of torch failed: {error}"
        return None


def _about_torch(torch: Any) -> dict[Known, object]:
    """Tensors are read through torch's stable C interface, but for their dispatch keys."""
    native, samples = torch._C, []
    library = ctypes.CDLL(native.__file__)
    functions = {
        field: jit.symbol_address(library, f"aoti_torch_{field.name.lower()}") for field in _SHIMS
    }
    functions[Known.REQUIRES_GRAD] = jit.symbol_address(library, _REQUIRES_GRAD)
    for inference in (False, True, False):
        with torch.inference_mode(inference):
            samples.append(native._dynamo.guards._empty_strided_cpu((1,), (1,), torch.float32))
    with native.DisableTorchFunction():
        native._set_neg(samples[-1], True)
        keys = [native._dispatch_keys(each).raw_repr() for each in samples]
        implementations = [each._cdata for each in samples]
    handle = _offset_of(implementations, list(map(id, samples)), native.TensorBase.__basicsize__)
    keys_offset = _offset_of(keys, implementations, _IMPLEMENTATION_BYTES)
    if _keys_of(native, "CPU") != keys[:2]:
        raise LookupError("its tensors have unknown dispatch keys")
    on_cuda = _keys_of(native, "CUDA")
    return {
        **functions,
        Known.HANDLE_OFFSET: handle,
        Known.KEYS_OFFSET: keys_offset,
        Known.PLAIN_KEYS: keys[0],
        Known.INFERENCE_KEYS: keys[1],
        Known.CUDA_PLAIN_KEYS: on_cuda[0],
        Known.CUDA_INFERENCE_KEYS: on_cuda[1],
        Known.IS_TRACING: native._is_tracing,
        Known.COUNT_MODES: native._len_torch_dispatch_stack,
        Known.FORWARD_GLOBALS: vars(torch.autograd.forward_ad),
        Known.FORWARD_LEVEL: "_current_level",
        Known.INCREMENT_VERSION: native._increment_version,
        Known.SIZE: torch.Size,
        Known.DTYPE: torch.dtype,
        # Last, as a walk on another thread needs all the rest once it knows these.
        Known.PARAMETER: torch.nn.Parameter,
        Known.TENSOR: torch.Tensor,
    }


def _keys_of(native: Any, backend: str) -> list[int]:
    """Those of a plain tensor and of an inference tensor. A sample could start a GPU."""
    names = native.DispatchKey
    bare = native.DispatchKeySet(getattr(names, backend)).add(getattr(names, f"Autocast{backend}"))
    plain = bare.add(getattr(names, f"Autograd{backend}")).add(names.ADInplaceOrView)
    return [plain.raw_repr(), bare.raw_repr()]


def _offset_of(words: Sequence[int], objects: Sequence[int], size: int) -> int:
    """Where each of the objects holds its word."""
    for offset in range(0, size, 8):
        if all(_word_at(each + offset).value == word for each, word in zip(objects, words)):
            return offset
    raise LookupError("its tensors are laid out in an unknown way")


natives = functools.cache(Natives)
