"""The CPU as the planner sees it."""

from __future__ import annotations

import array
from collections.abc import Collection, Iterable, Sequence

from attrs import field, frozen

from aclnn.dtypes import DType
from aclnn.kernels.contraction import as_contraction
from aclnn.kernels.cpu.attention.schedule import AttentionSchedule, AttentionSection
from aclnn.kernels.cpu.attention.section import parts_of, schedule_attention
from aclnn.kernels.cpu.attention.writer import write_attention
from aclnn.kernels.cpu.contraction.heuristics import as_dot_products
from aclnn.kernels.cpu.contraction.microkernel import Microkernel
from aclnn.kernels.cpu.contraction.schedule import ContractionSchedule, ContractionSection
from aclnn.kernels.cpu.contraction.section import schedule_contraction
from aclnn.kernels.cpu.contraction.writer import write_contraction
from aclnn.kernels.cpu.emit.kernel import write_kernel
from aclnn.kernels.cpu.heuristics.choice import schedule
from aclnn.kernels.cpu.heuristics.columns import MAX_COLUMNS
from aclnn.kernels.cpu.heuristics.scatters import schedule_scatter
from aclnn.kernels.cpu.heuristics.section import MIN_PARALLEL_WORK, TASK_WORK, Section
from aclnn.kernels.cpu.lookup_tables import blanked, refilled, table_data
from aclnn.kernels.cpu.machine import Machine
from aclnn.kernels.cpu.schedule import MAX_SORTED, Schedule
from aclnn.kernels.ir.attention import Attention
from aclnn.kernels.ir.loops import Check, Nest, NestKind, checks_of
from aclnn.kernels.ir.relocation import Relocation
from aclnn.kernels.ir.renaming import renamed
from aclnn.kernels.target import ProductSizes

ALIGNMENT = 64
# Fixed, rather than the number of threads, so that results do not depend on that number.
WANTED_TASKS = 32
MAX_TASKS = 1 << 14
MIN_PART_ELEMENTS = 1 << 17
# Rows this long are split while there are no more than so many. Each pass over them then takes a
# launch, which costs up to a quarter where the rows alone would keep every thread busy.
MIN_SPLIT_ROW = 1 << 17
MAX_SPLIT_ROWS = 8
ROW_PART = 1 << 14
# The runs that a long sort merges. One fits in the first level of the cache.
SORTED_RUN = 2048
# Rows in a group are added one by one, so this bounds the error.
MAX_ROW_GROUP = 64


# All that the code of one compiled function depends on.
Module = Schedule | ContractionSchedule | AttentionSchedule | Microkernel
# These work in a thread's scratch, and may call microkernels.
TiledSection = ContractionSection | AttentionSection


def modules_of(section: Section | TiledSection) -> list[Module]:
    """Its kernel, and then the routines that the kernel calls."""
    routines = () if isinstance(section, Section) else section.microkernels
    return [section.schedule, *(routine for _, routine in routines)]


def write_module(module: Module, machine: Machine) -> str:
    if isinstance(module, Microkernel):
        return module.write(machine)
    if isinstance(module, ContractionSchedule):
        return write_contraction(module, machine)
    if isinstance(module, AttentionSchedule):
        return write_attention(module, machine)
    return write_kernel(module, machine)


@frozen
class CpuKernel:
    """Independent sections, whose tasks one team of threads shares."""

    sections: tuple[Section | TiledSection, ...]
    machine: Machine
    checks: tuple[Check, ...]
    tables: tuple[bytes, ...]  # what lies before each section's parameters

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
        modules = dict.fromkeys(each for section in self.sections for each in modules_of(section))
        return "\n".join(write_module(each, self.machine) for each in modules)

    def relocated(self, relocation: Relocation) -> CpuKernel:
        sections = tuple([_relocated(each, relocation) for each in self.sections])
        return CpuKernel(sections, self.machine, relocation.of_checks(self.checks), self.tables)


