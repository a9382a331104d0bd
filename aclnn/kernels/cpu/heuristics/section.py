"""A nest with its schedule and that one's run-time parameters."""

from __future__ import annotations

import array
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from aclnn.kernels.cpu.machine import Machine
from aclnn.kernels.cpu.schedule import (
    Argument,
    Loop,
    LoopKind,
    Movement,
    Schedule,
    Statement,
    Statements,
    Window,
    X,
    Y,
)
from aclnn.kernels.ir.loops import Nest
from aclnn.kernels.ir.printer import print_nests

# Work is counted in bytes moved, and an arithmetic instruction on one element as a fraction of one.
INSTRUCTIONS_PER_BYTE = 3
# About two microseconds: long beside claiming a task, short enough to balance threads.
TASK_WORK = 64 << 10
# Below this, waking a second thread costs more than it saves.
MIN_PARALLEL_WORK = 3 * TASK_WORK
# What one kernel may keep on its thread's stack.
STACK_BYTES = 64 << 10


class Section(NamedTuple):
    """One nest, ready to run.

    `parameters` are 64-bit words: the extent of each axis; for each access its slot, its offset and
    its stride along each axis, in bytes; the scalars; and the arguments.
    """

    schedule: Schedule
    parameters: bytes
    units: int  # the iterations of its task loops
    units_per_call: int
    work: int
    pointers: tuple[int, ...]  # the word of each slot, which its offset follows
    scalars: tuple[tuple[int, int], ...]  # the word of each among `parameters`, and its identity
    rewritten: Nest | None = None  # the nest, if scheduling it changed its instructions

    @property
    def calls(self) -> int:
        return -(-self.units // self.units_per_call)

    def __str__(self) -> str:
        words, schedule = array.array("q", self.parameters), self.schedule
        arguments = zip(schedule.arguments, words[len(words) - len(schedule.arguments) :])
        numbers = (f"{name} = {word}" for name, word in [*zip(schedule.axes, words), *arguments])
        rewritten = f"rewritten as\n{print_nests([self.rewritten])}" if self.rewritten else ""
        return f"{rewritten}{', '.join(numbers)}\n{schedule}"


def work_of(nest: Nest, gathers: int = 0) -> int:
    arithmetic = sum(instruction.op.cost for instruction in nest.body.instructions)
    arithmetic += 8 * gathers
    return nest.bytes_moved + math.prod(nest.extents) * arithmetic // INSTRUCTIONS_PER_BYTE


def nested(axes: Sequence[str], *body: Statement) -> Statements:
    """Within a serial loop over each axis."""
    for axis in reversed(axes):
        body = (Loop(axis, LoopKind.SERIAL, body=body),)
    return body


class Draft:
    """A nest whose axes have their names, while its schedule is being chosen."""

    def __init__(
        self, nest: Nest, machine: Machine, x: int | None, parallel: Sequence[int]
    ) -> None:
        """`parallel` are the other axes that count rows, outermost first. The last becomes y."""
        self.nest = nest
        self.machine = machine
        self.outer = [f"z{n}" for n in range(len(parallel) - 1)]
        reduced = [axis for axis in range(nest.parallel, len(nest.extents)) if axis != x]
        self.reduced = [f"r{n}" for n in range(len(reduced))]
        self.has_rows = bool(parallel)
        self._reduces_x = x is not None and x >= nest.parallel
        y = parallel[-1] if parallel else None
        axes = {**dict(zip(self.outer, parallel)), Y: y, **dict(zip(self.reduced, reduced)), X: x}
        self.extents = {name: 1 if n is None else nest.extents[n] for name, n in axes.items()}
        # Of each access, in elements. Where there is no x, a single element counts as contiguous.
        self.strides = [
            {name: int(name == X) if n is None else each.strides[n] for name, n in axes.items()}
            for each in nest.accesses
        ]
        self._arguments: dict[Argument, int] = {}

    def argument(self, name: str, value: int) -> Argument:
        argument = Argument(name, len(self._arguments))
        self._arguments[argument] = value
        return argument

    def stride_bytes(self, access: int, axis: str) -> int:
        return self.strides[access][axis] * self.nest.accesses[access].dtype.itemsize

    def tasks(self, body: Statements, block: int | None = None, *, x_first: bool = False) -> Loop:
        """Threads share the rows, and each `block` of x. That is the loop just outside y."""
        axes: list[tuple[str, int | Argument]] = [(axis, 1) for axis in self.outer]
        if block:
            axes.insert(0 if x_first else len(axes), (X, self.argument("block", block)))
        loop = Loop(Y, LoopKind.TASKS, body=body)
        for axis, size in reversed(axes):
            loop = Loop(axis, LoopKind.TASKS, size, body=(loop,))
        return loop

    def units(self, block: int | None = None) -> int:
        blocks = -(-self.extents[X] // block) if block else 1
        return blocks * math.prod(self.extents[axis] for axis in (*self.outer, Y))

    def section(
        self,
        statements: Statements,
        step: Callable[[int, str], int | None],
        units: int,
        units_per_call: int,
        work: int,
        window: Window | None = None,
    ) -> Section:
        """`step(access, axis)` is what the code may rely on."""
        nest, axes = self.nest, tuple(self.extents)
        words, pointers, movements = list(self.extents.values()), [], []
        for number, (access, strides) in enumerate(zip(nest.accesses, self.strides)):
            size = access.dtype.itemsize
            pointers.append(len(words))
            words += [access.buffer, access.offset * size, *(n * size for n in strides.values())]
            movements.append(Movement(access.dtype, tuple(step(number, axis) for axis in axes)))
        scalars = tuple(enumerate((scalar.identity for scalar in nest.scalars), len(words)))
        words += [*(scalar.bits for scalar in nest.scalars), *self._arguments.values()]
        parameters = array.array("Q", [word % (1 << 64) for word in words]).tobytes()
        reduced = (*self.reduced, X) if self._reduces_x else tuple(self.reduced)
        arguments = tuple(self._arguments)
        schedule = Schedule(
            nest.body, axes, reduced, tuple(movements), arguments, statements, window
        )
        return Section(schedule, parameters, units, units_per_call, work, tuple(pointers), scalars)
