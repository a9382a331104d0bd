"""Compiling CUDA C to cubins. It needs no driver."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from aclnn.runtime.cache import cached
from aclnn.runtime.cuda.driver import INSTALL_THE_EXTRA, binding, call, failure, version_text

# Contracting a multiplication and an addition would make results depend on fusion.
OPTIONS = ("--std=c++17", "--fmad=false", "-lineinfo")
# NVRTC 12 knows older cards too, for which the kernels were not written.
OLDEST_ARCHITECTURE = 75


@functools.cache
def _api() -> Any:
    nvrtc = binding("nvrtc")
    try:
        nvrtc.nvrtcVersion()
    except (RuntimeError, OSError) as error:
        reason = str(error).partition("\n")[0]
        raise failure(f"NVRTC cannot be loaded ({reason}). {INSTALL_THE_EXTRA}") from None
    return nvrtc


def _call(function: str, *arguments: object) -> Any:
    status, *results = getattr(_api(), function)(*arguments)
    if status:
        raise failure(f"{function} returned {status.name}")
    return results[0] if len(results) == 1 else results


def version() -> str:
    return "{}.{}".format(*_call("nvrtcVersion"))


def check_driver_can_load() -> None:
    """With both extras installed, cuda-python finds the newer NVRTC, whatever its own release."""
    supported = call("cuDriverGetVersion")
    if _call("nvrtcVersion")[0] > supported // 1000:
        problem = f"the driver supports CUDA {version_text(supported)}, and NVRTC is {version()}"
        advice = "Upgrade the driver, or leave only CUDA 12's: pip uninstall nvidia-cuda-nvrtc"
        raise failure(f"{problem}. {advice}")


def architectures() -> list[int]:
    return [each for each in _call("nvrtcGetSupportedArchs") if each >= OLDEST_ARCHITECTURE]


def target_for(architecture: int) -> int:
    """A cubin runs on the later minor versions of its major, so the nearest one below will do."""
    first = architecture - architecture % 10
    return max((n for n in architectures() if first <= n <= architecture), default=architecture)


def cubin_for(source: str, architecture: int) -> bytes:
    """From the disk cache if it is there. A cubin, since a driver refuses PTX newer than itself."""
    architecture = target_for(architecture)
    key = "cuda", version(), f"sm_{architecture}", *OPTIONS, source
    return cached(key, lambda: compile_cubin(source, architecture)[0])


def compile_cubin(source: str, architecture: int, extra: Sequence[str] = ()) -> tuple[bytes, str]:
    """The cubin and the compiler's log."""
    known = architectures()
    if architecture not in known:
        advice = "Upgrade NVRTC" if architecture > min(known) else "Use a newer GPU"
        span = f"sm_{min(known)} to sm_{max(known)}"
        raise failure(f"NVRTC {version()} compiles for {span}, not sm_{architecture}. {advice}")
    options = [
        each.encode() for each in (f"--gpu-architecture=sm_{architecture}", *OPTIONS, *extra)
    ]
    program = _call("nvrtcCreateProgram", source.encode(), b"aclnn.cu", 0, [], [])
    try:
        (status,) = _api().nvrtcCompileProgram(program, len(options), options)
        log = _output(program, "nvrtcGetProgramLog").rstrip(b"\0").decode(errors="replace")
        if status:
            raise failure(f"NVRTC {version()} failed with {status.name}:\n{log}")
        return _output(program, "nvrtcGetCUBIN"), log
    finally:
        _call("nvrtcDestroyProgram", program)


def compile_verbosely(source: str, architecture: int) -> tuple[bytes, str]:
    """The log gives the registers and spills. A hit in NVRTC's own cache would log nothing."""
    has_cache = tuple(_call("nvrtcVersion")) >= (12, 9)
    return compile_cubin(source, architecture, ["--ptxas-options=-v", *["--no-cache"] * has_cache])


def _output(program: Any, function: str) -> bytes:
    buffer = bytearray(_call(f"{function}Size", program))
    _call(function, program, buffer)
    return bytes(buffer)
