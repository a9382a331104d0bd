"""The rule that an op's tensors are on one device, and its exceptions."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from aclnn.pytorch.checker.calls import leaves
from aclnn.pytorch.checker.describing import bind, op_name
from aclnn.pytorch.npu import devices

_COPIES = ("copy", "_to_copy", "_foreach_copy")
_REFUSED_FORMATS = torch.channels_last, torch.channels_last_3d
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
    for argument, each in () if name in _COPIES else held:
        if each.device == device:
            continue
        is_number = isinstance(each, torch.Tensor) and each.dim() == 0 and argument not in written
        if each.device != devices.HOST or not (is_number or argument in exempt):
            raise RuntimeError(
                "Expected all tensors to be on the same device, but found at least two devices, "
                f"{device} and {each.device}! (when checking argument `{argument}` of {name})"
            )
    return device


@functools.cache
def written_by(op: Any) -> tuple[str, ...]:
    return tuple(each.name for each in op._schema.arguments if each.is_write)


def locate(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, bool]:
    """Where the op's results go, and whether it is the chip's to run."""
    name, given = op_name(op), bind(op, args, kwargs)
    device = common_device(name, given, written_by(op))
    is_on_chip = device.type == devices.NAME
    # A copy between the host and a device, or two devices, is plain memory and no operator.
    if name in _COPIES and given.get("memory_format") not in _REFUSED_FORMATS:
        is_on_chip &= {each.device for _, each in _held(given)} == {device}
    return device, is_on_chip
