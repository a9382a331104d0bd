"""Finding a profile from a chip's name or a file's path."""

from __future__ import annotations

import codecs
import functools
import os
import re
import stat
import tomllib
from pathlib import Path

from attrs import evolve

from aclnn.errors import brief, invalid
from aclnn.layout import MAX_RANK
from aclnn.lru import LruCache
from aclnn.platform.ascend.facts import operator_rules
from aclnn.platform.profile import Document, Profile, nearest, profile_error

ASCEND = ("ascend910", "ascend910b", "ascend910_93", "ascend310p", "ascend310b", "ascend950")
ARM = ("tosa_fp", "tosa_int", "ethos_u55", "ethos_u85")
BUILT_IN = ("native", *ASCEND, *ARM)
HOST_SUFFIX = "+host"
MAX_FILE_BYTES = 1_000_000
MAX_CHAIN = 32

_FOLDER = Path(__file__).parent / "profiles"
# Files are keyed by content, so an edit is seen however coarse the clock is.
_DOCUMENTS: LruCache[Document] = LruCache(64)
_PROFILES: LruCache[Profile] = LruCache(64)


def load_profile(platform: object, argument: str = "platform") -> Profile:
    if isinstance(platform, os.PathLike) and isinstance(platform.__fspath__(), str | bytes):
        return _from_file(Path(os.fsdecode(platform)), ())
    if not isinstance(platform, str):
        raise invalid(
            argument, "must be a profile's name, a chip's name or a path", brief(platform)
        )
    if _is_path(platform):
        return _from_file(Path(platform.strip()), ())
    name = platform if platform in BUILT_IN else _chips().get(_chip_key(platform))
    if name is not None:
        return built_in(name)
    stem = platform.rstrip()[: -len(HOST_SUFFIX)]
    if not platform.rstrip().lower().endswith(HOST_SUFFIX) or HOST_SUFFIX in stem.lower():
        raise invalid(argument, _unknown_name_rule(platform), brief(platform))
    profile = load_profile(stem, argument)
    if not profile.primitives:
        rule = f"can end in {HOST_SUFFIX} only after a profile with primitives, as {', '.join(ARM)}"
        raise invalid(argument, rule, brief(platform))
    return _with_host(profile)


@functools.lru_cache(64)
def _with_host(profile: Profile) -> Profile:
    """The host takes any rank. `limits` still binds the steps that leave it."""
    return evolve(profile, name=profile.name + HOST_SUFFIX, max_rank=MAX_RANK, partitions=True)


@functools.cache
def built_in(name: str) -> Profile:
    """Also the shared bases, which start with an underscore and which users cannot ask for."""
    table = tomllib.loads((_FOLDER / f"{name}.toml").read_text("utf-8"))
    if name in ASCEND:
        table["operators"] = operator_rules(name)
    base = None if name == "native" else built_in(table["extends"])
    return Document(table, name).over(base, name, name)


def _is_path(text: str) -> bool:
    return text.strip().lower().endswith(".toml")


def _chip_key(text: str) -> str:
    """`Ascend910B4`, `910b4` and `ascend-910B4` are one chip."""
    return re.sub("^(huawei)?(ascend|atlas)?|series$", "", re.sub(r"[\s_/-]", "", text.lower()))


@functools.cache
def _chips() -> dict[str, str]:
    return {_chip_key(chip): name for name in BUILT_IN for chip in (name, *built_in(name).chips)}


def _unknown_name_rule(text: str) -> str:
    spellings = {
        _chip_key(chip): chip for name in BUILT_IN for chip in (*built_in(name).chips, name)
    }
    closest = nearest(_chip_key(text), spellings)
    profile = _chips()[closest]
    suggestion = (
        profile if spellings[closest] == profile else f"{spellings[closest]}, which is {profile}"
    )
    names = ", ".join(BUILT_IN)
    return f"must be one of {names}, a chip's name or a .toml file (the nearest is {suggestion})"


def _from_file(path: Path, extenders: tuple[Path, ...]) -> Profile:
    origin = str(path)
    try:
        path = path.expanduser().resolve()
        if not stat.S_ISREG(path.stat().st_mode):
            raise profile_error(origin, "it is not a regular file")
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except (OSError, ValueError, RuntimeError) as error:
        named_by = f" (named by `extends` in {extenders[-1]})" if extenders else ""
        raise profile_error(origin, f"it cannot be read{named_by}: {error}") from None
    if len(content) > MAX_FILE_BYTES:
        raise profile_error(origin, "it is larger than 1 MB")
    if path in extenders or len(extenders) >= MAX_CHAIN:
        chain = " -> ".join(each.name for each in (*extenders, path))
        problem = "forms a cycle" if path in extenders else f"goes more than {MAX_CHAIN} deep"
        raise profile_error(str(extenders[-1]), f"`extends` {problem}: {chain}")

    key = origin, content
    document = _DOCUMENTS.get(key) or _DOCUMENTS.put(key, _parse(content, origin))
    parent = document.header["extends"].strip() or "native"
    if _is_path(parent):
        base = _from_file(path.parent / os.path.expanduser(parent), (*extenders, path))
    elif _chip_key(parent) in _chips():
        base = load_profile(parent)
    else:
        raise profile_error(origin, f"`extends` {_unknown_name_rule(parent)}; got {brief(parent)}")
    return _PROFILES.get((document, base)) or _PROFILES.put(
        (document, base), document.over(base, path.stem, base.family)
    )


def _parse(content: bytes, origin: str) -> Document:
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise profile_error(origin, f"it must be saved as UTF-8: {error}") from None
    text = re.sub(r"\r\n?", "\n", text)
    try:
        return Document(tomllib.loads(text), origin)
    except (ValueError, RecursionError) as error:
        number = re.search(r"at line (\d+)", str(error))
        line = f": {brief(text.split(chr(10))[int(number[1]) - 1])}" if number else ""
        raise profile_error(origin, f"it is not valid TOML: {error}{line}") from None
