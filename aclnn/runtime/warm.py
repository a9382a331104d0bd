"""The warm path in Python: recognising torch tensors like those that have passed every check.

It serves compiled regions, and the runs that no native shortcut takes. As with a shortcut, only its
yes is final. A no leads to the full checks, which alone refuse a call.
"""

from __future__ import annotations

import operator
import struct
import sys
from collections.abc import Callable, Sequence
from typing import Any, cast

from aclnn.errors import invalid
from aclnn.layout import DEVICE_ALIGNMENT
from aclnn.runtime.backend import DeviceProgram, HostProgram
from aclnn.runtime.intake.torch_tensors import (
    capacity_of,
    needs_gradient,
    read_torch_subclass,
    tensor_maker,
)
from aclnn.runtime.prepared import Prepared
from aclnn.runtime.tensor import Origin, Tensor
from aclnn.runtime.versions import torch_is_tested

_address_of_packed = operator.attrgetter("_address")


def layout_guard(tensors: Sequence[Any]) -> Callable[..., bool]:
    """Says whether other tensors have these types, dtypes, devices, shapes and strides."""
    if torch_is_tested():
        # torch.compile's own guard, which compares them all in one native call.
        guards = sys.modules["torch"]._C._dynamo.guards
        guard = guards.TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None)
        check: Callable[..., bool] = guard.check
        return check

    def described(given: Sequence[Any]) -> list[tuple[object, ...]]:
        return [
            (type(x), x.dtype, x.device, x.shape, x.stride(), x.is_neg(), x.requires_grad)
            for x in given
        ]

    expected = described(tensors)
    return lambda *given: described(given) == expected


def alignment_of(dtype: Any, device: str) -> int:
    """What a plan takes an address to be a multiple of, unless it was made for one that is not."""
    return int(dtype.itemsize) if device == "cpu" else DEVICE_ALIGNMENT


def warm_call(
    prepared: Prepared, samples: Sequence[Any], misaligned: Callable[[Sequence[Any]], Any]
) -> Callable[[Sequence[Any]], Any]:
    """A function that runs a plan on torch tensors like `samples`, and returns new outputs.

    For any other tensors it does nothing, and returns None, and so it does if one that it writes
    may overlap another. Packed weights come first, and the caller vouches for their shapes. It
    records no gradient, and bumps no version. Tensors that lack the plan's alignment are handed to
    `misaligned`.
    """
    torch = sys.modules["torch"]
    packed = sum(not isinstance(each, torch.Tensor) for each in samples)
    alike, address_of = layout_guard(samples[packed:]), torch.Tensor.data_ptr
    empty_count = sum(not each.numel() for each in samples[packed:])
    makers = [tensor_maker(layout) for layout in prepared.layouts[len(samples) :]]
    on_host = prepared.device == "cpu"
    launch_at = cast(HostProgram, prepared.program).launch_at if on_host else _on_stream(prepared)
    pack = struct.Struct(f"{len(prepared.layouts)}Q").pack
    # The bits that are 0 in the packed addresses when each is aligned.
    masks = (alignment_of(each.dtype, prepared.device) - 1 for each in prepared.layouts)
    low_bits = int.from_bytes(pack(*masks))
    written = [slot in prepared.updated for slot in range(packed, len(samples))]
    sizes = [each.high for each in prepared.layouts[packed : len(samples)]]
    writes = any(written)
    apart: list[int] = []  # the latest addresses that passed

    def call(given: Sequence[Any]) -> Any:
        nonlocal apart
        tensors = given[packed:]
        if not alike(*tensors):
            return None
        addresses = [*map(address_of, tensors)]
        if addresses.count(0) > empty_count:  # a storage has been freed
            return None
        if writes and addresses != apart:
            if _may_meet(addresses, sizes, written):
                return None
            apart = addresses
        if packed:
            addresses = [*map(_address_of_packed, given[:packed]), *addresses]
        outputs = [make() for make in makers]
        bases = pack(*addresses, *map(address_of, outputs))
        if int.from_bytes(bases) & low_bits:
            return misaligned(given)
        launch_at(bases)
        return outputs

    return call


def _on_stream(prepared: Prepared) -> Callable[[bytes], None]:
    """As a host program's `launch_at`, with torch's current stream and its allocator."""
    program = cast(DeviceProgram, prepared.program)
    choose_stream, enqueue, layout = program.for_torch_calls()
    make_workspace, alignment = layout and tensor_maker(layout), program.alignment
    words, pack = program.words, struct.Struct("Q").pack

    def launch_at(bases: bytes) -> None:
        stream, address = choose_stream(None), 0
        assert stream is not None
        if make_workspace:
            workspace = make_workspace()
            address = -(-workspace.data_ptr() // alignment) * alignment
        enqueue(words, bases + pack(address), stream)

    return launch_at


def _may_meet(starts: Sequence[int], sizes: Sequence[int], written: Sequence[bool]) -> bool:
    """Whether a range of bytes that is written meets any other."""
    any_end = written_end = 0
    for start, size, is_written in sorted(zip(starts, sizes, written)):
        if size and start < (any_end if is_written else written_end):
            return True
        any_end = max(any_end, start + size)
        written_end = max(written_end, start + size) if is_written else written_end
    return False


class TorchWatch:
    """The torch tensors of one executor, which must stay as they were bound."""

    __slots__ = ("_bound", "_forward", "_memory", "_trained", "_unchanged", "outputs", "tensors")

    def __init__(
        self, tensors: Sequence[Tensor], names: Sequence[str], written: Sequence[int]
    ) -> None:
        torch = sys.modules["torch"]
        slots = [slot for slot, each in enumerate(tensors) if each.origin is Origin.TORCH]
        self._bound = [(tensors[slot], names[slot]) for slot in slots]
        self.tensors = tuple(tensors[slot].owner for slot in slots)
        self.outputs = tuple(tensors[slot].owner for slot in sorted({*slots} & {*written}))
        self._memory = [(each.owner, each.address, capacity_of(each)) for each, _ in self._bound]
        self._trained = any(each.requires_grad for each in self.tensors)
        self._forward = torch.autograd.forward_ad
        # `rebind` may have carried over a tensor that has changed already.
        current = all(
            each.state[:3] == (each.owner.shape, each.owner.stride(), each.owner.dtype)
            for each, _ in self._bound
        )
        # Only on a tested release may `check` ask whether forward mode is on.
        self._unchanged = layout_guard(self.tensors) if current and torch_is_tested() else None

    def check(self) -> None:
        if (
            self._unchanged is not None
            and self._unchanged(*self.tensors)
            and self._forward._current_level < 0
            and not (self._trained and sys.modules["torch"].is_grad_enabled())
        ):
            for tensor, address, capacity in self._memory:
                if tensor.data_ptr() != address or tensor.untyped_storage().nbytes() != capacity:
                    break
            else:
                return
        for bound, name in self._bound:
            _check(bound, name)


def _check(bound: Tensor, name: str) -> None:
    now = read_torch_subclass(bound.owner, name)
    if (now.address, now.state) != (bound.address, bound.state):
        rule = "must keep the pointer, shape, strides and storage size that it was bound with"
        raise invalid(name, rule, f"{_describe(now)}, which was {_describe(bound)}")
    if needs_gradient(bound.owner):
        rule = (
            "must not require grad while grad mode is on, nor have a tangent, as run records "
            "nothing: use torch.no_grad(), detach it, or use the one-call form"
        )
        raise invalid(name, rule, "a tensor that does")


def _describe(tensor: Tensor) -> str:
    return f"{tensor.layout} at {tensor.address:#x} in {capacity_of(tensor)} bytes"
