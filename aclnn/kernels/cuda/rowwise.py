"""Writing a scan or a sort. Packs have one lane, and every thread reaches every barrier."""

from __future__ import annotations

from collections.abc import Mapping

from aclnn.kernels.cuda.code import Code
from aclnn.kernels.cuda.functors import functor, identity, state, state_type
from aclnn.kernels.cuda.packs import PackWriter
from aclnn.kernels.cuda.schedule import Schedule
from aclnn.kernels.ir.loops import inputs_of, needed
from aclnn.kernels.ir.reductions import Reduction
from aclnn.opcodes import Opcode


class _RowwiseWriter(PackWriter):
    def __init__(self, code: Code, schedule: Schedule) -> None:
        super().__init__(code, schedule)
        (self.number,) = (n for n, each in enumerate(self.instructions) if each.op.is_rowwise)
        self.operands = self.instructions[self.number].operands
        # The gathers whose indices come from the scan, and so cannot be loaded ahead of it.
        self.late = {
            number
            for number, each in enumerate(self.instructions)
            if each.op is Opcode.LOAD and self.number in needed(self.instructions, each.operands)
        }

    def expression(self, number: int, known: Mapping[int, str]) -> str:
        if number in self.late:
            return self.guarded_element(number, known, "place[item].valid")
        return super().expression(number, known)

    def places(self, number: int) -> str:
        return "row, place[item]"

    def find_row(self) -> None:
        code = self.code
        code.comment("A team of threads shares each row.")
        code.line("const int team = 1 << nest.team_shift, teams = THREADS >> nest.team_shift;")
        code.line("const int member = thread & (team - 1), own = thread >> nest.team_shift;")
        code.line("const auto row = locate<1, false>(nest.outer, unit * teams + own);")

    def load_items(self, position: str, roots: list[int]) -> None:
        code, loads = (
            self.code,
            [n for n in self.loads_for(roots, self.known) if n not in self.late],
        )
        code.line("Place<Index, 1> place[ITEMS];")
        self.declare_loads(loads)
        with code.unrolled("item", "ITEMS"):
            code.line(f"place[item] = locate<1, false>(nest.inner, {position});")
            code.line("if (!row.valid) place[item].valid = 0;")
            self.load_item(loads)
        self.load_guarded(loads)

    def store_item(self, values: dict[int, str]) -> None:
        stores = self.schedule.body.stores
        values = self.compute(inputs_of(stores), values)
        for store in stores:
            guard = " && ".join(["place[item].valid", *(values[each] for each in store.operands)])
            address = self.address(store.access, "row, place[item]")
            self.code.line(f"if ({guard}) *({address}) = {values[store.value]};")


class ScanWriter(_RowwiseWriter):
    def write(self) -> None:
        code, scan = self.code, Reduction.of(self.instructions, self.number)
        self.find_row()
        code.line(f"{state_type(scan)} earlier = {identity(scan)};")
        with code.block("for (Index start = 0; start < nest.inner.count; start += ITEMS * team)"):
            self.load_items("start + item * team + member", inputs_of(self.schedule.body.stores))
            with code.unrolled("item", "ITEMS"), code.unrolled("lane", "LANES"):
                # A place past the end holds anything, and reaches only later places.
                values = self.compute(self.operands, self.known)
                point = state(scan, [values[each] for each in self.operands])
                prefix = f"scan_adjacent<{functor(scan)}, THREADS>({point}, earlier, team)"
                code.line(f"const auto prefix = {functor(scan)}::finish({prefix});")
                self.store_item({**values, self.number: "prefix"})


class SortWriter(_RowwiseWriter):
    def write(self) -> None:
        code, (operand,) = self.code, self.operands
        merges = str(self.instructions[self.number].op is Opcode.MERGE).lower()
        self.find_row()
        code.line("long long *words = shared_words<THREADS * ITEMS>() + own * team * ITEMS;")
        self.load_items("item * team + member", [operand])
        with code.unrolled("item", "ITEMS"), code.unrolled("lane", "LANES"):
            word = self.compute([operand], self.known)[operand]
            code.line(f"words[item * team + member] = place[item].valid ? {word} : last_word();")
        code.line(f"sort_words<ITEMS, {merges}>(words, team, member);")
        with code.unrolled("item", "ITEMS"), code.unrolled("lane", "LANES"):
            self.store_item({**self.known, self.number: "words[item * team + member]"})
