"""The native function that enqueues all of a plan's launches, through the driver's own pointers.

It does what `Image.enqueue` does, in a tenth of the time. It is LLVM IR, since users need no C
compiler, and it follows a *script*: an array of 64-bit words that lists the calls to make.
"""

from __future__ import annotations

import array
import enum
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from attrs import frozen

from aclnn.kernels.cpu.llvm import Function, Register, Variable, write_module
from aclnn.kernels.cpu.machine import host
from aclnn.kernels.cuda.arguments import WORD
from aclnn.runtime.backend import Enqueue
from aclnn.runtime.cpu import jit
from aclnn.runtime.cpu.extension import load_builtins
from aclnn.runtime.cuda import cublas, driver, workspaces
from aclnn.runtime.cuda.driver import Device
from aclnn.runtime.cuda.image import OWN, Image, Kernel
from aclnn.runtime.cuda.streams import LEGACY
from aclnn.runtime.versions import untested_python

_ENTRY = "enqueue"
# Those of the functions that scripts call. All their parameters are integers or pointers, which
# every ABI that has CUDA passes in a 64-bit register or slot each.
_ARITIES = 2, 3, 11, 23
# The script of a product with more would be large, and would save little.
_MAX_PRODUCT_CALLS = 256
_RELAXED_CAPTURE = 2
# Stands for a status where the stream is capturing, and the script may not be captured.
_CAPTURING = 0xFFFFFFFF

Call = tuple[str, Sequence[Any]]  # a function's name, and its arguments


class Script(enum.IntEnum):
    """Followed by each pointer, as a word and a cell, and then by each call.

    A call is its function, its arity, and then each argument as a number and a cell to add to it.
    """

    GET_CURRENT = 0
    PUSH = 1
    POP = 2
    IS_CAPTURING = 3
    EXCHANGE_MODE = 4
    ALLOCATE = 5
    FREE = 6
    CONTEXT = 7
    MAY_BE_CAPTURED = 8
    POOL = 9  # to take the workspace from, or 0 if it is given
    WORKSPACE_SIZE = 10
    POINTERS = 11
    CALLS = 12


_DRIVER_FUNCTIONS = (
    *("cuCtxGetCurrent", "cuCtxPushCurrent", "cuCtxPopCurrent", "cuStreamIsCapturing"),
    *("cuThreadExchangeStreamCaptureMode", "cuMemAllocFromPoolAsync", "cuMemFreeAsync"),
)


class Cell(enum.IntEnum):
    """A launch's memory is the image's words, then these, and then the bases."""

    ZERO = 0
    STREAM = 1
    OWN = 2


def _failure(call: Register | int, status: Register) -> Register:
    """0, or the status beside the number of the call. The script's follow `_DRIVER_FUNCTIONS`."""
    wide = status.cast("zext", "i64")
    return wide.equals(0).choose(wide, (wide.like(call) << 32) | wide)


def _ask(script: Register, field: Script, *arguments: Register) -> Register:
    return _failure(field, script.function.invoke("i32", script.word(field, "ptr"), arguments))


def _write_calls(function: Function) -> str:
    script, memory = function.arguments(script="ptr", memory="ptr")
    pointers = script.offset(len(Script), "i64")
    end = script.word(Script.POINTERS) * 2
    with function.count(0, end, 2) as index:
        word = pointers.word(index)
        memory.set_word(word, memory.word(word) + memory.word(pointers.word(index + 1)))
    position = Variable(pointers.offset(end, "i64"))
    with function.count(0, script.word(Script.CALLS)) as number:
        call = position.get()
        for arity in _ARITIES:
            with function.when(call.word(1).equals(arity)):
                places = range(2, 2 + 2 * arity, 2)
                arguments = [call.word(n) + memory.word(call.word(n + 1)) for n in places]
                status = function.invoke("i32", call.word(0, "ptr"), arguments)
                failure = _failure(number + len(_DRIVER_FUNCTIONS), status)
                function.return_if(~failure.equals(0), failure)
        position.set(call.offset(call.word(1) * 2 + 2, "i64"))
    function.return_now(function.constant(0))
    return f"internal i64 @calls({script}, {memory})"


