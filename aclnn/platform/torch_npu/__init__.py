"""What torch_npu calls for each aten op on each chip, and what the sources say of those operators.

The two TOML files explain their keys.
"""

from __future__ import annotations

import functools
import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from attrs import field, frozen

from aclnn.errors import invalid
from aclnn.platform.profile import Profile

_DTYPE_LISTS = ("complex", "dtypes", "tested", "index")


@frozen
class Row:
    """One ACLNN operator on one chip. A dtype list is empty where its source is silent."""

    name: str
    operator: str = ""
    complex: Sequence[str] = ()
    dtypes: Sequence[str] = ()
    tested: Sequence[str] = ()
    index: Sequence[str] = ()
    excluded: Sequence[str] = ()
    unsupported: Sequence[str] = ()
    ranks: Sequence[int] = ()
    undilated: bool = False
    doubt: str = ""


class Step(NamedTuple):
    """A call of the operator in `row`, with arguments named as in aten's schema."""

    row: str
    arguments: tuple[str, ...]
    keywords: Mapping[str, str]


@frozen(eq=False)
class Chip:
    profile: Profile
    rows: Mapping[str, Row] = field(repr=False)
    routes: Mapping[str, tuple[Step, ...]] = field(repr=False)
    host: Sequence[str]
    support_list: bool = False
    attention: Sequence[str] = ()
    legacy: Sequence[str] = ()
    scalar_left_add: str = ""
    compares_tensors: bool = False
    float32_batch_norm: bool = False


@functools.cache
def document(name: str) -> Mapping[str, Any]:
    return tomllib.loads((Path(__file__).parent / f"{name}.toml").read_text("utf-8"))


def chip_names() -> tuple[str, ...]:
    return tuple(document("routes")["chips"])


@functools.lru_cache(64)
def chip_for(profile: Profile) -> Chip:
    """A user's profile is routed like the chip that it extends."""
    if profile.family not in chip_names():
        rule = f"must be a chip that torch_npu drives ({', '.join(chip_names())}), or extend one"
        raise invalid("platform", rule, profile.name)
    shared = document("routes")
    own = dict(shared["chips"][profile.family])
    routes = {**shared["routes"], **own.pop("routes", {})}
    host = (*shared["host"], *own.pop("host", ()))
    return Chip(
        profile,
        {name: _row(name, profile.family) for name in document("operators")["operators"]},
        {name: tuple(map(_step, text.split(";"))) for name, text in routes.items()},
        host,
        **own,
    )


def _row(name: str, family: str) -> Row:
    groups = document("operators")["groups"]
    keys = {"name": name, **document("operators")["operators"][name]}
    keys.update(keys.pop("on", {}).get(family, {}))
    for key in keys.keys() & _DTYPE_LISTS:
        keys[key] = [each for word in keys[key].split() for each in groups.get(word, word).split()]
    return Row(**keys)


def _step(text: str) -> Step:
    row, *words = re.findall(r"[\w=]+", text)
    keywords = dict(word.split("=") for word in words if "=" in word)
    return Step(row, tuple(word for word in words if "=" not in word), keywords)
