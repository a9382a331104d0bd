"""A matrix product that no library does: recognising one, and writing it in tiles.

Its factors may be any expressions, such as padded windows, and so may what follows the sum.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from aclnn.kernels.cuda.code import Code
from aclnn.kernels.cuda.packs import MapWriter
from aclnn.kernels.cuda.schedule import Factor, Schedule
from aclnn.kernels.ir.loops import Axis, Nest, needed
from aclnn.kernels.ir.reductions import contracted_factors
from aclnn.kernels.ir.row_passes import varying
from aclnn.kernels.windows import is_walked_once
from aclnn.opcodes import Opcode

# These two are spelt out in `contraction.cuh`.
TILE_SIDE = 64
PRODUCT_ITEMS = 4
# Below these, tiles would waste more than they save.
MIN_SHARE_OF_TILE = 1 / 8
MIN_DEPTH = 8
# A thread holds four of each at a time, beside its sums.
MAX_LOADS = 12


class Product(NamedTuple):
    nest: Nest  # whose outer axes count the batch, then the rows, then the columns
    height: int
    width: int
    factors: tuple[Factor, ...]


def as_product(nest: Nest) -> Product | None:
    """If the nest's one reduction is a large enough product, and all its stores follow that."""
    instructions = nest.body.instructions
    reductions = [number for number, each in enumerate(instructions) if each.op.is_reduction]
    factors = contracted_factors(instructions, reductions[0]) if len(reductions) == 1 else ()
    if not factors or len(nest.loads) > MAX_LOADS or not is_walked_once(nest):
        return None

    # For each outer axis, the one factor that it moves, or None for an axis of the batch.
    owners: list[int | None] = []
    for axis in range(nest.parallel):
        moving = {number for number, access in enumerate(nest.accesses) if access.strides[axis]}
        moved = varying(nest.body, moving).intersection(factors)
        owners.append(moved.pop() if len(moved) == 1 < len(set(factors)) else None)
    outer = sorted(range(nest.parallel), key=lambda axis: -abs(nest.stores[0].strides[axis]))
    if outer and owners[outer[-1]] == factors[0]:
        factors = factors[::-1]
    batch, rows, columns = (
        [Axis(nest.extents[axis], axis, 1) for axis in outer if owners[axis] == owner]
        for owner in (None, *factors)
    )
    height, width = (math.prod(axis.extent for axis in side) for side in (rows, columns))
    share = min(height, TILE_SIDE) * min(width, TILE_SIDE) / TILE_SIDE**2
    if share < MIN_SHARE_OF_TILE or nest.row_length < MIN_DEPTH:
        return None
    inner = [Axis(nest.extents[axis], axis, 1) for axis in range(nest.parallel, len(nest.extents))]
    arranged = nest.with_axes([*batch, *rows, *columns, *inner], nest.reduced)
    return Product(arranged, height, width, tuple(_factor(nest, each) for each in factors))


def _factor(nest: Nest, value: int) -> Factor:
    used = (nest.body.instructions[each] for each in needed(nest.body.instructions, [value]))
    loads = (nest.accesses[each.payload] for each in used if each.op is Opcode.LOAD)
    largest = max(loads, key=nest.footprint, default=None)
    across = largest is not None and 1 in map(abs, largest.strides[: nest.parallel])
    return Factor(value, along_depth=not across)


class ProductWriter(MapWriter):
    """The block fills a panel of each factor in shared memory, and multiplies the two."""

    def __init__(self, code: Code, schedule: Schedule) -> None:
        super().__init__(code, schedule)
        self.where = "place[item]"

    def places(self, number: int) -> str:
        return self.where

    def write(self) -> None:
        code, instructions = self.code, self.instructions
        (total,) = (number for number, each in enumerate(instructions) if each.op.is_reduction)
        kind = self.type_of(total)
        code.line("const auto tile = unravel(nest.tiles, unit);")
        code.line(f"Panel<{kind}> *panels = shared_panels<{kind}>();")
        code.line(f"{kind} totals[4][4] = {{}};")
        loop = f"for (Index start = 0; start < nest.inner.count; start += Panel<{kind}>::DEPTH)"
        with code.block(loop):
            for side, factor in enumerate(self.schedule.factors):
                code.comment(f"The {('left', 'right')[side]} factor, with zeros past its edges.")
                with code.block(""):
                    self._fill_panel(side, factor)
            code.line("__syncthreads();")
            code.line("multiply_panels(panels, totals);")
            code.line("__syncthreads();")

        self.where, self.known[total] = "place[item]", "totals[down][item]"
        code.comment("The results, a row of four at a time.")
        with code.unrolled("down", "4"):
            self.write_items(_locate("down * 16 + (thread >> 4)", "item * 16 + (thread & 15)"))

    def _fill_panel(self, side: int, factor: Factor) -> None:
        code, schedule = self.code, self.schedule
        cell = f"Cell<{str(factor.along_depth).lower()}>(item)"
        loads = self.loads_for([factor.value], self.known)
        line = f"{cell}.line()"
        self.where = "row[item], place[item]"
        code.line(f"Place<Index, {schedule.outer_axes}> row[ITEMS];")
        code.line(f"Place<Index, {schedule.inner_axes}> place[ITEMS];")
        self.declare_loads(loads)
        with code.unrolled("item", "ITEMS"):
            code.line(f"row[item] = {_locate('0', line) if side else _locate(line, '0')};")
            code.line(f"place[item] = locate<LANES, RAGGED>(nest.inner, start + {cell}.step);")
            code.line("if (!row[item].valid) place[item].valid = 0;")
            self.load_item(loads)
        self.load_guarded(loads)
        with code.unrolled("item", "ITEMS"), code.unrolled("lane", "LANES"):
            value = self.compute([factor.value], self.known)[factor.value]
            code.line(f"{cell}.in(panels[{side}]) = place[item].valid ? {value} : 0;")


def _locate(down: str, across: str) -> str:
    return f"locate_in_product(nest.outer, nest.height, nest.width, tile, {down}, {across})"
