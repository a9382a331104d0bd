"""What each operator's definition tells the profiles: its names, its dtypes and its options.

Together they are the `native` profile. Any other narrows the dtypes, and sets only those options.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from aclnn.dtypes import DType


class Option(NamedTuple):
    """Something that differs between chips. `default` is what `native` has, and gives the type."""

    key: str
    default: bool | int | str | tuple[DType, ...]
    meaning: str  # for the manual


class Declaration(NamedTuple):
    dtypes: tuple[DType, ...]
    options: tuple[Option, ...]
    aclnn_names: tuple[str, ...]
    name_with_number: str | None  # C's name for a call whose `other` is a number
    vendor_row: str  # that the chips' rules come from, if any

    @property
    def rules(self) -> dict[str, Any]:
        return {"dtypes": self.dtypes, **{each.key: each.default for each in self.options}}


# By Python name.
DECLARATIONS: dict[str, Declaration] = {}
