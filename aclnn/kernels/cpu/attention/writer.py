"""The LLVM function for an attention: which columns and keys each of its tasks has."""

from __future__ import annotations

from aclnn.kernels.cpu.attention.blocks import Columns
from aclnn.kernels.cpu.attention.decoding import Decoding
from aclnn.kernels.cpu.attention.gradient import Gradient
from aclnn.kernels.cpu.attention.panels import Panels
from aclnn.kernels.cpu.attention.schedule import AttentionSchedule, Style
from aclnn.kernels.cpu.attention.sequences import (
    Sequence,
    Sequences,
    divided,
    least,
    most,
    rounded_up,
)
from aclnn.kernels.cpu.emit.kernel import ENTRY
from aclnn.kernels.cpu.llvm import Function, Register, Variable, module_text
from aclnn.kernels.cpu.machine import Machine

# The keys that a query sees are dealt to the parts in multiples of this.
_PART_GRAIN = 32


def write_attention(schedule: AttentionSchedule, machine: Machine) -> str:
    function = Function(machine)
    arguments = function.arguments(words="ptr", bases="ptr", begin="i64", end="i64", scratch="ptr")
    words, bases, begin, end, scratch = arguments
    sequences = Sequences(words, bases, scratch)
    style = {Style.PANELS: Panels, Style.DECODING: Decoding, Style.GRADIENT: Gradient}
    blocks = style[schedule.style](schedule, sequences)
    with function.count(begin, end) as unit:
        if isinstance(blocks, Gradient):
            _gradient_task(blocks, unit)
        else:
            assert isinstance(blocks, Panels | Decoding)
            _forward_task(blocks, unit)
    return module_text({f"void @{ENTRY}({', '.join(map(str, arguments))})": function})


def _forward_task(blocks: Panels | Decoding, unit: Register) -> None:
    """A block of columns, which may span packed sequences, and a part of the keys."""
    sequences, sizes = blocks.sequences, blocks.sizes
    columns = sizes.query_tokens * sizes.group
    count = (columns + sizes.block_columns - 1).binary("udiv", sizes.block_columns)
    unit, part = divided(unit, sizes.parts)
    unit, block = divided(unit, count)
    batch, head = divided(unit, sizes.key_heads)
    # Later queries see more keys, and a thread should end on its shortest tasks.
    column = Variable((count - 1 - block) * sizes.block_columns)
    end = least(column.get() + sizes.block_columns, columns)
    with blocks.function.repeat() as loop:
        first = column.get()
        loop.proceed_if(first < end)
        number = sequences.holding(batch, first.binary("udiv", sizes.group))
        sequence = sequences.sequence(number, head)
        stop = most(least(end, sequence.queries.stop * sizes.group), first + 1)
        _do_columns(blocks, sequence, first, stop, part)
        column.set(stop)


def _gradient_task(blocks: Gradient, unit: Register) -> None:
    """One head of one sequence. The parts take its blocks of columns in turn."""
    sequences, sizes = blocks.sequences, blocks.sizes
    unit, part = divided(unit, sizes.parts)
    sequence = sequences.sequence(*divided(unit, sizes.key_heads))
    keys = most(sequence.keys.stop - sequence.keys.start, 0)
    for sums in blocks.key_gradients(sequence, part, unit.like(0)):
        sequences.clear(sums.address, keys * sums.down)
    start = sequence.queries.start * sizes.group + part * sizes.block_columns
    end = sequence.queries.stop * sizes.group
    with blocks.function.count(start, end, sizes.parts * sizes.block_columns) as first:
        _do_columns(blocks, sequence, first, least(first + sizes.block_columns, end), part)


def _do_columns(
    blocks: Panels | Decoding, sequence: Sequence, first: Register, stop: Register, part: Register
) -> None:
    function, sequences, sizes = blocks.function, blocks.sequences, blocks.sizes
    real = least(stop, (sequence.queries.start + sequence.queries.length) * sizes.group)
    places = (sequences.place(sequence, each) for each in (first, most(real - 1, first)))
    low, high = sequences.visible(sequence, *places)
    if not isinstance(blocks, Gradient):
        # By the length and not the capacity, so that the parts stay even.
        share = (most(high - low, 0) + sizes.parts - 1).binary("udiv", sizes.parts)
        low += rounded_up(share, _PART_GRAIN) * part
        high = least(high, low + rounded_up(share, _PART_GRAIN))
    has_work = (first < real) & (low < high)
    with function.when(has_work):
        blocks.attend(Columns(sequence, first, real - first, part), low, high)
    with function.count(has_work.choose(real, first), stop) as column:
        blocks.write_nothing(sequence, column, part)
