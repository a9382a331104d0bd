"""Offsets and counts past 2^31, and memory that stays flat however many shapes come.

ACLNN_TEST_EFFORT=20 adds dense tensors of that size, which take 5 GB, and 100,000 shapes.
"""

import mmap
import sys

import numpy as np
import pytest

import aclnn
from aclnn.dtypes import FLOAT32
from aclnn.selftest.cases import cases_of
from aclnn.selftest.table import TABLE
from tests.support.calling import assert_near
from tests.support.junk import EFFORT
from tests.support.programs import run

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="they need sparse memory and /proc")
dense = pytest.mark.skipif(EFFORT < 20, reason="it needs 5 GB: set ACLNN_TEST_EFFORT=20")

NO_RESERVE = 0x4000
ROWS, COLUMNS = 46_349, 46_351  # both prime, and their product just past 2^31


def spread(values, axis):
    """A copy that steps 2^31 elements along one axis. Only the pages that it touches exist."""
    if isinstance(values, list | tuple):
        return type(values)(spread(each, axis) for each in values)
    if not (isinstance(values, np.ndarray) and values.ndim and values.size):
        return values
    strides, far = list(np.ascontiguousarray(values).strides), values.itemsize * ((1 << 31) + 1)
    strides[axis] = far
    memory = mmap.mmap(-1, far * values.shape[axis], mmap.MAP_PRIVATE | NO_RESERVE)
    memory.madvise(mmap.MADV_NOHUGEPAGE)
    copy = np.ndarray(values.shape, values.dtype, memory, 0, strides)
    copy[...] = values
    return copy


def flattened(results):
    if isinstance(results, list | tuple):
        return [leaf for each in results for leaf in flattened(each)]
    return [] if results is None else [results]


# One operator for each way of forming an address. The longer run takes them all.
SOME = "add cat permute reduce_sum softmax max_pool2d im2col_backward matmul embedding"


@pytest.mark.parametrize("axis", [0, -1])
@pytest.mark.parametrize("name", TABLE if EFFORT > 1 else SOME.split())
def test_strides_past_2_31_change_no_result(name, axis):
    """The dense results are checked against float64 elsewhere."""
    (case, *_) = cases_of(
        TABLE[name], "standard", [FLOAT32] * (FLOAT32 in TABLE[name].dtypes), ["dense"]
    )
    arguments = {key: spread(value, axis) for key, value in case.arguments().items()}
    expected = aclnn.operators[name](**case.arguments())
    if not TABLE[name].in_place:
        arguments["out"] = spread(expected, axis)
        for each in flattened(arguments["out"]):
            each[...] = 1
    actual = aclnn.operators[name](**arguments)
    for ours, theirs in zip(flattened(actual), flattened(expected), strict=True):
        assert_near(ours, theirs, 1e-4, 1e-4)


def test_a_kernel_loads_when_the_only_free_pages_are_gigabytes_apart():
    """Large tensors leave such gaps, and a kernel must still reach its constants."""
    program = """
        import ctypes, mmap, numpy as np, aclnn
        aclnn.neg(np.ones(4))
        libc, page, apart, gaps = ctypes.CDLL(None), mmap.PAGESIZE, 1 << 33, 64
        libc.mmap.restype = ctypes.c_size_t
        def reserve(size):
            flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
            return libc.mmap(None, ctypes.c_size_t(size), 0, flags, -1, ctypes.c_size_t(0))
        start = reserve(apart * gaps)
        for gap in range(1, gaps):
            libc.munmap(ctypes.c_size_t(start + gap * apart), ctypes.c_size_t(page))
        while not start <= reserve(page) < start + apart * gaps:
            pass
        print(np.allclose(aclnn.exp(np.ones(4, np.float32)), np.e))
    """
    assert run(program, ACLNN_NUM_THREADS=1) == "True"


def test_a_large_shape_plans_at_once_and_one_that_overflows_is_refused():
    x = aclnn.TensorSpec((1 << 20, 1 << 20), "float32")
    (launch,) = aclnn.exp.get_workspace_size(x, x)[1].plan.launches
    assert launch.bytes_moved == 1 << 43
    column = np.broadcast_to(np.float32(1), (1 << 40, 1))
    for call in (
        lambda: aclnn.add(column, column.T),
        lambda: aclnn.matmul(column, column.T),
        lambda: aclnn.constant_pad_nd(column, [0, 1 << 40]),
        lambda: aclnn.embedding(column.T, np.broadcast_to(0, 1 << 40)),
    ):
        with pytest.raises(aclnn.AclnnError, match=r"2\^60 bytes"):
            call()


