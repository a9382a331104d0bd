"""How a kernel runs on the CPU, as a value: a tree of loops, with stages and work among them.

`heuristics` chooses a nest's schedule, `emit` walks it, and `str` prints it: see docs/plans.md.
A loop over an axis that an outer loop has divided walks one block of it. In print, `v4` is the
value of an instruction, and `@0` is an access.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from attrs import field, frozen

from aclnn.dtypes import DType
from aclnn.kernels.ir.loops import Body, Instruction, Store
from aclnn.layout import Shape

# A nest's axes. Vectors run along x, and a task takes a run of rows along y. The other parallel
# axes are z0, z1 and so on, and the reduced ones other than x are r0, r1 and so on.
X, Y = "x", "y"

# A shorter row is not peeled, since it would be mostly the partial cache lines at its ends.
MIN_PEELED_BYTES = 1024

# The most words that a sort holds at a time.
MAX_SORTED = 8192

# A function of one bfloat16. Its first instruction stands for that, and its last gives the result.
Formula = tuple[Instruction, ...]


def _listed(sign: str, numbers: Iterable[int], before: str = "") -> str:
    names = ", ".join(f"{sign}{number}" for number in numbers)
    return before + names if names else ""


@frozen
class Argument:
    """A number that the kernel reads when it runs, so that one kernel serves many shapes."""

    name: str
    index: int  # among the kernel's arguments

    def __str__(self) -> str:
        return self.name


@frozen
class Statement:
    body: tuple[Statement, ...] = field(default=(), kw_only=True)

    def heading(self) -> str:
        raise NotImplementedError

    def lines(self) -> Iterator[str]:
        yield self.heading() + ":" * bool(self.body)
        yield from (f"  {line}" for each in self.body for line in each.lines())

    def __str__(self) -> str:
        return "\n".join(self.lines())

    def walk(self) -> Iterator[Statement]:
        """It and all within its body, outermost first. That leaves out any `otherwise`."""
        yield self
        for each in self.body:
            yield from each.walk()


Statements = tuple[Statement, ...]


class LoopKind(enum.Enum):
    # Threads share the blocks. Such loops in a row count as one, and the last hands its body a run.
    TASKS = "tasks"
    SERIAL = "serial"
    UNROLLED = "unrolled"  # a block is straight-line code, whose iterations share their values
    VECTOR = "vector"  # a block is the lanes of one vector, which may fill several registers


class Tail(enum.Enum):
    """What a vector loop does with the elements that fill no whole vector."""

    MASKED = "then masked registers"
    REGISTERS = "then whole registers, then a masked one"
    ONE_MASKED = "then a masked one"
    OVERLAPPING = "the last overlapping"
    ONLY = "a single masked one"  # the axis is shorter than a vector


@frozen
class Peel:
    """A vector loop starts with masked registers, so that a store then begins a cache line."""

    access: int
    streams: tuple[int, ...] = ()  # the stores that bypass the cache, if their addresses allow it
    loads: tuple[int, ...] = ()  # which those must not run just ahead of


@frozen
class Loop(Statement):
    """Before a loop over x or an unrolled loop over y, all that it does not change is computed."""

    axis: str
    kind: LoopKind
    block: int | Argument = 1
    tail: Tail = Tail.MASKED
    peel: Peel | None = None

    def heading(self) -> str:
        text = f"{self.kind.value} {self.axis}" + f" by {self.block}" * (self.block != 1)
        if self.peel:
            text += f", aligning @{self.peel.access}"
            text += _listed("@", self.peel.streams, ", streaming ")
        return text + f", {self.tail.value}" * (self.kind is LoopKind.VECTOR)


@frozen
class Tile:
    """Scratch memory for a value, which is an instruction's number or a name."""

    value: int | str
    strides: tuple[tuple[str, int | Argument], ...]  # along each axis, in elements
    size: int  # with room for a masked vector to be read or written whole

    @staticmethod
    def dense(value: int | str, **extents: int) -> Tile:
        """With those axes, outermost first."""
        sizes = list(extents.values())
        strides = (math.prod(sizes[axis + 1 :]) for axis in range(len(sizes)))
        return Tile(value, tuple(zip(extents, strides)), math.prod(sizes))

    def __str__(self) -> str:
        name = self.value if isinstance(self.value, str) else f"v{self.value}"
        return f"{name}[{', '.join(axis for axis, _ in self.strides)}] of {self.size}"


