"""A nest as text that reads like Python. docs/plans.md explains it to users."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from aclnn.dtypes import FLOAT32, DType
from aclnn.kernels.ir.loops import STATUS, Access, Nest, NestKind, Store, inputs_of, needed
from aclnn.kernels.ir.row_passes import reduction_passes, varying
from aclnn.layout import dense_strides
from aclnn.opcodes import ESTIMATED, Opcode

_INDENT = "    "
_SHOWN_ENTRIES = 8


def print_nests(nests: Iterable[Nest], names: Sequence[str] = ()) -> str:
    """`names` are those of the buffers, by number."""
    return "\n".join(
        "".join(f"{line}\n" for line in _Printer(nest, names).lines()) for nest in nests
    )


class _Printer:
    """Each instruction appears once, in the first pass over the row that needs it."""

    def __init__(self, nest: Nest, names: Sequence[str]) -> None:
        self.nest = nest
        self.names = names
        self.instructions = instructions = nest.body.instructions
        self.axes = [f"i{axis}" for axis in range(nest.parallel)]
        self.axes += [f"r{axis}" for axis in range(nest.reduced)]
        accesses = enumerate(nest.accesses)
        self.moving = {number for number, each in accesses if any(each.strides[nest.parallel :])}
        self.moving.update(each.access for each in nest.body.stores if each.kind.is_ordered)
        self.in_row = varying(nest.body, self.moving)
        # Constants are written where they are used.
        self.done = {n for n, each in enumerate(instructions) if each.op is Opcode.CONSTANT}

    def lines(self) -> Iterator[str]:
        if self.nest.kind is not NestKind.LOOPS:
            yield f"# kind: {self.nest.kind.value}"
        if attention := self.nest.attention:
            *read, result = (self._start(each) for each in self.nest.accesses)
            roles = (role for role in attention.shapes.given() if role != "scale")
            yield f"# {attention}"
            yield f"{result} = attention{'_grad' * attention.is_gradient}("
            yield from (f"{_INDENT}{role}={each}," for role, each in zip(roles, read))
            yield f"{_INDENT}scale={self._expression(len(read))},"
            yield ")"
            return
        yield from self._loops(range(self.nest.parallel), self._row())

    def _start(self, access: Access) -> str:
        return self._element(access._replace(strides=()), ()).removesuffix("]") + ":]"

    def _loops(self, axes: range, body: Iterable[str]) -> Iterator[str]:
        for depth, axis in enumerate(axes):
            yield f"{_INDENT * depth}for {self.axes[axis]} in range({self.nest.extents[axis]}):"
        yield from (_INDENT * len(axes) + line for line in body)

    def _row(self) -> Iterator[str]:
        stores = self.nest.body.stores
        for reductions in reduction_passes(self.nest.body):
            yield from self._pass(reductions, ())
        if in_row := [store for store in stores if store.access in self.moving]:
            yield from self._pass((), in_row)
        once = [store for store in stores if store.access not in self.moving]
        yield from map(self._instruction, self._fresh((), once))
        yield from map(self._store, once)

    def _pass(self, reductions: Sequence[int], stores: Sequence[Store]) -> Iterator[str]:
        fresh = self._fresh(reductions, stores)
        inside = self.in_row.union(reductions)
        yield from (self._instruction(number) for number in fresh if number not in inside)
        body = [self._instruction(number) for number in fresh if number in inside]
        axes = range(self.nest.parallel, len(self.axes))
        yield from self._loops(axes, [*body, *map(self._store, stores)])

    def _fresh(self, roots: Sequence[int], stores: Sequence[Store]) -> list[int]:
        fresh = needed(self.instructions, [*roots, *inputs_of(stores)], self.done)
        self.done.update(fresh)
        return fresh

    def _value(self, number: int) -> str:
        op, dtype, _, payload = self.instructions[number]
        return _number(dtype, payload) if op is Opcode.CONSTANT else f"v{number}"

    def _instruction(self, number: int) -> str:
        return f"v{number}: {self.instructions[number].dtype.short} = {self._expression(number)}"

    def _expression(self, number: int) -> str:
        op, dtype, operands, payload = self.instructions[number]
        values = list(map(self._value, operands))
        if op is Opcode.LOAD:
            element = self._element(self.nest.accesses[payload], values[1:])
            return f"{element} if {values[0]} else ..." if values else element
        if op is Opcode.INDEX:
            return self._affine(
                self.nest.accesses[payload].offset, self.nest.accesses[payload].strides
            )
        if op is Opcode.SCALAR:
            return f"scalar({_number(dtype, self.nest.scalars[payload].bits)})"
        if op is Opcode.LOOKUP:
            table = self.nest.body.tables[payload]
            entries = [*map(str, table[:_SHOWN_ENTRIES]), *["..."] * (len(table) > _SHOWN_ENTRIES)]
            values.insert(0, f"[{', '.join(entries)}]")
        return f"{'estimated_' * (op in ESTIMATED and payload)}{op}({', '.join(values)})"

    def _store(self, store: Store) -> str:
        access = self.nest.accesses[store.access]
        value, *operands = map(self._value, store.inputs)
        if store.is_partial_sum:
            row = self._affine(0, dense_strides(self.nest.extents[: self.nest.parallel]))
            row = f"({row})" if " " in row else row
            run = f"{row} // {access.rows_per_sum} * {self.nest.row_length}"
            return f"{self._element(access, [run])} += {value}"
        element = self._element(access, operands[1:])
        if store.kind.opcode:
            value = f"{store.kind.opcode}({element}, {value})"
        statement = f"{element} = {value}"
        return f"if {operands[0]}: {statement}" if operands else statement

    def _element(self, access: Access, displacements: Sequence[str]) -> str:
        buffer = access.buffer
        name = self.names[buffer] if 0 <= buffer < len(self.names) else f"buffer{buffer}"
        address = " + ".join([self._affine(access.offset, access.strides), *displacements])
        return f"{'failed' if buffer == STATUS else name}[{address.removeprefix('0 + ')}]"

    def _affine(self, offset: int, strides: Sequence[int]) -> str:
        moves = ((axis, stride) for axis, stride in zip(self.axes, strides) if stride)
        terms = [axis if stride == 1 else f"{stride}*{axis}" for axis, stride in moves]
        terms += [str(offset)] * bool(offset)
        return " + ".join(terms).replace("+ -", "- ") or "0"


def _number(dtype: DType, bits: int) -> str:
    """A float32 in the fewest digits that name it."""
    number = dtype.from_bits(bits)
    return str(dtype.numpy.type(number) if dtype is FLOAT32 else number)
