"""The innermost loops of a contraction, which keep a tile of sums in registers.

A tile is a few rows high and a few slivers wide. A sliver is up to 16 columns of the right factor
that lie side by side. Elements of the left factor are broadcast one at a time, each from the
address of its row plus the offset of its depth. So the left factor may have any strides, and
a convolution's windows are read where they lie.

The routine knows nothing of factors' formulas or of epilogues, so a few copies serve all products.
"""

from __future__ import annotations

import enum
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from aclnn.dtypes import INT8, INT16, DType
from aclnn.kernels.cpu.contraction import fixed_point
from aclnn.kernels.cpu.contraction.formats import NIBBLES, Format, Int4, interleaved
from aclnn.kernels.cpu.emit.kernel import ENTRY
from aclnn.kernels.cpu.llvm import Function, Register, Variable, join, module_text
from aclnn.kernels.cpu.machine import CACHE_LINE, Machine
from aclnn.kernels.cpu.math.conversions import element_of
from aclnn.layout import PANEL

# Six rows of two registers fill the 12 that AVX2 can spare, and six of four the 24 of the others.
HEIGHT = 6
# Eight sums hide the latency of two multipliers.
BUSY_REGISTERS = 8
# The table of rows goes on for this many entries, which are only prefetched.
ROWS_AHEAD = 8
# The fractions of `Job.share` have this many bits.
SHARE_BITS = 16
# More streams than this read no faster.
_MAX_SLIVERS = 4
# How far down its panel each of them is prefetched.
_BYTES_AHEAD = 2048


class Prefetch(enum.Enum):
    """What comes from memory, and is asked for while the tiles before it are computed."""

    NOTHING = "nothing"
    ROWS = "the next rows"
    BLOCK = "a share of the next block"
    PANELS = "further down the panels"


