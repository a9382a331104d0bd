"""A plan of many launches as one CUDA graph.

The graph is built node by node, and never by capture: while any stream captures, waiting for the
device is an error in every thread of the process. So a plan that calls cuBLAS, whose kernels only a
capture can reach, has no graph.
"""

from __future__ import annotations

import contextlib
import os
import threading
import weakref
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from aclnn.errors import brief, invalid
from aclnn.kernels.cuda.arguments import WORD
from aclnn.runtime.backend import Enqueue
from aclnn.runtime.cuda import driver, streams
from aclnn.runtime.cuda.driver import Device
from aclnn.runtime.cuda.image import Image, Kernel

# With fewer, a graph saves too little to pay for its memory and its updates.
MIN_LAUNCHES = 16

# A finaliser may run at any moment, even inside a driver call. So the next graph frees these.
_unused: list[tuple[Device, str, Any]] = []


def is_wanted(image: Image) -> bool:
    launches = image.launches
    if len(launches) < MIN_LAUNCHES or not all(isinstance(each, Kernel) for each in launches):
        return False
    setting = os.environ.get("ACLNN_CUDA_GRAPHS", "").strip()
    if setting not in ("", "0", "1"):
        raise invalid("ACLNN_CUDA_GRAPHS", "must be 0 or 1", brief(setting))
    return setting != "0"


class _Built(NamedTuple):
    executable: Any
    nodes: list[Any]  # of the graph that it was made from, which must stay for them to name it
    parameters: list[Any]  # of each node
    launched: Any  # an event after its latest launch


class Graph:
    """One executable graph, which serves every executor and every set of numbers of a plan.

    Before a launch, the nodes whose arguments differ from the last one's are given the new ones.
    The driver promises that this changes no launch that is already enqueued.
    """

    def __init__(self, image: Image) -> None:
        self._image, self._device = image, image.device
        # The driver's graphs are not safe for threads.
        self._lock = threading.Lock()
        self._built: _Built | None = None
        self._relaunch: Callable[[int], Any] | None = None  # in native code, with nothing changed
        self._has_been_asked = False
        self._stream: Hashable = None  # of the latest launch
        # What the nodes hold, but for the stale ones, and what that was made from.
        self._arguments = np.frombuffer(image.words, np.uint64)
        self._stale: set[int] = set()
        self._words = self._bases = b""

    def prepare(self, words: bytes, bases: bytes) -> None:
        """Build it now, so that no launch has to."""
        if self._built is None:
            with self._lock, self._device:
                self._built = self._built or self._build(words, bases)

    def enqueue(self, one_by_one: Enqueue, words: bytes, bases: bytes, stream: int) -> None:
        # Another thread is not waited for, as its launch may block.
        if self._lock.acquire(False):
            try:
                is_as_before = (
                    stream == self._stream and words is self._words and bases == self._bases
                )
                if is_as_before and self._relaunch:
                    if not self._relaunch(stream):
                        return
                else:
                    with self._device:
                        if self._launch(words, bases, stream):
                            return
            finally:
                self._lock.release()
        one_by_one(words, bases, stream)

    def _launch(self, words: bytes, bases: bytes, stream: int) -> bool:
        """Returns whether it did."""
        if streams.is_capturing(stream):
            return False
        built = self._built
        if built is None:
            if not self._has_been_asked:  # many plans run only once
                self._has_been_asked = True
                return False
            built = self._built = self._build(words, bases)
        # This handle names another stream in each thread, and a thread's number is used again.
        name = threading.current_thread() if stream == streams.PER_THREAD else stream
        if name != self._stream and not self._may_move(built, stream):
            return False
        if words is not self._words or bases != self._bases:
            self._update(built, words, bases)
        driver.call("cuGraphLaunch", built.executable, stream)
        self._stream = name
        driver.call("cuEventRecord", built.launched, stream)
        return True

    def _may_move(self, built: _Built, stream: int) -> bool:
        """The launches of one graph wait for each other, which would tie two streams together.

        A stream of another device is left to a plain launch, which refuses it.
        """
        if int(driver.call("cuStreamGetCtx", stream)) != int(self._device.context):
            return False
        with driver.beside_captures():
            (status,) = driver.api().cuEventQuery(built.launched)
        return not status

    def _parameters(self, index: int) -> Any:
        """They point into `_arguments`, which the driver copies whenever it is given them."""
        kernel, parameters = self._image.launches[index], driver.api().CUDA_KERNEL_NODE_PARAMS()
        assert isinstance(kernel, Kernel)
        parameters.func = kernel.function
        parameters.gridDimX, parameters.gridDimY, parameters.gridDimZ = kernel.blocks, 1, 1
        parameters.blockDimX, parameters.blockDimY, parameters.blockDimZ = kernel.threads, 1, 1
        parameters.kernelParams = self._arguments.ctypes.data + index * WORD
        return parameters

    def _build(self, words: bytes, bases: bytes) -> _Built:
        """A chain, since launches share the workspace in the order of the plan."""
        from aclnn.runtime.cuda.launcher import native_graph_launch  # which imports LLVM

        self._arguments = self._image.relocated(words, bases)
        parameters = list(map(self._parameters, range(len(self._image.launches))))
        nodes: list[Any] = []
        with driver.beside_captures():
            _free_unused()
            graph = self._owned("cuGraphDestroy", driver.call("cuGraphCreate", 0))
            for each in parameters:
                before = nodes[-1:]
                nodes.append(driver.call("cuGraphAddKernelNode", graph, before, len(before), each))
            executable = driver.call("cuGraphInstantiate", graph, 0)
            self._owned("cuGraphExecDestroy", executable)
            launched = self._owned("cuEventDestroy", streams.new_event())
        self._relaunch = native_graph_launch(self._device, executable, launched)
        self._words, self._bases = words, bases
        return _Built(executable, nodes, parameters, launched)

    def _owned(self, destroy: str, handle: Any) -> Any:
        weakref.finalize(self, _unused.append, (self._device, destroy, handle))
        return handle

    def _update(self, built: _Built, words: bytes, bases: bytes) -> None:
        """After an error or Ctrl-C, the next launch finishes what this one began."""
        arguments, starts = self._image.relocated(words, bases), self._image.starts
        differs = np.logical_or.reduceat(arguments != self._arguments, starts)
        self._words = b""
        self._stale.update(np.flatnonzero(differs).tolist())
        self._arguments[starts[0] :] = arguments[starts[0] :]
        executable, nodes, parameters, _ = built
        set_parameters = driver.api().cuGraphExecKernelNodeSetParams
        with driver.beside_captures():
            for index in self._stale:
                (status,) = set_parameters(executable, nodes[index], parameters[index])
                if status:
                    raise driver.driver_error("cuGraphExecKernelNodeSetParams", status)
        self._stale.clear()
        self._bases, self._words = bases, words


def _free_unused() -> None:
    """The driver frees a graph that is still running once it is done."""
    with contextlib.suppress(IndexError):  # other threads empty the list too
        while True:
            device, destroy, handle = _unused.pop()
            with device:
                driver.call(destroy, handle)
