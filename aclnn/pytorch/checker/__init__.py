"""Will this model run on that chip? Importing this package imports no torch."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from aclnn.api.parameters import flag
from aclnn.errors import brief, invalid
from aclnn.platform.ascend.torch_npu import chip_for, chip_names
from aclnn.platform.loading import load_profile
from aclnn.platform.profile import Profile
from aclnn.platform.selection import resolve_platform, use_platform
from aclnn.pytorch.checker.report import Report
from aclnn.pytorch.checker.targets import Subject

_Name: TypeAlias = str | os.PathLike[str]


def check(
    model: Any,
    args: Any = (),
    platform: _Name | Sequence[_Name] | None = None,
    backward: bool = False,
    *,
    kwargs: Mapping[str, Any] | None = None,
) -> Report:
    """Run `model(*args, **kwargs)` on fake tensors, and judge each call that torch_npu would make.

    `platform` is a chip, a list of chips, or "all". By default it is the chip of `use_platform` or
    `ACLNN_PLATFORM`, and without one, all six. The model and its arguments are left as they were.
    """
    profiles = chosen_profiles(platform)
    from aclnn.pytorch.checker.sources import frames, users_line
    from aclnn.pytorch.checker.tracing import trace

    name = getattr(model, "__qualname__", type(model).__name__)
    report = Report(str(name), profiles, flag(backward, "backward", []))
    caller = users_line(frames(sys._getframe()))
    trace(Subject(model, args, kwargs), list(map(chip_for, profiles)), report, caller)
    return report


@contextlib.contextmanager
def enforce_platform(platform: _Name) -> Iterator[Report]:
    """Within the block, this thread's PyTorch ops raise the `AclnnError` that the chip would.

    Only refusals raise. The report that it yields gathers the other findings as the block runs.
    aclnn's own operators get the same profile, as under `use_platform`.
    """
    chip = chip_for(load_profile(platform))
    from aclnn.pytorch.checker.sources import Sources
    from aclnn.pytorch.checker.watching import Watcher

    report = Report("enforce_platform", {chip.profile: os.fspath(platform)}, backward=False)
    with use_platform(platform), Watcher([chip], report, Sources(), raises=True).watching():
        yield report


def chosen_profiles(platform: Any) -> dict[Profile, str]:
    """Each profile, with the name that it was asked for by."""
    if platform is None:
        ambient = resolve_platform()
        if ambient.name != "native":
            return {chip_for(ambient).profile: ambient.name}
        platform = "all"
    asked = platform if isinstance(platform, list | tuple) else [platform]
    if not asked:
        raise invalid("platform", "must name at least one chip", brief(platform))
    profiles: dict[Profile, str] = {}
    for each in asked:
        for name in chip_names() if isinstance(each, str) and each.lower() == "all" else [each]:
            profiles.setdefault(chip_for(load_profile(name)).profile, os.fspath(name))
    names = [each.name for each in profiles]
    if len(set(names)) < len(names):
        raise invalid("platform", "must list profiles with different names", brief(names))
    return profiles
