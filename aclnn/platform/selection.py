"""Which profile a call gets: `platform=`, else `use_platform`, else `ACLNN_PLATFORM`."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from contextvars import ContextVar

from aclnn.platform.loading import built_in, load_profile
from aclnn.platform.profile import Profile

_chosen: ContextVar[Profile | None] = ContextVar("aclnn_platform", default=None)
chosen_profile = _chosen.get
# `os.environ.get` raises and catches two exceptions for an unset name, which takes a microsecond.
_ENVIRONMENT: dict[object, object] = os.environ._data  # type: ignore[attr-defined]
_VARIABLE = os.environ.encodekey("ACLNN_PLATFORM")


def resolve_platform(platform: object = None) -> Profile:
    if platform is not None:
        return load_profile(platform)
    profile = _chosen.get()
    if profile is not None:
        return profile
    if _VARIABLE in _ENVIRONMENT and (name := os.environ.get("ACLNN_PLATFORM", "").strip()):
        return load_profile(name, "ACLNN_PLATFORM")
    return built_in("native")


@contextlib.contextmanager
def use_platform(name: str | os.PathLike[str]) -> Iterator[None]:
    """Within the block, this thread or task plans for that profile, chip or profile file."""
    token = _chosen.set(load_profile(name))
    try:
        yield
    finally:
        _chosen.reset(token)
