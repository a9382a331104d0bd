"""Where in the user's code a step comes from."""

from __future__ import annotations

import linecache
import os
from typing import NamedTuple


class Line(NamedTuple):
    file: str
    number: int
    function: str

    @property
    def text(self) -> str:
        """As the file has it now. Empty if it cannot be read."""
        try:
            linecache.checkcache(self.file)  # its module may have been edited and reloaded
            return linecache.getline(self.file, self.number).strip()
        except ValueError:  # a name that no file can have
            return ""

    def __str__(self) -> str:
        return f"{os.path.basename(self.file)}:{self.number}"


class Origin(NamedTuple):
    operator: str  # that the user called
    function: str  # the innermost composed function, or the class of a PyTorch module
    lines: tuple[Line, ...]  # the outermost first, and then those of the helpers that it called
    module: str = ""  # the path of a PyTorch module within its model
    is_gradient: bool = False  # whether the step belongs to that call's backward pass

    @property
    def source(self) -> str:
        """`model.py:58`, or `model.py:58 > model.py:34` for a call inside a helper."""
        return " > ".join(map(str, self.lines))

    @property
    def name(self) -> str:
        is_unmarked = self.is_gradient and not self.operator.endswith("backward")
        return f"{self.operator} backward" if is_unmarked else self.operator

    def __str__(self) -> str:
        inside = self.module or self.function
        return self.name + f" in {inside}" * bool(inside) + f" at {self.source}" * bool(self.lines)
