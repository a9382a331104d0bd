"""Finding a sequence's queries and keys. Whatever the lengths hold, addresses stay in range."""

from __future__ import annotations

from typing import NamedTuple

from aclnn.kernels.cpu.attention.schedule import ROLES, STRIDES, Sizes, Tiles
from aclnn.kernels.cpu.emit.parameters import Parameters
from aclnn.kernels.cpu.llvm import Operand, Register, Variable

_TABLE_LANES = 4


def least(x: Register, y: Operand) -> Register:
    return x.intrinsic("smin", y)


def most(x: Register, y: Operand) -> Register:
    return x.intrinsic("smax", y)


def divided(x: Register, y: Operand) -> tuple[Register, Register]:
    return x.binary("udiv", y), x.binary("urem", y)


def rounded_up(x: Register, power_of_two: int) -> Register:
    return (x + (power_of_two - 1)) & -power_of_two


def fill_table(table: Register, first: Register, step: Operand, count: Operand) -> None:
    """With `first + n * step`. It may write a few entries more."""
    function = table.function
    start = first.cast("ptrtoint", "i64")
    steps = start.like(step).splat(_TABLE_LANES)
    entries = Variable(
        start.splat(_TABLE_LANES) + steps * function.vector(range(_TABLE_LANES), "i64")
    )
    with function.count(0, count, _TABLE_LANES) as index:
        table.set_word(index, entries.get())
        entries.set(entries.get() + steps * _TABLE_LANES)


class Tensor(NamedTuple):
    address: Register
    strides: list[Register]

    def at(self, *coordinates: Register) -> Register:
        address = self.address
        for coordinate, stride in zip(coordinates, self.strides):
            address = address.offset(coordinate * stride)
        return address


class Span(NamedTuple):
    """The tokens from `start` up to `stop` are a sequence's, and the first `length` are real."""

    start: Register
    length: Register
    stop: Register


class Sequence(NamedTuple):
    number: Register
    batch: Register  # of the tensors, which is 0 where sequences are packed
    head: Register  # of the keys
    queries: Span
    keys: Span


class Sequences:
    """A kernel's parameters, and what they say of each sequence."""

    def __init__(self, words: Register, bases: Register, scratch: Register) -> None:
        self.function = words.function
        parameters = Parameters(words, bases)
        self.sizes = Sizes(*parameters.words(len(Sizes._fields)))
        self.tiles = Tiles(*map(scratch.offset, parameters.words(len(Tiles._fields))))
        self.tensors = {
            role: Tensor(parameters.address((), 0), parameters.words(STRIDES)) for role in ROLES
        }
        self._packed, self._paged = self.sizes.packed > 0, self.sizes.table_bytes > 0

    def _entry(self, role: str, size: Register, *coordinates: Register) -> Register:
        address, zeros = self.tensors[role].at(*coordinates), self.function.zeros()
        narrow = size.equals(4).choose(address, zeros).load("i32").cast("sext", "i64")
        return narrow + size.equals(8).choose(address, zeros).load("i64")

    def holding(self, batch: Register, token: Register) -> Register:
        """The number of a query's sequence. Packed tokens past the last count as one more."""
        sizes = self.sizes
        low, high = Variable(batch), Variable(self._packed.choose(sizes.sequences, batch))
        with self.function.repeat() as loop:
            loop.proceed_if(low.get() < high.get())
            middle = (low.get() + high.get()) >> 1
            ends_later = self._entry("query_lengths", sizes.query_length_bytes, middle) > token
            low.set(ends_later.choose(low.get(), middle + 1))
            high.set(ends_later.choose(middle, high.get()))
        return low.get()

    def sequence(self, number: Register, head: Register) -> Sequence:
        sizes = self.sizes
        exists, own = number < sizes.sequences, least(number, sizes.sequences - 1)

        def span(
            role: str, size: Register, totals: Register, tokens: Register, longest: Register
        ) -> Span:
            entry = most(size.equals(0).choose(longest, self._entry(role, size, own)), 0)
            earlier = most(self._entry(role, size, most(number - 1, 0)), 0)
            start = (totals & (number > 0)).choose(least(earlier, tokens), 0)
            stop = (totals & exists).choose(least(entry, tokens), tokens)
            length = least(totals.choose(most(stop - start, 0), entry), longest)
            return Span(start, exists.choose(length, 0), stop)

        queries = sizes.query_length_bytes, self._packed, sizes.query_tokens, sizes.most_queries
        keys = sizes.key_length_bytes, self._packed & ~self._paged, sizes.key_tokens
        return Sequence(
            own,
            self._packed.choose(0, number),
            head,
            span("query_lengths", *queries),
            span("key_lengths", *keys, sizes.most_keys),
        )

    def place(self, sequence: Sequence, column: Register) -> Register:
        """The key at which a column's query stands."""
        query = column.binary("udiv", self.sizes.group) - sequence.queries.start
        return query + self.sizes.from_end * (sequence.keys.length - sequence.queries.length)

    def visible(
        self, sequence: Sequence, low: Register, high: Register
    ) -> tuple[Register, Register]:
        """The first key that the query at `low` sees, and the stop of those that `high` sees."""
        stop = least(high + self.sizes.after + 1, sequence.keys.length)
        return most(low - self.sizes.before, 0), stop

    def list_keys(self, sequence: Sequence, first: Register, count: Register) -> None:
        """The addresses of so many keys and values. The last is repeated a few times."""
        function, sizes, tiles = self.function, self.sizes, self.tiles
        tables = {"key": tiles.key_table, "value": tiles.value_table}
        done = Variable(first.like(0))
        with function.repeat() as loop:
            loop.proceed_if(done.get() < count)
            page, token = Variable(sequence.batch), Variable(sequence.keys.start + first)
            run = Variable(count)
            with function.when(self._paged):
                entry, row = divided(first + done.get(), sizes.key_tokens)
                page.set(self._entry("table", sizes.table_bytes, sequence.number, entry))
                token.set(row)
                run.set(least(count - done.get(), sizes.key_tokens - row))
            exists = page.get().compare("ult", sizes.pages)
            with function.when(~exists, rarely=True):
                self.clear(tiles.zeros, sizes.head_pitch)
            for role, table in tables.items():
                tensor = self.tensors[role]
                start = exists.choose(
                    tensor.at(page.get(), sequence.head, token.get()), tiles.zeros
                )
                step = exists.choose(tensor.strides[2], 0)
                fill_table(table.offset(done.get(), "i64"), start, step, run.get())
            done.set(done.get() + run.get())
        for table in tables.values():
            table.set_word(count, table.word(count - 1).splat(_TABLE_LANES))

    def clear(self, address: Register, size: Register) -> None:
        zero = self.function.constant(0, "i32")
        self.function.call("ptr", 0, "memset", [address, zero, size])
