"""Wrong values of every kind, and a way to tell a clear refusal from any other end."""

import contextlib
import decimal
import enum
import fractions
import itertools
import os
import pathlib
import signal
import traceback
from types import SimpleNamespace

import numpy as np

import aclnn
from aclnn import TensorSpec

EFFORT = int(os.environ.get("ACLNN_TEST_EFFORT", "1"))
HANG_SECONDS = 30  # the longest convolution takes about ten to plan


class Dim(enum.IntEnum):
    LAST = -1


class NoPath(os.PathLike):
    def __fspath__(self):
        return 3


class NoExport:
    def __dlpack__(self, **options):
        raise BufferError("it cannot be exported")


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


def circular():
    value = []
    value += [value, value]
    return value


EDGES = [0, 1, -1, 2, 3, -2, 17, 2**31 - 1, 2**31, -(2**31), 2**40, 2**62, 2**63 - 1, -(2**63)]
NUMBERS = [
    *EDGES,
    *(2**63, 2**64, 10**5000, True, False, Dim.LAST, 0.5, -0.0, 2.0, 1e-320, 1e308, -1e308, 1j),
    *(float("nan"), float("inf"), -float("inf"), fractions.Fraction(1, 3), decimal.Decimal(1)),
    *(fractions.Fraction(10**400), np.uint64(2**64 - 1), np.int8(-128), np.float16("inf")),
    *(np.longdouble(1) / 3, np.True_, np.complex64(1), np.timedelta64(1, "s")),
]
TEXTS = [
    *("", " ", "x", "1", "\0", "\udcff", "x" * 10_000, "a\0.toml", "\udcff.toml", "~nobody/.toml"),
    *("x" * 10_000 + ".toml", "cuda:99999", "{0}%s", "none", "float32", "bool", np.str_("tanh")),
    *(b"x", bytearray(4), pathlib.Path(), NoPath()),
]
CONTAINERS = [
    *([], (), [None], [[1]], [[]], ["1"], [0.5, 0.5], [True], [1] * 17, [0] * 5000, {}, {1: 2}),
    *({1}, range(3), range(1 << 70), range(0), slice(1), nested(5000), circular(), [10**5000]),
    *([edge] * count for edge in EDGES for count in (1, 2, 4)),
    *([float("nan")] * 2, [float("inf")] * 2, [1e300] * 2, [-1, -1], [1, 0], itertools.count()),
]
OBJECTS = [
    *(None, ..., NotImplemented, object(), int, float, np.ndarray, np.float32, np.floating, len),
    *(np, np.dtype("U3"), np.dtype("f4,f4"), aclnn.neg, TensorSpec, lambda: None, NoExport()),
    *(SimpleNamespace(__cuda_array_interface__=each) for each in (None, {}, {"shape": "x"})),
    *(SimpleNamespace(__dlpack__=1), memoryview(b"abcd"), ValueError("x")),
]
ARRAYS = [
    *(np.ones(shape, "f4") for shape in ((), 0, 1, (0, 2), (2, 0, 2, 2), (1,) * 16, (1,) * 17)),
    *(np.ones(2, dtype) for dtype in ("?", "i1", "i8", "u4", "f2", "c8", "O", "U1", "m8[s]")),
    *(np.array(1), np.ma.masked, np.ones((2, 2), "i8"), np.array([2**64 - 1], "u8")),
    TensorSpec(2, "float32", device="cuda"),
    TensorSpec(1 << 57, "float32"),
    TensorSpec((1 << 14,) * 4, "float32", (0,) * 4),
    TensorSpec((1 << 29, 0, 1 << 29), "float32"),
]
JUNK = [*NUMBERS, *TEXTS, *CONTAINERS, *OBJECTS, *ARRAYS]


@contextlib.contextmanager
def time_limit():
    """Turns a hang into a fault. It counts processor time, so a busy machine does not trip it."""

    def expire(number, frame):
        raise TimeoutError("it seems to hang")

    before = signal.signal(signal.SIGVTALRM, expire)
    signal.setitimer(signal.ITIMER_VIRTUAL, HANG_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


class Verdicts:
    """Collects the calls that end in neither a result nor a short, printable `AclnnError`."""

    def __init__(self):
        self.accepted = self.refused = 0
        self.faults = {}

    def attempt(self, label, function, /, *arguments, **options):
        try:
            with time_limit():
                result = function(*arguments, **options)
        except aclnn.AclnnError as error:
            self.refused += 1
            if len(str(error)) > 1500 or not str(error).replace("\n", "").isprintable():
                self.faults.setdefault(error.detail[:20], f"{label}: {str(error)[:300]!a}")
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            frame = frames[-2 if isinstance(error, TimeoutError) else -1]
            place = f"{type(error).__name__} at {frame.filename}:{frame.lineno}"
            self.faults.setdefault(place, f"{label}: {place}: {str(error)[:200]}")
        else:
            self.accepted += 1
            return result
        return None

    def check(self):
        assert not self.faults, "\n".join(self.faults.values())
        assert self.refused
