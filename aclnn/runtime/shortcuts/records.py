"""The arrays of 64-bit words that Python and the native code of shortcuts share."""

from __future__ import annotations

import enum

# A walk with room for more tensors than this lies on the heap.
STACK_SLOTS = 256
# A call with more facts for each slot of its walk takes the long way.
FACTS_PER_SLOT = 8


class Known(enum.IntEnum):
    """What the process holds: the addresses of objects and functions. torch's are 0 without it."""

    NONE = 0
    INT = enum.auto()
    FLOAT = enum.auto()
    STR = enum.auto()
    TUPLE = enum.auto()
    LIST = enum.auto()
    ARRAY = enum.auto()
    NBYTES = enum.auto()  # that name
    NONE_TYPE = enum.auto()
    BOOL = enum.auto()
    PROFILE = enum.auto()
    DEVICE_ARRAY = enum.auto()
    DEVICE_BUFFER = enum.auto()
    RECORD = enum.auto()  # the name of their attribute that native code reads
    WRAPPERS = enum.auto()  # by a type's address, the names of the attributes that describe it

    TENSOR = enum.auto()
    PARAMETER = enum.auto()
    SIZE = enum.auto()
    DTYPE = enum.auto()
    HANDLE_OFFSET = enum.auto()  # of the C++ tensor in its Python object
    KEYS_OFFSET = enum.auto()  # of the dispatch keys in its implementation
    PLAIN_KEYS = enum.auto()
    INFERENCE_KEYS = enum.auto()
    CUDA_PLAIN_KEYS = enum.auto()
    CUDA_INFERENCE_KEYS = enum.auto()
    IS_TRACING = enum.auto()
    COUNT_MODES = enum.auto()
    FORWARD_GLOBALS = enum.auto()
    FORWARD_LEVEL = enum.auto()  # the name among those
    INCREMENT_VERSION = enum.auto()
    GET_DIM = enum.auto()
    GET_SIZES = enum.auto()
    GET_STRIDES = enum.auto()
    GET_DTYPE = enum.auto()
    GET_DEVICE_INDEX = enum.auto()
    GET_DATA_PTR = enum.auto()
    GET_STORAGE_OFFSET = enum.auto()
    GET_STORAGE_SIZE = enum.auto()
    DTYPE_ELEMENT_SIZE = enum.auto()
    GRAD_MODE_IS_ENABLED = enum.auto()
    REQUIRES_GRAD = enum.auto()


class Walk(enum.IntEnum):
    """What a walk over a call's arguments has found."""

    KNOWN = 0
    SLOTS = 1  # the tensors that it has room for
    TENSORS = 2  # the address of their `Found`s, which lie after the facts
    TENSOR_COUNT = 3
    FACT_COUNT = 4
    SAW_TORCH = 5
    PROGRAM = 6  # to run in the place of the route's, or 0
    HASH = 7
    FACTS = 8


class Found(enum.IntEnum):
    """One tensor of a walk."""

    OBJECT = 0
    ADDRESS = 1
    BEFORE = 2  # the bytes of its storage before that address
    AFTER = 3  # and from it on


class Entry(enum.IntEnum):
    """The items of a shortcut, which is a tuple."""

    FACTS = 0  # bytes
    ROUTE = 1  # bytes
    MAKERS = 2  # functions that each return a new tensor, for the slots after the given ones
    FAIL = 3  # raises the error for a result of the route's function that is not 0
    FINISH = 4  # None, or makes the result from the given tensors and the new ones
    CHOOSE_STREAM = 5  # None on the CPU, and otherwise these two are a `StreamLaunch`'s
    ENQUEUE = 6


class Route(enum.IntEnum):
    """Followed by the slots' fixed addresses, a `Given` for each tensor, and each `Apart`."""

    FUNCTION = 0  # takes PROGRAM and the addresses. Without one, ENQUEUE does, if any
    PROGRAM = 1
    SLOTS = 2  # the last is the workspace's
    ALIGNMENT = 3  # of the workspace
    RESULT = 4  # which of the tensors, or -1 for the last argument
    APARTS = 5
    VERSIONED = 6  # how many of the given tensors are


class Given(enum.IntEnum):
    SLOT = 0
    BEFORE = 1  # the least that it needs
    AFTER = 2
    CAPACITY = 3  # -1, or what its storage must hold while it lies at its slot's fixed address
    VERSIONED = 4  # whether it is a torch tensor that is written


class Apart(enum.IntEnum):
    """One slot's address minus another's must not lie strictly between two bounds."""

    FIRST = 0
    SECOND = 1
    LOW = 2
    HIGH = 3