@frozen
class CpuTarget:
    machine: Machine
    # How many to expect. It sizes the blocks of a contraction, which changes no result.
    threads: int = 1
    alignment: int = ALIGNMENT
    pads_maps: bool = True
    card: None = None
    # By the renamed nest. A target serves one plan, whose layers often repeat.
    _sections: dict[Nest, Section | TiledSection] = field(
        factory=dict, init=False, eq=False, repr=False
    )

    def wants_library(self, sizes: ProductSizes, quantized: bool) -> bool:
        return False

    def depth_parts(self, sizes: ProductSizes) -> int:
        return 1

    def library(self, dtype: DType) -> str:
        return "the CPU's own kernel does its products"

    def attention_parts(self, attention: Attention) -> int | str:
        return parts_of(attention)

    def reduction_parts(self, outer: int, length: int, inner: int) -> int:
        tasks = outer * -(-inner // MAX_COLUMNS)
        worthwhile = length * min(inner, MAX_COLUMNS) // MIN_PART_ELEMENTS
        return min(WANTED_TASKS // tasks, worthwhile) if 2 * tasks < WANTED_TASKS else 1

    def row_parts(self, outer: int, length: int, inner: int) -> int:
        if inner > MAX_COLUMNS // 4 or outer > MAX_SPLIT_ROWS or length * inner < MIN_SPLIT_ROW:
            return 1
        return -(-length * inner // ROW_PART)

    def sort_span(self, rows: int, length: int, keep: int) -> int:
        if 2 * keep > MAX_SORTED:
            return length if length <= MAX_SORTED else SORTED_RUN
        # Each part finds its own bar, so it must be far longer than what it keeps.
        parts = min(self.row_parts(rows, length, 1) // 2, WANTED_TASKS, length // (64 * keep))
        return -(-length // max(1, parts))

    def row_group(self, rows: int) -> int:
        return max(8, min(MAX_ROW_GROUP, rows // 16))

    def fits(self, nests: Iterable[Nest]) -> bool:
        return True

    def schedule(self, nests: Sequence[Nest], misaligned: Collection[int]) -> CpuKernel:
        sections = tuple(map(self._section, nests))
        return CpuKernel(sections, self.machine, checks_of(nests), tuple(map(table_data, nests)))

    def _section(self, nest: Nest) -> Section | TiledSection:
        key, back = renamed(blanked(nest))
        section = self._sections.get(key)
        if section is None:
            section = self._sections[key] = self._new_section(key)
        if isinstance(section, Section) and section.rewritten:
            section = section._replace(rewritten=refilled(section.rewritten, nest))
        return _relocated(section, back)

    def _new_section(self, nest: Nest) -> Section | TiledSection:
        if nest.body.is_ordered:
            return schedule_scatter(nest, self.machine, self.threads)
        if nest.attention:
            return schedule_attention(nest, self.machine)
        contraction = as_contraction(nest) if nest.kind is NestKind.CONTRACTION else None
        if contraction is None:
            return schedule(nest, self.machine)
        if dot_products := as_dot_products(contraction):
            return schedule(dot_products, self.machine)
        return schedule_contraction(contraction, self.machine, self.threads)


def _relocated(section: Section | TiledSection, relocation: Relocation) -> Section | TiledSection:
    words, buffers = array.array("q", section.parameters), relocation.buffers
    for word in section.pointers:
        if place := buffers.get(words[word]):
            words[word] = place[0]
            words[word + 1] += place[1]
    for word, identity in section.scalars if relocation.bits else ():
        if (bits := relocation.bits.get(identity)) is not None:
            words[word] = bits - (bits >> 63 << 64)
    if isinstance(section, Section) and section.rewritten:
        section = section._replace(rewritten=relocation.of_nest(section.rewritten))
    scalars = relocation.of_scalar_words(section.scalars)
    return section._replace(parameters=words.tobytes(), scalars=scalars)
