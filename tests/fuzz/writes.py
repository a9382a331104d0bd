"""A random function that writes its arguments and its temporaries through views, against NumPy.

Every value is an integer that bfloat16 holds, so each dtype must give exactly what float64 does.
"""

import math
import random
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

import aclnn
from aclnn.selftest.references import wide
from tests.fuzz.jobs import Checked
from tests.support.calling import array, assert_same_bits, read
from tests.support.fences import LAYOUT_CHOICES, place, run_with_fenced_workspace
from tests.support.machines import planning_for, random_machine

STORED, EXACT = 4, 256  # the most that a tensor holds, and that an expression may reach
EXTENTS = (2, 3, 4, 4, 6, 8, 9, 16, 17, 33, 70)
DTYPES = ("float32", "float32", "bfloat16", "float16", "float64", "int32", "int64")


def _scatter_update(cache, starts, updates, axis):
    for row, start, update in zip(cache, starts, updates.copy()):
        row[(slice(None),) * (axis - 1) + (slice(start, start + update.shape[axis - 1]),)] = update


def _index_put(target, indices, values, accumulate):
    for index, value in zip(indices[0], values.copy()):
        target[index] = value + accumulate * target[index]


NUMPY = SimpleNamespace(
    clamp=np.clip,
    maximum=np.maximum,
    where=np.where,
    cat=np.concatenate,
    cumsum=np.cumsum,
    flip=lambda x, dims: np.flip(x, dims).copy(),
    roll=np.roll,
    sort=lambda x, stable, dim: [np.sort(x, dim)],
    amax=lambda x, dims, keep: x.max(dims, keepdims=keep),
    reduce_sum=lambda x, dims, keep: x.sum(dims, keepdims=keep),
    index_select=lambda x, dim, index: x.take(index, dim),
    cast=lambda x, dtype: x.copy(),
    inplace_neg=lambda x: np.copyto(x, -x),
    inplace_masked_fill=lambda x, mask, value: np.copyto(x, value, where=mask),
    inplace_scatter_update=_scatter_update,
    inplace_index_put=_index_put,
)


class Term(NamedTuple):
    text: str
    shape: tuple[int, ...]
    bound: int = STORED