class Fill(enum.Enum):
    COMPUTED = "computed"  # here, by the stage's body
    CACHED = "computed when its sources move"  # likewise, unless the tile already holds that
    KEPT = "kept"  # by the later statement that first computes the value
    TRANSPOSED = "transposed"  # from a load, a square block of registers at a time
    REPEATED = "repeated"  # from a load of one short row, over and over


@frozen
class Stage(Statement):
    """Once a value's tile is filled, the statements after this one read the value there."""

    tiles: tuple[Tile, ...]
    fill: Fill
    period: Argument | None = None  # of a repeated row

    def heading(self) -> str:
        return f"stage {', '.join(map(str, self.tiles))}, {self.fill.value}"


@frozen
class Tabulate(Statement):
    """On a kernel's first call, fills the tables that its `TABULATED` instructions read."""

    formulas: tuple[Formula, ...]

    def heading(self) -> str:
        formulas = (" ".join(str(each.op) for each in formula[1:]) for formula in self.formulas)
        return f"tabulate {', '.join(f'({each})' for each in formulas)}"


@frozen
class Compute(Statement):
    """Those of the values that have tiles are written there."""

    values: tuple[int, ...]

    def heading(self) -> str:
        return _listed("v", self.values, "compute ")


class Totals(enum.Enum):
    """Where a `Reduce` holds its state."""

    # In its own dtype. Within another `Reduce` this is one block, which then joins that one.
    REGISTERS = "in registers"
    ROW = "in a register of totals"
    COLUMNS = "in a tile of totals along x"
    BATCH = "in a register for each row, folded together"
    # A scan, whose `Accumulate` gives the result at each point.
    ALONG = "as prefixes along x"
    DOWN = "as prefixes, in a tile along x"
    UNROLLED = "unrolled"  # its body is unrolled loops, which are written where the result is used


@frozen
class Reduce(Statement):
    values: tuple[int, ...]
    totals: Totals
    keeps: tuple[int, ...] = ()  # results, or what follows from them, to write to their tiles
    capacity: int = 0  # of a tile of totals

    def heading(self) -> str:
        reduce = _listed("v", self.values, "reduce ")
        return f"{reduce} {self.totals.value}{_listed('v', self.keeps, ', keeping ')}"


@frozen
class Sort(Statement):
    """Its body hands the row to a tile, which is sorted and cut to `keep` whenever it has `room`.

    What comes `then` reads the value from that tile, and walks only its first `keep` places.
    """

    value: int
    keep: Argument
    room: Argument
    then: Statements = field(kw_only=True)

    def heading(self) -> str:
        return f"sort v{self.value} in {self.room}"

    def lines(self) -> Iterator[str]:
        yield from super().lines()
        yield f"then, for x below {self.keep}:"
        yield from (f"  {line}" for each in self.then for line in each.lines())


@frozen
class Accumulate(Statement):
    """The nearest `Reduce` or `Sort` takes in this point."""

    values: tuple[int, ...]
    keeps: tuple[int, ...] = ()  # what it computes on the way and writes to tiles
    contracts: bool = False  # whether a sum of products takes one fma for each

    def heading(self) -> str:
        return _listed("v", self.values, "accumulate ") + _listed("v", self.keeps, ", keeping ")


@frozen
class Write(Statement):
    """Computes all the stores' values, and only then writes them."""

    stores: tuple[Store, ...]
    phases: int = 1  # the stores are that many runs, which take turns in memory

    def heading(self) -> str:
        stores = (
            f"v{each.value} {'into' if each.is_partial_sum else 'to'} @{each.access}"
            + f" by {each.kind.opcode}" * bool(each.kind.opcode)
            for each in self.stores
        )
        return f"write {', '.join(stores)}" + f", {self.phases} interleaved" * (self.phases > 1)


@frozen
class Where(Statement):
    """Skips its body unless a bool holds, which no loop within changes."""

    value: int

    def heading(self) -> str:
        return f"where v{self.value}"


