"""Nested lists, tuples and dicts, as a composed function takes and returns them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

BRANCHES = list, tuple, dict


def items_of(branch: Any) -> Iterable[Any]:
    items: Iterable[Any] = branch.values() if isinstance(branch, dict) else branch
    return items


def keys_of(branch: Any) -> Iterable[Any]:
    return branch if isinstance(branch, dict) else range(len(branch))


def have_same_keys(model: Any, other: object) -> bool:
    """A list and a tuple may stand for each other, and a dict's order does not matter."""
    if isinstance(model, dict):
        return isinstance(other, dict) and other.keys() == model.keys()
    return isinstance(other, list | tuple) and len(other) == len(model)


def described(branch: Any) -> str:
    if isinstance(branch, dict):
        return f"a dict with the keys {list(branch)}"
    return f"a sequence of {len(branch)}"


def like(branch: Any, items: Iterable[Any]) -> Any:
    """A plain branch of the same kind and keys."""
    if isinstance(branch, dict):
        return dict(zip(branch, items))
    return list(items) if isinstance(branch, list) else tuple(items)
