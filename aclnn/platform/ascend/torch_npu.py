"""What torch_npu calls for each aten op on a chip, and what the sources say of those operators."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from attrs import field, frozen

from aclnn.errors import invalid
from aclnn.platform.ascend.facts import document, dtypes_in, facts, row_names
from aclnn.platform.declarations import DECLARATIONS
from aclnn.platform.profile import Profile


@frozen
class Row:
    """One ACLNN operator on one chip. A dtype list is empty where its source is silent."""

    name: str
    operator: str  # of ours, whose phase 1 judges the call with the chip's profile. It may be empty
    dtypes: Sequence[str]
    tested: Sequence[str]
    index: Sequence[str]
    lacking: bool
    excluded: bool
    unsupported: bool
    min_rank: int
    max_rank: int
    max_dilation: int
    doubt: str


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
    # For a binary op, the rows with a tensor on the right and with a host scalar there.
    binary: Mapping[str, tuple[str, str]] = field(repr=False)
    host: Sequence[str]
    support_list: bool = False
    attention: Sequence[str] = ()
    legacy: Sequence[str] = ()
    scalar_left_add: str = ""
    compares_tensors: bool = False
    float32_batch_norm: bool = False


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
    routes, binary = {}, {}
    for name in row_names():
        row = facts(name, profile.family)
        for call in row.get("aten", ()):
            op, _, arguments = call.partition("(")
            if "with_scalar" in row:
                binary[op] = name, row["with_scalar"]
            else:
                routes[op] = f"{name}({arguments}"
    routes |= shared["routes"] | own.pop("routes", {})
    host = (*shared["host"], *own.pop("host", ()))
    operators = {
        aclnn_name.removeprefix("aclnn"): name
        for name, declaration in DECLARATIONS.items()
        for aclnn_name in declaration.aclnn_names
    }
    return Chip(
        profile,
        {name: _row(name, profile, operators) for name in row_names()},
        {name: tuple(map(_step, text.split(";"))) for name, text in routes.items()},
        binary,
        host,
        **own,
    )


def _row(name: str, profile: Profile, operators: Mapping[str, str]) -> Row:
    row = facts(name, profile.family)
    # Which chips have an operator of ours comes through the profile, which a user may change.
    judge = operators.get(row.get("judged_as", name), "")
    is_ours = name in operators and bool(judge)
    return Row(
        name=row.get("name", name),
        operator=judge,
        dtypes=dtypes_in(row.get("dtypes", "")),
        tested=dtypes_in(row.get("tested", "")),
        index=dtypes_in(row.get("index", "")),
        lacking=row.get("lacking", False) and not is_ours,
        excluded=row.get("excluded", False) and not is_ours,
        unsupported=row.get("unsupported", False),
        min_rank=row.get("min_rank", 0),
        max_rank=min(row.get("max_rank", profile.max_rank), profile.max_rank),
        max_dilation=row.get("max_dilation", 0),
        doubt=row.get("doubt", ""),
    )


def _step(text: str) -> Step:
    row, *words = re.findall(r"[\w=]+", text)
    keywords = dict(word.split("=") for word in words if "=" in word)
    return Step(row, tuple(word for word in words if "=" not in word), keywords)
