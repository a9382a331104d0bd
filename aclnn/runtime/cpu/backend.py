"""A plan's CPU kernels, loaded and laid out for the native launcher."""

from __future__ import annotations

import array
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from aclnn.errors import AclnnError, brief, invalid
from aclnn.kernels.cpu.machine import Machine, host
from aclnn.kernels.cpu.schedule import Structure
from aclnn.kernels.cpu.target import CpuKernel, CpuTarget
from aclnn.kernels.cpu.writer import ENTRY, write_kernel
from aclnn.lru import LruCache
from aclnn.planner.plan import Plan
from aclnn.runtime.backend import Launcher
from aclnn.runtime.cpu import jit
from aclnn.runtime.cpu.pool import thread_pool
from aclnn.runtime.intake.arrays import address_of
from aclnn.runtime.tensor import Tensor

_KERNELS: LruCache[jit.Code] = LruCache(1024)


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
            key, jit.Code(write_kernel(structure, machine), ENTRY, machine)
        )


def _pack(words: Sequence[int]) -> bytes:
    return struct.pack(f"{len(words)}Q", *words)


def _bad_stream(stream: object) -> AclnnError:
    return invalid("stream", "must be None on the CPU", brief(stream))


class CpuProgram:
    """Its records follow the layouts in `launcher`, and never change, so threads can share it."""

    def __init__(self, plan: Plan) -> None:
        pool = thread_pool()
        self._run = pool.run
        self._workspace_size = plan.workspace_size
        self._alignment = target(plan.device).alignment
        self._alive: list[object] = []
        launches = []
        for launch in plan.launches:
            kernel = launch.kernel
            assert isinstance(kernel, CpuKernel)
            tasks, count = kernel.tasks, len(kernel.sections)
            words = [tasks, count]
            for index, section in enumerate(kernel.sections):
                code = _code_for(section.structure, kernel.machine)
                self._alive.append(code)
                words += [code.address, self._keep(section.parameters), section.units]
                words += [section.units_per_call, section.calls, index * tasks // count]
                words.append(any(store.accumulates for store in section.structure.body.stores))
            launches.append(self._keep(_pack(words)))
        self._record = _pack([pool.address, len(launches), *launches])

    def _keep(self, record: bytes) -> int:
        words = array.array("Q", record)
        self._alive.append(words)
        return words.buffer_info()[0]

    def _aligned(self, address: int) -> int:
        return -(-address // self._alignment) * self._alignment

    def bind(self, tensors: Sequence[Tensor]) -> Launcher:
        bases = _pack([tensor.address for tensor in tensors])

        def launch(workspace: Tensor | None, stream: object) -> None:
            if stream is not None:
                raise _bad_stream(stream)
            if workspace is None:
                self._run(self._record, bases)
            else:
                self._run(self._record, bases + _pack([self._aligned(workspace.address)]))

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
        self._run(self._record, bases)
