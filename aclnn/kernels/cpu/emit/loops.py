"""The control flow of each kind of loop. Iterate to write a body, once for each copy of it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from aclnn.kernels.cpu.emit.streaming import streams_freely
from aclnn.kernels.cpu.emit.views import Cursor, View, first_lanes
from aclnn.kernels.cpu.llvm import Register, Variable
from aclnn.kernels.cpu.machine import CACHE_LINE
from aclnn.kernels.cpu.schedule import MIN_PEELED_BYTES, Loop, Peel, Tail


class Span(NamedTuple):
    """The block of an axis that the loops so far have left to those within. It starts at 0."""

    length: Register
    room: Register  # from there to the end of the axis

    def block(self, start: Register, size: Register | int) -> Span:
        return Span((self.length - start).intrinsic("smin", size), self.room - start)


def unravel(index: Register, extents: Sequence[Register]) -> list[Register]:
    coordinates = []
    for extent in reversed(extents[1:]):
        coordinates.append(index.binary("urem", extent))
        index = index.binary("udiv", extent)
    return [index, *reversed(coordinates)]


def runs(
    begin: Register, end: Register, extents: Sequence[Register]
) -> Iterator[tuple[list[Register], Register]]:
    """Of units that count through several axes: a run's first, and its length along the last."""
    done = Variable(begin)
    with begin.function.repeat() as loop:
        first = done.get()
        loop.proceed_if(first < end)
        coordinates = unravel(first, extents)
        length = (extents[-1] - coordinates[-1]).intrinsic("smin", end - first)
        yield coordinates, length
        done.set(first + length)


def peeled(peel: Peel, views: Sequence[View], length: Register) -> tuple[Register, Register | None]:
    """How many elements to peel, and whether the stores that may stream should."""
    view = views[peel.access]
    head = (-view.position & (CACHE_LINE - 1)).binary("udiv", view.dtype.itemsize)
    long = length * view.dtype.itemsize > MIN_PEELED_BYTES - 1
    if not peel.streams:
        return long.choose(head, 0), None
    stores, loads = ([views[n].address for n in each] for each in (peel.streams, peel.loads))
    streams = streams_freely(stores, loads) & (head.equals(0) | long)
    return streams.choose(head, 0), streams


def vectors(loop: Loop, stop: Register, head: Register | None = None) -> Iterator[Cursor]:
    """The cursors of a vector loop, which peels `head` elements."""
    assert isinstance(loop.block, int)
    start, wide, function = stop.like(0), loop.block, stop.function
    lanes = function.machine.lanes
    if loop.tail is Tail.ONLY:
        yield first_lanes(start, wide, stop)
        return
    if loop.tail is Tail.OVERLAPPING:
        last = stop - wide
        with function.count(start, stop, wide) as here:
            yield Cursor(here.intrinsic("smin", last), wide)
        return
    position = Variable(start)

    def whole(width: int) -> Iterator[Cursor]:
        with function.repeat() as repetition:
            here = position.get()
            repetition.proceed_if(here < stop - (width - 1))
            yield Cursor(here, width)
            position.set(here + width)

    def masked(end: Register) -> Iterator[Cursor]:
        with function.repeat() as repetition:
            here = position.get()
            repetition.proceed_if(here < end)
            count = (end - here).intrinsic("smin", lanes)
            yield first_lanes(here, lanes, count)
            position.set(here + count)

    if head is not None and loop.peel and loop.peel.streams:
        # One copy of the masked code serves both ends.
        with function.count(0, 2) as phase:
            with function.when(phase.equals(1)):
                yield from whole(wide)
            yield from masked(phase.equals(0).choose(head.intrinsic("smin", stop), stop))
        return
    if head is not None:
        yield from masked(head)
    yield from whole(wide)
    if loop.tail is Tail.REGISTERS:
        yield from whole(lanes)
    if loop.tail is Tail.ONE_MASKED:
        left = stop & (lanes - 1)
        with function.when(left > 0):
            yield first_lanes(stop - left, lanes, left)
    else:
        yield from masked(stop)