@pytest.fixture(scope="module")
def huge():
    """No two rows or columns that are near each other, or 2^31 apart, are alike."""
    row, column = (np.random.default_rng(n).integers(-60, 60, n, np.int8) for n in (COLUMNS, ROWS))
    return column[:, None] + row


def assert_rows(actual, expected_of):
    for rows in (slice(0, 3), slice(23_000, 23_003), slice(-40, None)):
        np.testing.assert_array_equal(actual[rows], expected_of(rows))


DENSE = {
    "map": (aclnn.neg, lambda x, rows: -x[rows]),
    "broadcast": (lambda x: aclnn.sub(x, x[5]), lambda x, rows: x[rows] - x[5]),
    "transpose": (lambda x: aclnn.permute(x, [1, 0]), lambda x, rows: x.T[rows]),
    "reversed": (lambda x: aclnn.lt(x[::-1, ::-1], 3), lambda x, rows: x[::-1, ::-1][rows] < 3),
    "cat": (
        lambda x: aclnn.cat([x[:, 9:], x[:, :9]], 1),
        lambda x, rows: np.roll(x[rows], -9, 1),
    ),
    "pad": (
        lambda x: aclnn.constant_pad_nd(x, [2, 1]),
        lambda x, rows: np.pad(x[rows], [(0, 0), (2, 1)]),
    ),
    "embedding": (
        lambda x: aclnn.embedding(x, np.arange(ROWS)[::-1]),
        lambda x, rows: x[::-1][rows],
    ),
    "pool": (
        lambda x: aclnn.max_pool2d(x[None], (1, 2), 1)[0],
        lambda x, rows: np.maximum(x[rows, 1:], x[rows, :-1]),
    ),
    "row sums": (lambda x: aclnn.reduce_sum(x, [1]), lambda x, rows: x[rows].sum(1)),
    "column sums": (lambda x: aclnn.reduce_sum(x, [0]), lambda x, rows: x[:, rows].sum(0)),
}


@dense
@pytest.mark.parametrize("name", DENSE)
def test_dense_tensors_past_2_31_elements(name, huge):
    ours, theirs = DENSE[name]
    assert_rows(ours(huge), lambda rows: theirs(huge, rows))


@dense
def test_the_sum_of_more_than_2_31_elements(huge):
    assert aclnn.reduce_sum(huge) == huge.sum(dtype=np.int64)


@dense
def test_one_row_past_2_31_elements_in_a_softmax(huge):
    @aclnn.compose
    def is_likely(x):
        return aclnn.gt(aclnn.softmax(aclnn.cast(x, "float32") / 64), 2.0**-31)

    flat = huge.reshape(-1)
    counts = sum(np.bincount(each.astype(int) + 128, minlength=256) for each in huge)
    total = counts @ np.exp((np.arange(256) - 128) / 64)
    out = np.empty(flat.shape, bool)
    size, executor = is_likely.get_workspace_size(flat, out=out)
    assert size < 1 << 30
    is_likely.run(aclnn.empty_workspace(executor), executor)
    assert_rows(out.reshape(huge.shape), lambda rows: np.exp(huge[rows] / 64) / total > 2.0**-31)


def test_memory_is_flat_over_distinct_shapes():
    """The caches are made small, so that a short run gets past the time in which they fill."""
    program = f"""
        import gc, sys, numpy as np, aclnn
        from aclnn.lru import LruCache, Memo
        chain = aclnn.compose(lambda x: aclnn.softmax(x * 2) + x)
        calls = [chain, lambda x: aclnn.add(x, x.size), lambda x: aclnn.reduce_sum(x, [0])]
        memory = np.ones(1 << 18, np.float32)
        def blocks_after(numbers):
            for number in numbers:
                rows, columns = 17 + number // 400, 17 + number % 400
                calls[number % 3](memory[: rows * columns].reshape(rows, columns))
            gc.collect()
            return sys.getallocatedblocks()
        blocks_after(range(3))
        for each in gc.get_objects():
            if type(each) in (LruCache, Memo):
                each._capacity = 30
        count = {5000 * EFFORT if EFFORT > 1 else 2400}
        before = blocks_after(range(count // 2))
        print((blocks_after(range(count // 2, count)) - before) / (count // 2))
    """
    assert float(run(program, ACLNN_NUM_THREADS=1)) < 1
