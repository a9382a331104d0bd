"""A profile, and the reading of one TOML document over the profile that it extends."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Mapping
from typing import Any

from attrs import field, frozen

from aclnn import dtypes
from aclnn.dtypes import DType
from aclnn.errors import AclnnError, Status, brief
from aclnn.layout import MAX_RANK
from aclnn.platform.declarations import DECLARATIONS

FORMAT = 1
PRODUCT_TABLE = ("listed", "excluded", "excluded_with_tensor", "excluded_with_number")

# Each key's default also gives its type. A tuple is a list of dtypes.
_SETTINGS: Mapping[str, Any] = {
    "max_rank": MAX_RANK,
    "refused_dtypes": (),
    "rounds_once": True,
    "quantized": True,
}
# The steps that are TOSA operators. CastResult lists what a Cast may give, as Cast what it takes.
PRIMITIVES = (
    *("Identity", "Reshape", "Transpose", "Slice", "Reverse", "Pad", "ConcatD", "BroadcastTo"),
    *("Select", "Cast", "CastResult", "LogicalAnd", "LogicalOr", "LogicalXor", "LogicalNot"),
    *("Add", "Sub", "Mul", "Neg", "Abs", "Maximum", "Minimum", "Equal", "Greater", "GreaterEqual"),
    *("ReduceSum", "ReduceMax", "BatchMatMul", "Clamp", "Table", "Rescale", "Reciprocal", "Rsqrt"),
    *("Exp", "Log", "Pow", "Erf", "Tanh", "Sigmoid", "Sin", "Cos"),
)
# A profile inherits each entry of these tables by itself.
_TABLES: Mapping[str, Mapping[str, Any]] = {
    "primitives": dict.fromkeys(PRIMITIVES, ()),
    "limits": {
        "rank": MAX_RANK,
        **dict.fromkeys(("bytes", "sum_extent", "transpose_extent"), 1 << 60),
    },
}
_HEADER: Mapping[str, Any] = {
    "format": FORMAT,
    "name": "",
    "description": "",
    "extends": "",
    "fuse": False,
}
_RULES: Mapping[str, Any] = {
    "dtypes": (),
    "available": True,
    "product_table": "listed",
    "note": "",
    "min_rank": 0,
    "max_rank": MAX_RANK,
    "exempt_dtypes": (),
}


@frozen(eq=False)
class Profile:
    """`operators` maps each Python name to its rules: the general keys, and options of its own."""

    name: str
    family: str  # the built-in profile that it is, or descends from
    description: str
    fuse: bool
    chips: tuple[str, ...]
    max_rank: int
    refused_dtypes: tuple[DType, ...]
    rounds_once: bool
    quantized: bool  # whether it takes Quantized tensors
    operators: Mapping[str, Mapping[str, Any]] = field(repr=False)
    # The dtypes of each step that may remain in a plan. Without any, every step may.
    primitives: Mapping[str, tuple[DType, ...]] = field(repr=False)
    limits: Mapping[str, int] = field(repr=False)  # of those steps
    partitions: bool = False  # whether other steps stay on the host, rather than being refused

    def rule(self, operator: str, key: str) -> Any:
        """An operator's own `max_rank` overrides the profile's."""
        own = self.operators[operator]
        return own[key] if key in own else self.max_rank if key == "max_rank" else _RULES[key]

    def accepted_dtypes(self, operator: str) -> tuple[DType, ...]:
        return tuple(
            each for each in self.rule(operator, "dtypes") if not self.refuses(operator, each)
        )

    def refuses(self, operator: str, dtype: DType) -> bool:
        return dtype in self.refused_dtypes and dtype not in self.rule(operator, "exempt_dtypes")


def profile_error(origin: str, problem: str) -> AclnnError:
    return AclnnError(Status.PARAM_INVALID, f"`platform` file {origin}: {problem}")


def nearest(word: str, choices: Collection[str]) -> str:
    return difflib.get_close_matches(word[:100], choices, n=1, cutoff=0)[0]


class Document:
    """One parsed file. Keys and the names in it match in any letter case."""

    def __init__(self, table: Mapping[str, Any], origin: str) -> None:
        self.origin = origin
        if not table:
            raise profile_error(origin, "it is empty, and should at least give `extends`")
        self._table = self._keyed(table, [*_HEADER, *_SETTINGS, *_TABLES, "chips", "operators"], "")
        self.header = {**_HEADER, **self._values(self._table, _HEADER, "")}
        if self.header["format"] != FORMAT:
            raise self._wrong(
                "format",
                f"must be {FORMAT}, the newest that this release reads",
                self.header["format"],
            )

    def over(self, base: Profile | None, default_name: str, family: str) -> Profile:
        """Only `native` has no base."""
        settings = {key: getattr(base, key, default) for key, default in _SETTINGS.items()}
        settings.update(self._values(self._table, _SETTINGS, ""))
        for key, defaults in _TABLES.items():
            entries = self._keyed(self._table.get(key, {}), defaults, f"{key}.")
            inherited = getattr(base, key, defaults if key == "limits" else {})
            settings[key] = {**inherited, **self._values(entries, defaults, f"{key}.")}
        rows = self._table.get("operators", {})
        native = {name: each.rules for name, each in DECLARATIONS.items()}
        operators = dict(base.operators if base else native)
        for name, row in self._keyed(rows, native, "operators.").items():
            where, own = f"operators.{name}.", native[name]
            defaults = {**own, **_RULES}
            rules = self._values(self._keyed(row, defaults, where), defaults, where)
            if not set(rules.get("dtypes", ())) <= set(own["dtypes"]):
                rule = f"can only narrow the operator's own, {', '.join(own['dtypes'])}"
                raise self._wrong(where + "dtypes", rule, list(rules["dtypes"]))
            operators[name] = {**operators[name], **rules}
        chips = self._table.get("chips", [])
        if not (isinstance(chips, list) and all(isinstance(chip, str) for chip in chips)):
            raise self._wrong("chips", "must be a list of names", chips)
        name, description, fuse = (self.header[key] for key in ("name", "description", "fuse"))
        return Profile(
            name or default_name,
            family,
            description,
            fuse,
            tuple(chips),
            operators=operators,
            **settings,
        )

    def _wrong(self, key: str, rule: str, value: object) -> AclnnError:
        return profile_error(self.origin, f"`{key}` {rule}; got {brief(value)}")

    def _keyed(self, table: object, known: Collection[str], where: str) -> dict[str, Any]:
        """A table under the known spelling of each key."""
        if not isinstance(table, dict):
            raise self._wrong(where.rstrip("."), "must be a table", table)
        spellings = {_folded(key): key for key in known}
        result = {}
        for key, value in table.items():
            name = spellings.get(_folded(key))
            if name is None:
                problem = f"is unknown. The nearest known key is `{nearest(key.lower(), known)}`"
                raise profile_error(self.origin, f"`{where}{key[:100]}` {problem}")
            if name in result:
                raise profile_error(self.origin, f"`{where}{key}` is given twice")
            result[name] = value
        return result

    def _values(
        self, table: Mapping[str, Any], defaults: Mapping[str, Any], where: str
    ) -> dict[str, Any]:
        return {
            key: self._value(key, table[key], defaults[key], where + key)
            for key in table
            if key in defaults
        }

    def _value(self, key: str, value: Any, default: object, where: str) -> object:
        if isinstance(default, tuple):
            if not isinstance(value, list):
                raise self._wrong(where, "must be a list of dtypes", value)
            for item in value:
                if not isinstance(item, str) or item.strip().lower() not in dtypes.BY_NAME:
                    raise self._wrong(
                        where, f"must list dtypes among {', '.join(dtypes.ALL)}", item
                    )
            return tuple(dict.fromkeys(dtypes.BY_NAME[item.strip().lower()] for item in value))
        if type(value) is not type(default):
            kind = {bool: "true or false", int: "an integer", str: "text"}[type(default)]
            raise self._wrong(where, f"must be {kind}", value)
        limit = MAX_RANK if "rank" in key else 1 << 40
        if type(value) is int and not 0 <= value <= limit:
            raise self._wrong(where, f"must lie between 0 and {limit}", value)
        if isinstance(value, str) and key != "description" and not value.isprintable():
            raise self._wrong(where, "must be one line of printable text", value)
        if key == "product_table" and isinstance(value, str):
            if value.lower() not in PRODUCT_TABLE:
                raise self._wrong(where, f"must be one of {', '.join(PRODUCT_TABLE)}", value)
            return value.lower()
        return value


def _folded(key: str) -> str:
    """`glu_backward`, `GLU_BACKWARD` and `GluBackward` are one key."""
    return key.strip().lower().replace("_", "").replace("-", "")