def _write_with_workspace(function: Function) -> str:
    """As `workspaces.lend` does, if the script has a pool. `base` is the workspace's."""
    arguments = function.arguments(script="ptr", memory="ptr", base="ptr", stream="i64")
    script, memory, base, stream = arguments
    pool, answer = script.word(Script.POOL), function.allocate("i32")
    with function.when(
        script.word(Script.MAY_BE_CAPTURED).equals(0) & stream.compare("ugt", LEGACY)
    ):
        failure = _ask(script, Script.IS_CAPTURING, stream, answer)
        function.return_if(~failure.equals(0), failure)
        refusal = function.constant(Script.IS_CAPTURING << 32 | _CAPTURING)
        function.return_if(~answer.load("i32").equals(0), refusal)
    with function.when(pool.equals(0)):
        function.return_now(function.invoke("i64", "@calls", [script, memory]))
    answer.store(function.constant(_RELAXED_CAPTURE, "i32"))
    failure = _ask(script, Script.EXCHANGE_MODE, answer)
    function.return_if(~failure.equals(0), failure)
    size = script.word(Script.WORKSPACE_SIZE)
    result = Variable(_ask(script, Script.ALLOCATE, base, size, pool, stream))
    with function.when(result.get().equals(0)):
        result.set(function.invoke("i64", "@calls", [script, memory]))
        _ask(script, Script.FREE, base.load("i64"), stream)
    _ask(script, Script.EXCHANGE_MODE, answer)
    function.return_now(result.get())
    return f"internal i64 @with_workspace({', '.join(map(str, arguments))})"


def _write_in_context(function: Function) -> str:
    """It leaves the thread's context as it was."""
    arguments = function.arguments(script="ptr", memory="ptr", base="ptr", stream="i64")
    script, current = arguments[0], function.allocate("i64")
    failure = _ask(script, Script.GET_CURRENT, current)
    function.return_if(~failure.equals(0), failure)
    is_other = ~current.load("i64").equals(script.word(Script.CONTEXT))
    with function.when(is_other):
        failure = _ask(script, Script.PUSH, script.word(Script.CONTEXT))
        function.return_if(~failure.equals(0), failure)
    result = function.invoke("i64", "@with_workspace", arguments)
    with function.when(is_other):
        _ask(script, Script.POP, current)
    function.return_now(result)
    return f"internal i64 @in_context({', '.join(map(str, arguments))})"


def _write_entry(function: Function) -> str:
    """`enqueue(script, fail, lock, words, bases, stream)` gives None, or what `fail(failure)` does.

    `lock` is empty, or has a function to call before the script and one to call after it.
    """
    none, items, count = function.arguments(none="ptr", items="ptr", count="i64")
    script, fail, lock, words, bases, handle = (items.word(index, "ptr") for index in range(6))

    def python(element: str, name: str, *arguments: Register) -> Register:
        return function.call(element, 0, name, arguments)

    def is_null(pointer: Register) -> Register:
        return pointer.cast("ptrtoint", "i64").equals(0)

    word_bytes, base_bytes = (python("i64", "PyBytes_Size", each) for each in (words, bases))
    size = word_bytes + WORD * len(Cell) + base_bytes
    memory = python("ptr", "PyMem_Malloc", size)
    with function.when(is_null(memory), rarely=True):
        function.return_now(python("ptr", "PyErr_NoMemory"))
    cells, stream = memory.offset(word_bytes), python("i64", "PyLong_AsUnsignedLongLong", handle)
    python("ptr", "memcpy", memory, python("ptr", "PyBytes_AsString", words), word_bytes)
    for cell, value in zip(Cell, (function.constant(0), stream, memory), strict=True):
        cells.set_word(cell, value)
    after_cells = cells.offset(len(Cell), "i64")
    python("ptr", "memcpy", after_cells, python("ptr", "PyBytes_AsString", bases), base_bytes)
    arguments = (
        python("ptr", "PyBytes_AsString", script),
        memory,
        memory.offset(size - WORD),
        stream,
    )

    def turn(step: int) -> None:
        with function.when(python("i64", "PyTuple_Size", lock) > 0):
            method = python("ptr", "PyTuple_GetItem", lock, function.constant(step))
            result = python("ptr", "PyObject_CallNoArgs", method)
            with function.when(is_null(result), rarely=True):  # Ctrl-C came while it waited
                python("void", "PyMem_Free", memory)
                function.return_now(result)
            python("void", "Py_DecRef", result)

    turn(0)
    # A launch blocks while the driver's queue is full, perhaps behind a callback into Python.
    thread = python("ptr", "PyEval_SaveThread")
    failure = function.invoke("i64", "@in_context", arguments)
    python("void", "PyEval_RestoreThread", thread)
    turn(1)
    python("void", "PyMem_Free", memory)
    with function.when(~failure.equals(0), rarely=True):
        number = python("ptr", "PyLong_FromLongLong", failure)
        function.return_if(is_null(number), number)
        result = python("ptr", "PyObject_CallOneArg", fail, number)
        python("void", "Py_DecRef", number)
        function.return_now(result)
    python("void", "Py_IncRef", none)
    function.return_now(none)
    return f"ptr @{_ENTRY}({none}, {items}, {count})"


