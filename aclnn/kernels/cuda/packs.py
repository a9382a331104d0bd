"""What every style of nest writes: loads and stores of packs, and the arithmetic between them.

The generated names are `v` for an instruction's value, `x` for loaded packs, `y` for packs about
to be stored, each followed by its number.
"""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Mapping, Sequence

from aclnn.dtypes import DType
from aclnn.kernels.cuda import instructions, lookup_tables
from aclnn.kernels.cuda.code import Code
from aclnn.kernels.cuda.instructions import memory_type, value_type
from aclnn.kernels.cuda.schedule import TILE_HEIGHT, Schedule, Stride, Style
from aclnn.kernels.ir.loops import Store, needed
from aclnn.kernels.ir.row_passes import varying
from aclnn.opcodes import Opcode

# The same, where 0 cannot meet -0.
_WITHOUT_TIES = {Opcode.MAX: Opcode.LARGER, Opcode.MIN: Opcode.SMALLER}


class PackWriter:
    """`known` holds an expression for each instruction whose value is in scope."""

    def __init__(self, code: Code, schedule: Schedule) -> None:
        self.code = code
        self.schedule = schedule
        self.instructions = schedule.body.instructions
        self.known: dict[int, str] = {}
        self.tables: dict[tuple[DType, int], str] = {}

    def write_uniform_values(self) -> None:
        """Those that no tensor enters."""
        body = self.schedule.body
        changing = varying(body, range(len(self.schedule.accesses)), reductions=True)
        used = needed(self.instructions, self.roots_of(body.stores))
        for number in used:
            if self.instructions[number].op is Opcode.LOOKUP:
                self._write_table(number)
        self.known = self.compute((each for each in used if each not in changing), {})

    def roots_of(self, stores: Iterable[Store]) -> list[int]:
        """What those stores use. A status gets the check's code, and not the store's value."""
        return [
            number
            for store in stores
            for number in (
                store.operands if self.schedule.accesses[store.access].is_status else store.inputs
            )
        ]

    def _write_table(self, number: int) -> None:
        lookup, body = self.instructions[number], self.schedule.body
        key, name = (lookup.dtype, lookup.payload), f"table{number}"
        entries = body.tables[lookup.payload]
        if key in self.tables:
            return
        if field := lookup_tables.passed(body).get(key):
            self.code.line(f"__shared__ Entries<{self.type_of(number)}, {len(entries)}> {name};")
            self.code.line(f"share_entries({name}, nest.{field});")
            self.tables[key] = f"{name}.values"
            return
        self.tables[key] = name
        spelled = (instructions.constant(lookup.dtype, lookup.dtype.to_bits(n)) for n in entries)
        with self.code.block(f"static const {self.type_of(number)} {name}[] =", "};"):
            for line in textwrap.wrap(", ".join(spelled), 92, break_on_hyphens=False):
                self.code.line(line)

    def places(self, number: int) -> str:
        """Where an instruction is being computed, as the arguments of `Strided::at`."""
        return "place[item]"

    def has_lanes(self, number: int) -> bool:
        return self.schedule.lanes > 1

    def type_of(self, number: int) -> str:
        return value_type(self.instructions[number].dtype)

    def expression(self, number: int, known: Mapping[int, str]) -> str:
        instruction = op, dtype, operands, payload = self.instructions[number]
        if op is Opcode.CONSTANT:
            return instructions.constant(dtype, payload)
        if op is Opcode.SCALAR:
            return f"from_bits<{value_type(dtype)}>(nest.scalars[{payload}])"
        if op is Opcode.LOAD:
            still = self.schedule.accesses[payload].stride is Stride.STILL
            return f"x{number}[item][{0 if still else 'lane'}]"
        if op is Opcode.INDEX:
            return f"({value_type(dtype)})({self.lane_address(number)})"
        if op is Opcode.LOOKUP:
            return f"look_up({self.tables[dtype, payload]}, {known[operands[0]]})"
        if op in _WITHOUT_TIES and any(map(self._is_nonzero_constant, operands)):
            instruction = instruction._replace(op=_WITHOUT_TIES[op])
        source = self.instructions[operands[-1]].dtype
        return instructions.spell(instruction, source, [known[each] for each in operands])

    def _is_nonzero_constant(self, number: int) -> bool:
        op, dtype, _, bits = self.instructions[number]
        return op is Opcode.CONSTANT and dtype.from_bits(bits) != 0

    def compute(self, roots: Iterable[int], known: Mapping[int, str]) -> dict[int, str]:
        """`known`, and all that `roots` need."""
        values = dict(known)
        for number in needed(self.instructions, roots, known):
            expression = self.expression(number, values)
            self.code.line(f"const {self.type_of(number)} v{number} = {expression};")
            values[number] = f"v{number}"
        return values

    def loads_for(self, roots: Iterable[int], known: Mapping[int, str]) -> list[int]:
        wanted = needed(self.instructions, roots, known)
        return [number for number in wanted if self.instructions[number].op is Opcode.LOAD]

    def pack_type(self, access: int) -> str:
        dtype, stride, *_ = self.schedule.accesses[access]
        kind = "Vector" if stride is Stride.VECTOR else "Scalars"
        return f"{kind}<{memory_type(dtype)}, {1 if stride is Stride.STILL else 'LANES'}>"

    def load(self, access: int, address: str, valid: str) -> str:
        stride = self.schedule.accesses[access].stride
        if stride is Stride.VECTOR:
            return f"load_vector<LANES>({address}, {valid})"
        if stride is Stride.STILL or self.schedule.lanes == 1:
            return f"load_scalar({address}, {valid})"
        return f"load_strided<LANES>({address}, {self._step(access)}, {valid})"

    def store(self, access: int, address: str, values: str, valid: str) -> None:
        if self.schedule.accesses[access].stride is Stride.VECTOR:
            self.code.line(f"store_vector({address}, {values}, {valid});")
        else:
            self.code.line(f"store_strided({address}, {self._step(access)}, {values}, {valid});")

    def _step(self, access: int) -> str:
        leader = self.schedule.accesses[access].follows
        if leader is not None:
            return self._step(leader)
        return f"nest.tensor{access}.strides[{self.schedule.vector_axis}]"

    def address(self, access: int, places: str) -> str:
        """Of a pack's first lane."""
        pattern = self.schedule.accesses[access]
        if pattern.follows is None:
            return f"nest.tensor{access}.at({places})"
        start = self.address(pattern.follows, places)
        if pattern.distance is None:
            return f"moved({start}, nest.bytes_to{access})"
        return f"{start} + {pattern.distance}"

    def lane_address(self, number: int) -> str:
        """Of one lane of a load or an index."""
        access = self.instructions[number].payload
        moves = self.has_lanes(number) and self.schedule.accesses[access].stride is not Stride.STILL
        return self.address(access, self.places(number)) + f" + lane * {self._step(access)}" * moves

    def guarded_element(self, number: int, known: Mapping[int, str], valid: str) -> str:
        """One lane of a load that has operands."""
        guard, *distance = (known[each] for each in self.instructions[number].operands)
        address = " + ".join([self.lane_address(number), *distance])
        return f"load_if({address}, {valid} && {guard})"

    def declare_loads(self, loads: Sequence[int]) -> None:
        for number in loads:
            self.code.line(f"{self.pack_type(self.instructions[number].payload)} x{number}[ITEMS];")

    def load_item(self, loads: Sequence[int]) -> None:
        """Those without a guard."""
        for number in loads:
            _, _, operands, access = self.instructions[number]
            if not operands:
                address = self.address(access, self.places(number))
                load = self.load(access, address, "place[item].valid")
                self.code.line(f"x{number}[item] = {load};")

    def load_guarded(self, loads: Sequence[int]) -> None:
        """The others, of every item. They come later, as a guard may wait for an earlier load."""
        code, guarded = self.code, [each for each in loads if self.instructions[each].operands]
        if not guarded:
            return
        # Spelled out where it is known, so that no code for short packs is compiled.
        lanes = "place[item].valid" if self.schedule.ragged else "LANES"
        with code.unrolled("item", "ITEMS"), code.unrolled("lane", "LANES"):
            values = self.known
            for number in guarded:
                _, _, operands, access = self.instructions[number]
                values = self.compute(operands, values)
                if self.schedule.accesses[access].stride is Stride.OTHER:
                    element = self.guarded_element(number, values, "lane < place[item].valid")
                    code.line(f"x{number}[item].lanes[lane] = {element};")
                else:
                    guard, *distance = (values[each] for each in operands)
                    address = " + ".join([self.address(access, self.places(number)), *distance])
                    load = self.load(access, address, f"{guard} && place[item].valid ? {lanes} : 0")
                    code.line(f"if (lane == 0) x{number}[item] = {load};")

    def declare_results(self, stores: Sequence[Store]) -> None:
        for store in stores:
            dtype = self.schedule.accesses[store.access].dtype
            self.code.line(f"{memory_type(dtype)} y{store.access}[LANES];")

    def store_results(self, stores: Sequence[Store], places: str, valid: str) -> None:
        for access, *_ in stores:
            self.store(access, self.address(access, places), f"y{access}", valid)


