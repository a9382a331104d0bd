"""Looking up a table among a kernel's parameters. One of bytes stays in registers."""

from __future__ import annotations

import functools
from collections.abc import Callable

from aclnn.dtypes import DType
from aclnn.kernels.cpu.llvm import BITS, Function, Register, join
from aclnn.kernels.cpu.lookup_tables import BYTE_TABLE, address_of, stored_length
from aclnn.kernels.cpu.math.conversions import element_of
from aclnn.kernels.ir.loops import Table

Method = Callable[[Register, Table], Register]


def lookup(index: Register, table: Table, dtype: DType) -> Register:
    """`table` is a blank one."""
    machine, element = index.function.machine, element_of(dtype)
    if index.element == element == "i8" and len(table) <= BYTE_TABLE:
        if machine.has_avx512 and "avx512vbmi" in machine.features:
            return _in_pieces(_by_permutes, index, table, 64)
        if machine.is_x86 and machine.features & {"ssse3", "avx2"}:
            return _in_pieces(_by_shuffles, index, table, 4 * machine.lanes)
        if machine.is_arm:
            return _in_pieces(_by_neon_tables, index, table, 16)
    return _from_memory(index, table, element)


def _in_pieces(method: Method, index: Register, table: Table, most: int) -> Register:
    """A register at a time. Fewer than 16 lanes are repeated to fill one."""
    if index.lanes < 16:
        filled = index.shuffle([lane % index.lanes for lane in range(16)])
        return method(filled, table).shuffle(range(index.lanes))
    return join([method(piece, table) for piece in index.pieces(min(most, index.lanes))])


def _rows(function: Function, table: Table, lanes: int) -> list[Register]:
    start = address_of(function, table)
    return [start.offset(first).load("i8", lanes) for first in range(0, BYTE_TABLE, lanes)]


def _row_differences(function: Function, table: Table, lanes: int) -> list[Register]:
    rows = function.on_entry(_rows, table, 16)
    differences = [row ^ rows[n - 1] if n % 8 else row for n, row in enumerate(rows)]
    return [row.shuffle([*range(16)] * (lanes // 16)) for row in differences]


def _by_shuffles(index: Register, table: Table) -> Register:
    """`pshufb` picks among 16 bytes by an index's low bits, and gives 0 for a negative index.

    With 16 taken off at each turn, an index answers for its own row and all before it. Each row
    is held xor the one before, so all but its own cancel. Negative indices have a second pass.
    """
    function, lanes = index.function, index.lanes
    unit = {16: "ssse3.pshuf.b.128", 32: "avx2.pshuf.b", 64: "avx512.pshuf.b.512"}[lanes]
    rows, terms = function.on_entry(_row_differences, table, lanes), []
    for half, remaining in ((rows[:8], index), (rows[8:], index ^ -128)):
        for turn, row in enumerate(half):
            remaining = remaining.intrinsic("ssub.sat", 16) if turn else remaining
            terms.append(function.call("i8", lanes, f"llvm.x86.{unit}", [row, remaining]))
    return functools.reduce(Register.__xor__, terms)


def _by_permutes(index: Register, table: Table) -> Register:
    """`vpermi2b` picks among two registers. A shorter vector is repeated to fill one."""
    function, lanes = index.function, index.lanes
    whole = index if lanes == 64 else index.shuffle([lane % lanes for lane in range(64)])
    rows = function.on_entry(_rows, table, 64)
    low, high = (
        function.call("i8", 64, "llvm.x86.avx512.vpermi2var.qi.512", [first, whole, second])
        for first, second in (rows[:2], rows[2:])
    )
    result = (whole < 0).choose(high, low)
    return result if lanes == 64 else result.shuffle(range(lanes))


def _by_neon_tables(index: Register, table: Table) -> Register:
    """`tbl` picks among four registers, and gives 0 for an index beyond them."""
    function, name = index.function, "llvm.aarch64.neon.tbl4.v16i8"
    rows = function.on_entry(_rows, table, 16)
    terms = [
        function.call("i8", 16, name, [*rows[4 * quarter : 4 * quarter + 4], index - 64 * quarter])
        for quarter in range(4)
    ]
    return functools.reduce(Register.__or__, terms)


def _from_memory(index: Register, table: Table, element: str) -> Register:
    function, last = index.function, stored_length(table) - 1
    # A lane past the end of a row may hold anything, and must still point into the table.
    positions = index.cast("zext" if BITS[index.element] < 32 else "trunc", "i32") & last
    addresses = function.on_entry(address_of, table).offset(positions, element)
    zeros, mask = (function.constant(n, kind, index.lanes) for n, kind in ((0, element), (1, "i1")))
    intrinsic = f"llvm.masked.gather.{zeros.mangled}.{addresses.mangled}"
    return function.call(element, index.lanes, intrinsic, [addresses, mask, zeros])
