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
from aclnn.kernels.cpu.machine import Machine, host
from aclnn.kernels.cpu.structure import Structure
from aclnn.kernels.cpu.target import BlasCall, CpuKernel, CpuTarget
from aclnn.kernels.cpu.writer import ENTRY, write_kernel
from aclnn.kernels.loops import STATUS, Check
from aclnn.lru import LruCache
from aclnn.planner.plan import Plan
from aclnn.runtime.backend import Launcher
from aclnn.runtime.cpu import jit
from aclnn.runtime.cpu.blas import blas_stage
from aclnn.runtime.cpu.pool import thread_pool
from aclnn.runtime.intake.arrays import address_of
from aclnn.runtime.tensor import Tensor

_KERNELS: LruCache[jit.Code] = LruCache(1024)
_BEFORE_BASES = -8 * STATUS  # where a kernel finds the address of that slot


def target(device: str) -> CpuTarget:
    return CpuTarget(host())


def empty_workspace(size: int, device: str) -> np.ndarray[Any, Any]:
    return np.empty(size, np.uint8)


def load(plan: Plan) -> CpuProgram:
    return CpuProgram(plan)


def _code_for(structure: Structure, machine: Machine) -> jit.Code:
    key = structure, machine
    with jit.lock:
        return _KERNELS.get(key) or _KERNELS.put(
            key, jit.Code(write_kernel(structure, machine), [ENTRY], machine)
        )


def _pack(words: Sequence[int]) -> bytes:
    return struct.pack(f"{len(words)}Q", *words)


def _bad_stream(stream: object) -> AclnnError:
    return invalid("stream", "must be None on the CPU", brief(stream))


def _run_all(stages: Sequence[Callable[[Any], None]], bases: Any) -> None:
    for stage in stages:
        stage(bases)


def _run_checked(
    stages: Sequence[Callable[[Any], None]], checks: Mapping[int, Check], count: int, bases: bytes
) -> None:
    """Each run has a byte of its own for each check. The first step that fails is blamed."""
    status = array.array("B", bytes(count))
    memory = bytearray(_BEFORE_BASES) + bases
    struct.pack_into("Q", memory, 0, status.buffer_info()[0])
    _run_all(stages, (ctypes.c_char * len(bases)).from_buffer(memory, _BEFORE_BASES))
    if 1 in status:
        raise AclnnError(Status.PARAM_INVALID, checks[status.index(1)].detail)


class CpuProgram:
    """Its records follow the layouts in `launcher`, and never change, so threads can share it."""

    def __init__(self, plan: Plan) -> None:
        pool = thread_pool()
        self._workspace_size = plan.workspace_size
        self.alignment = target(plan.device).alignment
        self._alive: list[object] = []
        kernels = [launch.kernel for launch in plan.launches]
        # OpenMP's workers would spin for milliseconds on the cores that the BLAS's own need.
        uses_blas = any(isinstance(kernel, BlasCall) for kernel in kernels)
        generated = (kernel for kernel in kernels if isinstance(kernel, CpuKernel))
        checks = {check.number: check for kernel in generated for check in kernel.checks}
        stages: list[Callable[[Any], None]] = []
        # A function and its first argument, if one native call does all that `launch` does.
        self.native = 0, 0
        for _, run in itertools.groupby(kernels, type):
            launches = []
            for kernel in run:
                if isinstance(kernel, BlasCall):
                    stages.append(blas_stage(kernel.gemm))
                else:
                    assert isinstance(kernel, CpuKernel)
                    launches.append(self._launch_record(kernel))
            if launches:
                record = _pack([pool.address, uses_blas, len(launches), *launches])
                stages.append(functools.partial(pool.run, record))
                if not (uses_blas or checks):
                    self.native = pool.function, self._keep(record)
        self.launch = stages[0] if len(stages) == 1 else functools.partial(_run_all, stages)
        if checks:
            self.launch = functools.partial(_run_checked, stages, checks, max(checks) + 1)

    def _launch_record(self, kernel: CpuKernel) -> int:
        tasks, count = kernel.tasks, len(kernel.sections)
        words = [tasks, count]
        for index, section in enumerate(kernel.sections):
            code = _code_for(section.structure, kernel.machine)
            self._alive.append(code)
            words += [code.addresses[ENTRY], self._keep(section.parameters), section.units]
            words += [section.units_per_call, section.calls, index * tasks // count]
            words.append(any(store.accumulates for store in section.structure.body.stores))
        return self._keep(_pack(words))

    def _keep(self, record: bytes) -> int:
        words = array.array("Q", record)
        self._alive.append(words)
        return words.buffer_info()[0]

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
