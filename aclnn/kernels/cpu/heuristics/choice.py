"""Which way a nest is scheduled: as a scan, a sort, windows, a map, rows or columns."""

from __future__ import annotations

from attrs import evolve

from aclnn.kernels.cpu.heuristics.columns import lies_in_columns, schedule_columns
from aclnn.kernels.cpu.heuristics.maps import schedule_map
from aclnn.kernels.cpu.heuristics.rows import schedule_rows, transposes
from aclnn.kernels.cpu.heuristics.rowwise import schedule_scan, schedule_sort
from aclnn.kernels.cpu.heuristics.section import Section
from aclnn.kernels.cpu.heuristics.tabulation import tabulated
from aclnn.kernels.cpu.heuristics.windows import schedule_windows
from aclnn.kernels.cpu.machine import Machine
from aclnn.kernels.cpu.schedule import Tabulate
from aclnn.kernels.ir.loops import Nest, NestKind


def schedule(nest: Nest, machine: Machine) -> Section:
    if nest.kind is NestKind.SCAN:
        return schedule_scan(nest.in_memory_order(), machine)
    if nest.kind is NestKind.SORT:
        return schedule_sort(nest.in_memory_order(), machine)
    if (nest.slides or nest.body.pads) and (section := schedule_windows(nest, machine)):
        return section
    # AVX-512 computes twice as many lanes at a time, and a lookup gains nothing from it.
    body, formulas = (nest.body, ()) if machine.has_avx512 else tabulated(nest.body)
    if not formulas:
        return _schedule_loops(nest.in_memory_order(), machine)
    nest = evolve(nest, body=body)
    section = _schedule_loops(nest.in_memory_order(), machine)
    statements = Tabulate(formulas), *section.schedule.statements
    return section._replace(
        schedule=evolve(section.schedule, statements=statements), rewritten=nest
    )


def _schedule_loops(nest: Nest, machine: Machine) -> Section:
    if not nest.reduced:
        return schedule_map(nest, machine)
    if lies_in_columns(nest) and not transposes(nest, machine):
        return schedule_columns(nest, machine)
    return schedule_rows(nest, machine)
