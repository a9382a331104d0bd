"""Bringing a block of each of a product's factors to where the microkernel reads it."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from aclnn.dtypes import DType
from aclnn.kernels.cpu.contraction import fixed_point
from aclnn.kernels.cpu.contraction.formats import Format, interleaved
from aclnn.kernels.cpu.contraction.microkernel import ROWS_AHEAD
from aclnn.kernels.cpu.contraction.schedule import (
    Blocks,
    ProductSchedule,
    ProductWords,
    Reading,
    Scratch,
)
from aclnn.kernels.cpu.contraction.walks import Stretch, Walk
from aclnn.kernels.cpu.emit.parameters import Parameters
from aclnn.kernels.cpu.llvm import Register, join
from aclnn.kernels.cpu.machine import CACHE_LINE
from aclnn.kernels.cpu.math.conversions import element_of

Put = Callable[[Register, Register, Register], None]
# Shuffles that stay within this many bytes are the quick ones on x86.
_SHUFFLE_BYTES = 16


def ceiling(count: Register, divisor: Register | int) -> Register:
    return (count + divisor - 1).binary("udiv", divisor)


def stretch(start: Register, size: Register, end: Register) -> Stretch:
    return Stretch(start, size.intrinsic("smin", end - start))


class Staging:
    """One product, with its parameters read. `scratch` has the addresses of tiles."""

    def __init__(
        self,
        schedule: ProductSchedule,
        parameters: Parameters,
        blocks: Blocks[Register],
        scratch: Scratch[Register],
    ) -> None:
        self.function = blocks.height.function
        self.schedule, self.blocks, self.scratch = schedule, blocks, scratch
        self.kernel = schedule.microkernel
        self.together = self.kernel.together(self.function.machine)
        self.words = ProductWords(*parameters.words(len(ProductWords._fields)))
        self._left, self._right = Walk(schedule.left, parameters), Walk(schedule.right, parameters)
        self._upcoming, self._shift, self._scale = (
            each and Walk(each, parameters)
            for each in (schedule.upcoming, schedule.shift, schedule.scale)
        )

    def list_offsets(self, depth: Stretch) -> None:
        function, reading, table = self.function, self.schedule.left_reading, self.scratch.offsets
        if reading is Reading.IN_PLACE:
            self._left.list_offsets(table, depth, self.together)
            return
        size = self.kernel.sums.itemsize
        steps: dict[Reading, Register | int] = {
            Reading.ALONG_DEPTH: size,
            Reading.ACROSS_LINES: size * function.machine.lanes,
            Reading.ACROSS_RUNS: self.words.left_pitch,
        }
        # A tile's offsets are the same in every block, and the first block is the deepest.
        with (
            function.when(depth.start.equals(0)),
            function.count(0, ceiling(depth.size, self.together)) as position,
        ):
            table.set_word(position, position * steps[reading])

    def stage_left(self, batch: Register, rows: Stretch, depth: Stretch) -> None:
        function, reading, table = self.function, self.schedule.left_reading, self.scratch.rows
        matrix, dtype = self._left.matrix(batch), self.kernel.left(function.machine)
        tile, pitch, lanes = self.scratch.left, self.words.left_pitch, function.machine.lanes
        if reading is Reading.IN_PLACE:
            ahead = stretch(rows.start, rows.size + ROWS_AHEAD, self.blocks.height)
            self._left.list_rows(table, matrix, ahead)
        elif reading is Reading.ACROSS_LINES:
            self._left.copy(matrix, depth, rows, _into_slivers(tile, pitch, lanes))
            with function.count(0, rows.size) as row:
                sliver = tile.offset(row.binary("udiv", lanes) * pitch)
                table.set_word(row, sliver.offset(row & (lanes - 1), element_of(dtype)))
        elif reading is Reading.ACROSS_RUNS:
            self._left.copy(matrix, depth, rows, _into_rows(tile, pitch))
            with function.count(0, rows.size) as row:
                table.set_word(row, tile.offset(row, element_of(dtype)))
        elif self.kernel.fixed_point:
            self._left.copy(matrix, rows, depth, _into_rows(tile, pitch))
            lines = [tile.offset(pitch * each) for each in range(fixed_point.LINES)]
            fixed_point.split_row(self.kernel.format.int4, lines, depth.size, self.words.run)
            for number, line in enumerate(lines):
                table.set_word(number, line)
        else:
            self._left.copy(matrix, rows, depth, _into_rows(tile, pitch))
            with function.count(0, rows.size) as row:
                table.set_word(row, address := tile.offset(row * pitch))
                if self.together > 1:
                    # The last step takes terms past the end, whatever the right factor has there.
                    end = address.offset(depth.size, element_of(dtype))
                    end.store(function.constant(0, "i32"))

    def stage_right(self, batch: Register, depth: Stretch, columns: Stretch) -> None:
        function, scratch, reading = self.function, self.scratch, self.schedule.right_reading
        matrix, sliver = self._right.matrix(batch), self.kernel.sliver
        for walk, tile in ((self._shift, scratch.shifts), (self._scale, scratch.scales)):
            if walk:
                run = self.words.run
                runs = Stretch(depth.start.binary("udiv", run), ceiling(depth.size, run))
                put = _into_rows(tile, scratch.sums_pitch)
                walk.copy(walk.matrix(batch), runs, columns, put, beside=True)
        if reading in (Reading.IN_PLACE, Reading.WIDENED):
            self._list_slivers(self._right, scratch.slivers, batch, depth.start, columns)
        if reading is Reading.IN_PLACE:
            return
        # A spare line keeps the slivers out of each other's sets in the cache.
        pitch = self.blocks.block_depth * self.kernel.step + CACHE_LINE
        slivers = ceiling(columns.size, sliver) * self.words.stages_right
        with function.count(0, slivers) as number:
            target, first = scratch.right.offset(number * pitch), number * sliver
            if reading is Reading.WIDENED:
                self._widen(scratch.slivers.word(number, "ptr"), first, depth.size, target)
            elif reading is Reading.ACROSS_LINES:
                # What is left there could be subnormal, which slows some processors a hundredfold.
                zeros = function.constant(0, element_of(self.kernel.format.stored), sliver)
                with (
                    function.when(columns.size < first + sliver),
                    function.count(0, depth.size) as row,
                ):
                    target.offset(row * self.kernel.step).store(zeros)
            else:
                end = columns.start + columns.size
                lines = stretch(columns.start + first, first.like(sliver), end)
                self._transpose(matrix, lines, depth, target)
            scratch.slivers.set_word(number, target)
        if reading is Reading.ACROSS_LINES:
            self._right.copy(matrix, depth, columns, _into_slivers(scratch.right, pitch, sliver))

    def list_upcoming(
        self, batch: Register, depth: Stretch, columns: Stretch, is_last: Register
    ) -> None:
        """The next block down the depth, or else the first of the next columns."""
        if self._upcoming:
            blocks, beside = self.blocks, columns.start + columns.size
            start = (is_last & (beside < blocks.width)).choose(beside, columns.start)
            row = is_last.choose(0, depth.start + depth.size)
            following = stretch(start, blocks.block_width, blocks.width)
            self._list_slivers(self._upcoming, self.scratch.upcoming, batch, row, following)

    def _list_slivers(
        self, load: Walk, table: Register, batch: Register, depth: Register, columns: Stretch
    ) -> None:
        stored = self.schedule.format
        row, each = depth.binary("udiv", stored.depth_per_row), stored.columns_per_element
        elements = Stretch(columns.start.binary("udiv", each), ceiling(columns.size, each))
        load.list_slivers(table, load.matrix(batch), row, elements, self.kernel.sliver // each)

    def _widen(self, source: Register, column: Register, depth: Register, target: Register) -> None:
        function, scratch, kernel = self.function, self.scratch, self.kernel
        stored: Format = self.schedule.format
        if kernel.format.interleaved:
            with function.count(0, depth, self.together) as position:
                rows = (
                    source.offset((position + n) * self.words.step) for n in range(self.together)
                )
                terms = interleaved([row.load("i8", kernel.sliver) for row in rows])
                terms = terms.cast("sext", element_of(kernel.format.stored))
                target.offset(position * kernel.step).store(terms)
            return
        element, steps = element_of(kernel.sums), stored.depth_per_row
        with function.count(0, depth, self.words.run) as start:
            place = start.binary("udiv", self.words.run) * scratch.sums_pitch
            shift, scale = (
                tile.offset(place).offset(column, element).load(element, kernel.sliver)
                for tile in (scratch.shifts, scratch.scales)
            )
            stop = (start + self.words.run).intrinsic("smin", depth)
            with function.count(start, stop, steps) as position:
                row = source.offset(position.binary("udiv", steps) * self.words.step)
                for step in range(steps):
                    lanes = kernel.lanes(function.machine)
                    registers = (range(n, n + lanes) for n in range(0, kernel.sliver, lanes))
                    value = join([stored.widened(row, n, step, kernel.sums) for n in registers])
                    value = value + shift if stored.shifted else value
                    value = value * scale if stored.scaled else value
                    target.offset((position + step) * kernel.step).store(value)

    def _transpose(
        self, matrix: Sequence[Register], lines: Stretch, depth: Stretch, target: Register
    ) -> None:
        """One sliver."""
        function, scratch, dtype = self.function, self.scratch, self.kernel.format.stored
        element, sliver, table = element_of(dtype), self.kernel.sliver, scratch.rows
        if self.schedule.right_reading is Reading.TRANSPOSED:
            self._right.list_rows(table, matrix, lines)
            start = depth.start
        else:
            self._right.copy(matrix, lines, depth, _into_rows(scratch.lines, scratch.line_pitch))
            with function.count(0, lines.size) as line:
                table.set_word(line, scratch.lines.offset(line * scratch.line_pitch))
            start = depth.start.like(0)
        side = min(sliver, function.machine.lanes * 4 // dtype.itemsize)
        with function.count(0, sliver, side) as first:
            # Columns past the end repeat the last one.
            numbers = ((first + each).intrinsic("smin", lines.size - 1) for each in range(side))
            rows = [table.word(each, "ptr").offset(start, element) for each in numbers]
            pitch = first.like(self.kernel.step)
            transpose(rows, depth.size, dtype, target.offset(first, element), pitch)


def _into_rows(tile: Register, pitch: Register) -> Put:
    def put(row: Register, column: Register, vector: Register) -> None:
        tile.offset(row * pitch).offset(column, vector.element).store(vector)

    return put


def _into_slivers(tile: Register, pitch: Register, sliver: int) -> Put:
    """Each holds so many columns of every row, and the next lies `pitch` further on."""

    def put(row: Register, column: Register, vector: Register) -> None:
        lanes = min(sliver, vector.function.machine.lanes)
        for number, piece in enumerate(vector.pieces(lanes)):
            start = column + number * lanes
            within = row * sliver + (start & (sliver - 1))
            tile.offset(start.binary("udiv", sliver) * pitch).offset(within, piece.element).store(
                piece
            )

    return put


def transpose(
    rows: Sequence[Register], length: Register, dtype: DType, target: Register, pitch: Register
) -> None:
    """Element j of each row goes into one vector, at `target + j * pitch`."""
    function, element = target.function, element_of(dtype)
    side = min(len(rows), _SHUFFLE_BYTES // dtype.itemsize)
    whole = length & -side
    # Interleaving the first half of the vectors with the second, log2(side) times over.
    orders = [
        [
            start + half + lane + source
            for start in range(0, len(rows), side)
            for lane in range(side // 2)
            for source in (0, len(rows))
        ]
        for half in (0, side // 2)
    ]
    with function.count(0, whole, side) as first:
        pieces = [row.offset(first, element).load(element, side) for row in rows]
        vectors = [join(pieces[each::side]) for each in range(side)]
        for _ in range(side.bit_length() - 1):
            pairs = zip(vectors[: side // 2], vectors[side // 2 :])
            vectors = [low.shuffle(order, high) for low, high in pairs for order in orders]
        for step, vector in enumerate(vectors):
            target.offset((first + step) * pitch).store(vector)
    with function.count(whole, length) as position:
        line = target.offset(position * pitch)
        for lane, row in enumerate(rows):
            line.offset(lane, element).store(row.offset(position, element).load(element))
