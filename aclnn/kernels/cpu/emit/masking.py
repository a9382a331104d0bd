"""Contiguous loads and stores of only some lanes.

Without AVX-512, a masked store is slow, and a narrow masked load goes lane by lane. A vector's
first `real` lanes then move in pieces instead: one for each bit of that number.
"""

from __future__ import annotations

from aclnn.kernels.cpu.llvm import BITS, Register, Variable


def masked_load(address: Register, element: str, mask: Register, real: Register | None) -> Register:
    """Zeros in the other lanes. `real` is given if the mask names just the first lanes."""
    function, machine, lanes = address.function, address.function.machine, mask.lanes
    zeros = function.constant(0, element, lanes)
    if real is None or machine.has_avx512 or ("avx" in machine.features and BITS[element] >= 32):
        name = f"llvm.masked.load.{zeros.mangled}.p0"
        return function.call(element, lanes, name, [address, mask, zeros])
    result = Variable(zeros)
    for whole in function.either(real.equals(lanes)):
        if whole:
            result.set(address.load(element, lanes))
            continue
        for size in _sizes(lanes):
            with function.when(~(real & size).equals(0)):
                piece = address.offset(real & -2 * size, element).load(element, size)
                piece = piece.shuffle([*range(size)] * (lanes // size))
                result.set(
                    piece.shuffle([*range(size), *range(lanes, 2 * lanes - size)], result.get())
                )
    return result.get()


def masked_store(address: Register, value: Register, mask: Register, real: Register) -> None:
    function, lanes = address.function, value.lanes
    if function.machine.has_avx512:
        function.call("void", 0, f"llvm.masked.store.{value.mangled}.p0", [value, address, mask])
        return
    for whole in function.either(real.equals(lanes)):
        if whole:
            address.store(value)
            continue
        rest = Variable(value)
        for size in reversed(_sizes(lanes)):
            with function.when(~(real & size).equals(0)):
                address.offset(real & -2 * size, value.element).store(
                    rest.get().shuffle(range(size))
                )
                rest.set(rest.get().shuffle([*range(size, lanes), *range(size)]))


def _sizes(lanes: int) -> list[int]:
    return [1 << bit for bit in range(lanes.bit_length() - 1)]
