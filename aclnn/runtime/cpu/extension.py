"""LLVM IR against CPython's stable C API, loaded as built-in functions.

Calling one costs a tenth of what ctypes does, and it may use Python's objects.
"""

from __future__ import annotations

import ctypes
import re
from collections.abc import Callable, Sequence
from typing import Any

from aclnn.kernels.cpu.machine import host
from aclnn.runtime.cpu import jit

_FASTCALL = 0x80


class _Method(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("code", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def load_builtins(source: str, names: Sequence[str], owner: object) -> list[Callable[..., Any]]:
    """Each function takes `owner`, an array of its arguments, and their count."""
    needed = re.findall(r"^declare \w+ @(Py\w+)", source, re.MULTILINE)
    imports = {name: jit.symbol_address(ctypes.pythonapi, name) for name in needed}
    code = jit.Code(source, names, host(), imports, is_kernel=False)
    methods = [_Method(name.encode(), code.addresses[name], _FASTCALL) for name in names]
    # Other threads may be inside them while the interpreter shuts down.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((code, methods)))
    pointer, item = ctypes.c_void_p, ctypes.py_object
    make = ctypes.PYFUNCTYPE(item, pointer, item, pointer)(("PyCFunction_NewEx", ctypes.pythonapi))
    return [make(ctypes.addressof(method), owner, None) for method in methods]