class Program:
    """Python source, for `ops` to be either library."""

    def __init__(self, chooser):
        self.choose, self.dtype = chooser, chooser.choice(DTYPES)
        shape = tuple(chooser.choice(EXTENTS) for _ in range(chooser.choice((1, 2, 2, 2, 3))))
        shape = shape[math.prod(shape) > 20_000 :]
        self.arguments = [Term(name, shape) for name in "abc"[: chooser.randint(1, 3)]]
        self.tensors, self.lines = list(self.arguments), []
        self.indices = []  # the length of each index argument, and the limit of its entries
        statements = [self.assign] * 4 + [self.name_view, self.name_value] * 2
        statements += [self.in_place, self.append, self.put]
        for _ in range(chooser.choice((2, 3, 5, 8))):
            chooser.choice(statements)()
        self.assign()
        result = self.value(self.view().shape)
        self.result_shape = result.shape
        names = [each.text for each in self.arguments] + [f"i{n}" for n in range(len(self.indices))]
        body = "".join(f"    {line}\n" for line in [*self.lines, f"return {self.owned(result)}"])
        self.source = f"def program({', '.join(names)}):\n{body}"

    def function(self, ops):
        # NumPy misses an overlap between two vectors with different strides.
        scope = {"ops": ops, "before": np.copy if ops is NUMPY else lambda x: x}
        exec(self.source, scope)
        return scope["program"]

    def index(self, length, limit):
        self.indices.append((length, limit))
        return f"i{len(self.indices) - 1}"

    def owned(self, term):
        text = term.text if term.bound <= STORED else f"ops.clamp({term.text}, -{STORED}, {STORED})"
        return f"ops.cast({text}, {self.dtype!r})"

    def run_of(self, extent, length):
        """A slice with so many of an axis's elements."""
        step = self.choose.choice(
            [each for each in (1, 1, 1, 2, 3) if (length - 1) * each < extent]
        )
        room = extent - 1 - (length - 1) * step
        start = self.choose.choice((0, room, self.choose.randint(0, room)))
        last = start + (length - 1) * step
        if self.choose.random() < 0.15:
            return f"{last}:{start - 1 if start else ''}:-{step}"
        return f"{start}:{last + 1}:{step}"

    def view(self, shape=None):
        """Of any tensor so far. Without one that is large enough, it has axes of 1 to broadcast."""
        fitting = [each for each in self.tensors if not shape or len(each.shape) == len(shape)]
        if not fitting:
            return Term(f"a.reshape({(-1,) + (1,) * (len(shape) - 1)})[:1]", (1,) * len(shape))
        text, own, _ = self.choose.choice(fitting)
        if len(own) == 2 and self.choose.random() < 0.25:
            text, own = f"{text}.T", own[::-1]
        shape = shape or [self.choose.choice((n, n, n - 1 or 1, -(-n // 2), 1)) for n in own]
        shape = tuple(length if length <= extent else 1 for length, extent in zip(shape, own))
        return Term(f"{text}[{', '.join(map(self.run_of, own, shape))}]", shape)

    def value(self, shape, depth=2):
        """It broadcasts to `shape`."""
        if not depth or self.choose.random() < 0.2:
            return self.view(shape)
        x, y = self.value(shape, depth - 1), self.value(shape, depth - 1)
        both, dim = np.broadcast_shapes(x.shape, y.shape), self.choose.randrange(len(shape))
        extent, reduced = x.shape[dim], (*x.shape[:dim], 1, *x.shape[dim + 1 :])
        as_own = f"ops.cast({{}}, {self.dtype!r})".format
        before = ":, " * dim
        options = [
            Term(f"({x.text} + {y.text})", both, x.bound + y.bound),
            Term(f"({x.text} - {y.text})", both, x.bound + y.bound),
            Term(f"({x.text} * {y.text})", both, x.bound * y.bound),
            Term(f"ops.maximum({x.text}, {y.text})", both, max(x.bound, y.bound)),
            Term(f"ops.where({x.text} > 0, {y.text}, -{y.text})", both, y.bound),
            x._replace(text=f"ops.flip({x.text}, ({dim},))"),
            x._replace(text=f"ops.roll({x.text}, 1, {dim})"),
            x._replace(text=f"ops.sort({x.text}, True, {dim})[0]"),
            x._replace(text=f"ops.cat([{x.text}[{before}1:], {x.text}[{before}:1]], {dim})"),
            Term(f"ops.amax({x.text}, ({dim},), True)", reduced, x.bound),
            Term(as_own(f"ops.reduce_sum({x.text}, ({dim},), True)"), reduced, x.bound * extent),
            Term(as_own(f"ops.cumsum({x.text}, {dim})"), x.shape, x.bound * extent),
        ]
        if len(shape) == 2 and "float" in self.dtype:
            depth = self.choose.choice((2, 4, 16))
            left, right = self.view((shape[0], depth)), self.view((depth, shape[1]))
            if left.shape[1] == right.shape[0]:
                text = f"({left.text} @ {right.text})"
                options += [Term(text, (left.shape[0], right.shape[1]), depth * STORED**2)] * 2
        if self.choose.random() < 0.08:
            chosen = f"ops.index_select({x.text}, {dim}, {self.index(extent, extent)})"
            return x._replace(text=chosen)
        return self.choose.choice([each for each in options if each.bound <= EXACT])

    def _name(self, text, shape):
        self.tensors.append(Term(f"t{len(self.tensors)}", shape))
        self.lines.append(f"{self.tensors[-1].text} = {text}")

    def name_view(self):
        text, shape, _ = self.view()
        if self.choose.random() < 0.3:
            # Whole tensors only: whether NumPy copies a slice to reshape it is no promise of ours.
            text, shape, _ = self.choose.choice(self.arguments)
            shape = self.choose.choice(((math.prod(shape),), shape[::-1]))
            text = f"{text}.reshape({shape})"
        self._name(text, shape)

    def name_value(self):
        value = self.value(self.view().shape)
        self._name(self.owned(value), value.shape)

    def assign(self):
        target = self.view()
        value = self.value(target.shape)
        text = f"before({value.text})" if value.bound <= STORED else self.owned(value)
        self.lines.append(f"{target.text} = {text if self.choose.random() < 0.9 else 3}")

    def in_place(self):
        target = self.view()
        fill = f"ops.inplace_masked_fill({target.text}, {self.view(target.shape).text} > 0, -2)"
        self.lines.append(self.choose.choice((f"ops.inplace_neg({target.text})", fill)))

    def append(self):
        cache = self.view()
        if len(cache.shape) > 1:
            axis, shape = self.choose.randrange(1, len(cache.shape)), list(cache.shape)
            shape[axis] = self.choose.choice((1, -(-shape[axis] // 2)))
            if (updates := self.value(tuple(shape), 1)).shape == tuple(shape):
                starts = self.index(shape[0], cache.shape[axis] - shape[axis] + 1)
                arguments = f"{cache.text}, {starts}, {self.owned(updates)}, {axis}"
                self.lines.append(f"ops.inplace_scatter_update({arguments})")

    def put(self):
        target, adds = self.view(), self.choose.random() < 0.5
        values = self.value((self.choose.choice((1, 2, 5)), *target.shape[1:]), 1)
        if values.shape[1:] == target.shape[1:]:
            index = self.index(values.shape[0], target.shape[0])
            arguments = f"{target.text}, [{index}], {self.owned(values)}, {adds}"
            self.lines.append(f"ops.inplace_index_put({arguments})")
            if adds:
                self.lines.append(f"{target.text} = {self.owned(target._replace(bound=EXACT))}")


def check(program, operator, data, layouts, device, fuse):
    exact = [data.integers(-STORED, STORED + 1, each.shape) * 1.0 for each in program.arguments]
    indices = [data.integers(0, limit, length, np.int32) for length, limit in program.indices]
    given = [place(array(x, program.dtype), device, how) for x, how in zip(exact, layouts)]
    placed_indices = [place(each, device) for each in indices]
    out = place(array(np.full(program.result_shape, 99), program.dtype), device, layouts[-1])
    tensors = [each.tensor for each in (*given, *placed_indices)]
    _, executor = operator.get_workspace_size(*tensors, out=out.tensor, fuse=fuse)
    for _ in range(2):  # the second run starts from what the first has left
        run_with_fenced_workspace(operator, executor, device)
        result = program.function(NUMPY)(*exact, *indices)
        for name, ours, theirs in zip(
            [*"abc"[: len(given)], "out"], [*given, out], [*exact, result]
        ):
            np.testing.assert_array_equal(wide(read(ours)), theirs, name)
    for each in placed_indices:
        assert_same_bits(read(each), each.initial)


def cases(job):
    chooser = random.Random(job.key)
    program, (machine_name, machine) = Program(chooser), random_machine(chooser, job.device)
    layouts, fuse = chooser.choices(LAYOUT_CHOICES, k=4), chooser.random() < 0.85
    for number, argument in enumerate(program.arguments):
        if f"= {argument.text}.reshape" in program.source:  # or a write through that is refused
            layouts[number] = "dense"
    operator = aclnn.compose(program.function(aclnn))
    shape = program.arguments[0].shape
    plan = f"{program.source}{program.dtype} {shape} in {layouts}, {fuse=}, for {machine_name}"
    traits = frozenset(["state", *["16-bit floats"] * program.dtype.endswith("16")])
    data = np.random.default_rng(chooser.getrandbits(32))
    with planning_for(machine):
        for draw in range(job.draws):
            try:
                check(program, operator, data, layouts, job.device, fuse)
            except Exception as error:
                error.add_note(f"{plan}, {draw=}")
                raise
            yield Checked(plan, traits)
