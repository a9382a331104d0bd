"""Reading operators.toml, which explains its keys, into rows on one chip and into its profile."""

from __future__ import annotations

import functools
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from aclnn import dtypes
from aclnn.platform.declarations import DECLARATIONS, Declaration

# The keys that say nothing to phase 1, or that a profile spells in another way.
_NOT_RULES = (
    *("lacking", "excluded", "aten", "with_scalar", "judged_as", "name"),
    *("index", "tested", "unsupported"),
)


@functools.cache
def document(name: str) -> Mapping[str, Any]:
    return tomllib.loads((Path(__file__).parent / f"{name}.toml").read_text("utf-8"))


def row_names() -> list[str]:
    return [name for name in document("operators") if name != "groups"]


@functools.cache
def _expanded(words: str, kind: str) -> tuple[str, ...]:
    groups = document("operators")["groups"][kind]
    return tuple(each for word in words.split() for each in groups.get(word, word).split())


def dtypes_in(words: str) -> list[str]:
    """By torch's names. The library does not compute in all of them."""
    return [str(dtypes.BY_NAME.get(each, each)) for each in _expanded(words, "dtypes")]


def chips_in(words: str) -> list[str]:
    """By their profiles' names."""
    return [f"ascend{each}" for each in _expanded(words, "chips")]


def facts(name: str, chip: str, table: str = "operators") -> dict[str, Any]:
    """A row's keys on one chip. A list of chips becomes whether this one is in it."""
    own = dict(document(table)[name])
    inherited = facts(own.pop("like"), chip) if "like" in own else {}
    for key in ("aten", "with_scalar"):
        inherited.pop(key, None)
    for chips, differences in own.pop("on", {}).items():
        if chip in chips_in(chips):
            own.update(differences)
    for key in own.keys() & ("lacking", "excluded", "excluded_in_place", "unsupported", "unread"):
        own[key] = chip in chips_in(own[key])
    return inherited | own


def operator_rules(chip: str) -> dict[str, dict[str, Any]]:
    """The chip's `[operators]` table, as a profile file would give it."""
    declared = DECLARATIONS.items()
    return {name: _rules(each, chip) for name, each in declared if each.vendor_row}


def _rules(operator: Declaration, chip: str) -> dict[str, Any]:
    name = operator.vendor_row
    if name not in document("operators"):
        return {"available": False}
    row = facts(name, chip)
    rules = {key: value for key, value in row.items() if key not in _NOT_RULES}
    for key, value in rules.items():
        if key == "exempt_dtypes" or isinstance(operator.rules.get(key), tuple):
            listed = dtypes_in(value)
            rules[key] = [str(each) for each in dtypes.ALL if each in listed]

    with_tensor = with_number = row.get("excluded", False)
    if operator.name_with_number:
        variant = facts(operator.name_with_number.removeprefix("aclnn"), chip)
        with_number = variant.get("excluded", False)
    table = {
        (False, False): "listed",
        (True, False): "excluded_with_tensor",
        (False, True): "excluded_with_number",
        (True, True): "excluded",
    }[with_tensor, with_number]
    return {**rules, "available": not row.get("lacking"), "product_table": table}
