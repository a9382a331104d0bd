"""Filling and reading the tables of a `Tabulate` statement."""

from __future__ import annotations

from collections.abc import Sequence

from aclnn.kernels.cpu.llvm import BITS, Function, Register, join
from aclnn.kernels.cpu.math import instructions
from aclnn.kernels.cpu.math.conversions import element_of
from aclnn.kernels.cpu.schedule import Formula
from aclnn.opcodes import Opcode

# An entry for each bfloat16, so a table takes 128 KiB, or 256 KiB where it holds float32.
CODES = 1 << 16


def _global(function: Function, name: str, type_text: str) -> Register:
    function.declarations[f"@{name} = internal global {type_text} zeroinitializer, align 64"] = None
    return Register(function, "ptr", 0, f"@{name}")


def _table(function: Function, number: int, element: str) -> Register:
    return _global(function, f"table{number}", f"[{CODES} x {element}]")


def fill_once(function: Function, formulas: Sequence[Formula]) -> None:
    """On a kernel's first call. Threads that race here write the same bytes."""
    filled, lanes = _global(function, "filled", "i64"), function.machine.lanes
    state = function.emit("i64", 0, f"load atomic i64, {filled} acquire, align 8")
    with function.when(state.equals(0), rarely=True):
        with function.count(0, CODES, lanes) as first:
            codes = first.cast("trunc", "i32").splat(lanes) + function.vector(range(lanes), "i32")
            for number, formula in enumerate(formulas):
                result = _evaluate(formula, codes)
                _table(function, number, result.element).offset(first, result.element).store(result)
        function.write(f"store atomic i64 1, {filled} release, align 8")


def _evaluate(formula: Formula, codes: Register) -> Register:
    values: list[Register] = []
    for instruction in formula:
        op, dtype, operands, payload = instruction
        if op is Opcode.ARGUMENT and dtype.is_half:
            values.append(codes.cast("trunc", element_of(dtype)))
        elif op is Opcode.ARGUMENT:
            values.append((codes << 16).cast("bitcast", element_of(dtype)))
        elif op is Opcode.CONSTANT:
            values.append(instructions.constant(codes.function, dtype, payload, codes.lanes))
        else:
            source = formula[operands[-1]].dtype
            values.append(instructions.spell(instruction, source, [values[n] for n in operands]))
    return values[-1]


def look_up(number: int, x: Register) -> Register:
    """Lane by lane, with indices that pass through the stack. AVX2's gather is slower."""
    function, halves = x.function, BITS[x.element] // 16
    table, spill = _table(function, number, x.element), function.allocate(x.type)
    # Volatile, or LLVM would extract each lane from its register.
    function.write(f"store volatile {x}, {spill}, align 64")
    lanes = min(x.lanes, 128 // BITS[x.element])
    # Several indices to a load, as loads are what limits the loop.
    per_word = min(4, x.lanes * halves)
    word_type, pieces = f"i{16 * per_word}", []
    for first in range(0, x.lanes, lanes):
        piece = function.constant(0, x.element, lanes)
        for lane in range(lanes):
            half = (first + lane + 1) * halves - 1
            if half % per_word < halves:
                address = spill.offset(half // per_word, word_type)
                word = function.emit(word_type, 0, f"load volatile {word_type}, {address}, align 2")
            code = word.binary("lshr", half % per_word * 16).cast("trunc", "i16")
            entry = table.offset(code.cast("zext", "i64"), x.element).load(x.element)
            piece = function.emit(x.element, lanes, f"insertelement {piece}, {entry}, i32 {lane}")
        pieces.append(piece)
    return join(pieces)
