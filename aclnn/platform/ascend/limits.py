"""Reading limits.toml, which explains its keys, into the limits on one chip."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from aclnn.platform.ascend.facts import chips_in, document, dtypes_in


class Bound(NamedTuple):
    measure: str
    arguments: Sequence[str]
    value: float


class Condition(NamedTuple):
    dtypes: Sequence[str]  # any, if it is empty
    values: Mapping[str, Sequence[Any]]
    above: Sequence[Bound]


class Limit(NamedTuple):
    when: Condition
    unless: Condition | None
    verdict: str
    instead: bool
    reason: str
    fix: str
    source: str


def limits_on(chip: str) -> dict[str, list[Limit]]:
    """By the aten names that each is for."""
    found: dict[str, list[Limit]] = {}
    for entry in document("limits")["limit"]:
        if when := _condition(entry.get("when", {}), chip):
            limit = Limit(
                when,
                _condition(entry["unless"], chip) if "unless" in entry else None,
                entry["verdict"],
                entry.get("instead", entry["verdict"] in ("host", "legacy")),
                entry.get("reason", ""),
                entry.get("fix", ""),
                entry["source"],
            )
            for name in entry["ops"].split():
                found.setdefault(name, []).append(limit)
    return found


def _condition(keys: Mapping[str, Any], chip: str) -> Condition | None:
    """None if it never holds on this chip."""
    if "chips" in keys and chip not in chips_in(keys["chips"]):
        return None
    above = []
    for text, value in keys.get("above", {}).items():
        measure, *arguments = re.findall(r"\w+", text)
        above.append(Bound(measure, arguments, value))
    return Condition(dtypes_in(keys.get("dtypes", "")), keys.get("is", {}), above)
