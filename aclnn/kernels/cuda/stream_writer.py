"""Writing a product that streams its weights. `streaming.py` chooses how.

Beside the names of `packs.py`, `t` and an axis's number is a coordinate within a thread's tile.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence

from aclnn.dtypes import FLOAT32, INT8
from aclnn.kernels.cuda.code import Code
from aclnn.kernels.cuda.instructions import memory_type
from aclnn.kernels.cuda.packs import MapWriter, PackWriter
from aclnn.kernels.cuda.schedule import Schedule
from aclnn.opcodes import Opcode


class StreamWriter(MapWriter):
    """Each team sums its tile, and then each thread of the block finishes one result at a time."""

    def write(self) -> None:
        code, schedule, stream = self.code, self.schedule, self.schedule.stream
        assert stream is not None
        outer, inner = stream.sides[: schedule.outer_axes], stream.sides[schedule.outer_axes :]
        results, products = math.prod(outer), schedule.products
        kind, tiles = self.type_of(products[0].total), "nest.outer, nest.last, unit * WIDTH"
        code.line(f"constexpr int WIDTH = {stream.width}, RESULTS = {results};")
        code.line(f"using Team = StreamTeam<THREADS, WIDTH, {str(stream.along_depth).lower()}>;")
        code.line(f"const auto row = in_tile<{_listed(outer)}>({tiles} + Team::tile(), 0);")
        code.line("const Index steps = unit * WIDTH + Team::tile() < nest.outer.count")
        code.line("    ? nest.inner.count : 0;")
        code.line(f"{kind} sums[{len(products)}][RESULTS] = {{}};")
        code.line("#pragma unroll 1")
        with code.block("for (Index step = Team::member(); step < steps; step += Team::SIZE)"):
            code.line(f"const auto place = corner<{_listed(inner)}>(nest.inner, step);")
            _StepWriter(code, schedule, self).write()
        code.line("Team::share(sums);")

        code.line("#pragma unroll 1")
        with code.block("for (unsigned at = thread; at < WIDTH * RESULTS; at += THREADS)"):
            for number, product in enumerate(products):
                total = f"Team::total<{kind}>({number} * WIDTH * RESULTS + at, sizeof(sums))"
                code.line(f"const {kind} v{product.total} = {total};")
                self.known[product.total] = f"v{product.total}"
            with code.block("[&]", "}();"):
                place = f"{tiles} + (Index)(at / RESULTS), at % RESULTS"
                self.write_items(f"in_tile<{_listed(outer)}>({place})")


class _StepWriter(PackWriter):
    """One step along the depth: all the loads of a tile, and then its arithmetic."""

    def __init__(self, code: Code, schedule: Schedule, outside: PackWriter) -> None:
        super().__init__(code, schedule)
        assert schedule.stream is not None
        self.known, self.tables, self.stream = outside.known, outside.tables, schedule.stream
        self.fetches = {fetch.value: fetch for fetch in self.stream.fetches}

    def write(self) -> None:
        code, stream, schedule = self.code, self.stream, self.schedule
        for number in self.fetches:
            if self.instructions[number].op is Opcode.LOAD:
                self._load(number)
        columns = [axis for axis in range(schedule.outer_axes) if axis not in stream.rows]
        depth = range(schedule.outer_axes, len(stream.sides))
        fours = [axis for axis in depth if stream.sides[axis] > 1][-1:] if stream.in_fours else []
        code.line()
        with contextlib.ExitStack() as loops:
            loops.enter_context(self._each_point([axis for axis in depth if axis not in fours]))
            for axis in fours:
                loops.enter_context(code.unrolled("four", str(stream.sides[axis] // 4)))
            for number, (_, left, right) in enumerate(schedule.products):
                self._fill(f"left{number}", left, stream.rows, fours)
                self._fill(f"right{number}", right, columns, fours)
                code.line(f"multiply_lines(left{number}, right{number}, sums[{number}]);")

    def _fill(self, name: str, value: int, lines: Sequence[int], fours: Sequence[int]) -> None:
        """A factor's next term for each line, or its next four bytes along the axis in `fours`."""
        code, terms = self.code, 4 if fours else 1
        value = self.instructions[value].operands[0] if fours else value
        code.line(f"{self.type_of(value)} {name}[{self._size(lines)}][{terms}];")
        with self._each_point(lines), code.unrolled("lane", str(terms)):
            for axis in fours:
                code.line(f"[[maybe_unused]] const int t{axis} = four * 4 + lane;")
            known = self.compute([value], self.known)
            code.line(f"{name}[{self._position(lines)}][lane] = {known[value]};")

    def _load(self, number: int) -> None:
        (_, axes, run), (_, dtype, operands, _) = self.fetches[number], self.instructions[number]
        code, lanes = self.code, self._size(run)
        pack = f"{'Vector' if run else 'Scalars'}<{memory_type(dtype)}, {lanes}>"
        code.line(f"{pack} x{number}[{self._size(axes)}];")
        with self._each_point(axes):
            known = self.compute(operands, self.known)
            guard, *distance = [known[each] for each in operands] or [""]
            address = " + ".join([self._address(number), *distance])
            if run:
                valid = f"{guard} ? {lanes} : 0" if guard else lanes
                code.line(
                    f"x{number}[{self._position(axes)}] = load_vector<{lanes}>({address}, {valid});"
                )
            else:
                element = f"load_if({address}, {guard})" if guard else f"*({address})"
                code.line(f"x{number}[{self._position(axes)}] = {{{element}}};")

    def expression(self, number: int, known: Mapping[int, str]) -> str:
        op, dtype, operands, _ = self.instructions[number]
        if op is Opcode.LOAD:
            _, axes, run = self.fetches[number]
            return f"x{number}[{self._position(axes)}][{self._position(run)}]"
        if op is Opcode.INDEX:
            run = self.fetches[number].run
            return self._position(run) if run else self._address(number)
        if (op, dtype) == (Opcode.CONVERT, FLOAT32):
            source, zero = self.instructions[operands[0]], "opaque_zero(nest.blocks)"
            inner = self.instructions[source.operands[0]] if source.op is Opcode.CONVERT else source
            if source.dtype is INT8 and inner.op is Opcode.NIBBLE:
                self.code.line(f"(void){known[operands[0]]};")  # or the compiler would warn of it
                word, position = (known[each] for each in inner.operands)
                return f"nibble_as_float({word}, {position}, {zero})"
            if source.dtype is INT8:
                return f"byte_as_float({known[operands[0]]}, {zero})"
        return super().expression(number, known)

    def _address(self, number: int) -> str:
        access = leader = self.instructions[number].payload
        while (earlier := self.schedule.accesses[leader].follows) is not None:
            leader = earlier
        axes = (axis for axis in self.fetches[number].axes if self.stream.sides[axis] > 1)
        moves = (f"t{axis} * nest.tensor{leader}.strides[{axis}]" for axis in axes)
        return " + ".join([self.address(access, "row, place"), *moves])

    def _size(self, axes: Sequence[int]) -> int:
        return math.prod(self.stream.sides[axis] for axis in axes)

    def _steps(self, axes: Sequence[int]) -> Iterator[tuple[int, int]]:
        """Each axis that the tile extends along, with its stride when they count row-major."""
        for index, axis in enumerate(axes):
            if self.stream.sides[axis] > 1:
                yield axis, self._size(axes[index + 1 :])

    def _position(self, axes: Sequence[int]) -> str:
        terms = (f"t{axis}" + f" * {step}" * (step > 1) for axis, step in self._steps(axes))
        return " + ".join(terms) or "0"

    @contextlib.contextmanager
    def _each_point(self, axes: Sequence[int]) -> Iterator[None]:
        """A loop for each axis. NVRTC 13.5 miscompiles one loop that takes remainders instead."""
        with contextlib.ExitStack() as loops:
            for axis, _ in self._steps(axes):
                loops.enter_context(self.code.unrolled(f"t{axis}", str(self.stream.sides[axis])))
            if not any(self._steps(axes)):
                loops.enter_context(self.code.block(""))
            yield


def _listed(sides: Sequence[int]) -> str:
    return ", ".join(map(str, sides))
