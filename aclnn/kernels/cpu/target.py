"""The CPU as the planner sees it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from attrs import frozen

from aclnn.dtypes import DType
from aclnn.kernels.cpu.emit.kernel import write_kernel
from aclnn.kernels.cpu.heuristics.choice import schedule
from aclnn.kernels.cpu.heuristics.columns import MAX_COLUMNS
from aclnn.kernels.cpu.heuristics.section import TASK_WORK, Section
from aclnn.kernels.cpu.machine import Machine
from aclnn.kernels.ir.loops import Check, Nest, NestKind, checks_of
from aclnn.kernels.products import Gemm, as_gemm
from aclnn.kernels.target import Library
from aclnn.layout import describe

ALIGNMENT = 64
# Fixed, rather than the number of threads, so that results do not depend on that number.
WANTED_TASKS = 32
MAX_TASKS = 1 << 14
MIN_PART_ELEMENTS = 1 << 17
# Rows in a group are added one by one, so this bounds the error.
MAX_ROW_GROUP = 64
# Below this, waking a second thread costs more than it saves.
MIN_PARALLEL_WORK = 3 * TASK_WORK


@frozen
class CpuKernel:
    """Independent sections, whose tasks one team of threads shares."""

    sections: tuple[Section, ...]
    machine: Machine
    checks: tuple[Check, ...]

    @property
    def schedules(self) -> list[str]:
        return list(map(str, self.sections))

    @property
    def tasks(self) -> int:
        """Each takes an equal fraction of every section."""
        work = sum(section.work for section in self.sections)
        if work < MIN_PARALLEL_WORK:
            return 1
        calls = [section.calls for section in self.sections]
        return min(MAX_TASKS, sum(calls), max(*calls, min(WANTED_TASKS, work // TASK_WORK)))

    @property
    def source(self) -> str:
        """One module for each distinct section."""
        schedules = dict.fromkeys(section.schedule for section in self.sections)
        return "\n".join(write_kernel(each, self.machine) for each in schedules)


@frozen
class BlasCall:
    gemm: Gemm

    @property
    def source(self) -> str:
        batch, rows, columns, depth, left, *_ = self.gemm
        shapes = (*batch, rows, depth), (*batch, depth, columns)
        operands = " times ".join(describe(left.dtype, shape) for shape in shapes)
        return f"; NumPy's BLAS: {operands}\n"


@frozen
class CpuTarget:
    machine: Machine
    alignment: int = ALIGNMENT

    def library(self, dtype: DType) -> Library:
        return Library(dtype.compute)

    def reduction_parts(self, outer: int, length: int, inner: int) -> int:
        tasks = outer * -(-inner // MAX_COLUMNS)
        worthwhile = length * min(inner, MAX_COLUMNS) // MIN_PART_ELEMENTS
        return min(WANTED_TASKS // tasks, worthwhile) if 2 * tasks < WANTED_TASKS else 1

    def row_group(self, rows: int) -> int:
        return max(8, min(MAX_ROW_GROUP, rows // 16))

    def fits(self, nests: Iterable[Nest]) -> bool:
        return True

    def schedule(self, nests: Sequence[Nest], misaligned: Collection[int]) -> CpuKernel | BlasCall:
        if nests[0].kind is NestKind.LIBRARY:
            return BlasCall(as_gemm(nests[0]))
        sections = tuple(schedule(nest, self.machine) for nest in nests)
        return CpuKernel(sections, self.machine, checks_of(nests))
