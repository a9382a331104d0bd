"""Contiguous loads and stores of only the lanes that a mask names."""

from __future__ import annotations

from aclnn.kernels.cpu.ir import BITS, Register, Variable


def masked_load(address: Register, element: str, mask: Register) -> Register:
    """Where it would go lane by lane, a full mask takes a plain load."""
    function, machine = address.function, address.function.machine
    zeros = function.constant(0, element, mask.lanes)
    name, arguments = f"llvm.masked.load.{zeros.mangled}.p0", [address, mask, zeros]
    if machine.has_avx512 or ("avx" in machine.features and BITS[element] >= 32):
        return function.call(element, mask.lanes, name, arguments)
    result, partial = Variable(zeros), (~mask).any()
    with function.when(partial):
        result.set(function.call(element, mask.lanes, name, arguments))
    with function.when(~partial):
        result.set(address.load(element, mask.lanes))
    return result.get()


def masked_store(address: Register, value: Register, mask: Register) -> None:
    """Only AVX-512 does it quickly, so elsewhere a full mask takes a plain store."""
    function, name = address.function, f"llvm.masked.store.{value.mangled}.p0"
    if function.machine.has_avx512:
        function.call("void", 0, name, [value, address, mask])
        return
    partial = (~mask).any()
    with function.when(partial):
        function.call("void", 0, name, [value, address, mask])
    with function.when(~partial):
        address.store(value)