@functools.cache
def _builtin() -> Callable[..., None] | None:
    if untested_python() or jit.llvmlite_problem():  # which `aclnn info` reports
        return None
    writers = _write_calls, _write_with_workspace, _write_in_context, _write_entry
    return load_builtins(write_module(host(), *writers), [_ENTRY], None)[0]


@frozen
class _Relative:
    """An argument that is known only at the launch: a cell's value, plus a number."""

    cell: int
    number: int = 0

    def __add__(self, more: int) -> _Relative:
        return _Relative(self.cell, self.number + more)


def _scripted(
    device: Device,
    calls: Sequence[Call],
    *,
    cells: int = 0,
    pointers: Sequence[tuple[int, int]] = (),
    pool: int = 0,
    workspace_size: int = 0,
    lock: Any = None,
    if_capturing: Callable[[], Any] | None = None,
) -> Callable[[bytes, bytes, int], Any] | None:
    """The cells follow so many words. Any `if_capturing` is called instead of being captured."""
    if (builtin := _builtin()) is None:
        return None
    script = [*map(driver.address_of, _DRIVER_FUNCTIONS), int(device.context), not if_capturing]
    script += pool, workspace_size, len(pointers), len(calls)
    for word, slot in pointers:
        script += word, cells + (Cell.OWN if slot == OWN else len(Cell) + slot)
    for name, arguments in calls:
        assert len(arguments) in _ARITIES
        script += _library_of(name).address_of(name), len(arguments)
        for each in arguments:
            is_known = not isinstance(each, _Relative)
            script += (each, cells + Cell.ZERO) if is_known else (each.number, each.cell)
    names = [*_DRIVER_FUNCTIONS, *(name for name, _ in calls)]

    def fail(failure: int) -> Any:
        call, status = divmod(failure, 1 << 32)
        if if_capturing and (call, status) == (Script.IS_CAPTURING, _CAPTURING):
            return if_capturing()
        raise _library_of(names[call]).error_from(names[call], status)

    packed = array.array("Q", [word % (1 << 64) for word in script]).tobytes()
    return functools.partial(builtin, packed, fail, (lock.acquire, lock.release) if lock else ())


def native_graph_launch(device: Device, executable: Any, event: Any) -> Callable[[int], Any] | None:
    """Given a stream, it launches and records the event. If that is capturing, it returns True."""
    stream = _Relative(Cell.STREAM)
    calls = ("cuGraphLaunch", (int(executable), stream)), ("cuEventRecord", (int(event), stream))
    launch = _scripted(device, calls, if_capturing=lambda: True)
    return launch and functools.partial(launch, b"", bytes(WORD))


def native_enqueue(image: Image, pool: int = 0, workspace_size: int = 0) -> Enqueue | None:
    """None where only cuda-python will do. With a `pool`, it ignores the workspace's address."""
    products = [each for each in image.launches if isinstance(each, cublas.Product)]
    if any(each.count > _MAX_PRODUCT_CALLS for each in products):
        return None
    cells = len(image.words) // WORD
    return _scripted(
        image.device,
        list(_calls_of(image, cells)),
        cells=cells,
        pointers=image.pointers,
        pool=pool,
        workspace_size=workspace_size,
        lock=products[0].lock if products else None,
        if_capturing=workspaces.refuse_capture if pool else None,
    )


def _calls_of(image: Image, cells: int) -> Iterator[Call]:
    stream, own = _Relative(cells + Cell.STREAM), _Relative(cells + Cell.OWN)
    for index, (launch, start) in enumerate(zip(image.launches, image.starts)):
        if isinstance(launch, Kernel):
            shape = launch.blocks, 1, 1, launch.threads, 1, 1
            yield "cuLaunchKernel", (int(launch.function), *shape, 0, stream, own + index * WORD, 0)
        else:
            yield from launch.calls([_Relative(start + word) for word in range(4)], stream)


def _library_of(function: str) -> Any:
    return cublas if function.startswith("cublas") else driver
