"""Stores that bypass the cache, wherever the addresses at run time allow it."""

from __future__ import annotations

from collections.abc import Sequence

from aclnn.kernels.cpu.llvm import BITS, Register
from aclnn.kernels.cpu.machine import CACHE_LINE

PAGE = 4096


def streams_freely(stores: Sequence[Register], loads: Sequence[Register]) -> Register:
    """Whether rows at these addresses gain by streaming.

    On some processors, two streams must not run just ahead of a load, counted within a page.
    Tensors that were allocated one after the other do just that.
    """
    function = stores[0].function
    free, aliasing = function.constant(1, "i1"), function.machine.tuning.aliasing_bytes
    for store in stores if aliasing and len(stores) > 1 else ():
        for load in loads:
            distance = store.cast("ptrtoint", "i64") - load.cast("ptrtoint", "i64")
            free &= ((distance - 1) & (PAGE - 1)) > aliasing - 2
    return free


def stream(address: Register, value: Register, wanted: Register) -> None:
    function, size = address.function, value.lanes * BITS[value.element] // 8
    if size < 16:
        address.store(value)
        return
    # A streaming store to a misaligned address is a fault, not merely slow.
    alignment = min(size, CACHE_LINE)
    streams = wanted & (address.cast("ptrtoint", "i64") & (alignment - 1)).equals(0)
    with function.when(streams):
        function.write(f"store {value}, {address}, align {alignment}, !nontemporal !0")
    with function.when(~streams):
        # Volatile, or LLVM merges the two into one ordinary store.
        function.write(f"store volatile {value}, {address}, align 1")
