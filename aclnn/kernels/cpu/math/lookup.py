"""Looking up a table that is part of the kernel. One of bytes stays in registers."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable, Sequence

from aclnn.dtypes import DType
from aclnn.kernels.cpu.llvm import BITS, Register, join
from aclnn.kernels.cpu.math.conversions import element_of

Method = Callable[[Register, Sequence[int]], Register]


def lookup(index: Register, entries: Sequence[int], dtype: DType) -> Register:
    machine, element = index.function.machine, element_of(dtype)
    if index.element == element == "i8" and len(entries) <= 256:
        entries = _padded(entries, 256)
        if machine.has_avx512 and "avx512vbmi" in machine.features:
            return _in_pieces(_by_permutes, index, entries, 64)
        if machine.is_x86 and machine.features & {"ssse3", "avx2"}:
            return _in_pieces(_by_shuffles, index, entries, 4 * machine.lanes)
        if machine.is_arm:
            return _in_pieces(_by_neon_tables, index, entries, 16)
    return _from_memory(index, entries, element)


def _padded(entries: Sequence[int], length: int) -> list[int]:
    return [*entries, *[0] * (length - len(entries))]


def _in_pieces(method: Method, index: Register, entries: Sequence[int], most: int) -> Register:
    """A register at a time. Fewer than 16 lanes are repeated to fill one."""
    if index.lanes < 16:
        filled = index.shuffle([lane % index.lanes for lane in range(16)])
        return method(filled, entries).shuffle(range(index.lanes))
    return join([method(piece, entries) for piece in index.pieces(min(most, index.lanes))])


def _by_shuffles(index: Register, entries: Sequence[int]) -> Register:
    """`pshufb` picks among 16 bytes by an index's low bits, and gives 0 for a negative index.

    With 16 taken off at each turn, an index answers for its own row and all before it. Each row
    is stored xor the one before, so all but its own cancel. Negative indices have a second pass.
    """
    function, lanes = index.function, index.lanes
    unit = {16: "ssse3.pshuf.b.128", 32: "avx2.pshuf.b", 64: "avx512.pshuf.b.512"}[lanes]
    terms = []
    for first, remaining in ((0, index), (128, index ^ -128)):
        for start in range(first, first + 128, 16):
            row = [
                entries[n] ^ (entries[n - 16] if start > first else 0)
                for n in range(start, start + 16)
            ]
            remaining = remaining.intrinsic("ssub.sat", 16) if start > first else remaining
            table = function.vector(row * (lanes // 16), "i8")
            terms.append(function.call("i8", lanes, f"llvm.x86.{unit}", [table, remaining]))
    return functools.reduce(Register.__xor__, terms)


def _by_permutes(index: Register, entries: Sequence[int]) -> Register:
    """`vpermi2b` picks among two registers. A shorter vector is repeated to fill one."""
    function, lanes = index.function, index.lanes
    whole = index if lanes == 64 else index.shuffle([lane % lanes for lane in range(64)])
    rows = [function.vector(entries[start : start + 64], "i8") for start in range(0, 256, 64)]
    low, high = (
        function.call("i8", 64, "llvm.x86.avx512.vpermi2var.qi.512", [first, whole, second])
        for first, second in (rows[:2], rows[2:])
    )
    result = (whole < 0).choose(high, low)
    return result if lanes == 64 else result.shuffle(range(lanes))


def _by_neon_tables(index: Register, entries: Sequence[int]) -> Register:
    """`tbl` picks among four registers, and gives 0 for an index beyond them."""
    function = index.function
    rows = [function.vector(entries[start : start + 16], "i8") for start in range(0, 256, 16)]
    name = "llvm.aarch64.neon.tbl4.v16i8"
    terms = [
        function.call("i8", 16, name, [*rows[4 * quarter : 4 * quarter + 4], index - 64 * quarter])
        for quarter in range(4)
    ]
    return functools.reduce(Register.__or__, terms)


def _from_memory(index: Register, entries: Sequence[int], element: str) -> Register:
    function, length = index.function, 1 << (len(entries) - 1).bit_length()
    items = ", ".join(str(function.constant(entry, element)) for entry in _padded(entries, length))
    name = f"@table.{hashlib.sha256(items.encode()).hexdigest()[:16]}"
    function.declarations[f"{name} = private constant [{length} x {element}] [{items}]"] = None
    # A lane past the end of a row may hold anything, and must still point into the table.
    positions = index.cast("zext" if BITS[index.element] < 32 else "trunc", "i32") & (length - 1)
    addresses = Register(function, "ptr", 0, name).offset(positions, element)
    zeros, mask = (function.constant(n, kind, index.lanes) for n, kind in ((0, element), (1, "i1")))
    intrinsic = f"llvm.masked.gather.{zeros.mangled}.{addresses.mangled}"
    return function.call(element, index.lanes, intrinsic, [addresses, mask, zeros])
