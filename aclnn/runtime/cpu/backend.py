"""A plan's CPU kernels, loaded and laid out for the native launcher."""

from __future__ import annotations

import array
import ctypes
import functools
import itertools
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from aclnn.errors import AclnnError, Status, brief, invalid
from aclnn.kernels.cpu.emit.kernel import ENTRY, write_kernel
from aclnn.kernels.cpu.machine import Machine, host
from aclnn.kernels.cpu.schedule import Schedule
from aclnn.kernels.cpu.target import ALIGNMENT, BlasCall, CpuKernel, CpuTarget
from aclnn.kernels.ir.loops import STATUS, Check
from aclnn.lru import LruCache
from aclnn.planner.plan import PlanRecord
from aclnn.runtime.backend import Launcher
from aclnn.runtime.cpu import jit
from aclnn.runtime.cpu.blas import blas_stage
from aclnn.runtime.cpu.pool import thread_pool
from aclnn.runtime.intake.arrays import address_of
from aclnn.runtime.tensor import Tensor

Stage = Callable[[Any], None]  # takes the packed addresses

_KERNELS: LruCache[jit.Code] = LruCache(1024)
_BEFORE_BASES = -8 * STATUS  # where a kernel finds the address of that slot


def target(device: str) -> CpuTarget:
    return CpuTarget(host())


def empty_workspace(size: int, device: str) -> np.ndarray[Any, Any]:
    return np.empty(size, np.uint8)


def load(plan: PlanRecord) -> CpuProgram:
    return CpuProgram(_Image(plan), plan.workspace_size, {})


def _code_for(schedule: Schedule, machine: Machine) -> jit.Code:
    key = schedule, machine
    with jit.lock:
        return _KERNELS.get(key) or _KERNELS.put(
            key, jit.Code(write_kernel(schedule, machine), [ENTRY], machine)
        )


def _pack(words: Sequence[int]) -> bytes:
    return struct.pack(f"{len(words)}Q", *words)


def _bad_stream(stream: object) -> AclnnError:
    return invalid("stream", "must be None on the CPU", brief(stream))


def _run_all(stages: Sequence[Stage], bases: Any) -> None:
    for stage in stages:
        stage(bases)


def _run_checked(
    stages: Sequence[Stage], checks: Mapping[int, Check], count: int, bases: bytes
) -> None:
    """Each run has a byte of its own for each check. The first step that fails is blamed."""
    status = array.array("B", bytes(count))
    memory = bytearray(_BEFORE_BASES) + bases
    struct.pack_into("Q", memory, 0, status.buffer_info()[0])
    _run_all(stages, (ctypes.c_char * len(bases)).from_buffer(memory, _BEFORE_BASES))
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
        # A call of the BLAS, or the words of the record for the launches between two such.
        self.stages: list[Stage | slice] = []
        kernels = [launch.kernel for launch in plan.launches]
        generated = [kernel for kernel in kernels if isinstance(kernel, CpuKernel)]
        self.checks = {check.number: check for kernel in generated for check in kernel.checks}
        # OpenMP's workers would spin for milliseconds on the cores that the BLAS's own need.
        uses_blas = len(generated) < len(kernels)
        for _, run in itertools.groupby(kernels, type):
            launches = []
            for kernel in run:
                if isinstance(kernel, BlasCall):
                    self.stages.append(blas_stage(kernel.gemm))
                else:
                    assert isinstance(kernel, CpuKernel)
                    launches.append(self._add_launch(kernel))
            if launches:
                start = len(self.words)
                self.words.extend([self.pool.address, uses_blas, len(launches)])
                for launch in launches:
                    self._point_at(launch)
                self.stages.append(slice(start, len(self.words)))

    def _add_launch(self, kernel: CpuKernel) -> int:
        words, tasks, count = self.words, kernel.tasks, len(kernel.sections)
        starts = []
        for section in kernel.sections:
            starts.append(len(words))
            for word, identity in section.scalars:
                self.scalars.setdefault(identity, []).append(len(words) + word)
            words.frombytes(section.parameters)
        record = len(words)
        words.extend([tasks, count])
        for index, (section, start) in enumerate(zip(kernel.sections, starts)):
            self.code.append(_code_for(section.schedule, kernel.machine))
            words.append(self.code[-1].addresses[ENTRY])
            self._point_at(start)
            words.extend([section.units, section.units_per_call, section.calls])
            words.append(index * tasks // count)
            words.append(any(store.is_partial_sum for store in section.schedule.body.stores))
        return record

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
        stages = [
            functools.partial(pool.run, words[each].tobytes()) if isinstance(each, slice) else each
            for each in image.stages
        ]
        self.launch = stages[0] if len(stages) == 1 else functools.partial(_run_all, stages)
        # A function and its first argument, if one native call does all that `launch` does.
        self.native = 0, 0
        if checks := image.checks:
            self.launch = functools.partial(_run_checked, stages, checks, max(checks) + 1)
        elif len(stages) == 1 and isinstance(record := image.stages[0], slice):
            self.native = pool.function, address + record.start * words.itemsize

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
