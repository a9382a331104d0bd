"""What torch_npu calls for each aten op on a chip, and what the sources say of those operators.

The extracted tables are large, and are read only when a chip is first asked for.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from attrs import field, frozen

from aclnn.dtypes import BY_NAME
from aclnn.errors import invalid
from aclnn.platform.ascend.facts import document, dtypes_in, facts, row_names
from aclnn.platform.ascend.limits import Limit, limits_on
from aclnn.platform.declarations import DECLARATIONS
from aclnn.platform.profile import Profile


class Parameter(NamedTuple):
    """A tensor of an operator. Its dtypes are empty where the source is silent."""

    name: str
    dtypes: Sequence[str]
    min_rank: int
    max_rank: int


@frozen
class Row:
    """One ACLNN operator on one chip. A dtype list is empty where its source is silent."""

    name: str
    operator: str  # of ours, whose phase 1 judges the call with the chip's profile. It may be empty
    dtypes: Sequence[str]
    # Where the manual's page judges the call, its tensors. Otherwise `dtypes` binds them all.
    parameters: Sequence[Parameter]
    tested: Sequence[str]
    index: Sequence[str]
    lacking: bool
    excluded: bool | None  # None where the operator's phase 1 knows
    excluded_in_place: bool
    unsupported: bool
    unread: bool
    min_rank: int
    max_rank: int
    max_dilation: int


class Step(NamedTuple):
    """A call of the operator in `row`, with arguments named as in aten's schema."""

    row: str
    arguments: tuple[str, ...]
    keywords: Mapping[str, str]


class Registration(NamedTuple):
    """What was extracted about one overload. extracted_routes.toml explains the kinds."""

    kind: str  # "aclnn" if it has steps
    steps: tuple[Step, ...] = ()
    twins: frozenset[str] = frozenset()  # the rows among those whose in-place twin is called
    otherwise: tuple[str, ...] = ()


@frozen(eq=False)
class Chip:
    profile: Profile
    rows: Mapping[str, Row] = field(repr=False)
    routes: Mapping[str, tuple[Step, ...]] = field(repr=False)
    # For an op, the keys of `routes` that name one of its overloads.
    overloads: Mapping[str, Sequence[str]] = field(repr=False)
    # For a binary op, the rows with a tensor on the right and with a host scalar there.
    binary: Mapping[str, tuple[str, str]] = field(repr=False)
    limits: Mapping[str, Sequence[Limit]] = field(repr=False)
    host: Sequence[str]
    support_list: bool = False
    attention: Sequence[str] = ()
    legacy: Sequence[str] = ()
    has_legacy: bool = True
    has_float8: bool = False
    scalar_left_add: str = ""
    compares_tensors: bool = False
    float32_batch_norm: bool = False


def chip_names() -> tuple[str, ...]:
    return tuple(document("routes")["chips"])


@functools.cache
def registrations() -> Mapping[str, Registration]:
    """By overload, as in `add_.Tensor`. A default overload has its op's name alone."""
    table = document("extracted_routes")
    found = {
        name: Registration(kind) for kind, names in table["kinds"].items() for name in names.split()
    }
    twins = {f"Inplace{name}": name for name in document("variants")["in_place"].split()}
    for names, text in table["calls"].items():
        calls, *otherwise = text.split(" or ")
        steps = _steps(calls)
        registration = Registration(
            "aclnn",
            tuple(each._replace(row=twins.get(each.row, each.row)) for each in steps),
            frozenset(twins[each.row] for each in steps if each.row in twins),
            tuple(otherwise),
        )
        found |= dict.fromkeys(names.split(), registration)
    return found


@functools.lru_cache(64)
def chip_for(profile: Profile) -> Chip:
    """A user's profile is routed like the chip that it extends."""
    if profile.family not in chip_names():
        rule = f"must be a chip that torch_npu drives ({', '.join(chip_names())}), or extend one"
        raise invalid("platform", rule, profile.name)
    shared = document("routes")
    own = dict(shared["chips"][profile.family])
    written = {name: facts(name, profile.family) for name in row_names()}
    pages = {
        name: facts(name, profile.family, "extracted_operators")
        for name in document("extracted_operators")
    }
    routes, binary = {}, {}
    for name, row in written.items():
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
    rows = {
        name: _row(name, written.get(name, {}), pages.get(name, {}), profile, operators)
        for name in written | pages
    }
    steps = {name: _steps(text) for name, text in routes.items()}
    overloads: dict[str, list[str]] = {}
    for key in (key for key in routes if "." in key):
        overloads.setdefault(key.partition(".")[0], []).append(key)
    return Chip(profile, rows, steps, overloads, binary, limits_on(profile.family), host, **own)


def _row(
    name: str,
    written: Mapping[str, Any],
    page: Mapping[str, Any],
    profile: Profile,
    operators: Mapping[str, str],
) -> Row:
    row = {**page, **written}
    judge = operators.get(row.get("judged_as", name), "")
    # Which chips have an operator of ours comes through the profile, which a user may change.
    is_ours = name in operators and bool(judge)
    excluded = row.get("excluded", False)
    # Phase 1 reads the product table of the operator's main name, and a variant's may differ.
    like_main = is_ours and excluded == _is_excluded(DECLARATIONS[judge].vendor_row, profile)
    lists = [dtypes_in(each) for each in page.get("takes", ())]
    dtypes = dtypes_in(written.get("dtypes", ""))
    by_page = not (judge or dtypes)
    if not by_page:
        inputs = lists[:-1] or lists  # an output may have dtypes that no input may
        foreign = (each for names in inputs for each in names if each not in BY_NAME)
        dtypes = list(dict.fromkeys((*dtypes, *foreign)))
    ranks = row.get("ranks") or [(0, profile.max_rank)] * len(lists)
    parameters = (
        Parameter(tensor, names, lowest, min(highest, profile.max_rank))
        for tensor, names, (lowest, highest) in zip(page.get("tensors", "").split(), lists, ranks)
    )
    return Row(
        name=row.get("name", name),
        operator=judge,
        dtypes=dtypes,
        parameters=tuple(parameters) if by_page else (),
        tested=dtypes_in((row if by_page else written).get("tested", "")),
        index=dtypes_in(row.get("index", "")),
        lacking=row.get("lacking", False) and not is_ours,
        excluded=None if like_main or (judge and not (page or is_ours)) else excluded,
        excluded_in_place=row.get("excluded_in_place", False),
        unsupported=row.get("unsupported", False),
        unread=row.get("unread", False),
        min_rank=row.get("min_rank", 0),
        max_rank=min(row.get("max_rank", profile.max_rank), profile.max_rank),
        max_dilation=row.get("max_dilation", 0),
    )


def _is_excluded(name: str, profile: Profile) -> bool:
    return bool(facts(name, profile.family).get("excluded"))


def _steps(text: str) -> tuple[Step, ...]:
    steps = []
    for call in text.split(";"):
        row, *words = re.findall(r"[\w=]+", call)
        keywords = dict(word.split("=") for word in words if "=" in word)
        steps.append(Step(row, tuple(word for word in words if "=" not in word), keywords))
    return tuple(steps)
