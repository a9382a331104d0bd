"""Errors that kernels find, and `synchronize`, which waits for them.

Each device has one word of pinned host memory that its kernels can write. A failed check leaves its
code there, so the host learns of it by reading memory: no copy, no wait and no driver call.
"""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any

from aclnn.errors import AclnnError, Status, invalid
from aclnn.kernels.ir.loops import Check
from aclnn.planner.plan import Outline
from aclnn.runtime.cuda import driver, streams
from aclnn.runtime.cuda.driver import Device

_MAPPED = 2  # CU_MEMHOSTALLOC_DEVICEMAP
_WORD_BYTES = 4

_lock = threading.Lock()
# By code, the operator, the profile and the message. Code 0 is success. A graph may be replayed
# long after its plan is gone, so entries stay, and plans that differ only in shapes share them.
_errors: list[tuple[str, str, str]] = [("", "", "")]
_first_codes: dict[tuple[tuple[str, str, str], ...], int] = {}


class DeviceStatus:
    """`word[0]` is the code of the first check that failed since the last error was raised."""

    def __init__(self, device: Device) -> None:
        self.device = device
        # Gives torch's current stream, once a call has had torch's tensors.
        self.torch_stream: Callable[[], int] | None = None
        self.unmap()

    def unmap(self) -> None:
        self.word = memoryview(bytearray(_WORD_BYTES)).cast("i")
        self._address = 0

    def address(self) -> int:
        """Where kernels find the word. The first plan with a check allocates it, for good."""
        with _lock:
            if not self._address:
                with driver.beside_captures(), self.device:
                    host = int(driver.call("cuMemHostAlloc", _WORD_BYTES, _MAPPED))
                    address = int(driver.call("cuMemHostGetDevicePointer", host, 0))
                memory = (ctypes.c_char * _WORD_BYTES).from_address(host)
                memory.raw = bytes(_WORD_BYTES)
                self.word, self._address = memoryview(memory).cast("B").cast("i"), address
        return self._address

    def raise_pending(self) -> None:
        """Of the threads that see a code, one raises it."""
        with _lock:
            code = self.word[0]
            if not code:
                return
            self.word[0] = 0
        operator, platform, detail = _errors[code]
        where = f"An earlier launch on {self.device.name} found this"
        error = AclnnError(Status.PARAM_INVALID, f"{detail}. {where}")
        error.locate(operator, platform)
        raise error


_statuses: dict[int, DeviceStatus] = {}


def status_of(device: Device) -> DeviceStatus:
    return _statuses.setdefault(device.ordinal, DeviceStatus(device))


def first_code(plan: Outline, checks: Sequence[Check]) -> int:
    """A check's code is this plus its number."""
    details = {check.number: check.detail for check in checks}
    lowest = min(details)
    numbers = range(lowest, max(details) + 1)
    errors = tuple((plan.operator, plan.platform, details.get(each, "")) for each in numbers)
    with _lock:
        if errors not in _first_codes:
            _errors.extend(errors)
            _first_codes[errors] = len(_errors) - len(errors)
        return _first_codes[errors] - lowest


def synchronize(stream: Any = None) -> None:
    """Wait for a CUDA stream, and raise the error that a kernel on its device found, if any.

    None means the streams that a call would choose, on every device that aclnn has used: torch's
    current stream and the legacy default stream. With no such device it does nothing.
    """
    handle = None if stream is None else streams.handle_of(stream)
    if handle is not None and handle > streams.PER_THREAD:
        statuses = [status_of(_device_of(handle))]
    else:
        statuses = list(_statuses.values())
    for status in statuses:
        current = [status.torch_stream()] if status.torch_stream and handle is None else []
        with driver.beside_captures(), status.device:
            for each in dict.fromkeys(map(streams.unambiguous, [*current, handle or 0])):
                _refuse_capture(each)
                driver.call("cuStreamSynchronize", each)
    for status in statuses:
        status.raise_pending()


def _device_of(stream: int) -> Device:
    """By its context, which may be asked for during a capture too."""
    driver.call("cuCtxPushCurrent", driver.call("cuStreamGetCtx", stream))
    try:
        ordinal = driver.current_ordinal()
    finally:
        driver.api().cuCtxPopCurrent()
    return driver.device_named(f"cuda:{ordinal}")


def _refuse_capture(stream: int) -> None:
    if streams.is_capturing(stream):
        raise invalid("stream", "must not be capturing, as nothing has run yet", "one that is")


def _forget_devices() -> None:
    """A forked child has no CUDA, and pinned memory is not mapped into it."""
    global _lock
    _lock = threading.Lock()
    for status in _statuses.values():
        status.unmap()
    _statuses.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_devices)
