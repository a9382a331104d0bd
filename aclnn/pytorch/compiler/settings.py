"""The back end's `options`."""

from __future__ import annotations

from collections.abc import Mapping

from attrs import frozen

from aclnn.api.parameters import flag
from aclnn.errors import brief, invalid
from aclnn.platform.loading import built_in
from aclnn.platform.profile import Profile
from aclnn.platform.selection import resolve_platform

_KEYS = ("platform", "fuse", "everything", "freeze")


@frozen
class Settings:
    profile: Profile
    fuse: bool
    everything: bool  # whether to take even the ops that PyTorch runs faster
    freeze: bool  # whether inference may keep packed copies of the weights
    is_ambient: bool  # whether no option named the profile
    # Under `explain`: whether to note the plan at each place of a region, and to time all the work.
    explains: bool = False
    times: bool = False

    @property
    def is_native(self) -> bool:
        return self.profile is built_in("native")


def read_options(options: object, mode: object = None, platform: object = None) -> Settings:
    if mode is not None:
        raise invalid("mode", "must be left out, as it belongs to Inductor", brief(mode))
    options = {} if options is None else options
    if not isinstance(options, Mapping):
        raise invalid("options", "must be a dict", brief(options))
    for key in options:
        if key not in _KEYS:
            raise invalid("options", f"takes the keys {', '.join(_KEYS)}", brief(key))
    given = {key: value for key, value in options.items() if value is not None}
    if platform is not None and "platform" in given:
        raise invalid("platform", "must not be given in `options` too", brief(platform))
    platform = given.get("platform", platform)
    profile = resolve_platform(platform)
    return Settings(
        profile,
        flag(given.get("fuse", profile.fuse), "fuse", []),
        # A simulation is after the profile's rounding points, not after speed.
        flag(given.get("everything", profile is not built_in("native")), "everything", []),
        flag(given.get("freeze", False), "freeze", []),
        platform is None,
    )
