"""A plan's CPU kernels, loaded and laid out for the native launcher."""

from __future__ import annotations

import array
import ctypes
import functools
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from aclnn.errors import AclnnError, Status, brief, invalid
from aclnn.kernels.cpu.contraction.schedule import ContractionSection
from aclnn.kernels.cpu.emit.kernel import ENTRY
from aclnn.kernels.cpu.machine import Machine, host
from aclnn.kernels.cpu.target import (
    ALIGNMENT,
    CpuKernel,
    CpuTarget,
    Module,
    modules_of,
    write_module,
)
from aclnn.kernels.ir.loops import STATUS, Check
from aclnn.lru import LruCache
from aclnn.planner.plan import PlanRecord
from aclnn.runtime.backend import Launcher
from aclnn.runtime.cpu import jit
from aclnn.runtime.cpu.pool import expected_threads, thread_pool
from aclnn.runtime.intake.arrays import address_of
from aclnn.runtime.tensor import Tensor

_KERNELS: LruCache[jit.Code] = LruCache(1024)
_BEFORE_BASES = -8 * STATUS  # where a kernel finds the address of that slot


def target(device: str) -> CpuTarget:
    return CpuTarget(host(), expected_threads())


def empty_workspace(size: int, device: str) -> np.ndarray[Any, Any]:
    return np.empty(size, np.uint8)


def load(plan: PlanRecord) -> CpuProgram:
    return CpuProgram(_Image(plan), plan.workspace_size, {})


def _code_for(module: Module, machine: Machine) -> jit.Code:
    key = module, machine
    with jit.lock:
        return _KERNELS.get(key) or _KERNELS.put(
            key, jit.Code(write_module(module, machine), [ENTRY], machine)
        )


def _pack(words: Sequence[int]) -> bytes:
    return struct.pack(f"{len(words)}Q", *words)


def _bad_stream(stream: object) -> AclnnError:
    return invalid("stream", "must be None on the CPU", brief(stream))


def _run_checked(
    run: Callable[[Any], None], checks: Mapping[int, Check], count: int, bases: bytes
) -> None:
    """Each run has a byte of its own for each check. The first step that fails is blamed."""
    status = array.array("B", bytes(count))
    memory = bytearray(_BEFORE_BASES) + bases
    struct.pack_into("Q", memory, 0, status.buffer_info()[0])
    run((ctypes.c_char * len(bases)).from_buffer(memory, _BEFORE_BASES))
    if 1 in status:
        error = AclnnError(Status.PARAM_INVALID, checks[status.index(1)].detail)
        error.outputs_written = True
        raise error


class _Image:
    """All the records of a plan, laid out as `launcher` says, in words that can lie anywhere."""

    def __init__(self, plan: PlanRecord) -> None:
        self.pool = thread_pool()
        self.words = array.array("Q")
        self.pointers: list[int] = []  # the words that count bytes from the first
        self.scalars: dict[int, list[int]] = {}  # the words that hold each
        self.code: list[jit.Code] = []
        kernels = [each.kernel for each in plan.launches if isinstance(each.kernel, CpuKernel)]
        assert len(kernels) == len(plan.launches)
        self.checks = {check.number: check for kernel in kernels for check in kernel.checks}
        launches = list(map(self._add_launch, kernels))
        self.program = len(self.words)  # the word at which its record starts
        self.words.extend([self.pool.address, len(launches)])
        for launch in launches:
            self._point_at(launch)

    def _add_launch(self, kernel: CpuKernel) -> int:
        words, tasks, count = self.words, kernel.tasks, len(kernel.sections)
        starts = []
        for section in kernel.sections:
            starts.append(len(words))
            for word, identity in section.scalars:
                self.scalars.setdefault(identity, []).append(len(words) + word)
            words.frombytes(section.parameters)
        record = len(words)
        needs_scratch = any(isinstance(each, ContractionSection) for each in kernel.sections)
        words.extend([tasks, needs_scratch, count])
        for index, (section, start) in enumerate(zip(kernel.sections, starts)):
            words.append(self._load(modules_of(section)[0], kernel.machine))
            self._point_at(start)
            if isinstance(section, ContractionSection):
                units_per_call, is_grouped = 1, False
                for word, routine in section.microkernels:
                    words[start + word] = self._load(routine, kernel.machine)
            else:
                units_per_call = section.units_per_call
                is_grouped = any(store.is_partial_sum for store in section.schedule.body.stores)
            phase = index * tasks // count
            words.extend([section.units, units_per_call, section.calls, phase, is_grouped])
        return record

    def _load(self, module: Module, machine: Machine) -> int:
        self.code.append(_code_for(module, machine))
        return self.code[-1].addresses[ENTRY]

    def _point_at(self, word: int) -> None:
        self.pointers.append(len(self.words))
        self.words.append(word * self.words.itemsize)


class CpuProgram:
    """An image with its scalars, at an address. It never changes, so threads can share it."""

    alignment = ALIGNMENT

    def __init__(self, image: _Image, workspace_size: int, scalars: Mapping[int, int]) -> None:
        self._image = image
        self._workspace_size = workspace_size
        self._words = words = image.words[:]
        address, pool = words.buffer_info()[0], image.pool
        for word in image.pointers:
            words[word] += address
        for identity, bits in scalars.items():
            for word in image.scalars.get(identity, ()):
                words[word] = bits
        self.launch: Callable[[Any], None]  # takes the packed addresses
        self.launch = functools.partial(pool.run, words[image.program :].tobytes())
        # A function and its first argument, if one native call does all that `launch` does.
        self.native = pool.function, address + image.program * words.itemsize
        if checks := image.checks:
            self.launch = functools.partial(_run_checked, self.launch, checks, max(checks) + 1)
            self.native = 0, 0

    def with_scalars(self, bits: Mapping[int, int]) -> CpuProgram:
        return CpuProgram(self._image, self._workspace_size, bits)

    def _aligned(self, address: int) -> int:
        return -(-address // self.alignment) * self.alignment

    def bind(self, tensors: Sequence[Tensor]) -> Launcher:
        bases = _pack([tensor.address for tensor in tensors])

        def launch(workspace: Tensor | None, stream: object) -> None:
            if stream is not None:
                raise _bad_stream(stream)
            if workspace is None:
                self.launch(bases)
            else:
                self.launch(bases + _pack([self._aligned(workspace.address)]))

        return launch

    def call(self, tensors: Sequence[Tensor], stream: object) -> None:
        if stream is not None:
            raise _bad_stream(stream)
        self.launch_at(_pack([tensor.address for tensor in tensors]))

    def launch_at(self, bases: bytes) -> None:
        """Launch on tensors at these packed addresses, with a workspace of its own."""
        if self._workspace_size:
            workspace = empty_workspace(self._workspace_size, "cpu")
            bases += _pack([self._aligned(address_of(workspace))])
        self.launch(bases)
