"""A cache in front of the one-call form, for warm calls on plain CPU tensors.

It checks nothing itself. Its key holds every fact about the arguments that the checks look at,
and an entry is made only after a call with that key has passed them all. Whatever it does not
recognise goes the long way.
"""

from __future__ import annotations

import functools
import struct
import sys
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from aclnn.layout import Layout
from aclnn.lru import Memo
from aclnn.ops.quantized import Quantized
from aclnn.runtime.intake.arrays import address_of, array_maker
from aclnn.runtime.prepared import Prepared, WrappedSlot, gather

# Takes the given tensors' addresses and `out`. Returns the result, or None to go the long way.
Shortcut = Callable[[list[int], Any], Any]

NEEDS_GRADIENT = object()  # in the place of a key

_PLAIN = frozenset({int, bool, str, type(None)})
_Array = np.ndarray

# Set once a call has shown that torch is loaded.
_Tensor: Any = None
_Parameter: Any = None
_Size: Any = None
_Dtype: Any = None
_forward_mode: Any = None
_is_tracing: Any = None
_count_modes: Any = None


def identify(key: list[Any], arguments: Sequence[Any], addresses: list[int]) -> Hashable:
    """Extend `key` by the arguments, and collect the tensors' addresses. None if it cannot."""
    for each in arguments:
        kind = type(each)
        if kind is _Tensor or kind is _Parameter:
            try:
                address, offset = each.data_ptr(), each.storage_offset()
                capacity = each.untyped_storage().nbytes()
                key += each.shape, each.stride(), each.dtype, offset, capacity, address & 7
            except RuntimeError:
                return None
            if each.requires_grad and sys.modules["torch"].is_grad_enabled():
                return NEEDS_GRADIENT
            # A storage without memory starts at 0.
            if address <= 8 * offset or not each.is_cpu or each.is_neg():
                return None
            addresses.append(address)
        elif kind in _PLAIN or kind is _Dtype:
            key += kind, each
        elif kind is _Array and each.base is None:
            addresses.append(address := address_of(each))
            key += kind, each.shape, each.strides, each.dtype, each.flags.writeable, address & 7
        elif kind is float:
            key += kind, each.hex()
        elif kind is tuple or kind is list or kind is _Size:
            kinds = set(map(type, each))
            if kinds <= {int}:
                key += kind, tuple(each)
            elif kinds <= {_Tensor, _Parameter, _Array}:
                key += kind, len(each)
                if type(found := identify(key, each, addresses)) is not tuple:
                    return found
            else:
                return None
        elif kind is Quantized:
            key += kind, each._quantization
            if identify(key, (each.values,), addresses) is None:
                return None
        else:
            return None
    if _Tensor and (_forward_mode._current_level >= 0 or _is_tracing() or _count_modes()):
        return None
    return tuple(key)


def learn(
    shortcuts: Memo[Shortcut], key: Hashable, prepared: Prepared, given: int, as_torch: bool
) -> None:
    """Remember a call on `given` tensors that passed every check, and in which none overlapped."""
    global _Tensor, _Parameter, _Size, _Dtype, _forward_mode, _is_tracing, _count_modes
    if as_torch and _Tensor is None:
        torch = sys.modules["torch"]
        _is_tracing, _count_modes = torch._C._is_tracing, torch._C._len_torch_dispatch_stack
        _forward_mode, _Parameter = torch.autograd.forward_ad, torch.nn.Parameter
        _Size, _Dtype = torch.Size, torch.dtype
        _Tensor = torch.Tensor  # last, as other threads take it to mean that the rest are set
    if key is None:
        return
    launch = prepared.program.launch_at  # type: ignore[attr-defined]
    pack = struct.Struct(f"{len(prepared.layouts)}Q").pack
    if given == prepared.input_count:
        shortcuts.put(key, _allocating(launch, pack, prepared, as_torch))
    elif isinstance(prepared.results, int | WrappedSlot):
        shortcuts.put(key, _into_output(launch, pack, prepared.layouts))


def _allocating(
    launch: Callable[[bytes], None], pack: Callable[..., bytes], prepared: Prepared, as_torch: bool
) -> Shortcut:
    first, results = prepared.input_count, prepared.results
    # Inductor's allocator skips the dispatcher, and takes half the time.
    empty = sys.modules["torch"]._C._dynamo.guards._empty_strided_cpu if as_torch else None
    makers = [
        functools.partial(
            empty, each.shape, each.strides, getattr(sys.modules["torch"], each.dtype)
        )
        if empty
        else array_maker(each)
        for each in prepared.layouts[first:]
    ]
    address = _Tensor.data_ptr if as_torch else address_of

    def one(addresses: list[int], out: None) -> Any:
        result = makers[0]()
        launch(pack(*addresses, address(result)))
        return result

    def several(addresses: list[int], out: None) -> Any:
        made = [make() for make in makers]
        launch(pack(*addresses, *map(address, made)))
        return gather(results, made, first)

    return one if isinstance(results, int) else several


def _into_output(
    launch: Callable[[bytes], None], pack: Callable[..., bytes], layouts: Sequence[Layout]
) -> Shortcut:
    *inputs, output = layouts
    # An input may overlap the output if it starts within these distances of it.
    dangers = [
        (slot, output.low - each.high, output.high - each.low) for slot, each in enumerate(inputs)
    ]

    def shortcut(addresses: list[int], out: Any) -> Any:
        for slot, before, after in dangers:
            if before < addresses[slot] - addresses[-1] < after:
                return None
        launch(pack(*addresses))
        values = out.values if type(out) is Quantized else out
        if type(values) is not _Array:
            sys.modules["torch._C"]._increment_version((values,))
        return out

    return shortcut
