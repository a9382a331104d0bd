"""Ordered scatters, without atomics.

A row belongs to one thread, or to one warp, which takes its points in order. Where that would
leave most of a GPU idle, several *owners* walk each row. Each has a share of the elements, and
skips the points that go to the others. Their number is bounded, so the work stays linear.
"""

from __future__ import annotations

from collections.abc import Mapping

from aclnn.kernels.contiguity import contiguity
from aclnn.kernels.cuda import instructions
from aclnn.kernels.cuda.packs import PackWriter
from aclnn.kernels.cuda.schedule import Style
from aclnn.kernels.ir.loops import Axis, Instruction, Nest
from aclnn.kernels.scatters import in_storing_order, moves_together, with_owners_by_hash
from aclnn.opcodes import Opcode

WARP = 32
# How many points a thread tests at a time, so that their indices load together.
SCATTER_ITEMS = 4
WANTED_THREADS = 1 << 16
# An owner that is a warp tests 32 points in one step, so there may be more of those.
MAX_OWNERS = {Style.SCATTER: 32, Style.WARP_SCATTER: 256}
# What each owner should have to do, in steps.
MIN_STEPS = 32


def team_of(style: Style) -> int:
    return WARP if style is Style.WARP_SCATTER else 1


def arranged_for_scatter(nest: Nest) -> tuple[Nest, Style]:
    """With an axis of each kind at least, and with owners if it gains by them."""
    nest = in_storing_order(nest)
    style = Style.WARP_SCATTER if _suits_a_warp(nest) else Style.SCATTER
    team = team_of(style)
    wanted = min(WANTED_THREADS // nest.rows, nest.row_length // MIN_STEPS) // team
    bits = min(wanted, MAX_OWNERS[style]).bit_length() - 1
    nest = with_owners_by_hash(nest, bits) if bits > 0 else nest
    axes = [Axis(extent, axis, 1) for axis, extent in enumerate(nest.extents)]
    before, after = ([Axis(1, None, 0)] * (not count) for count in (nest.parallel, nest.reduced))
    return nest.with_axes([*before, *axes, *after], max(nest.reduced, 1)), style


def _suits_a_warp(nest: Nest) -> bool:
    """Otherwise, neighbouring threads take neighbouring rows."""
    if nest.row_length < WARP // 2:
        return False
    if nest.rows < WARP // 4:
        return True
    along, across = contiguity(nest, {each: nest.footprint(each) for each in nest.loads}, (1,))
    is_dense = nest.stores[0].strides[nest.parallel - 1] == 1
    return along > across and not (is_dense and moves_together(nest, nest.parallel - 1))


class ScatterWriter(PackWriter):
    """Each load is of one element, and is made where its value is first needed."""

    def places(self, number: int) -> str:
        return "row, place[item]"

    def expression(self, number: int, known: Mapping[int, str]) -> str:
        op, _, operands, _ = self.instructions[number]
        if op is not Opcode.LOAD:
            return super().expression(number, known)
        if operands:
            return self.guarded_element(number, known, "place[item].valid")
        return f"load_if({self.lane_address(number)}, place[item].valid)"

    def write(self) -> None:
        code, schedule = self.code, self.schedule
        (store,) = schedule.body.stores
        code.line(f"constexpr int TEAM = {team_of(schedule.style)};")
        code.line("const Index own = unit * (THREADS / TEAM) + thread / TEAM;")
        code.line("const auto row = locate<1, false>(nest.outer, own);")
        code.line("if (!row.valid) return;")
        with code.block("for (Index first = 0; first < nest.inner.count; first += ITEMS * TEAM)"):
            code.line(f"Place<Index, {schedule.inner_axes}> place[ITEMS];")
            code.line("long long distance[ITEMS];")
            with code.unrolled("item", "ITEMS"):
                point = "first + item * TEAM + thread % TEAM"
                code.line(f"place[item] = locate<1, false>(nest.inner, {point});")
                guard, distance = map(self.compute(store.operands, self.known).get, store.operands)
                code.line(f"distance[item] = {distance};")
                code.line(f"place[item].valid &= {guard};")
            with code.unrolled("item", "ITEMS"):
                if schedule.style is Style.SCATTER:
                    with code.block("if (place[item].valid)"):
                        code.line(self._update())
                else:
                    self._update_in_turns()

    def _update(self) -> str:
        """Computes the value, and gives the statement that puts it in its place."""
        (store,) = self.schedule.body.stores
        dtype, op = self.schedule.accesses[store.access].dtype, store.kind.opcode
        value = self.compute([store.value], self.known)[store.value]
        self.code.line(f"auto *element = nest.tensor{store.access}.at(row) + distance[item];")
        if op:
            old = f"({self.type_of(store.value)})*element"
            value = instructions.spell(Instruction(op, dtype), dtype, [old, value])
        return f"*element = {value};"

    def _update_in_turns(self) -> None:
        code = self.code
        code.line("if (!any_in_warp(place[item].valid)) continue;")
        update = self._update()
        code.comment("Lanes that meet take turns, and the others go together.")
        code.line("int turn = turn_in_warp(place[item].valid, distance[item]);")
        with code.block("for (; any_in_warp(turn >= 0); --turn)"):
            code.line(f"if (turn == 0) {update}")
            code.line("__syncwarp();")
