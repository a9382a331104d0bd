"""Compiled kernels on disk, and the counts that `cache_info` reports.

An entry is machine code that this process will execute. So it is keyed by all that went into it,
written by rename, checksummed, and read only from a folder that nobody else can write. Whatever
goes wrong here is a miss.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import stat
import tempfile
import time
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from attrs import frozen

MAX_ENTRIES = 8192
MAX_ENTRY_BYTES = 16 << 20
_SUFFIX = ".kernel"
_PARTIAL = ".partial"
_ABANDONED_SECONDS = 3600
_DIGEST_BYTES = 32

_counts: Counter[str] = Counter()


@frozen
class CacheInfo:
    kernels_compiled: int  # by this process
    kernels_loaded: int  # from disk, by this process
    directory: Path | None


def cache_info() -> CacheInfo:
    """How many kernels this process has compiled, and where compiled kernels are kept."""
    return CacheInfo(_counts["compiled"], _counts["loaded"], directory())


def directory() -> Path | None:
    """None where there is no home folder to put it in."""
    try:
        if chosen := os.environ.get("ACLNN_CACHE_DIR"):
            return Path(chosen).expanduser()
        base = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA")
        return (Path(base) if base else Path.home() / ".cache") / "aclnn"
    except RuntimeError:
        return None


def cached(key: Sequence[str], build: Callable[[], bytes], *, is_kernel: bool = True) -> bytes:
    """What `build` returns, where `key` holds all that it depends on."""
    name = hashlib.sha256("\0".join(key).encode()).hexdigest()
    folder = _private_folder()
    code = None if folder is None else _read(folder / (name + _SUFFIX))
    _counts["compiled" if code is None else "loaded"] += is_kernel
    if code is None:
        code = build()
        if folder is not None:
            with contextlib.suppress(OSError):
                _write(folder / (name + _SUFFIX), code)
    return code


def _is_private(status: os.stat_result) -> bool:
    if not hasattr(os, "geteuid"):
        return True
    return status.st_uid in (0, os.geteuid()) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _private_folder() -> Path | None:
    folder = directory()
    if folder is None:
        return None
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if _is_private(folder.stat()):
            return folder
        problem = "other users can write to it"
    except OSError as error:
        problem = str(error.strerror)
    warnings.warn(f"aclnn is not using the kernel cache {folder}: {problem}", stacklevel=1)
    return None


def _checksum(path: Path, code: bytes) -> bytes:
    """It covers the name, so an entry copied over another is a miss too."""
    return hashlib.sha256(path.name.encode() + code).digest()


def _open_without_waiting(path: str, flags: int) -> int:
    """Opening a named pipe would wait for a writer."""
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0))


def _read(path: Path) -> bytes | None:
    try:
        # The open file is what is judged, as its name may pass to another meanwhile.
        with open(path, "rb", opener=_open_without_waiting) as file:
            status = os.fstat(file.fileno())
            if not (stat.S_ISREG(status.st_mode) and _is_private(status)):
                return None
            checksum, code = file.read(_DIGEST_BYTES), file.read(MAX_ENTRY_BYTES)
    except OSError:
        return None
    return code if checksum == _checksum(path, code) else None


def _write(path: Path, code: bytes) -> None:
    descriptor, partial = tempfile.mkstemp(dir=path.parent, prefix="aclnn-", suffix=_PARTIAL)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(_checksum(path, code) + code)
        os.replace(partial, path)
    finally:
        Path(partial).unlink(missing_ok=True)
    # Names are hashes, so this looks at the folder after one write in 256.
    if path.name.startswith("00"):
        trim(path.parent)


def trim(folder: Path) -> None:
    """Delete the oldest entries beyond `MAX_ENTRIES`, and what a killed process was writing."""
    entries = _by_age(folder, "*" + _SUFFIX)[:-MAX_ENTRIES]
    long_ago = time.time() - _ABANDONED_SECONDS
    partials = [each for each in _by_age(folder, f"aclnn-*{_PARTIAL}") if each[0] < long_ago]
    for _, path in entries + partials:
        with contextlib.suppress(OSError):
            path.unlink()


def _by_age(folder: Path, pattern: str) -> list[tuple[float, Path]]:
    found = []
    for path in folder.glob(pattern):
        with contextlib.suppress(OSError):  # other processes trim too
            found.append((path.lstat().st_mtime, path))
    return sorted(found)
