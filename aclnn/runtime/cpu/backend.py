"""A plan's CPU kernels, loaded and laid out for the native launcher."""

from __future__ import annotations

import array
import functools
import struct
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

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
    TiledSection,
    modules_of,
    write_module,
)
from aclnn.lru import LruCache
from aclnn.planner.plan import Outline
from aclnn.runtime.backend import Launcher
from aclnn.runtime.cpu import jit
from aclnn.runtime.cpu.launcher import OUT_OF_MEMORY
from aclnn.runtime.cpu.pool import expected_threads, thread_pool
from aclnn.runtime.intake.arrays import address_of
from aclnn.runtime.tensor import Tensor

_KERNELS: LruCache[jit.Code] = LruCache(1024)


def target(device: str) -> CpuTarget:
    return CpuTarget(host(), expected_threads())


def empty_workspace(size: int, device: str) -> np.ndarray[Any, Any]:
    return np.empty(size, np.uint8)


def load(plan: Outline) -> CpuProgram:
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


class _Image:
    """All the records of a plan, laid out as `launcher` says, in words that can lie anywhere."""

    def __init__(self, plan: Outline) -> None:
        self.pool = thread_pool()
        self.words = array.array("Q")
        self.pointers: list[int] = []  # the words that count bytes from the first
        self.scalars: dict[int, list[int]] = {}  # the words that hold each
        self.code: list[jit.Code] = []
        # By each module's `id`, since layers share their modules, which take long to hash.
        self._addresses: dict[int, int] = {}
        kernels = [each for each in plan.kernels if isinstance(each, CpuKernel)]
        assert len(kernels) == len(plan.kernels)
        self.checks = {check.number: check for kernel in kernels for check in kernel.checks}
        self._tasks = 0  # in the launches so far
        launches = list(map(self._add_launch, kernels))
        self.program = len(self.words)  # the word at which its record starts
        # A run is given no address for a workspace that it does not need.
        slots = len(plan.slot_names) - (not plan.workspace_size) if launches else 0
        is_parallel, checks = self._tasks > len(launches), max(self.checks, default=-1) + 1
        self.words.extend([self.pool.address, is_parallel, checks, slots, len(launches)])
        for launch in launches:
            self._point_at(launch)

    def _add_launch(self, kernel: CpuKernel) -> int:
        words, tasks, count = self.words, kernel.tasks, len(kernel.sections)
        starts = []
        for section, tables in zip(kernel.sections, kernel.tables):
            words.frombytes(tables)
            starts.append(len(words))
            for word, identity in section.scalars:
                self.scalars.setdefault(identity, []).append(len(words) + word)
            words.frombytes(section.parameters)
        record = len(words)
        needs_scratch = any(isinstance(each, TiledSection) for each in kernel.sections)
        words.extend([tasks, needs_scratch, self._tasks, count])
        self._tasks += tasks
        for index, (section, start) in enumerate(zip(kernel.sections, starts)):
            words.append(self._load(modules_of(section)[0], kernel.machine))
            self._point_at(start)
            if isinstance(section, TiledSection):
                units_per_call, is_grouped = 1, False
                for word, routine in section.microkernels:
                    words[start + word] = self._load(routine, kernel.machine)
                for routine in section.variants if isinstance(section, ContractionSection) else ():
                    self._load(routine, kernel.machine)
            else:
                units_per_call = section.units_per_call
                is_grouped = any(store.is_partial_sum for store in section.schedule.body.stores)
            phase = index * tasks // count
            words.extend([section.units, units_per_call, section.calls, phase, is_grouped])
        return record

    def _load(self, module: Module, machine: Machine) -> int:
        if id(module) not in self._addresses:
            self.code.append(_code_for(module, machine))
            self._addresses[id(module)] = self.code[-1].addresses[ENTRY]
        return self._addresses[id(module)]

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
        self._run = functools.partial(pool.run, words[image.program :].tobytes())
        self.native = pool.function, address + image.program * words.itemsize

    def launch(self, bases: bytes) -> None:
        """It takes the packed addresses of the tensors, and then that of the workspace."""
        if failure := self._run(bases):
            self.fail(failure)

    def fail(self, failure: int) -> NoReturn:
        """The first step whose check fails is blamed."""
        if failure == OUT_OF_MEMORY:
            raise MemoryError
        error = AclnnError(Status.PARAM_INVALID, self._image.checks[failure - 1].detail)
        error.outputs_written = True
        raise error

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