class Microkernel(NamedTuple):
    """All that the routine's code depends on."""

    sums: DType
    format: Format
    sliver: int  # in columns
    step: int = 0  # `Job.step`, where it is always the same
    height: int = HEIGHT
    prefetch: Prefetch = Prefetch.NOTHING
    fixed_point: bool = False  # of a single row, whose table then lists `fixed_point.LINES`

    def lanes(self, machine: Machine) -> int:
        return min(self.sliver, register_lanes(self.sums, machine))

    def slivers(self, height: int, machine: Machine) -> int:
        """How wide a tile of that height is. A quarter of the registers hold no sums."""
        registers = min(BUSY_REGISTERS, machine.registers * 3 // 4 // height)
        if self.fixed_point:
            return 2 if self.format.int4 is Int4.DEPTH else 1
        slivers = max(1, min(_MAX_SLIVERS, registers * self.lanes(machine) // self.sliver))
        return 1 << slivers.bit_length() - 1

    def left(self, machine: Machine) -> DType:
        """What the left factor's rows hold."""
        if self.sums.is_float:
            return self.sums
        return INT8 if machine.is_arm and "dotprod" in machine.features else INT16

    def together(self, machine: Machine) -> int:
        """How many terms of a sum one instruction takes. They are one step along the depth."""
        return self.sums.itemsize // self.left(machine).itemsize

    def write(self, machine: Machine) -> str:
        function = Function(machine)
        pointers = {"rows", "offsets", "slivers", "sums", "shifts", "scales", "upcoming"}
        kinds = {name: "ptr" if name in pointers else "i64" for name in Job._fields}
        job = Job(*function.arguments(**kinds))
        _Writer(function, self, job).write()
        return module_text({f"void @{ENTRY}({', '.join(map(str, job))})": function})


class Job(NamedTuple):
    """The routine's arguments. Distances are in bytes."""

    rows: Register  # a table of addresses
    height: Register
    offsets: Register  # a table, with an entry for each step along the depth
    depth: Register  # in those steps
    run: Register  # how many steps are summed in registers, before they join the sums in memory
    slivers: Register  # a table of addresses
    width: Register  # in slivers
    step: Register  # from one row of a sliver to the next
    sums: Register
    pitch: Register  # from one row of `sums`, `shifts` or `scales` to the next
    adds: Register  # 0 if `sums` hold nothing yet
    shifts: Register
    scales: Register
    # The block's rows share out the next block's slivers between them: each step of each row asks
    # for a `share` of a `unit` of bytes. With `Prefetch.PANELS`, that unit is a whole panel, and
    # with `Prefetch.ROWS` it is how far the prefetch lags.
    upcoming: Register
    unit: Register
    share: Register
    first_row: Register


def register_lanes(dtype: DType, machine: Machine) -> int:
    return machine.lanes * 4 // dtype.itemsize


def widest_sliver(dtype: DType, machine: Machine) -> int:
    return min(PANEL, register_lanes(dtype, machine) * machine.registers // 8)


def _in_order(total: Register) -> Register:
    """Keeps later loads after it. LLVM would start them early, and spill sums to make room."""
    function, machine = total.function, total.function.machine
    if not (machine.is_x86 or machine.is_arm):
        return total
    kind = "w" if machine.is_arm else "v" if machine.has_avx512 else "x"
    text = f'call {total.type} asm sideeffect "", "={kind},0,~{{memory}}"({total})'
    return function.emit(total.element, total.lanes, text)


class _Writer:
    def __init__(self, function: Function, kernel: Microkernel, job: Job) -> None:
        self.function = function
        self.kernel = kernel
        self.job = job
        self.element = element_of(kernel.sums)
        self.lanes = kernel.lanes(function.machine)
        self.together = kernel.together(function.machine)
        # Which column each of a sliver's lanes has. AVX2 interleaves within halves of a register.
        self.columns = list(range(kernel.sliver))
        if (self.together, self.lanes, kernel.sliver) == (
            2,
            8,
            16,
        ) and not kernel.format.interleaved:
            self.columns = [*range(4), *range(8, 12), *range(4, 8), *range(12, 16)]
        self.step = job.step.like(kernel.step or job.step)

    def write(self) -> None:
        """With every height of tile, so that no number of rows needs another routine."""
        function, kernel, job = self.function, self.kernel, self.job
        with function.count(0, job.height, kernel.height) as top:
            left = (job.height - top).intrinsic("smin", kernel.height)
            for height in range(kernel.height, 0, -1):
                with function.when(left.equals(height)):
                    done = function.constant(0)
                    widest = kernel.slivers(height, function.machine)
                    # A tile of one sliver waits for its loads, so whole tiles have a middle width.
                    middle = min(2, widest) if height == kernel.height else 1
                    for slivers in dict.fromkeys((widest, middle, 1)):
                        stop = job.width & -slivers
                        with function.count(done, stop, slivers) as first:
                            self._tile(top, height, first, slivers)
                        done = stop

    def _tile(self, top: Register, height: int, first: Register, slivers: int) -> None:
        function, kernel, job = self.function, self.kernel, self.job
        rows = [job.rows.word(top + row, "ptr") for row in range(height)]
        bases = [job.slivers.word(first + each, "ptr") for each in range(slivers)]
        column = first * (kernel.sliver * kernel.sums.itemsize)
        count = slivers * kernel.sliver // self.lanes
        zero = function.constant(0, self.element, self.lanes)
        turn = NIBBLES if kernel.fixed_point else max(2, kernel.format.depth_per_row)
        prefetch = self._prefetcher(top, height, first, slivers, turn)
        position, run_offset = Variable(top.like(0)), Variable(column)
        units = Variable(job.rows.word(fixed_point.UNITS * kernel.fixed_point, "ptr"))

        with function.count(0, job.depth, job.run) as start:
            stop = (start + job.run).intrinsic("smin", job.depth)
            totals = [[Variable(zero) for _ in range(count)] for _ in rows]
            shifts, scales = (each.offset(run_offset.get()) for each in (job.shifts, job.scales))
            unit = None
            if kernel.fixed_point:
                unit = units.get().load("float")
                units.set(units.get().offset(1, "float"))
            for is_whole in function.either(unit > 0, usually=True) if unit else [False]:
                if unit and is_whole:
                    sums = self._fixed_point_run(bases, position, start, stop, prefetch)
                    floats = fixed_point.as_floats(kernel.format.int4, sums, unit)
                    for total, value in zip(totals[0], floats, strict=True):
                        total.set(value)
                    continue
                with function.count(start, stop - (turn - 1), turn) as depth:
                    prefetch(depth)
                    self._steps(rows, bases, shifts, totals, position, depth, turn)
            if turn == 2:
                with function.when(((stop - start) & 1) > 0):
                    self._steps(rows, bases, shifts, totals, position, stop - 1, 1)
            corner = job.sums.offset(top * job.pitch + column)
            self._add_to_memory(totals, corner, scales, (job.adds | start).equals(0))
            run_offset.set(run_offset.get() + job.pitch)

    def _fixed_point_run(
        self,
        bases: Sequence[Register],
        position: Variable,
        start: Register,
        stop: Register,
        prefetch: Callable[[Register], None],
    ) -> Sequence[tuple[Variable, Variable]]:
        """Each register's sums with the row's upper halves, and with its lower ones."""
        function, lanes, stored = self.function, self.lanes, self.kernel.format
        halves = self.job.rows.word(fixed_point.HALVES, "ptr")
        places = list(itertools.product(bases, range(0, self.kernel.sliver, lanes)))
        zero = function.constant(0, "i32", lanes)
        count = len(places) if stored.int4 is Int4.DEPTH else 4
        sums = [(Variable(zero), Variable(zero)) for _ in range(count)]
        with function.count(start, stop, NIBBLES) as depth:
            prefetch(depth)
            here = position.get()
            position.set(here + self.step * (NIBBLES // stored.depth_per_row))
            words = [base.offset(here).offset(n, "i32").load("i32", lanes) for base, n in places]
            for number, half, left, right in fixed_point.terms(stored.int4, halves, depth, words):
                total = sums[number][half]
                total.set(_in_order(self._multiply_add(left, right, total.get())))
        return sums

    def _steps(
        self,
        rows: Sequence[Register],
        bases: Sequence[Register],
        shifts: Register,
        totals: Sequence[Sequence[Variable]],
        position: Variable,
        depth: Register,
        steps: int,
    ) -> None:
        sums = [[total.get() for total in row] for row in totals]
        here, stored = position.get(), self.kernel.format
        for step in range(steps):
            offset = self.job.offsets.word(depth + step)
            left = (row.offset(offset).load(self.element).splat(self.lanes) for row in rows)
            right = (each for base in bases for each in self._right(base.offset(here), step))
            if stored.shifted:
                right = (each + self._vector(shifts, n) for n, each in enumerate(right))
            # The shorter side stays in registers, and the other passes through one.
            if len(sums) >= len(sums[0]):
                held = list(enumerate(right))
                cells = ((row, column) for row in enumerate(left) for column in held)
            else:
                held = list(enumerate(left))
                cells = ((row, column) for column in enumerate(right) for row in held)
            for (row, x), (column, y) in cells:
                sums[row][column] = _in_order(self._multiply_add(x, y, sums[row][column]))
            if (step + 1) % stored.depth_per_row == 0:
                here += self.step * self.together
        position.set(here)
        for variables, values in zip(totals, sums):
            for variable, value in zip(variables, values):
                variable.set(value)

    def _right(self, address: Register, step: int) -> Iterator[Register]:
        """One step of a sliver, a register at a time."""
        kernel, lanes, together = self.kernel, self.lanes, self.together
        if together == 1:
            for start in range(0, kernel.sliver, lanes):
                yield kernel.format.widened(address, range(start, start + lanes), step, kernel.sums)
            return
        element = element_of(kernel.left(self.function.machine))
        if kernel.format.interleaved:
            terms = address.load(element, kernel.sliver * together)
        else:
            rows = (
                address.offset(self.step * n).load("i8", kernel.sliver) for n in range(together)
            )
            terms = interleaved([row.cast("sext", element) for row in rows])
            terms = terms.shuffle([n * together + k for n in self.columns for k in range(together)])
        yield from terms.pieces(lanes * together)

    def _multiply_add(self, left: Register, right: Register, total: Register) -> Register:
        function, lanes = self.function, self.lanes
        if left.is_float:
            return left.intrinsic("fmuladd", right, total)
        if self.together == 4:
            left = function.emit("i8", 4 * lanes, f"bitcast {left} to {right.type}")
            name = f"llvm.aarch64.neon.sdot.{total.mangled}.{right.mangled}"
            return function.call("i32", lanes, name, [total, left, right])
        # LLVM knows this as x86's pmaddwd, whose sums of two products are exact.
        left = function.emit("i16", 2 * lanes, f"bitcast {left} to <{2 * lanes} x i16>")
        terms = left.cast("sext", "i32") * right.cast("sext", "i32")
        even, odd = (terms.shuffle(range(first, 2 * lanes, 2)) for first in (0, 1))
        return total + (even + odd)

    def _add_to_memory(
        self,
        totals: Sequence[Sequence[Variable]],
        corner: Register,
        scales: Register,
        is_first: Register,
    ) -> None:
        for number, row in enumerate(totals):
            address = corner.offset(self.job.pitch * number)
            earlier = is_first.choose(self.function.zeros(), address)
            for index, total in enumerate(self._by_column([each.get() for each in row])):
                before = self._vector(earlier, index)
                if self.kernel.format.scaled:
                    total = total.intrinsic("fmuladd", self._vector(scales, index), before)
                else:
                    total += before
                address.offset(index * self.lanes, self.element).store(total)

    def _by_column(self, totals: Sequence[Register]) -> Sequence[Register]:
        if self.columns == sorted(self.columns):
            return totals
        slivers = (join(pair) for pair in zip(totals[::2], totals[1::2]))
        return [half for each in slivers for half in each.shuffle(self.columns).pieces(self.lanes)]

    def _vector(self, address: Register, index: int) -> Register:
        return address.offset(index * self.lanes, self.element).load(self.element, self.lanes)

    def _prefetcher(
        self, top: Register, height: int, first: Register, slivers: int, steps: int
    ) -> Callable[[Register], None]:
        """What to ask for in each turn of a tile's loop, which takes so many `steps`."""
        job, prefetch = self.job, self.kernel.prefetch
        if prefetch is Prefetch.NOTHING:
            return lambda depth: None
        if prefetch is Prefetch.ROWS:
            below = job.rows.offset(top + height, "i64")

            def next_rows(depth: Register) -> None:
                # The rows take turns, so each is asked for once in a cache line's worth of steps.
                row = below.word((depth >> 1) & (ROWS_AHEAD - 1), "ptr")
                row.offset(job.offsets.word(depth) - job.unit).prefetch(level=2)

            return next_rows
        if prefetch is Prefetch.PANELS:
            kernel = self.kernel
            size = kernel.step * self.together * steps // kernel.format.depth_per_row
            bases = [job.slivers.word(first + each, "ptr") for each in range(slivers)]
            position = Variable(top.like(_BYTES_AHEAD))

            def further_down(depth: Register) -> None:
                # At the end of its panel, each stream goes on in the next tile's.
                ahead = position.get()
                position.set(ahead + size)
                ahead += (ahead < job.unit).choose(0, job.unit * (slivers - 1))
                for base, line in itertools.product(bases, range(0, size, CACHE_LINE)):
                    base.offset(ahead + line).prefetch(level=2)

            return further_down
        upcoming = [job.upcoming.word(first + each, "ptr") for each in range(slivers)]
        earlier = ((job.first_row + top) * job.depth * job.share) >> SHARE_BITS
        units = (job.share * (height * steps) + ((1 << SHARE_BITS) - 1)) >> SHARE_BITS
        distance, advance = Variable(earlier * job.unit), units * job.unit

        def next_block(depth: Register) -> None:
            for base in upcoming:
                base.offset(distance.get()).prefetch(level=2)
            distance.set(distance.get() + advance)

        return next_block
