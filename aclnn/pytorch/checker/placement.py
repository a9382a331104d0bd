"""Which tensors would be on the host. Where the CPU stands for the chip, by default none is."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

from aclnn.lru import Memo


class Device(NamedTuple):
    """A torch device that stands for the chip. With one, each tensor says where it is."""

    home: Any
    # For an op and its arguments, where the results go and whether the chip launches anything. It
    # raises for tensors on several devices.
    locate: Callable[[Any, Sequence[Any], Mapping[str, Any]], tuple[Any, bool]]


_devices: list[Device] = []
stand_for_chip = _devices.append


def chip_device() -> Device | None:
    return _devices[0] if _devices else None


def is_host_scalar(tensor: Any) -> bool:
    """Where there is such a device."""
    return bool(tensor.is_cpu and tensor.dim() == 0)


class Host:
    """In doubt a tensor is on the chip, so that no call there goes unjudged."""

    def __init__(self) -> None:
        self.scalars = WeakIdKeyDictionary()  # from `torch.tensor(number)`
        self.moved = WeakIdKeyDictionary()  # from `.cpu()`, or computed from such tensors alone
        self._nodes: Memo[bool] = Memo(200_000)

    def runs(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
        """Whether the op with these arguments would run there."""
        node = torch._C._current_autograd_node()
        if node is not None and node._sequence_nr() in self._nodes:
            return True
        if not self.moved or kwargs.get("device") is not None:
            return False
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        moved = [each in self.moved for each in tensors]
        return any(moved) and all(
            away or each in self.scalars for away, each in zip(moved, tensors)
        )

    def holds(self, result: Any) -> None:
        # A gradient may flow on to the chip. Its node says where it is.
        if torch._C._current_autograd_node() is None:
            for each in tree_leaves(result):
                if isinstance(each, torch.Tensor):
                    self.moved[each] = True

    def made(self, nodes: Iterable[int]) -> None:
        for number in nodes:
            self._nodes.put(number, True)
