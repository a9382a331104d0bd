"""A bitonic network that sorts 64-bit words in memory, in vectors and without a branch on data.

Every exchange puts the smaller word first. So one with a word past the end changes nothing and is
left out, and the count need not be a power of two.
"""

from __future__ import annotations

from collections.abc import Sequence

from aclnn.kernels.cpu.llvm import Function, Register, Variable
from aclnn.kernels.cpu.machine import Machine

# A group of words takes its nearer exchanges in this many registers.
_REGISTERS = 8


def _width(machine: Machine) -> int:
    return machine.lanes // 2


def group_words(machine: Machine) -> int:
    return _REGISTERS * _width(machine)


def sort_words(words: Register, count: Register, *, merges: bool) -> None:
    """`count` is a multiple of a group.

    With `merges` it is a power of two, and the words rise and then fall.
    """
    function, name = words.function, "@merge_words" if merges else "@sort_words"
    routine = Function(function.machine)
    arguments = routine.arguments(words="ptr", count="i64")
    network = _Network(*arguments)
    if merges:
        network.halve(network.count >> 1)
    else:
        network.sort()
    signature = f"internal void {name}({', '.join(map(str, arguments))}) noinline"
    function.declarations |= {routine.text(signature): None, **routine.declarations}
    function.invoke("void", name, [words, count])


def _in_order(first: Register, second: Register) -> tuple[Register, Register]:
    swaps = second < first
    return swaps.choose(second, first), swaps.choose(first, second)


def _permuted(vector: Register, bits: int) -> Register:
    return vector.shuffle([lane ^ bits for lane in range(vector.lanes)]) if bits else vector


def _exchanged(registers: Sequence[Register], bits: int) -> list[Register]:
    """Each word with the one whose place differs from its own in those bits."""
    function, lanes = registers[0].function, registers[0].lanes
    across, within = divmod(bits, lanes)
    result = list(registers)
    for low, own in enumerate(registers):
        if not across:
            other = _permuted(own, within)
            upper = function.vector([-(lane > lane ^ within) for lane in range(lanes)], "i64")
            result[low] = ((other < own).cast("sext", "i64") ^ upper < 0).choose(other, own)
        elif (high := low ^ across) > low:
            result[low], larger = _in_order(own, _permuted(registers[high], within))
            result[high] = _permuted(larger, within)
    return result


def _halves(size: int) -> list[int]:
    return [1 << level for level in reversed(range(size.bit_length() - 1))]


class _Network:
    def __init__(self, words: Register, count: Register) -> None:
        self.words, self.count, self.function = words, count, words.function
        self.width, self.group = _width(words.function.machine), group_words(words.function.machine)

    def sort(self) -> None:
        sizes = (2 * half for half in reversed(_halves(self.group)))
        self._in_groups([bits for size in sizes for bits in (size - 1, *_halves(size // 2))])
        sorted_runs = Variable(self.count.like(self.group))
        with self.function.repeat() as loop:
            run = sorted_runs.get()
            loop.proceed_if(run < self.count)
            self._across_groups(run, mirrored=True)
            self.halve(run >> 1)
            sorted_runs.set(run << 1)

    def halve(self, first: Register) -> None:
        """The exchanges at that distance, and at each half of it."""
        distances = Variable(first)
        with self.function.repeat() as loop:
            distance = distances.get()
            loop.proceed_if(distance > self.group - 1)
            self._across_groups(distance, mirrored=False)
            distances.set(distance >> 1)
        self._in_groups(_halves(self.group))

    def _load(self, first: Register, registers: int) -> list[Register]:
        places = (self.words.offset(first + n * self.width, "i64") for n in range(registers))
        return [place.load("i64", self.width) for place in places]

    def _store(self, first: Register, registers: Sequence[Register]) -> None:
        for number, register in enumerate(registers):
            self.words.set_word(first + number * self.width, register)

    def _in_groups(self, steps: Sequence[int]) -> None:
        with self.function.count(0, self.count, self.group) as first:
            registers = self._load(first, _REGISTERS)
            for bits in steps:
                registers = _exchanged(registers, bits)
            self._store(first, registers)

    def _across_groups(self, run: Register, *, mirrored: bool) -> None:
        """Each second run with the one before it, half a group of each at a time."""
        function, half, size = self.function, _REGISTERS // 2, self.group // 2
        with (
            function.count(run, self.count, run << 1) as middle,
            function.count(middle, self.count.intrinsic("smin", middle + run), size) as high,
        ):
            low = (middle << 1) - high - size if mirrored else high - run
            registers = [*self._load(low, half), *self._load(high, half)]
            registers = _exchanged(registers, 2 * size - 1 if mirrored else size)
            self._store(low, registers[:half])
            self._store(high, registers[half:])
