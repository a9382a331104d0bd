"""What every style of nest writes: loads and stores of packs, and the arithmetic between them.

The generated names are `v` for an instruction's value, `x` for loaded packs, `y` for packs about
to be stored, each followed by its number.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from aclnn.kernels.cuda import instructions
from aclnn.kernels.cuda.code import Code
from aclnn.kernels.cuda.instructions import memory_type, value_type
from aclnn.kernels.cuda.structure import TILE_HEIGHT, Stride, Structure, Style
from aclnn.kernels.loops import Store, needed
from aclnn.kernels.passes import varying


class PackWriter:
    """`known` holds an expression for each instruction whose value is in scope."""

    def __init__(self, code: Code, structure: Structure) -> None:
        self.code = code
        self.structure = structure
        self.instructions = structure.body.instructions
        self.known: dict[int, str] = {}

    def write_uniform_values(self) -> None:
        """Those that no tensor enters."""
        body = self.structure.body
        changing = varying(body, range(len(self.structure.operands)), reductions=True)
        used = needed(self.instructions, (store.value for store in body.stores))
        self.known = self.compute((each for each in used if each not in changing), {})

    def type_of(self, number: int) -> str:
        return value_type(self.instructions[number].dtype)

    def expression(self, number: int, known: Mapping[int, str]) -> str:
        instruction = op, dtype, operands, payload = self.instructions[number]
        if op == "constant":
            return instructions.constant(dtype, payload)
        if op == "scalar":
            return f"from_bits<{value_type(dtype)}>(nest.scalars[{payload}])"
        if op == "load":
            still = self.structure.operands[payload].stride is Stride.STILL
            return f"x{number}[item][{0 if still else 'lane'}]"
        source = self.instructions[operands[-1]].dtype
        return instructions.spell(instruction, source, [known[each] for each in operands])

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
        return [number for number in wanted if self.instructions[number].op == "load"]

    def pack_type(self, access: int) -> str:
        dtype, stride, _ = self.structure.operands[access]
        kind = "Vector" if stride is Stride.VECTOR else "Scalars"
        return f"{kind}<{memory_type(dtype)}, {1 if stride is Stride.STILL else 'LANES'}>"

    def load(self, access: int, address: str, valid: str) -> str:
        stride = self.structure.operands[access].stride
        if stride is Stride.VECTOR:
            return f"load_vector<LANES>({address}, {valid})"
        if stride is Stride.STILL or self.structure.lanes == 1:
            return f"load_scalar({address}, {valid})"
        return f"load_strided<LANES>({address}, {self._step(access)}, {valid})"

    def store(self, access: int, address: str, values: str, valid: str) -> None:
        if self.structure.operands[access].stride is Stride.VECTOR:
            self.code.line(f"store_vector({address}, {values}, {valid});")
        else:
            self.code.line(f"store_strided({address}, {self._step(access)}, {values}, {valid});")

    def _step(self, access: int) -> str:
        return f"nest.tensor{access}.strides[{self.structure.vector_axis}]"

    def declare_loads(self, loads: Sequence[int]) -> None:
        for number in loads:
            self.code.line(f"{self.pack_type(self.instructions[number].payload)} x{number}[ITEMS];")

    def load_item(self, loads: Sequence[int], places: str) -> None:
        for number in loads:
            access = self.instructions[number].payload
            load = self.load(access, f"nest.tensor{access}.at({places})", "place[item].valid")
            self.code.line(f"x{number}[item] = {load};")

    def declare_results(self, stores: Sequence[Store]) -> None:
        for store in stores:
            dtype = self.structure.operands[store.access].dtype
            self.code.line(f"{memory_type(dtype)} y{store.access}[LANES];")

    def store_results(self, stores: Sequence[Store], places: str, valid: str) -> None:
        for access, _, _ in stores:
            self.store(access, f"nest.tensor{access}.at({places})", f"y{access}", valid)


class MapWriter(PackWriter):
    """Neighbouring threads take neighbouring packs, and a thread's items lie a block apart."""

    def write(self) -> None:
        code, structure, stores = self.code, self.structure, self.structure.body.stores
        roots = [store.value for store in stores]
        loads = self.loads_for(roots, self.known)
        if structure.style is Style.TILES:
            shape = f"LANES, RAGGED, {structure.tile_width}, {TILE_HEIGHT}"
            place = f"locate_in_tile<{shape}>(nest.outer, nest.height, position)"
        else:
            place = "locate<LANES, RAGGED>(nest.outer, position)"

        code.comment("Every load is under way before the first result is needed.")
        code.line(f"Place<Index, {structure.outer_axes}> place[ITEMS];")
        self.declare_loads(loads)
        with code.unrolled("item", "ITEMS"):
            code.line("const Index position = (unit * ITEMS + item) * THREADS + thread;")
            code.line(f"place[item] = {place};")
            self.load_item(loads, "place[item]")
        code.line()
        with code.unrolled("item", "ITEMS"):
            code.line("if (!place[item].valid) continue;")
            self.declare_results(stores)
            with code.unrolled("lane", "LANES"):
                values = self.compute(roots, self.known)
                for store in stores:
                    code.line(f"y{store.access}[lane] = {values[store.value]};")
            self.store_results(stores, "place[item]", "place[item].valid")
