"""torch tensors. Nothing here imports torch: whoever has one has imported it.

torch's private functions serve on the releases that were tested, and its public ones on any other.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

from aclnn import dtypes
from aclnn.errors import AclnnError, invalid
from aclnn.layout import Layout, checked_layout
from aclnn.lru import Memo
from aclnn.runtime.intake.arrays import check_address
from aclnn.runtime.tensor import Origin, Tensor, device_name
from aclnn.runtime.versions import torch_is_tested

_LAYOUTS: Memo[Layout] = Memo()
_TORCH = Origin.TORCH
_REAL_STORAGE = "must be a strided tensor with real storage under its whole extent"


def read_torch(tensor: Any, name: str) -> Tensor:
    """Its `state` is (shape, strides, dtype, device, storage size), as `run` checks them."""
    try:
        key = tensor.shape, tensor.stride(), tensor.dtype, tensor.device
        address = tensor.data_ptr()
        capacity = tensor.untyped_storage().nbytes()
    except RuntimeError as error:
        raise invalid(
            name, _REAL_STORAGE, f"one of which torch says: {str(error).splitlines()[0]}"
        ) from None
    layout = _LAYOUTS.get(key) or _LAYOUTS.put(key, _layout(name, *key))
    if tensor.is_neg():
        raise invalid(name, "must not be lazily negated: call resolve_neg()", "such a view")
    size = layout.dtype.itemsize
    start = tensor.storage_offset() * size
    if address <= start or start + layout.high > capacity or address % size:
        if layout.device == "meta":
            return Tensor(layout, 0, Origin.SPEC, tensor, None, True)
        if layout.high and (address <= start or start + layout.high > capacity):
            held = capacity if address > start else 0
            raise invalid(name, _REAL_STORAGE, f"{layout}, over {held} bytes")
        check_address(name, address, layout)
    return Tensor(layout, address, _TORCH, tensor, (*key, capacity), True)


def read_torch_subclass(tensor: Any, name: str) -> Tensor:
    torch = sys.modules["torch"]
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        received = f"a {type(tensor).__name__}, which overrides __torch_dispatch__"
        raise invalid(name, _REAL_STORAGE, received)
    if torch_is_tested():
        with torch._C.DisableTorchFunctionSubclass():
            return read_torch(tensor, name)
    # A subclass's __torch_function__ could lie about the layout, but does not see this call.
    plain = (
        tensor if type(tensor) is torch.Tensor else torch.Tensor.as_subclass(tensor, torch.Tensor)
    )
    found = read_torch(plain, name)
    found.owner = tensor
    return found


def _layout(name: str, shape: Any, strides: Any, dtype: Any, device: Any) -> Layout:
    element = dtypes.BY_NAME.get(str(dtype).removeprefix("torch."))
    if element is None:
        raise invalid(name, dtypes.ONE_OF_ALL, dtype)
    place = "meta" if device.type == "meta" else device_name(device, name)
    return checked_layout(name, tuple(map(int, shape)), tuple(strides), element, place)


def needs_gradient(tensor: Any) -> bool:
    """In backward mode or in forward mode."""
    torch = sys.modules["torch"]
    if tensor.requires_grad and torch.is_grad_enabled():
        return True
    forward = torch.autograd.forward_ad
    if torch_is_tested() and forward._current_level < 0:
        return False
    return forward.unpack_dual(tensor).tangent is not None


def is_recording() -> bool:
    """Whether torch is building a graph, which would hold our output's allocation and no more."""
    if not torch_is_tested():
        return _seems_to_record(sys.modules["torch"])
    native = sys.modules["torch._C"]
    if native._is_tracing():
        return True
    keys = native._TorchDispatchModeKey
    return bool(native._len_torch_dispatch_stack()) and any(
        native._get_dispatch_mode(key) is not None for key in (keys.PROXY, keys.FAKE)
    )


def _seems_to_record(torch: Any) -> bool:
    proxies = sys.modules.get("torch.fx.experimental.proxy_tensor")
    if torch.jit.is_tracing() or (proxies is not None and proxies.get_proxy_mode() is not None):
        return True
    # A fake mode has no public name, but what is made under one has no memory.
    made = torch.empty(0, device="cpu")
    return type(made) is not torch.Tensor and made.untyped_storage().device.type == "meta"


def versioned(outputs: Sequence[Any], launch: Callable[[Any, Any], None], *arguments: Any) -> None:
    """Launch, and tell autograd of the torch tensors that were written, even if it then fails."""
    try:
        launch(*arguments)
    except AclnnError as error:
        outputs = outputs if error.outputs_written else ()
        raise
    finally:
        torch = sys.modules["torch"]
        tested = torch_is_tested()
        (torch._C._increment_version if tested else torch.autograd.graph.increment_version)(outputs)


def stream_getter(ordinal: int) -> Callable[[], int]:
    """Gives the handle of torch's current stream on a device."""
    torch = sys.modules["torch"]
    if torch_is_tested():
        # What torch's own compiled kernels ask. `current_stream` takes microseconds.
        return functools.partial(torch._C._cuda_getCurrentRawStream, ordinal)
    return lambda: torch.cuda.current_stream(ordinal).cuda_stream


def capacity_of(tensor: Tensor) -> int:
    """The size of its storage when it was read."""
    return int(tensor.state[-1])


def tensor_maker(layout: Layout) -> Callable[[], Any]:
    """Makes new torch tensors with a layout that has no gaps."""
    torch = sys.modules["torch"]
    shape, strides, dtype = layout.shape, layout.strides, getattr(torch, layout.dtype)
    if layout.device == "cpu" and torch_is_tested():
        # Inductor's allocator skips the dispatcher, and takes half the time.
        return functools.partial(torch._C._dynamo.guards._empty_strided_cpu, shape, strides, dtype)
    device = torch.device(layout.device)
    anywhere = functools.partial(torch.empty_strided, shape, strides, dtype=dtype, device=device)
    if not (device.type == "cuda" and torch_is_tested() and torch.cuda.is_initialized()):
        return anywhere
    native, ordinal = torch._C, device.index
    on_current, current = native._dynamo.guards._empty_strided_cuda, native._cuda_getDevice

    def make() -> Any:
        if current() == ordinal:
            return on_current(shape, strides, dtype)
        with native.DisableTorchFunction():  # as above, no mode may put another object in its place
            return anywhere()

    return make


def allocator(layout: Layout) -> Callable[[], Tensor]:
    empty, plain = tensor_maker(layout), sys.modules["torch"].Tensor

    def allocate() -> Tensor:
        tensor = empty()
        try:
            address = tensor.data_ptr() if type(tensor) is plain else 0
        except RuntimeError:
            address = 0
        if not address:
            # Empty, or made under one of torch's modes, in which it may have no memory.
            return read_torch_subclass(tensor, "out")
        return Tensor(layout, address, _TORCH, tensor, None, True)

    return allocate
