"""Writing LLVM IR as text, with Python's operators for arithmetic.

llvmlite's own builder knows neither splats nor masked intrinsics, and importing and running it
would take a good part of the time allowed for a cold first call.
"""

from __future__ import annotations

import contextlib
import struct
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

from aclnn.kernels.cpu.machine import Machine

BITS = {"i1": 1, "i8": 8, "i16": 16, "i32": 32, "i64": 64, "half": 16, "float": 32, "double": 64}
SAME_WIDTH_INTEGER = {"float": "i32", "double": "i64"}
_MANGLED = {"float": "f32", "double": "f64", "half": "f16", "ptr": "p0"}

Operand: TypeAlias = "Register | int | float"
Made = TypeVar("Made")


def type_name(element: str, lanes: int) -> str:
    return f"<{lanes} x {element}>" if lanes else element


class Register:
    """An SSA value or a constant: a vector, or a scalar if `lanes` is 0. Integers are signed."""

    __slots__ = ("element", "function", "lanes", "name")

    def __init__(self, function: Function, element: str, lanes: int, name: str) -> None:
        self.function = function
        self.element = element
        self.lanes = lanes
        self.name = name

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    @property
    def type(self) -> str:
        return type_name(self.element, self.lanes)

    @property
    def mangled(self) -> str:
        """Its type as an intrinsic's name spells it."""
        return (f"v{self.lanes}" if self.lanes else "") + _MANGLED.get(self.element, self.element)

    @property
    def is_float(self) -> bool:
        return self.element in SAME_WIDTH_INTEGER

    def like(self, operand: Operand) -> Register:
        if isinstance(operand, Register):
            return operand
        return self.function.constant(operand, self.element, self.lanes)

    def binary(self, op: str, other: Operand) -> Register:
        return self.function.emit(self.element, self.lanes, f"{op} {self}, {self.like(other).name}")

    def compare(self, predicate: str, other: Operand) -> Register:
        text = f"{'fcmp' if self.is_float else 'icmp'} {predicate} {self}, {self.like(other).name}"
        return self.function.emit("i1", self.lanes, text)

    def cast(self, op: str, element: str) -> Register:
        if element == self.element:
            return self
        text = f"{op} {self} to {type_name(element, self.lanes)}"
        return self.function.emit(element, self.lanes, text)

    def bits(self) -> Register:
        return self.cast("bitcast", SAME_WIDTH_INTEGER[self.element])

    def intrinsic(self, name: str, *others: Operand) -> Register:
        arguments = [self, *map(self.like, others)]
        return self.function.call(
            self.element, self.lanes, f"llvm.{name}.{self.mangled}", arguments
        )

    def choose(self, if_true: Operand, if_false: Operand) -> Register:
        model = if_true if isinstance(if_true, Register) else if_false
        assert isinstance(model, Register)
        text = f"select {self}, {model.like(if_true)}, {model.like(if_false)}"
        return self.function.emit(model.element, model.lanes, text)

    def any(self) -> Register:
        return self.function.call("i1", 0, f"llvm.vector.reduce.or.{self.mangled}", [self])

    def shuffle(self, order: Sequence[int], other: Register | None = None) -> Register:
        mask = ", ".join(f"i32 {lane}" for lane in order)
        text = f"shufflevector {self}, {other or self}, <{len(order)} x i32> <{mask}>"
        return self.function.emit(self.element, len(order), text)

    def pieces(self, lanes: int) -> list[Register]:
        if lanes == self.lanes:
            return [self]
        return [self.shuffle(range(first, first + lanes)) for first in range(0, self.lanes, lanes)]

    def splat(self, lanes: int) -> Register:
        """A scalar, or a vector of one lane, repeated."""
        if lanes == self.lanes:
            return self
        if not self.lanes:
            text = f"insertelement <1 x {self.element}> poison, {self}, i32 0"
            return self.function.emit(self.element, 1, text).splat(lanes)
        text = f"shufflevector {self}, {self.type} poison, <{lanes} x i32> zeroinitializer"
        return self.function.emit(self.element, lanes, text)

    def lane(self, position: Register) -> Register:
        return self.function.emit(self.element, 0, f"extractelement {self}, {position}")

    def offset(self, distance: Register | int, element: str = "i8") -> Register:
        """This pointer, `distance` elements on."""
        step = distance if isinstance(distance, Register) else self.function.constant(distance)
        return self.function.emit("ptr", step.lanes, f"getelementptr {element}, {self}, {step}")

    def load(self, element: str, lanes: int = 0) -> Register:
        return self.function.emit(
            element, lanes, f"load {type_name(element, lanes)}, {self}, align 1"
        )

    def store(self, value: Register) -> None:
        self.function.write(f"store {value}, {self}, align 1")

    def prefetch(self, level: int) -> None:
        """Its line, into that level of the cache. It never faults."""
        options = [self.function.constant(each, "i32") for each in (0, 4 - level, 1)]
        self.function.call("void", 0, "llvm.prefetch.p0", [self, *options])

    def word(self, field: Register | int, element: str = "i64") -> Register:
        """From the array of 64-bit words that this points to."""
        return self.offset(field, "i64").load(element)

    def set_word(self, field: Register | int, value: Register) -> None:
        self.offset(field, "i64").store(value)

    def __add__(self, other: Operand) -> Register:
        return self.binary("fadd" if self.is_float else "add", other)

    def __sub__(self, other: Operand) -> Register:
        return self.binary("fsub" if self.is_float else "sub", other)

    def __rsub__(self, other: Operand) -> Register:
        return self.like(other) - self

    def __mul__(self, other: Operand) -> Register:
        return self.binary("fmul" if self.is_float else "mul", other)

    def __truediv__(self, other: Operand) -> Register:
        return self.binary("fdiv", other)

    def __rtruediv__(self, other: Operand) -> Register:
        return self.like(other) / self

    def __neg__(self) -> Register:
        if self.is_float:
            return self.function.emit(self.element, self.lanes, f"fneg {self}")
        return 0 - self

    def __and__(self, other: Operand) -> Register:
        return self.binary("and", other)

    def __or__(self, other: Operand) -> Register:
        return self.binary("or", other)

    def __xor__(self, other: Operand) -> Register:
        return self.binary("xor", other)

    def __invert__(self) -> Register:
        return self ^ -1

    def __lshift__(self, other: Operand) -> Register:
        return self.binary("shl", other)

    def __rshift__(self, other: Operand) -> Register:
        return self.binary("ashr", other)

    def __lt__(self, other: Operand) -> Register:
        return self.compare("olt" if self.is_float else "slt", other)

    def __gt__(self, other: Operand) -> Register:
        return self.compare("ogt" if self.is_float else "sgt", other)

    def equals(self, other: Operand) -> Register:
        return self.compare("oeq" if self.is_float else "eq", other)


