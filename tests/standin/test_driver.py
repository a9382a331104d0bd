"""The driver's calls: contexts, memory, stream order, capture and the hooks for tests."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests import standin

from . import Status
from .harness import caught, check, clean_device, context, download, driver, launch, load, upload

GLOBAL_CAPTURE = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL


@pytest.fixture(autouse=True)
def device():
    with clean_device():
        yield


@pytest.fixture
def append():
    """Appends a digit to a number on the device, which so records the order of the work."""
    kernel = load("int *number, int digit", "*number = *number * 10 + digit;")
    number = upload(np.zeros(1, np.int32))

    def append(digit, stream):
        launch(kernel, number, digit, block=1, stream=stream)

    append.result = lambda: standin.view(number, 4).cast("i")[0]
    return append


def new_stream(blocking=False):
    return check(driver.cuStreamCreate(int(not blocking)))


def order(first, second):
    event = check(driver.cuEventCreate(0))
    check(driver.cuEventRecord(event, first))
    check(driver.cuStreamWaitEvent(second, event, 0))


def in_another_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def test_devices():
    standin.set_architecture(120, device=1)
    major = driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
    assert [check(driver.cuDeviceGetAttribute(major, n)) for n in range(2)] == [9, 12]
    assert check(driver.cuDeviceGetCount()) == 2
    assert check(driver.cuDeviceGetName(64, 1)).startswith(b"Stand-in")
    assert driver.cuDeviceGet(2)[0] == Status.INVALID_DEVICE


def test_contexts_belong_to_threads():
    with context(1):
        assert int(check(driver.cuCtxGetDevice())) == 1
        assert not int(check(in_another_thread(driver.cuCtxGetCurrent)))
        stream, current = new_stream(), check(driver.cuCtxGetCurrent())
    assert int(check(driver.cuCtxGetDevice())) == 0
    assert int(check(driver.cuStreamGetCtx(stream))) == int(current)
    with caught("context", "no current context", Status.INVALID_CONTEXT):
        check(in_another_thread(lambda: driver.cuMemAlloc(4)))


def test_memory():
    with context(1):
        address = int(check(driver.cuMemAllocAsync(16, 0)))
        check(driver.cuMemsetD16Async(address, 0x0102, 2, 0))
        check(driver.cuMemcpyDtoD(address + 8, address, 4))
        assert download(address, np.zeros(4, np.int32)).tolist() == [0x01020102, -1] * 2
    ordinal = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    assert check(driver.cuPointerGetAttribute(ordinal, address + 3)) == 1
    assert driver.cuPointerGetAttribute(ordinal, id(ordinal))[0] == Status.INVALID_VALUE
    assert [int(item) for item in driver.cuMemGetAddressRange(address + 3)] == [0, address, 16]
    with caught("bounds", "17 bytes"):
        check(driver.cuMemsetD8(address, 0, 17))
    with caught("context", "memory of device 1"):
        check(driver.cuMemsetD8(address, 0, 16))
    check(driver.cuMemFreeAsync(address, 0))
    with caught("bounds", "not a live allocation"):
        check(driver.cuMemFree(address))
    counters = standin.counters
    assert (counters.allocations, counters.frees, counters.synchronisations) == (1, 1, 1)


@pytest.mark.parametrize(("wait", "expected"), [(True, 12), (False, 21)])
def test_a_missing_wait_gives_a_wrong_result(append, wait, expected):
    producer, consumer = new_stream(), new_stream()
    with standin.deferred():
        append(1, producer)
        if wait:
            order(producer, consumer)
        append(2, consumer)
        assert append.result() == 0
        check(driver.cuCtxSynchronize())
        assert append.result() == expected


@pytest.mark.parametrize(("blocking", "expected"), [(True, 123), (False, 13)])
def test_the_legacy_stream_orders_blocking_streams(append, blocking, expected):
    with standin.deferred():
        for digit, stream in enumerate((1, new_stream(blocking), 0), 1):
            append(digit, stream)
        check(driver.cuStreamSynchronize(0))
        assert append.result() == expected


def test_each_thread_has_its_own_default_stream(append):
    def synchronise():
        with context(0):
            check(driver.cuStreamSynchronize(2))

    with standin.deferred():
        append(1, 2)
        in_another_thread(synchronise)
        assert append.result() == 0
        synchronise()
        assert append.result() == 1


def test_queries_and_timing(append):
    stream, (start, end) = new_stream(), (check(driver.cuEventCreate(0)) for _ in range(2))
    with standin.deferred():
        check(driver.cuEventRecord(start, stream))
        append(1, stream)
        check(driver.cuEventRecord(end, stream))
        assert driver.cuEventElapsedTime(start, end)[0] == Status.NOT_READY
        assert driver.cuStreamQuery(stream)[0] == Status.NOT_READY
        check(driver.cuEventQuery(end))
        assert check(driver.cuEventElapsedTime(start, end)) > 0


def test_a_deferred_fault_fails_the_synchronisation():
    kernel, address = load("int *data", "data[i] = 1;"), upload(np.zeros(32, np.int32))
    stream = new_stream()
    with standin.deferred():
        launch(kernel, address, stream=stream)
        check(driver.cuMemFreeAsync(address, 0))
        check(driver.cuStreamSynchronize(0))
        with caught("bounds", "freed", Status.ILLEGAL_ADDRESS):
            check(driver.cuStreamSynchronize(stream))


def test_capture_with_a_fork(append):
    main, side = new_stream(), new_stream()
    check(driver.cuStreamBeginCapture(main, GLOBAL_CAPTURE))
    append(1, main)
    order(main, side)
    append(2, side)
    order(side, main)
    assert check(driver.cuStreamIsCapturing(side)) == 1
    graph = check(driver.cuStreamEndCapture(main))
    executable = check(driver.cuGraphInstantiate(graph, 0))
    check(driver.cuGraphDestroy(graph))
    assert append.result() == 0
    for _ in range(2):
        check(driver.cuGraphLaunch(executable, main))
    check(driver.cuGraphExecDestroy(executable))
    assert append.result() == 1212
    assert [entry.captured for entry in standin.launches] == [True, True]


_FORBIDDEN_IN_CAPTURE = {
    "allocation": lambda stream: check(driver.cuMemAlloc(4)),
    "stream allocation": lambda stream: check(driver.cuMemAllocAsync(4, stream)),
    "free in another thread": lambda stream: check(in_another_thread(lambda: driver.cuMemFree(0))),
    "module load": lambda stream: load("", ""),
    "stream synchronisation": lambda stream: check(driver.cuStreamSynchronize(stream)),
    "context synchronisation": lambda stream: check(driver.cuCtxSynchronize()),
    "query": lambda stream: check(driver.cuStreamQuery(stream)),
    "legacy stream": lambda stream: check(driver.cuEventRecord(driver.cuEventCreate(0)[1], 0)),
}


@pytest.mark.parametrize("call", _FORBIDDEN_IN_CAPTURE)
def test_forbidden_calls_invalidate_a_capture(call):
    stream = new_stream(blocking=True)
    check(driver.cuStreamBeginCapture(stream, GLOBAL_CAPTURE))
    with caught("capture"):
        _FORBIDDEN_IN_CAPTURE[call](stream)
    assert driver.cuStreamEndCapture(stream)[0] == Status.STREAM_CAPTURE_INVALIDATED
    assert check(driver.cuStreamIsCapturing(stream)) == 0


def test_an_unjoined_fork_fails_the_capture(append):
    main, side = new_stream(), new_stream()
    check(driver.cuStreamBeginCapture(main, GLOBAL_CAPTURE))
    order(main, side)
    append(1, side)
    with caught("capture", "not joined", Status.STREAM_CAPTURE_UNJOINED):
        check(driver.cuStreamEndCapture(main))


def test_injected_failures():
    standin.inject("cuMemAlloc", Status.OUT_OF_MEMORY, after=1)
    statuses = [driver.cuMemAlloc(4)[0] for _ in range(3)]
    assert statuses == [0, Status.OUT_OF_MEMORY, 0]
    assert check(driver.cuGetErrorName(statuses[1])) == b"CUDA_ERROR_OUT_OF_MEMORY"
    assert check(driver.cuGetErrorString(statuses[1])) == b"out of memory"
    with pytest.raises(ValueError, match="cuMisspelt"):
        standin.inject("cuMisspelt", 1)


def test_a_subprocess_needs_only_the_library_path(tmp_path):
    program = "from cuda.bindings import driver as d; d.cuInit(0); print(d.cuDeviceGetCount()[1])"
    environment = {**os.environ, "LD_LIBRARY_PATH": str(standin.library_directory())}
    command = [sys.executable, "-c", program]
    assert subprocess.check_output(command, env=environment, cwd=tmp_path) == b"2\n"
