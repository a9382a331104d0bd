"""The LLVM function of a contraction, which stages blocks and calls the microkernel on them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from aclnn.kernels.cpu.contraction.microkernel import SHARE_BITS, Job, register_lanes
from aclnn.kernels.cpu.contraction.schedule import (
    TRANSPOSED_COLUMNS,
    Blocks,
    ContractionSchedule,
    Scratch,
)
from aclnn.kernels.cpu.contraction.staging import Staging, ceiling, stretch, transpose
from aclnn.kernels.cpu.contraction.walks import Stretch, Walk
from aclnn.kernels.cpu.emit.kernel import ENTRY
from aclnn.kernels.cpu.emit.loops import unravel
from aclnn.kernels.cpu.emit.parameters import Parameters
from aclnn.kernels.cpu.llvm import Function, Register, Variable, module_text
from aclnn.kernels.cpu.machine import Machine
from aclnn.kernels.cpu.math.conversions import element_of


def write_contraction(schedule: ContractionSchedule, machine: Machine) -> str:
    """`kernel(parameters, bases, begin, end, scratch)` does the blocks from `begin` up to `end`."""
    function = Function(machine)
    words, bases, begin, end, memory = arguments = function.arguments(
        parameters="ptr", bases="ptr", begin="i64", end="i64", scratch="ptr"
    )
    parameters = Parameters(words, bases)
    blocks = Blocks(*parameters.words(len(Blocks._fields)))
    places = zip(Scratch._fields, parameters.words(len(Scratch._fields)))
    scratch = Scratch(*(n if name.endswith("pitch") else memory.offset(n) for name, n in places))
    products = [Staging(each, parameters, blocks, scratch) for each in schedule.products]
    epilogue = Walk(schedule.epilogue, parameters)
    selector = schedule.selector and Walk(schedule.selector, parameters)
    sums = [scratch.sums.offset(scratch.product_pitch * n) for n in range(len(products))]

    down = ceiling(blocks.height, blocks.block_height)
    across = ceiling(blocks.width, blocks.block_width)
    rows_first = blocks.rows_first > 0
    counts = [end, rows_first.choose(across, down), rows_first.choose(down, across)]
    with function.count(begin, end) as task:
        batch, slow, fast = unravel(task, counts)
        top = rows_first.choose(fast, slow) * blocks.block_height
        left = rows_first.choose(slow, fast) * blocks.block_width
        rows = stretch(top, blocks.block_height, blocks.height)
        columns = stretch(left, blocks.block_width, blocks.width)
        for group, matrix in _groups(selector, rows) if selector else [(rows, batch)]:
            for product, own in zip(products, sums):
                for strip, place, is_complete in _strips(
                    product, batch, matrix, group, columns, own
                ):
                    if product is products[-1]:
                        with function.when(is_complete):
                            tiles = [each.offset(place) for each in sums]
                            _finish(schedule, epilogue, scratch, batch, strip, columns, tiles)
    return module_text({f"void @{ENTRY}({', '.join(map(str, arguments))})": function})


def _groups(selector: Walk, rows: Stretch) -> Iterator[tuple[Stretch, Register]]:
    """Each run of rows that are in one group, and a row by which to find its right factor."""
    function, end, position = rows.start.function, rows.start + rows.size, Variable(rows.start)
    with function.repeat() as loop:
        first = position.get()
        loop.proceed_if(first < end)
        with function.repeat() as search:
            position.set(row := position.get() + 1)
            search.proceed_if(row < end)
            search.proceed_if(selector.element(row).equals(selector.element(first)))
        yield Stretch(first, position.get() - first), first


def _strips(
    product: Staging,
    batch: Register,
    right_batch: Register,
    rows: Stretch,
    columns: Stretch,
    sums: Register,
) -> Iterator[tuple[Stretch, Register, Register]]:
    """One product of one task. Iterate to write what follows each strip.

    That gets the strip's rows, where its sums start in their tile, and whether they are complete.
    """
    function, blocks, scratch = product.function, product.blocks, product.scratch
    words = product.words
    with function.count(0, blocks.depth, blocks.block_depth) as start:
        depth = stretch(start, blocks.block_depth, blocks.depth)
        is_complete = (start + depth.size).equals(blocks.depth)
        product.stage_right(right_batch, depth, columns)
        product.list_upcoming(right_batch, depth, columns, is_complete)
        product.list_offsets(depth)
        with function.count(0, rows.size, blocks.strip) as first:
            strip = stretch(rows.start + first, blocks.strip, rows.start + rows.size)
            place = first * scratch.strip_pitch
            product.stage_left(batch, strip, depth)
            job = Job(
                rows=scratch.rows,
                height=strip.size,
                offsets=scratch.offsets,
                depth=ceiling(depth.size, product.together),
                run=words.run.binary("udiv", product.together),
                slivers=scratch.slivers,
                width=ceiling(columns.size, product.kernel.sliver),
                step=words.step,
                sums=sums.offset(place),
                pitch=scratch.sums_pitch,
                adds=start,
                shifts=scratch.shifts,
                scales=scratch.scales,
                upcoming=scratch.upcoming,
                unit=words.unit,
                share=(words.units << SHARE_BITS).binary("udiv", rows.size),
                first_row=first,
            )
            function.invoke("void", words.microkernel.cast("inttoptr", "ptr"), job)
            yield strip, place, is_complete


def _finish(
    schedule: ContractionSchedule,
    epilogue: Walk,
    scratch: Scratch[Register],
    batch: Register,
    rows: Stretch,
    columns: Stretch,
    tiles: Sequence[Register],
) -> None:
    function, dtype, matrix = batch.function, schedule.sums, epilogue.matrix(batch)
    if not schedule.transposes_sums:
        epilogue.finish(matrix, rows, columns, tiles, scratch.sums_pitch)
        return
    side, element = register_lanes(dtype, function.machine), element_of(dtype)
    pitch = scratch.transposed_pitch
    targets = [scratch.transposed.offset(pitch * TRANSPOSED_COLUMNS * n) for n in range(len(tiles))]
    with function.count(0, columns.size, TRANSPOSED_COLUMNS) as first:
        few = stretch(first, first.like(TRANSPOSED_COLUMNS), columns.size)
        for tile, target in zip(tiles, targets):
            with function.count(0, rows.size, side) as top:
                corner = tile.offset(top * scratch.sums_pitch).offset(first, element)
                lines = [corner.offset(scratch.sums_pitch * row) for row in range(side)]
                transpose(lines, few.size, dtype, target.offset(top, element), pitch)
        epilogue.finish(matrix, Stretch(columns.start + first, few.size), rows, targets, pitch)
