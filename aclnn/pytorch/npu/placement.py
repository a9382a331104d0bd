"""The rule that an op's tensors are on one device, and its exceptions."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import torch

from aclnn.pytorch.checker.calls import leaves
from aclnn.pytorch.npu import devices

COPIES = ("copy", "_to_copy", "_foreach_copy")
# The arguments that may be on the host. Others may only as 0-d tensors that are not written.
_MAY_BE_ON_HOST = {
    **dict.fromkeys(("index", "index_put", "_index_put_impl"), ("indices",)),
    **dict.fromkeys(("_unsafe_index", "_unsafe_index_put"), ("indices",)),
    **dict.fromkeys(("_ctc_loss", "_ctc_loss_backward"), ("input_lengths", "target_lengths")),
    **dict.fromkeys(("_foreach_addcdiv", "_foreach_addcmul"), ("scalars",)),
    **dict.fromkeys(("lstm", "gru", "rnn_tanh", "rnn_relu"), ("batch_sizes",)),
    "_pack_padded_sequence": ("lengths",),
    "is_same_size": ("self", "other"),
    "is_set_to": ("self", "tensor"),
    "_has_same_storage_numel": ("self", "other"),
    "resize_as": ("the_template",),
}


def _held(given: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in given.items():
        for each in leaves(value):
            if isinstance(each, torch.Tensor | torch.UntypedStorage):
                yield name, each


def common_device(name: str, given: Mapping[str, Any], written: tuple[str, ...] = ()) -> Any:
    """Where the op's new results go. It raises PyTorch's error for tensors on several devices."""
    if (asked := given.get("device")) is not None:
        return devices.resolved(asked) if asked.type == devices.NAME else asked
    exempt = _MAY_BE_ON_HOST.get(name, ())
    held = list(_held(given))
    device = next(
        (each.device for _, each in held if each.device.type == devices.NAME), devices.HOST
    )
    for argument, each in () if name in COPIES else held:
        if each.device == device:
            continue
        is_number = isinstance(each, torch.Tensor) and each.dim() == 0 and argument not in written
        if each.device != devices.HOST or not (is_number or argument in exempt):
            raise RuntimeError(
                "Expected all tensors to be on the same device, but found at least two devices, "
                f"{device} and {each.device}! (when checking argument `{argument}` of {name})"
            )
    return device


def is_transfer(name: str, given: Mapping[str, Any], device: Any) -> bool:
    """A copy between the host and a device, or two devices, is plain memory and no operator."""
    if name not in COPIES:
        return False
    places = {each.device for _, each in _held(given)}
    return len(places | {device}) > 1 or not places
