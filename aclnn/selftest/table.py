"""One row for each operator. `aclnn selftest` and the test suite both run from this table."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Mapping

from aclnn.selftest import families
from aclnn.selftest.rows import Row

_FAMILIES = [
    importlib.import_module(f"{families.__name__}.{each.name}")
    for each in pkgutil.iter_modules(families.__path__)
]

TABLE: Mapping[str, Row] = {row.name: row for family in _FAMILIES for row in family.ROWS}
RULES: list[str] = [line for family in _FAMILIES for line in family.RULES.strip().splitlines()]