class MapWriter(PackWriter):
    """Neighbouring threads take neighbouring packs, and a thread's items lie a block apart."""

    def write(self) -> None:
        schedule, position = self.schedule, "(unit * ITEMS + item) * THREADS + thread"
        if schedule.style is Style.TILES:
            shape = f"LANES, RAGGED, {schedule.tile_width}, {TILE_HEIGHT}"
            place = f"locate_in_tile<{shape}>(nest.outer, nest.height, {position})"
        else:
            place = f"locate<LANES, RAGGED>(nest.outer, {position})"
        self.write_items(place)

    def write_items(self, place: str) -> None:
        """All the stores, of the items that the expression `place` locates."""
        code, schedule, stores = self.code, self.schedule, self.schedule.body.stores
        roots, plain = self.roots_of(stores), [store for store in stores if not store.operands]
        in_packs = [store for store in stores if store in plain or self._is_vector(store)]
        loads = self.loads_for(roots, self.known)
        code.comment("Every load is under way before the first result is needed.")
        code.line(f"Place<Index, {schedule.outer_axes}> place[ITEMS];")
        self.declare_loads(loads)
        with code.unrolled("item", "ITEMS"):
            code.line(f"place[item] = {place};")
            if schedule.items == 1:
                code.line("if (!place[item].valid) return;")
            self.load_item(loads)
        self.load_guarded(loads)
        code.line()
        with code.unrolled("item", "ITEMS"):
            code.line("if (!place[item].valid) continue;")
            self.declare_results(in_packs)
            with code.unrolled("lane", "LANES"):
                values = self.compute(roots, self.known)
                for store in stores:
                    if store in in_packs:
                        code.line(f"y{store.access}[lane] = {values[store.value]};")
                    if store.operands:
                        self._store_guarded(store, values)
            self.store_results(plain, "place[item]", "place[item].valid")

    def _is_vector(self, store: Store) -> bool:
        """If a guarded store is, its guard and its displacement are the same in all its lanes."""
        return self.schedule.accesses[store.access].stride is Stride.VECTOR

    def _store_guarded(self, store: Store, values: Mapping[int, str]) -> None:
        """Within the loop over lanes."""
        access, valid = store.access, "place[item].valid"
        guard, *distance = (values[each] for each in store.operands)
        if self.schedule.accesses[access].is_status:
            report = f"report(nest.status{access}, (int)nest.code{access})"
            self.code.line(f"if ({guard} && lane < {valid}) {report};")
            return
        first = " + ".join([self.address(access, "place[item]"), *distance])
        if self._is_vector(store):
            with self.code.block(f"if ({guard} && lane == LANES - 1)"):
                self.store(access, first, f"y{access}", valid)
        else:
            element = f"({first})[lane * {self._step(access)}]"
            self.code.line(f"if ({guard} && lane < {valid}) {element} = {values[store.value]};")
