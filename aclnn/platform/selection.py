"""Which profile a call gets: `platform=`, else `use_platform`, else `ACLNN_PLATFORM`."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from aclnn.platform.checkpoints import carry_into_checkpoints
from aclnn.platform.interpreter import untested_python
from aclnn.platform.loading import built_in, load_profile
from aclnn.platform.profile import Profile

_chosen: ContextVar[Profile | None] = ContextVar("aclnn_platform", default=None)
chosen_profile = _chosen.get
# `os.environ.get` raises and catches two exceptions for an unset name, which takes a microsecond.
# So the dict behind it is asked first, unless `os.environ` has been replaced, as by a mock.
_ENVIRON: Any = os.environ if not untested_python() and hasattr(os.environ, "_data") else None
_RAW_ENVIRON, _RAW_NAME = (
    ({}, None) if _ENVIRON is None else (_ENVIRON._data, _ENVIRON.encodekey("ACLNN_PLATFORM"))
)


def resolve_platform(platform: object = None) -> Profile:
    if platform is not None:
        return load_profile(platform)
    profile = _chosen.get()
    if profile is not None:
        return profile
    may_be_set = os.environ is not _ENVIRON or _RAW_NAME in _RAW_ENVIRON
    if may_be_set and (name := os.environ.get("ACLNN_PLATFORM", "").strip()):
        return load_profile(name, "ACLNN_PLATFORM")
    return built_in("native")


@contextlib.contextmanager
def use_platform(name: str | os.PathLike[str]) -> Iterator[None]:
    """Within the block, this thread or task plans for that profile, chip or profile file."""
    profile = load_profile(name)
    carry_into_checkpoints(_chosen)
    token = _chosen.set(profile)
    try:
        yield
    finally:
        carry_into_checkpoints(_chosen)
        _chosen.reset(token)
