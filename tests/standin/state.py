"""Everything that the driver remembers: devices, contexts, handles, and the records for tests."""

import itertools
import threading
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from .errors import DriverError, Fault, Status

DEVICE_COUNT = 2
DEFAULT_DRIVER_VERSION = 13000
DEFAULT_ARCHITECTURE, DEFAULT_MULTIPROCESSORS = 90, 132
Item = TypeVar("Item")


class Launch(NamedTuple):
    name: str
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    stream: int  # the handle as it was passed
    device: int
    captured: bool = False


class GraphLaunch(NamedTuple):
    stream: int
    nodes: int
    updates: int  # to its nodes, since it was last launched


@dataclass
class Counters:
    allocations: int = 0
    frees: int = 0
    synchronisations: int = 0
    module_loads: int = 0
    copies: int = 0
    graphs: int = 0  # executable ones that were made, less those destroyed
    stack_frames: int = 0  # modules loaded in which a function has one


@dataclass(eq=False)
class Device:
    """A device and its primary context."""

    ordinal: int
    architecture: int = DEFAULT_ARCHITECTURE
    has_pools: bool = True
    multiprocessors: int = DEFAULT_MULTIPROCESSORS
    retained: int = 0
    pending_status: int = 0  # of deferred work, for the next synchronisation
    context: int = field(init=False)

    def __post_init__(self):
        self.context = register(self)


class _PerThread(threading.local):
    def __init__(self):
        self.contexts: list[Device] = []
        self.streams: dict[Device, object] = {}
        self.capture_mode = 0


@dataclass
class Settings:
    initialised: bool = False
    deferred: bool = False
    driver_version: int = DEFAULT_DRIVER_VERSION


# Handles are never reused or dereferenced, so a stale or invented one is only an error.
_handles: dict[int, object] = {}
_next_handle = itertools.count(0x5A0000000000, 16)


def register(item: object) -> int:
    handle = next(_next_handle)
    _handles[handle] = item
    return handle


def find(handle: int, kind: type[Item]) -> Item:
    item = _handles.get(handle)
    if not isinstance(item, kind):
        status = Status.INVALID_CONTEXT if kind is Device else Status.INVALID_HANDLE
        raise DriverError(status, "handle", f"{handle:#x} is not a live {kind.__name__} handle")
    return item


def unregister(handle: int, kind: type[Item]) -> Item:
    item = find(handle, kind)
    del _handles[handle]
    return item


lock = threading.RLock()  # reentrant, because a finalizer may free memory in the middle of a call
settings = Settings()
thread = _PerThread()
devices = [Device(ordinal) for ordinal in range(DEVICE_COUNT)]
counters = Counters()
launches: list[Launch] = []
graph_launches: list[GraphLaunch] = []
faults: list[Fault] = []
injected: dict[str, list[int]] = {}  # the statuses of the next calls; zero lets one through


def device_at(ordinal: int) -> Device:
    if not 0 <= ordinal < DEVICE_COUNT:
        raise DriverError(Status.INVALID_DEVICE)
    return devices[ordinal]


def current_device() -> Device:
    if not thread.contexts or not thread.contexts[-1].retained:
        raise DriverError(Status.INVALID_CONTEXT, "context", "this thread has no current context")
    return thread.contexts[-1]


def require_same_device(what: str, owner: int, user: int) -> None:
    if owner != user:
        message = f"{what} of device {owner} is used with device {user}"
        raise DriverError(Status.INVALID_HANDLE, "context", message)
