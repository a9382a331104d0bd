"""`aclnn info`."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import platform
from collections.abc import Iterator

import typer

from aclnn.cli.common import BAD_CALL, exit_on_error
from aclnn.kernels.cpu.machine import host
from aclnn.platform.loading import BUILT_IN
from aclnn.platform.selection import resolve_platform
from aclnn.runtime.cache import cache_info
from aclnn.version import __version__


def info() -> None:
    """Print the versions, the devices and the settings that aclnn finds here."""
    with exit_on_error(BAD_CALL):
        for key, value in _rows():
            typer.echo(f"{key:<14}{value}")


def _rows() -> Iterator[tuple[str, str]]:
    # Both load a compiler, which the other commands can do without.
    from aclnn.runtime.cpu.pool import available_processors, requested_threads
    from aclnn.runtime.cuda.backend import diagnose

    yield "aclnn", __version__
    yield "python", f"{platform.python_version()} on {platform.system()} {platform.machine()}"
    for package in ("numpy", "ml_dtypes", "llvmlite", "torch"):
        try:
            yield package, importlib.metadata.version(package)
        except importlib.metadata.PackageNotFoundError:
            yield package, "not installed"
    machine = host()
    yield (
        "cpu",
        f"{machine.cpu}, {32 * machine.lanes}-bit vectors, {machine.cache_bytes >> 20} MiB cache",
    )
    yield "threads", str(requested_threads() or available_processors())
    yield from _fast_paths()
    yield from diagnose()
    yield "kernel cache", str(cache_info().directory or "none: set ACLNN_CACHE_DIR")
    yield "profiles", ", ".join(BUILT_IN)
    yield "platform", resolve_platform().name


def _fast_paths() -> Iterator[tuple[str, str]]:
    """Whether the code that relies on internals is on. Results are the same either way."""
    from aclnn.runtime import shortcuts
    from aclnn.runtime.cpu.jit import llvmlite_problem

    if problem := llvmlite_problem():
        yield "cpu kernels", f"off: {problem}"
        return
    natives = shortcuts.load()
    yield "fast paths", f"off: {natives.problem}" if natives.problem else "on"
    if importlib.util.find_spec("torch") is None:
        return
    try:
        importlib.import_module("torch")
    except Exception as error:  # a broken installation is what this command is for
        problem = f"torch cannot be imported: {type(error).__name__}: {error}"
    else:
        problem = natives.meet_torch()
    yield "  for torch", f"off: {problem}" if problem else "on"
