"""CUDA with nothing behind it: a driver that does no work, and torch tensors at any address."""

import ctypes
import functools
import struct
import subprocess
from pathlib import Path
from unittest import mock

import torch

_DLPACK_CUDA = 2
_DLPACK_TYPES = {"b": 6, "i": 0, "u": 1, "f": 2}
_IMPORT_OFFSET = 32  # of `managed_tensor_to_py_object_no_sync` in DLPack's table of functions
# torch reads a description's deleter when the tensor dies, so none is ever freed.
_descriptions = []


def build_driver(folder: Path) -> None:
    """For `LD_LIBRARY_PATH`. It needs a C compiler."""
    source, library = Path(__file__).with_name("idle_driver.c"), folder / "libcuda.so.1"
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", library], check=True)


def tensor_at(address, shape, strides, dtype, ordinal=0):
    """A plain CUDA tensor. DLPack's C interface makes one without asking for a GPU."""
    name = str(dtype).removeprefix("torch.")
    code = 4 if name == "bfloat16" else _DLPACK_TYPES[name[0]]
    axes = [(ctypes.c_int64 * len(shape))(*each) for each in (shape, strides)]
    fields = address, _DLPACK_CUDA, ordinal, len(shape), code, 8 * dtype.itemsize, 1
    record = struct.pack("IIQQQ", 1, 0, 0, 0, 0)
    record += struct.pack("QiiiBBHQQQ", *fields, *map(ctypes.addressof, axes), 0)
    _descriptions.append((description := ctypes.create_string_buffer(record), axes))

    unwrap = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    table = unwrap(("PyCapsule_GetPointer", ctypes.pythonapi))(
        torch.Tensor.__dlpack_c_exchange_api__, b"dlpack_exchange_api"
    )
    prototype = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
    made = ctypes.py_object()
    prototype(ctypes.c_void_p.from_address(table + _IMPORT_OFFSET).value)(
        description, ctypes.byref(made)
    )
    tensor = made.value
    ctypes.pythonapi.Py_DecRef(made)  # the reference that torch gave, of which ctypes knows nothing
    return tensor


def region_on_cuda(function, *samples, options=None):
    """The one region that `function` compiles to, as a function of tensors on cuda:0.

    It is traced on CPU samples, as the back end tries each op on its device. It takes the tensors
    in the order in which the function first uses them.
    """
    from aclnn.pytorch.compiler.region import Region

    with mock.patch.object(Region, "call_site", autospec=True, side_effect=Region.call_site) as spy:
        torch.compile(function, backend="aclnn", options=options)(*samples)
    (((region, _), _),) = spy.call_args_list
    return functools.partial(region.call_site(torch.device("cuda:0")), ())
