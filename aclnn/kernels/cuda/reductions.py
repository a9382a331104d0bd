"""Writing a nest that reduces: passes over a row, by a team of threads.

Along rows, a value that exists once a row is a scalar. Down columns a thread's lanes belong to
different rows, so such a value is an array. Every thread of a block reaches every barrier and
shuffle: one with nothing to do has places that are not valid.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence

from aclnn.kernels.cuda.code import Code
from aclnn.kernels.cuda.functors import functor, identity, state, state_type, summing
from aclnn.kernels.cuda.packs import PackWriter
from aclnn.kernels.cuda.schedule import Schedule, Stride, Style
from aclnn.kernels.ir.loops import Store, needed
from aclnn.kernels.ir.reductions import Reduction, contracted_factors, terms_of
from aclnn.kernels.ir.row_passes import reduction_passes
from aclnn.opcodes import Opcode

_PLACES = "row, place[item]"


class ReductionWriter(PackWriter):
    def __init__(self, code: Code, schedule: Schedule) -> None:
        super().__init__(code, schedule)
        self.columns = schedule.style is Style.COLUMNS
        self.in_row = schedule.in_row
        self.kept = schedule.kept if schedule.resident else []
        self.loaded: set[int] = set()  # of a resident row
        self.located = False
        stores, patterns = schedule.body.stores, schedule.accesses
        self.once = [store for store in stores if not patterns[store.access].in_row]
        self.summed = [store for store in stores if store.is_partial_sum]
        self.early = schedule.early_sums
        self.plain = [store for store in stores if store not in self.once + self.summed]

    def places(self, number: int) -> str:
        return _PLACES if number in self.in_row else "row"

    def has_lanes(self, number: int) -> bool:
        return super().has_lanes(number) and (self.columns or number in self.in_row)

    def write(self) -> None:
        code = self.code
        code.comment("A team of threads shares each row.")
        shift = self.schedule.team.bit_length() - 1 if self.schedule.team else "nest.team_shift"
        code.line(f"const int team = 1 << {shift}, teams = THREADS >> {shift};")
        if self.columns:
            code.line("const int member = thread * team / THREADS, own = thread & (teams - 1);")
        else:
            code.line(f"const int member = thread & (team - 1), own = thread >> {shift};")
        if self.schedule.grouped:
            self._group()
        else:
            shape = "LANES, RAGGED" if self.columns else "1, false"
            code.line(f"const auto row = locate<{shape}>(nest.outer, unit * teams + own);")
            self._row()

    def _group(self) -> None:
        """The block's teams take the rows of a group in turns."""
        code, resident = self.code, self.schedule.resident
        for store in self.summed if resident else ():
            code.line(f"{self.type_of(store.value)} sum{store.access}[ITEMS][LANES] = {{}};")
        with code.block("for (int turn = 0; turn < nest.group; turn += teams)"):
            code.line("auto row = locate<1, false>(nest.outer, unit * nest.group + turn + own);")
            code.line("if (turn + own >= nest.group) row.valid = 0;")
            self._row()
        if resident:
            code.comment("Add up what the teams summed.")
            with code.unrolled("item", "ITEMS"):
                code.line(
                    "const auto place = locate<LANES, RAGGED>(nest.inner, item * team + member);"
                )
                for store in self.summed:
                    sums, address = f"sum{store.access}[item]", self._sums_at(store, "place")
                    add = functor(summing(self.instructions[store.value].dtype))
                    code.line(f"combine_strided<{add}, THREADS>({sums}, team);")
                    with code.block("if (own == 0)"):
                        self.store(store.access, address, sums, "place.valid")

    def _sums_at(self, store: Store, place: str) -> str:
        return f"nest.tensor{store.access}.within({place}) + unit * nest.row_length"

    def _row(self) -> None:
        code, body = self.code, self.schedule.body
        loads = self.loads_for((store.value for store in body.stores), {})
        per_row = [number for number in loads if number not in self.in_row]
        for number in per_row:
            if not self.instructions[number].operands:
                self._load_per_row(number)
        for index, reductions in enumerate(reduction_passes(body)):
            code.comment(f"Pass {index + 1} over the row.")
            self._reduce(reductions, [] if index else self.early)
        if self.plain or self.summed != self.early:
            code.comment("The results within the row.")
            self._store_in_row()
        if self.once:
            code.comment("The results that exist once a row.")
            self._compute_per_row([store.value for store in self.once])
            if per_row:
                code.line("__syncthreads();  // an output may be an input that others still read")
            self._store_once()

    def _load_per_row(self, number: int) -> None:
        access = self.instructions[number].payload
        address = self.address(access, "row")
        if self.columns and self.schedule.accesses[access].stride is not Stride.STILL:
            self.code.line(f"const auto x{number} = {self.load(access, address, 'row.valid')};")
            self._define_per_row(number, f"x{number}[lane]")
        else:
            value = f"load_scalar({address}, row.valid)[0]"
            self.code.line(f"const {self.type_of(number)} v{number} = {value};")
            self.known[number] = f"v{number}"

    def _define_per_row(self, number: int, expression: str) -> None:
        if self.columns:
            self.code.line(f"{self.type_of(number)} v{number}[LANES];")
            with self.code.unrolled("lane", "LANES"):
                self.code.line(f"v{number}[lane] = {expression};")
            self.known[number] = f"v{number}[lane]"
        else:
            self.code.line(f"const {self.type_of(number)} v{number} = {expression};")
            self.known[number] = f"v{number}"

    def _compute_per_row(self, roots: Sequence[int]) -> None:
        for number in needed(self.instructions, roots, self.known):
            if number in self.in_row:
                continue
            if self.instructions[number].op is Opcode.LOAD:
                valid = "lane < row.valid" if self.columns else "row.valid"
                self._define_per_row(number, self.guarded_element(number, self.known, valid))
            else:
                self._define_per_row(number, self.expression(number, self.known))

    @contextlib.contextmanager
    def _chunks(self, roots: Sequence[int], later: Sequence[int] = ()) -> Iterator[None]:
        """Walks the row. Inside, a thread's items are located and what `roots` need is loaded.

        The caller sees to the loads in `later`.
        """
        code, resident = self.code, self.schedule.resident
        loads = [each for each in self._missing(roots) if each not in later]
        loop = "for (Index start = 0; start < nest.inner.count; start += ITEMS * team)"
        with contextlib.nullcontext() if resident else code.block(loop):
            if not self.located:
                code.line(f"Place<Index, {self.schedule.inner_axes}> place[ITEMS];")
            self.declare_loads(loads)
            if loads or not self.located:
                with code.unrolled("item", "ITEMS"):
                    if not self.located:
                        self._locate(
                            "item * team + member" if resident else "start + item * team + member"
                        )
                    self.load_item(loads)
            self.load_guarded(loads)
            if resident:
                self.located = True
                self.loaded.update(loads)
            yield

    def _missing(self, roots: Sequence[int]) -> list[int]:
        return [each for each in self.loads_for(roots, self.known) if each not in self.loaded]

    def _locate(self, position: str) -> None:
        if self.columns:
            self.code.line(f"place[item] = locate<1, false>(nest.inner, {position});")
            # Spelled out where it is known, so that no code for short packs is compiled.
            lanes = "row.valid" if self.schedule.ragged else "LANES"
            self.code.line(f"place[item].valid = row.valid && place[item].valid ? {lanes} : 0;")
        else:
            self.code.line(f"place[item] = locate<LANES, RAGGED>(nest.inner, {position});")
            self.code.line("if (!row.valid) place[item].valid = 0;")

    def _reduce(self, reductions: Sequence[int], summed: Sequence[Store]) -> None:
        code = self.code
        terms = terms_of(self.instructions, reductions)
        addends = [store.value for store in summed]
        self._compute_per_row(terms + addends)
        keeping = [
            each for each in needed(self.instructions, terms, self.known) if each in self.kept
        ]
        # A float sum starts afresh on each chunk, so that its error does not grow with the row.
        blocked = [
            number
            for number in reductions
            if self._reduction(number).is_float_sum and not self.schedule.resident
        ]
        for number in keeping:
            # Only a short pack has lanes that a later pass reads and this one does not write.
            zeros = " = {}" * self.schedule.ragged
            code.line(f"{self.type_of(number)} kept{number}[ITEMS][LANES]{zeros};")
        for number in reductions:
            if number in blocked:
                count = "[LANES]" if self.columns else ""
                code.line(f"Compensated<{self.type_of(number)}> total{number}{count};")
            else:
                self._start_partial(number)

        with self._chunks(terms + addends):
            for number in blocked:
                self._start_partial(number)
            with code.unrolled("item", "ITEMS"):
                code.line("if (!place[item].valid) continue;")
                with code.unrolled("lane", "LANES"):
                    if self.schedule.ragged and not self.columns:
                        code.line("if (lane >= place[item].valid) continue;")
                    inputs = {number: self._inputs(number) for number in reductions}
                    roots = itertools.chain(keeping, addends, *inputs.values())
                    values = self.compute(roots, self.known)
                    for access, value, *_ in summed:
                        code.line(f"sum{access}[item][lane] += {values[value]};")
                    for number in keeping:
                        code.line(f"kept{number}[item][lane] = {values[number]};")
                    for number, taken in inputs.items():
                        self._take_term(number, [values[each] for each in taken])
            for number in blocked:
                if self.columns:
                    with code.unrolled("lane", "LANES"):
                        code.line(f"total{number}[lane].add(part{number}[lane]);")
                else:
                    add = functor(self._reduction(number))
                    code.line(f"total{number}.add(fold<{add}>(part{number}));")

        self.known.update({number: f"kept{number}[item][lane]" for number in keeping})
        if self.columns:
            for number in reductions:
                self._finish_down_columns(number, number in blocked)
        else:
            for first in range(0, len(reductions), 2):
                self._finish_along_rows(reductions[first : first + 2], blocked)

    def _reduction(self, number: int) -> Reduction:
        return Reduction.of(self.instructions, number)

    def _inputs(self, number: int) -> tuple[int, ...]:
        """Its operands, or its term's two factors if those go into an fma."""
        operands = self.instructions[number].operands
        factors = () if operands[0] in self.known else contracted_factors(self.instructions, number)
        return factors or operands

    def _take_term(self, number: int, inputs: Sequence[str]) -> None:
        part, reduction = f"part{number}[lane % {self.schedule.partials}]", self._reduction(number)
        if len(inputs) > len(reduction.dtypes):
            self.code.line(f"{part} = fma({', '.join(inputs)}, {part});")
        else:
            point = state(reduction, inputs)
            self.code.line(f"{part} = {functor(reduction)}::combine({part}, {point});")

    def _start_partial(self, number: int) -> None:
        reduction = self._reduction(number)
        self.code.line(f"{state_type(reduction)} part{number}[{self.schedule.partials}];")
        self.code.line(f"fill(part{number}, {identity(reduction)});")

    def _finish_down_columns(self, number: int, blocked: bool) -> None:
        """Gives every member of the team the result."""
        code, reduction = self.code, self._reduction(number)
        operation = functor(reduction)
        if blocked:
            code.line(f"{state_type(reduction)} part{number}[LANES];")
            with code.unrolled("lane", "LANES"):
                code.line(f"part{number}[lane] = total{number}[lane].value();")
        code.line(f"combine_strided<{operation}, THREADS>(part{number}, teams);")
        self._define_per_row(number, f"{operation}::finish(part{number}[lane])")

    def _finish_along_rows(self, numbers: Sequence[int], blocked: Sequence[int]) -> None:
        """Likewise, for one reduction or for two at once."""
        operations = [functor(self._reduction(number)) for number in numbers]
        shares = ", ".join(
            f"total{number}.value()" if number in blocked else f"fold<{operation}>(part{number})"
            for number, operation in zip(numbers, operations)
        )
        joint, fields = operations[0], [""]
        if numbers[1:]:
            joint, fields = f"Both<{', '.join(operations)}>", [".first", ".second"]
            shares = f"{joint}::State{{{shares}}}"
        whole = f"whole{numbers[0]}"
        self.code.line(f"const auto {whole} = combine_adjacent<{joint}, THREADS>({shares}, team);")
        for number, operation, field in zip(numbers, operations, fields):
            self._define_per_row(number, f"{operation}::finish({whole}{field})")

    def _store_in_row(self) -> None:
        code, valid = self.code, "place[item].valid"
        summed = [store for store in self.summed if store not in self.early]
        roots = [store.value for store in self.plain + summed]
        # A row too long for registers is summed in the workspace, where it stays cached.
        in_memory = [] if self.schedule.resident else self.summed
        self._compute_per_row(roots)
        # These come from the cache, so they need not all wait in registers at once.
        later = [each for each in self._missing(roots) if self._is_shared(each)]
        with self._chunks(roots, later), code.unrolled("item", "ITEMS"):
            code.line(f"if (!{valid}) continue;")
            self.declare_loads(later)
            self.load_item(later)
            for store in in_memory:
                address = self._sums_at(store, "place[item]")
                load = self.load(store.access, address, f"turn ? {valid} : 0")
                code.line(f"const auto sum{store.access} = {load};")
            self.declare_results(self.plain + in_memory)
            with code.unrolled("lane", "LANES"):
                values = self.compute(roots, self.known)
                for access, value, *_ in self.plain:
                    code.line(f"y{access}[lane] = {values[value]};")
                for access, value, *_ in summed:
                    if in_memory:
                        code.line(f"y{access}[lane] = sum{access}[lane] + {values[value]};")
                    else:
                        code.line(f"sum{access}[item][lane] += {values[value]};")
            self.store_results(self.plain, _PLACES, valid)
            for store in in_memory:
                address = self._sums_at(store, "place[item]")
                self.store(store.access, address, f"y{store.access}", valid)

    def _is_shared(self, load: int) -> bool:
        is_shared = self.schedule.accesses[self.instructions[load].payload].is_shared
        guards = any(each.op is Opcode.LOAD and each.operands for each in self.instructions)
        return is_shared and self.schedule.resident and not guards

    def _store_once(self) -> None:
        code = self.code
        with code.block("if (member == 0 && row.valid)"):
            if self.columns:
                self.declare_results(self.once)
                with code.unrolled("lane", "LANES"):
                    for store in self.once:
                        code.line(f"y{store.access}[lane] = {self.known[store.value]};")
                self.store_results(self.once, "row", "row.valid")
            else:
                for access, value, *_ in self.once:
                    code.line(f"*({self.address(access, 'row')}) = {self.known[value]};")
