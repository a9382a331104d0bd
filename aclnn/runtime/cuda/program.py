"""A plan's kernels on one device, and their launches."""

from __future__ import annotations

import array
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from aclnn.dtypes import UINT8
from aclnn.errors import invalid
from aclnn.kernels.cuda.arguments import WORD
from aclnn.kernels.cuda.cublas import CublasCall
from aclnn.kernels.cuda.target import ALIGNMENT, CudaKernel
from aclnn.layout import checked_layout
from aclnn.lru import cached_attribute
from aclnn.planner.plan import Outline
from aclnn.runtime.backend import Launcher
from aclnn.runtime.cuda import cublas, driver, streams, workspaces
from aclnn.runtime.cuda.modules import function_for
from aclnn.runtime.cuda.status import first_code, status_of
from aclnn.runtime.intake import torch_tensors
from aclnn.runtime.tensor import Origin, Tensor

_ADDRESS_MASK = (1 << 64) - 1


class CudaProgram:
    """It never changes, so threads can share it.

    All its launches take their arguments from one array of words: a pointer to each kernel's
    struct, which is the list that `cuLaunchKernel` wants, and then the structs. A product's struct
    is the four addresses that cuBLAS needs.
    """

    def __init__(self, plan: Outline) -> None:
        self._device = device = driver.device_named(plan.device)
        self._launch_kernel = driver.api().cuLaunchKernel
        self._workspace_size = plan.workspace_size

        kernels = plan.kernels
        generated = (kernel for kernel in kernels if isinstance(kernel, CudaKernel))
        checks = [check for kernel in generated for check in kernel.checks]
        self._status = status = status_of(device)
        # What the slots `FIRST_CODE` and `STATUS` stand for.
        self._reporting = (first_code(plan, checks), status.address()) if checks else ()
        # A function with its blocks, threads and list's byte, or a product with its struct's word.
        self._launches: list[tuple[Any, int, int, int]] = []
        self._words = array.array("Q", [0] * len(kernels))
        # Each is a word and the slot to whose address it is relative. The last is the array's own.
        self._pointers = [(index, -1) for index in range(len(kernels))]
        self._scalars: dict[int, list[int]] = {}  # the words that hold each
        for index, kernel in enumerate(kernels):
            start = len(self._words)
            if isinstance(kernel, CublasCall):
                self._launches.append((cublas.Product(kernel, device), 0, 0, start))
            else:
                assert isinstance(kernel, CudaKernel)
                function = function_for(kernel.signature, device)
                shape = kernel.blocks, kernel.threads
                self._launches.append((function, *shape, index * WORD))
            self._words[index] = start * WORD
            self._words.frombytes(kernel.arguments.data)
            self._pointers += [(start + word, slot) for word, slot in kernel.arguments.pointers]
            for word, identity in kernel.arguments.scalars:
                self._scalars.setdefault(identity, []).append(start + word)

    def with_scalars(self, bits: Mapping[int, int]) -> CudaProgram:
        other = object.__new__(CudaProgram)
        vars(other).update(vars(self), _words=self._words[:], _original=self)
        for identity, pattern in bits.items():
            for word in self._scalars.get(identity, ()):
                other._words[word] = pattern
        return other

    def _arguments(self, tensors: Sequence[Tensor], workspace: int) -> array.array[int]:
        words = self._words[:]
        bases = [tensor.address for tensor in tensors]
        bases += -(-workspace // ALIGNMENT) * ALIGNMENT, *self._reporting, words.buffer_info()[0]
        for word, slot in self._pointers:
            words[word] = (words[word] + bases[slot]) & _ADDRESS_MASK
        return words

    def _enqueue(self, words: array.array[int], stream: int) -> None:
        if not self._device.is_current():
            with self._device:
                return self._enqueue(words, stream)
        start = words.buffer_info()[0]
        for function, blocks, threads, offset in self._launches:
            if not blocks:
                function.enqueue(words[offset : offset + 4], stream)
                continue
            (status,) = self._launch_kernel(
                function, blocks, 1, 1, threads, 1, 1, 0, stream, start + offset, 0
            )
            if status:
                raise driver.driver_error("cuLaunchKernel", status)

    def _default_stream(self, tensors: Sequence[Tensor]) -> Callable[[], int]:
        if any(tensor.origin is Origin.TORCH for tensor in tensors):
            return self._torch_stream
        return int  # which gives 0, the legacy stream

    @cached_attribute
    def _torch_stream(self) -> Callable[[], int]:
        self._status.torch_stream = current = torch_tensors.stream_getter(self._device.ordinal)
        return current

    @cached_attribute
    def _torch_workspace(self) -> Callable[[], Tensor]:
        shape = (self._workspace_size,)
        layout = checked_layout("workspace", shape, None, UINT8, self._device.name)
        return torch_tensors.allocator(layout)

    def bind(self, tensors: Sequence[Tensor]) -> Launcher:
        status = self._status
        status.raise_pending()
        default_stream, foreign = self._default_stream(tensors), streams.with_producers(tensors)
        enqueue, handle_of = self._enqueue, streams.handle_of
        # The arguments for the latest workspace. They are replaced whole, so threads need no lock.
        latest = 0, self._arguments(tensors, 0)

        def launch(workspace: Tensor | None, stream: object) -> None:
            nonlocal latest
            handle = default_stream() if stream is None else handle_of(stream)
            if status.word[0]:
                status.raise_pending()
            address, words = latest
            producers = foreign
            if workspace is not None:
                if workspace.address != address:
                    words = self._arguments(tensors, workspace.address)
                    latest = workspace.address, words
                if workspace.origin is not Origin.TORCH:
                    producers = foreign + streams.with_producers([workspace])
            if producers:
                with self._device, streams.ordered(handle, producers):
                    enqueue(words, handle)
            else:
                enqueue(words, handle)

        return launch

    def call(self, tensors: Sequence[Tensor], stream: object) -> None:
        from_torch = [tensor.origin is Origin.TORCH for tensor in tensors]
        current = self._torch_stream() if any(from_torch) else 0
        handle = current if stream is None else streams.handle_of(stream)
        if self._status.word[0]:
            self._status.raise_pending()
        if not self._launches:
            return
        # torch's allocator reuses memory only in the order of the current stream.
        workspace = self._torch_workspace() if self._workspace_size and any(from_torch) else None
        if all(from_torch) and streams.is_same(handle, current):
            self._enqueue(self._arguments(tensors, workspace.address if workspace else 0), handle)
            return
        with self._device:
            capturing = streams.is_capturing(handle)
            if any(from_torch) and not streams.is_same(handle, current):
                if capturing:
                    rule = "must be torch's current stream for the one-call form to be captured"
                    raise invalid("stream", rule, "another")
                streams.wait(handle, current)  # for the last users of the memory just allocated
            with streams.ordered(handle, streams.with_producers(tensors)):
                if self._workspace_size and workspace is None:
                    workspaces.lend(
                        self._workspace_size,
                        self._device,
                        handle,
                        lambda address: self._enqueue(self._arguments(tensors, address), handle),
                    )
                else:
                    address = workspace.address if workspace else 0
                    self._enqueue(self._arguments(tensors, address), handle)
            if not capturing:
                streams.hold_until_done((self, tuple(tensors), workspace), handle, self._device)
