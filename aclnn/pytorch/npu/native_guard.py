"""The device guard's answers in machine code, so that no signal can interrupt them.

PyTorch asks its guard for the device and the stream inside destructors, where an exception ends the
process. Whenever pybind11 passes such a question on to Python, it runs pending signal handlers
first, and that of Ctrl-C raises. So the guard gets virtual methods that stay out of Python.
"""

from __future__ import annotations

import ctypes
import re
from pathlib import Path

import torch

from aclnn.kernels.cpu.machine import host
from aclnn.runtime.cpu import jit

_REGISTRY = "_ZN3c104impl26device_guard_impl_registryE"  # a guard for each type of device
_HEADER = "include/c10/core/impl/DeviceGuardImplInterface.h"
_ASK_PYTHON = ("type", "exchangeDevice", "getDevice", "getStream", "getNewStream", "exchangeStream")
# In the Itanium C++ ABI, the type information and an offset lie before the first method.
_PREFIX = 2
_TYPE = int(torch._C._autograd.DeviceType.PrivateUse1)
# A device type, its device 0 and that one's default stream all come back in the same registers.
_ANSWER = f"""
define {{i64, i64}} @answer() nounwind {{
  ret {{i64, i64}} {{i64 {_TYPE}, i64 0}}
}}
"""


def answer_natively() -> None:
    """For the guard that is registered. With another ABI, as on Windows, it stays as it is."""
    try:
        registry = (ctypes.c_size_t * (_TYPE + 1)).in_dll(ctypes.CDLL(torch._C.__file__), _REGISTRY)
        header = Path(torch.__file__).parent.joinpath(_HEADER).read_text("utf-8")
    except (OSError, ValueError):
        return
    methods = re.findall(r"^\s*virtual [^(]*?(\w+)\(", header, re.MULTILINE)
    # The destructor has two entries.
    words = ctypes.c_void_p * (_PREFIX + len(methods) + 1)
    prefix = _PREFIX * ctypes.sizeof(ctypes.c_void_p)
    pointer = ctypes.c_size_t.from_address(registry[_TYPE])
    table = words.from_buffer_copy(words.from_address(pointer.value - prefix))
    code = jit.Code(_ANSWER, ["answer"], host(), is_kernel=False)
    for name in _ASK_PYTHON:
        table[_PREFIX + methods.index(name)] = code.addresses["answer"]
    # Tensors may be freed while the interpreter shuts down, so these never are.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((table, code)))
    pointer.value = ctypes.addressof(table) + prefix
