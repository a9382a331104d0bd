"""How many devices there are, and which one each thread is using."""

from __future__ import annotations

import functools
import os
import re
import threading
from typing import Any

import torch

NAME = "npu"
HOST = torch.device("cpu")
# torch keeps a device's index in one byte.
_MOST = 64


class _Current(threading.local):
    index = 0


_current = _Current()


def device_count() -> int:
    """As many as ASCEND_RT_VISIBLE_DEVICES lists, else one for each rank on this machine."""
    if (visible := os.environ.get("ASCEND_RT_VISIBLE_DEVICES")) is not None:
        return min(len(re.findall(r"\d+", visible)), _MOST)
    ranks = os.environ.get("LOCAL_WORLD_SIZE") or os.environ.get("WORLD_SIZE", "")
    return min(max(int(ranks), 1), _MOST) if ranks.isdecimal() else 1


def current_device() -> int:
    return _current.index


def index_of(device: Any = None) -> int:
    """`device` is an index, a name, a `torch.device`, or None for the current one."""
    if isinstance(device, str):
        device = torch.device(device)
    if isinstance(device, torch.device):
        if device.type != NAME:
            raise ValueError(f"Expected an npu device, but got: {device}")
        device = device.index
    if device is None:
        device = _current.index
    if not isinstance(device, int):
        raise TypeError(f"Expected an npu device or its index, but got: {type(device).__name__}")
    if not 0 <= device < (count := device_count()):
        raise RuntimeError(
            f"Invalid device npu:{device}: the simulation has {count}. For more, list them in "
            "ASCEND_RT_VISIBLE_DEVICES, as in ASCEND_RT_VISIBLE_DEVICES=0,1"
        )
    return device


def resolved(device: Any = None) -> Any:
    return torch.device(NAME, index_of(device))


def set_device(device: Any) -> None:
    if isinstance(device, int) and device < 0:
        return
    _current.index = index_of(device)
    if _current.index:
        _follow_in_moves()


@functools.cache
def _follow_in_moves() -> None:
    """`.to("npu")` asks C++ for the current device, where a Python back end's is always 0."""
    move = torch.Tensor.to

    def indexed(value: Any) -> Any:
        is_bare = isinstance(value, str | torch.device) and str(value) == NAME
        return resolved() if is_bare else value

    @functools.wraps(move)
    def to(tensor: Any, /, *args: Any, **kwargs: Any) -> Any:
        named = {name: indexed(value) for name, value in kwargs.items()}
        return move(tensor, *map(indexed, args), **named)

    torch.Tensor.to = to


class device:
    """Makes a device the current one within a block. None or a negative index changes nothing."""

    def __init__(self, device: Any) -> None:
        keeps = device is None or (isinstance(device, int) and device < 0)
        self.idx = -1 if keeps else index_of(device)

    def __enter__(self) -> None:
        self._previous = _current.index
        set_device(self.idx)

    def __exit__(self, *failure: object) -> None:
        if self.idx >= 0:
            _current.index = self._previous


class device_of(device):
    def __init__(self, held: Any) -> None:
        super().__init__(held.device if held.device.type == NAME else None)
