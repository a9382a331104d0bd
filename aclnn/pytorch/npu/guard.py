"""The device guard, whose one method C++ calls in places where an exception ends the process.

Two things would raise there. Ctrl-C stops any function written in Python, so the method is a chain
of builtins. And when a hook fails in a backward pass, the engine calls it with that error still
pending, which fails every call. So the chain first sets the error aside. A shorter window for
Ctrl-C remains, which `native_guard.py` closes wherever it can: then this method is never called.
"""

from __future__ import annotations

import ctypes
import functools
import itertools
import operator
import struct
from typing import Any

import torch

_ERROR = struct.Struct("PPP")  # the addresses of its type, value and traceback
_fetch = ctypes.PYFUNCTYPE(None)(("PyErr_Fetch", ctypes.pythonapi))
_restore = ctypes.PYFUNCTYPE(None, *[ctypes.c_void_p] * 3)(("PyErr_Restore", ctypes.pythonapi))
_set_aside: set[bytes] = set()


def device_guard() -> Any:
    slots = (ctypes.c_void_p * 3)()
    places = (ctypes.byref(slots, each * ctypes.sizeof(ctypes.c_void_p)) for each in range(3))
    steps = zip(
        iter(functools.partial(_fetch, *places), NotImplemented),
        map(_set_aside.add, map(bytes, itertools.repeat(slots))),
        itertools.repeat(torch._C._autograd.DeviceType.PrivateUse1),
    )
    method = map(operator.itemgetter(-1), steps).__next__
    # With an error pending, a lookup fails if it misses in either the class or the instance.
    guard = type("DeviceGuard", (torch._C._acc.DeviceGuard,), {"type_": method})()
    guard.type_ = method
    return guard


def has_set_aside() -> bool:
    return any(map(any, _set_aside))


def raise_what_was_set_aside() -> None:
    while _set_aside:
        if any(error := _ERROR.unpack(_set_aside.pop())):
            _restore(*error)
