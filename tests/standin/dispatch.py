"""Exposes Python functions as driver entry points."""

import ctypes
import sys
import traceback
from ctypes import CFUNCTYPE, c_char_p, c_int, c_int64, c_uint32, c_uint64, c_void_p

from . import state
from .errors import DriverError, Fault, Status, unsupported
from .program import native

_TYPES = {"int": c_int, "unsigned": c_uint32, "long": c_int64, "word": c_uint64, "text": c_char_p}
_BEFORE_INIT = ("cuInit", "cuDriverGetVersion", "cuGetErrorName", "cuGetErrorString")
_entry_points: dict[str, dict[int, int]] = {}  # addresses by name and first ABI version
_refusals: dict[str, int] = {}


def _address(callback) -> int:
    # cuda-python keeps the address and may call it while the interpreter shuts down.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(callback))
    return ctypes.cast(callback, c_void_p).value


def _guarded(name: str, function, types) -> int:
    def call(*arguments, is_finalizing=sys.is_finalizing) -> int:
        if is_finalizing():
            return 0  # the process's memory is about to go anyway
        with state.lock:
            try:
                if (statuses := state.injected.get(name)) and (status := statuses.pop(0)):
                    return status
                if not state.settings.initialised and name not in _BEFORE_INIT:
                    return Status.NOT_INITIALIZED
                function(*arguments)
            except DriverError as error:
                if error.fault:
                    state.faults.append(Fault(error.fault.kind, f"{name}: {error.fault.message}"))
                return error.status
            except Exception:  # ctypes would print it and return an arbitrary status
                state.faults.append(Fault("internal", f"{name}: {traceback.format_exc()}"))
                return Status.UNKNOWN
        return Status.SUCCESS

    return _address(CFUNCTYPE(c_int, *types)(call))


def entry(name: str, signature: str = "", since: int = 0):
    """Registers a driver call. `word` is any 64-bit argument: a handle, pointer or size."""

    def register(function):
        types = [_TYPES[word] for word in signature.split()]
        _entry_points.setdefault(name, {})[since] = _guarded(name, function, types)
        return function

    return register


def is_known(name: str) -> bool:
    return name in _entry_points


def put(address: int, value, kind=c_uint64) -> None:
    """Writes an output argument."""
    if not address:
        raise DriverError(Status.INVALID_VALUE)
    kind.from_address(address).value = value


def _refuse():
    raise unsupported("this call")


def _look_up(raw_name: bytes, version: int) -> int:
    name = raw_name.decode()
    if versions := _entry_points.get(name):
        return versions[max(since for since in versions if since <= version)]
    if name not in _refusals:
        _refusals[name] = _guarded(name, _refuse, [])
    return _refusals[name]


def connect() -> None:
    slot = c_void_p.in_dll(native(), "standin_lookup")
    if not slot.value:
        slot.value = _address(CFUNCTYPE(c_void_p, c_char_p, c_int)(_look_up))