def join(pieces: Sequence[Register]) -> Register:
    """The inverse of `Register.pieces`."""
    while len(pieces) > 1:
        pairs = zip(pieces[::2], pieces[1::2])
        pieces = [low.shuffle(range(2 * low.lanes), high) for low, high in pairs]
    return pieces[0]


class Variable:
    """A mutable register. It is written as a stack slot, which LLVM promotes."""

    def __init__(self, initial: Register, *, on_entry: bool = False) -> None:
        """With `on_entry`, a constant is set when the function starts, and not here."""
        self._element, self._lanes = initial.element, initial.lanes
        self._slot = initial.function.allocate(initial.type, initial if on_entry else None)
        if not on_entry:
            self.set(initial)

    def get(self) -> Register:
        return self._slot.load(self._element, self._lanes)

    def set(self, value: Register) -> None:
        self._slot.store(value)


class Function:
    """One function under construction, with the declarations that it needs."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.declarations: dict[str, None] = {}
        self._allocations: list[str] = []
        self._lines: list[str] = []
        self._made_on_entry: dict[Hashable, Any] = {}
        self._count = 0

    def text(self, signature: str) -> str:
        # LLVM would otherwise split 512-bit vectors on the processors that it thinks dislike them.
        width = 32 * self.machine.lanes
        attributes = f'nounwind "min-legal-vector-width"="{width}" "prefer-vector-width"="{width}"'
        if self.machine.lanes >= 8:
            # Or spilled registers would straddle cache lines.
            attributes += f" alignstack({width // 8})"
        head = [f"define {signature} {attributes} {{", "entry:", *self._allocations]
        end = "ret void" if "void @" in signature else "unreachable"
        return "\n".join([*head, *self._lines, f"  {end}", "}", ""])

    def arguments(self, **elements: str) -> list[Register]:
        return [Register(self, element, 0, f"%{name}") for name, element in elements.items()]

    def write(self, line: str) -> None:
        self._lines.append(f"  {line}")

    def fresh(self, stem: str) -> str:
        self._count += 1
        return f"{stem}{self._count}"

    def emit(self, element: str, lanes: int, text: str) -> Register:
        name = self.fresh("%v")
        self.write(f"{name} = {text}")
        return Register(self, element, lanes, name)

    def constant(self, value: int | float, element: str = "i64", lanes: int = 0) -> Register:
        if element in SAME_WIDTH_INTEGER:
            if element == "float":
                (value,) = struct.unpack("f", struct.pack("f", value))
            literal = f"0x{struct.pack('>d', value).hex().upper()}"
        elif element == "i1":
            literal = "true" if value else "false"
        else:
            half = 1 << BITS[element] - 1
            literal = str((int(value) + half) % (2 * half) - half)
        return Register(self, element, lanes, f"splat ({element} {literal})" if lanes else literal)

    def vector(self, values: Sequence[int | float], element: str) -> Register:
        constants = ", ".join(str(self.constant(value, element)) for value in values)
        return Register(self, element, len(values), f"<{constants}>")

    def allocate(self, type_text: str, initial: Register | None = None) -> Register:
        """Stack memory, which holds the constant `initial` when the function starts."""
        name = self.fresh("%stack")
        self._allocations.append(f"  {name} = alloca {type_text}, align 64")
        if initial:
            self._allocations.append(f"  store {initial}, ptr {name}, align 64")
        return Register(self, "ptr", 0, name)

    def on_entry(self, make: Callable[..., Made], *arguments: Hashable) -> Made:
        """`make(self, *arguments)`, as straight-line code that runs once, before all else."""
        key = make, arguments
        if key not in self._made_on_entry:
            lines, self._lines = self._lines, self._allocations
            self._made_on_entry[key] = make(self, *arguments)
            self._lines = lines
        made: Made = self._made_on_entry[key]
        return made

    def hidden_mask(self, values: Sequence[int]) -> Register:
        """A constant in one of AVX-512's mask registers, of which LLVM knows nothing."""
        mask = self.vector(values, "i1")
        name = f"%mask{''.join(map(str, values))}"
        line = f'  {name} = call {mask.type} asm "", "=^Yk,0"({mask}) nounwind memory(none)'
        if line not in self._allocations:
            self._allocations.append(line)
        return Register(self, "i1", mask.lanes, name)

    def zeros(self) -> Register:
        """Enough of them for the widest vector: what a load reads in place of a bad address."""
        self.declarations["@zeros = private constant [512 x i8] zeroinitializer, align 64"] = None
        return Register(self, "ptr", 0, "@zeros")

    def call(self, element: str, lanes: int, name: str, arguments: Sequence[Register]) -> Register:
        result = type_name(element, lanes)
        types = ", ".join(argument.type for argument in arguments)
        self.declarations[f"declare {result} @{name}({types})"] = None
        return Register(self, element, lanes, self.invoke(result, f"@{name}", arguments).name)

    def invoke(
        self, element: str, callee: Register | str, arguments: Sequence[Register]
    ) -> Register:
        """Call a pointer, or one of the module's own functions."""
        name = callee if isinstance(callee, str) else callee.name
        text = f"call {element} {name}({', '.join(map(str, arguments))})"
        if element != "void":
            return self.emit(element, 0, text)
        self.write(text)
        return Register(self, element, 0, "")

    def return_now(self, value: Register) -> None:
        self.write(f"ret {value}")
        self.label(self.fresh("unreached"))

    def return_if(self, condition: Register, value: Register) -> None:
        with self.when(condition, rarely=True):
            self.return_now(value)

    def label(self, name: str) -> None:
        self._lines.append(f"{name}:")

    @contextlib.contextmanager
    def when(self, condition: Register, *, rarely: bool = False) -> Iterator[None]:
        if rarely:
            condition = condition.intrinsic("expect", 0)
        then, after = self.fresh("then"), self.fresh("after")
        self.write(f"br {condition}, label %{then}, label %{after}")
        self.label(then)
        yield
        self.write(f"br label %{after}")
        self.label(after)

    def either(self, condition: Register, *, usually: bool = False) -> Iterator[bool]:
        """Iterate to write both arms of a branch: the one where it holds, then the other."""
        if usually:
            condition = condition.intrinsic("expect", 1)
        then, otherwise, after = map(self.fresh, ("then", "otherwise", "after"))
        self.write(f"br {condition}, label %{then}, label %{otherwise}")
        for label in (then, otherwise):
            self.label(label)
            yield label == then
            self.write(f"br label %{after}")
        self.label(after)

    @contextlib.contextmanager
    def repeat(self) -> Iterator[Loop]:
        """A loop that runs until its `proceed_if` fails."""
        loop = Loop(self, self.fresh("loop"), self.fresh("done"))
        self.write(f"br label %{loop.head}")
        self.label(loop.head)
        yield loop
        self.write(f"br label %{loop.head}")
        self.label(loop.end)

    @contextlib.contextmanager
    def count(self, start: Register | int, stop: Operand, step: Operand = 1) -> Iterator[Register]:
        counter = Variable(start if isinstance(start, Register) else self.constant(start))
        with self.repeat() as loop:
            position = counter.get()
            loop.proceed_if(position < stop)
            yield position
            counter.set(position + step)


class Loop:
    def __init__(self, function: Function, head: str, end: str) -> None:
        self._function = function
        self.head = head
        self.end = end

    def proceed_if(self, condition: Register) -> None:
        body = self._function.fresh("body")
        self._function.write(f"br {condition}, label %{body}, label %{self.end}")
        self._function.label(body)


def module_text(functions: Mapping[str, Function]) -> str:
    """A module of functions, by signature. `!0` marks a store as non-temporal."""
    bodies = [function.text(signature) for signature, function in functions.items()]
    declarations = {line: None for function in functions.values() for line in function.declarations}
    return "\n".join([*bodies, *declarations, "!0 = !{i32 1}", ""])


def write_module(machine: Machine, *writers: Callable[[Function], str]) -> str:
    """Each writer fills a new function, and returns its signature."""
    functions = [Function(machine) for _ in writers]
    return module_text({write(function): function for write, function in zip(writers, functions)})
