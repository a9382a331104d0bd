"""Driver statuses, and the faults that explain them."""

import enum
from typing import NamedTuple


class Status(enum.IntEnum):
    """The `CUresult` values that the stand-in returns by itself."""

    SUCCESS = 0
    INVALID_VALUE = 1
    OUT_OF_MEMORY = 2
    NOT_INITIALIZED = 3
    DEINITIALIZED = 4
    INVALID_DEVICE = 101
    INVALID_IMAGE = 200
    INVALID_CONTEXT = 201
    NO_BINARY_FOR_GPU = 209
    INVALID_PTX = 218
    INVALID_HANDLE = 400
    ILLEGAL_STATE = 401
    NOT_FOUND = 500
    NOT_READY = 600
    ILLEGAL_ADDRESS = 700
    LAUNCH_TIMEOUT = 702
    MISALIGNED_ADDRESS = 716
    LAUNCH_FAILED = 719
    NOT_SUPPORTED = 801
    STREAM_CAPTURE_UNSUPPORTED = 900
    STREAM_CAPTURE_INVALIDATED = 901
    STREAM_CAPTURE_MERGE = 902
    STREAM_CAPTURE_UNMATCHED = 903
    STREAM_CAPTURE_UNJOINED = 904
    STREAM_CAPTURE_ISOLATION = 905
    STREAM_CAPTURE_IMPLICIT = 906
    CAPTURED_EVENT = 907
    STREAM_CAPTURE_WRONG_THREAD = 908
    UNKNOWN = 999


class Fault(NamedTuple):
    kind: str
    message: str


class DriverError(Exception):
    """Ends a driver call with `status`. With a `kind` it is also recorded as a fault."""

    def __init__(self, status: int, kind: str | None = None, message: str = ""):
        super().__init__(message or status)
        self.status = status
        self.fault = Fault(kind, message) if kind else None


def unsupported(what: str, status: Status = Status.NOT_SUPPORTED) -> DriverError:
    return DriverError(status, "unsupported", f"the stand-in does not know {what}")


def unknown_ptx(what: str) -> DriverError:
    return unsupported(what, Status.INVALID_PTX)


def native_error(kind: bytes, message: str) -> DriverError:
    """The error for a fault that the C side found."""
    status = {
        b"bounds": Status.ILLEGAL_ADDRESS,
        b"context": Status.ILLEGAL_ADDRESS,
        b"alignment": Status.MISALIGNED_ADDRESS,
        b"timeout": Status.LAUNCH_TIMEOUT,
    }.get(kind, Status.LAUNCH_FAILED)
    return DriverError(status, kind.decode(), message)
