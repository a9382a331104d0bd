"""Which line of the user's code an op comes from. A gradient's op gets its forward op's line."""

from __future__ import annotations

import os
import sys
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import FrameType
from typing import NamedTuple

import torch

_LAYERS = str(Path(torch.nn.Module._call_impl.__code__.co_filename).parent) + os.sep
_NOT_USERS = (
    str(Path(torch.__file__).parent) + os.sep,
    str(Path(__file__).parents[2]) + os.sep,
    str(Path(os.__file__).with_name("contextlib.py")),
    "<eval_with_key",
    "<frozen",
)
_MODULE_CALL = torch.nn.Module._call_impl.__code__
# A training loop under `enforce_platform` makes autograd nodes without end.
_MAX_NODES = 200_000


class Place(NamedTuple):
    source: str
    layer: str = ""


def frames(frame: FrameType | None) -> Iterator[tuple[FrameType, int]]:
    """Innermost first, each with its line."""
    while frame is not None:
        yield frame, frame.f_lineno
        frame = frame.f_back


def is_users(file: str) -> bool:
    return not file.startswith(_NOT_USERS)


def users_line(stack: Iterable[tuple[FrameType, int]]) -> str:
    places = ((frame.f_code.co_filename, line) for frame, line in stack)
    return next((f"{file}:{line}" for file, line in places if is_users(file)), "")


class Sources:
    """The search ends at `boundary`. Ops with no user's frame below it are put at `caller`."""

    def __init__(self, boundary: FrameType | None = None, caller: str = "") -> None:
        self.layer_names: dict[int, str] = {}
        self.given: Place | None = None  # while an exported graph runs, what its node recorded
        self._boundary = boundary
        self._caller = caller
        self._nodes: OrderedDict[int, Place] = OrderedDict()
        self._next_node: int = torch.autograd._get_sequence_nr()
        self._latest = Place(caller or "<unknown>:0")

    def here(self) -> Place:
        node = torch._C._current_autograd_node()
        if node is None and self.given:
            return self.given
        source, stock, layer = self.search(frames(sys._getframe(1)))
        if node is not None and not source:
            self._latest = self._nodes.get(node._sequence_nr(), self._latest)
        else:
            self._latest = Place(source or self._caller or stock or self._latest.source, layer)
        return self._latest

    def search(self, stack: Iterable[tuple[FrameType, int]]) -> tuple[str, str, str]:
        """The innermost line of the user's, that of a torch.nn layer, and the module's name."""
        source = stock = layer = ""
        for frame, line in stack:
            code = frame.f_code
            if frame is self._boundary or code.co_name == "_engine_run_backward":
                break
            if code is _MODULE_CALL:
                module = frame.f_locals["self"]
                name, kind = self.layer_names.get(id(module)), type(module).__name__
                layer = layer or (f"{name} ({kind})" if name else kind)
            elif is_users(code.co_filename):
                source = source or f"{code.co_filename}:{line}"
            elif code.co_filename.startswith(_LAYERS):
                stock = stock or f"{code.co_filename}:{line}"
            if source and layer:
                break
        return source, stock, layer

    def note_nodes(self) -> range:
        """Autograd makes an op's node before the op runs, so the new ones belong to this line."""
        new = range(self._next_node, torch.autograd._get_sequence_nr())[-_MAX_NODES:]
        if new:
            self._nodes.update(dict.fromkeys(new, self.here()))
            self._next_node = new.stop
            while len(self._nodes) > _MAX_NODES:
                self._nodes.popitem(last=False)
        return new
