"""A contraction in tiles that pass through shared memory: arranging one, and writing it."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from aclnn.kernels.contraction import Contraction
from aclnn.kernels.cuda.code import Code
from aclnn.kernels.cuda.packs import MapWriter
from aclnn.kernels.cuda.schedule import Schedule
from aclnn.kernels.ir.loops import Access, Nest, inputs_of, needed
from aclnn.opcodes import Opcode

# These two are spelt out in `contraction.cuh`.
TILE_SIDE = 64
PRODUCT_ITEMS = 4
# Below these, tiles would waste more than they save.
MIN_SHARE_OF_TILE = 1 / 8
MIN_DEPTH = 8
# Of a factor, or of the epilogue. A thread holds four of each at a time, beside its sums.
MAX_LOADS = 12


def fills_tiles(contraction: Contraction) -> bool:
    nest, products = contraction.nest, contraction.products
    height, width = map(contraction.size, (contraction.rows, contraction.columns))
    share = min(height, TILE_SIDE) * min(width, TILE_SIDE) / TILE_SIDE**2
    parts = [_loads(nest, [value]) for each in products for value in (each.left, each.right)]
    parts.append(_loads(nest, inputs_of(nest.body.stores), [each.total for each in products]))
    is_large = share >= MIN_SHARE_OF_TILE and nest.row_length >= MIN_DEPTH
    return is_large and max(map(len, parts)) <= MAX_LOADS


def arranged_for_tiles(contraction: Contraction) -> Contraction:
    """With the batch, the rows and the columns in that order, and results adjacent in a row."""
    nest = contraction.nest
    outer = sorted(range(nest.parallel), key=lambda axis: -abs(nest.stores[0].strides[axis]))
    if outer[-1] in contraction.rows:
        contraction = contraction.transposed()
    groups = contraction.batch, contraction.rows, contraction.columns
    order = [axis for group in groups for axis in outer if axis in group]
    return contraction.reordered([*order, *contraction.depth])


def loaded_along_depth(contraction: Contraction) -> frozenset[int]:
    """The factors that are not contiguous along any other axis."""
    nest = contraction.nest

    def lies_across(value: int) -> bool:
        largest = max(_loads(nest, [value]), key=nest.footprint, default=None)
        return largest is not None and 1 in map(abs, largest.strides[: nest.parallel])

    factors = (value for each in contraction.products for value in (each.left, each.right))
    return frozenset(value for value in factors if not lies_across(value))


def _loads(nest: Nest, roots: Iterable[int], known: Collection[int] = ()) -> list[Access]:
    used = (nest.body.instructions[each] for each in needed(nest.body.instructions, roots, known))
    return [nest.accesses[each.payload] for each in used if each.op is Opcode.LOAD]


class ProductWriter(MapWriter):
    """The block fills a panel of each factor in shared memory, and multiplies the two."""

    def __init__(self, code: Code, schedule: Schedule) -> None:
        super().__init__(code, schedule)
        self.where = "place[item]"

    def places(self, number: int) -> str:
        return self.where

    def write(self) -> None:
        code, products = self.code, self.schedule.products
        code.line("const auto tile = unravel(nest.tiles, unit);")
        for total, *factors in products:
            kind = self.type_of(total)
            code.line(f"{kind} totals{total}[4][4] = {{}};")
            step = f"start += Panel<{kind}>::DEPTH"
            with code.block(f"for (Index start = 0; start < nest.inner.count; {step})"):
                code.line(f"Panel<{kind}> *panels = (Panel<{kind}> *)shared_pool();")
                for side, factor in enumerate(factors):
                    code.comment(f"The {('left', 'right')[side]} factor, and zeros past its edges.")
                    with code.block(""):
                        self._fill_panel(side, factor)
                code.line("__syncthreads();")
                code.line(f"multiply_panels(panels, totals{total});")
                code.line("__syncthreads();")

        self.where = "place[item]"
        self.known.update((each.total, f"totals{each.total}[down][item]") for each in products)
        code.comment("The results, a row of four at a time.")
        with code.unrolled("down", "4"):
            self.write_items(_locate("down * 16 + (thread >> 4)", "item * 16 + (thread & 15)"))

    def _fill_panel(self, side: int, factor: int) -> None:
        code, schedule = self.code, self.schedule
        cell = f"Cell<{str(factor in schedule.along_depth).lower()}>(item)"
        loads = self.loads_for([factor], self.known)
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
            value = self.compute([factor], self.known)[factor]
            code.line(f"{cell}.in(panels[{side}]) = place[item].valid ? {value} : 0;")


def _locate(down: str, across: str) -> str:
    return f"locate_in_product(nest.outer, nest.height, nest.width, tile, {down}, {across})"