@frozen
class PartialSums(Statement):
    """Turns those stores to the sums of this call's rows. Its body clears them."""

    stores: tuple[Store, ...]
    rows: Argument  # in each sum
    pitch: Argument  # from one sum to the next, in elements

    def heading(self) -> str:
        return _listed("@", (each.access for each in self.stores), "start partial sums ")


@frozen
class Clear(Statement):
    stores: tuple[Store, ...]

    def heading(self) -> str:
        return _listed("@", (each.access for each in self.stores), "clear ")


@frozen
class Prefetch(Statement):
    """Asks for the lines that each contiguous access would touch, that many bytes further on."""

    distances: tuple[tuple[int, Argument], ...]
    level: int

    def heading(self) -> str:
        accesses = (access for access, _ in self.distances)
        return f"{_listed('@', accesses, 'prefetch ')} to level {self.level}"


@frozen
class Bound:
    """`0 <= position + low < room`, for an access's position at the first lane and first tap.

    With a `test`, that instruction is then true at every tap. Without, whole vectors of the access
    then lie inside its tensor.
    """

    access: int
    low: Argument
    room: Argument
    test: int | None = None

    def __str__(self) -> str:
        return f"@{self.access} stays inside" if self.test is None else f"v{self.test} holds"


@frozen
class Branch(Statement):
    """Its body is written for where the bounds hold, and may rely on them."""

    bounds: tuple[Bound, ...]
    otherwise: Statements = field(kw_only=True)

    def heading(self) -> str:
        return f"where {', '.join(map(str, self.bounds))}"

    def lines(self) -> Iterator[str]:
        yield from super().lines()
        if self.otherwise == self.body:
            yield "otherwise the same"
        elif self.otherwise:
            yield "otherwise:"
            yield from (f"  {line}" for each in self.otherwise for line in each.lines())


@frozen
class Strip(Branch):
    """One way for an unrolled loop over y to take its next `rows`, if that many are left.

    Its body loads whole vectors and ignores their guards, since a cell in the padding is usually
    some other cell of the same tensor. What is left `otherwise` takes one row.
    """

    rows: int

    def heading(self) -> str:
        return f"strip of {self.rows}" + f" {super().heading()}" * bool(self.bounds)


@frozen
class Window:
    """What strips know of their unrolled taps."""

    taps: tuple[tuple[str, int], ...]  # each reduced axis and its extent
    shift: Shape  # from a tap of one row to the tap that the row before has in the same place
    sliding: frozenset[int]  # the instructions for which that is so
    certain: frozenset[tuple[int, Shape]]  # each test with the taps at which it always holds
    # The tests and their conjunctions. LLVM narrows and widens vectors of bools at every turn, so
    # these are held as integers of the dtype `mask`.
    conditions: frozenset[int]
    mask: DType
    # AVX2 takes every other float in one instruction if it may leave pairs of lanes swapped.
    swaps_lanes: bool


class Movement(NamedTuple):
    """How an access moves. A step is in elements, or None if the kernel reads it when it runs."""

    dtype: DType
    steps: tuple[int | None, ...]  # along each axis


@frozen(cache_hash=True)
class Schedule:
    """All that a nest's code depends on, apart from the machine."""

    body: Body
    axes: tuple[str, ...]
    reduced: tuple[str, ...]
    movements: tuple[Movement, ...]  # of each access
    arguments: tuple[Argument, ...]
    statements: Statements
    window: Window | None = None

    def __str__(self) -> str:
        instructions = enumerate(self.body.instructions)
        users = {each.access: f"takes v{each.value}" for each in self.body.stores}
        users |= {each.payload: f"gives v{n}" for n, each in instructions if each.op.has_access}
        lines = []
        for access, user in sorted(users.items()):
            steps = zip(self.axes, self.movements[access].steps)
            known = ", ".join(f"{step} along {axis}" for axis, step in steps if step is not None)
            lines.append(f"@{access} {user}" + f", and steps by {known}" * bool(known))
        return "\n".join([*lines, *map(str, self.statements)])

    def walk(self) -> Iterator[Statement]:
        return (inner for each in self.statements for inner in each.walk())
