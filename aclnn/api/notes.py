"""What an operator has to say about a call that it accepts. Users read it in `plan.notes`."""

from __future__ import annotations

import enum
from typing import NamedTuple


class NoteKind(enum.Enum):
    EXCLUDED = enum.auto()  # the vendor's product table leaves the chip out
    FLOAT16_OPERANDS = enum.auto()  # the matrix unit rounds them to that
    HF32_OPERANDS = enum.auto()
    CAVEAT = enum.auto()  # any other reason to doubt the chip's result
    REMARK = enum.auto()  # no reason for doubt


class Note(NamedTuple):
    kind: NoteKind
    text: str
    aside: str = ""  # what this library does about it, which says nothing of the chip

    def __str__(self) -> str:
        return f"{self.text}. {self.aside}" if self.aside else self.text
