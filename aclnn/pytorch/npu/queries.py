"""What `torch.npu` says of the chip and its memory, and the settings that it takes."""

from __future__ import annotations

import os
from typing import Any, NamedTuple

import torch

from aclnn.dtypes import BFLOAT16
from aclnn.pytorch.npu import devices, simulation
from aclnn.pytorch.npu.memory import USAGE


class Properties(NamedTuple):
    name: str
    total_memory: int  # the host's, where the tensors are


def is_available() -> bool:
    return devices.device_count() > 0


def get_device_name(device: Any = None) -> str:
    """The chip that was asked for, or else the first of its family."""
    devices.index_of(device)
    running = simulation.current()
    profile = running.ambient()
    asked = running.requested.lower().removeprefix("ascend")
    chips = [each for each in profile.chips if each[0].isdigit()]
    family = profile.family.removeprefix("ascend").upper()
    return "Ascend" + next((x for x in chips if x.lower() == asked), [*chips, family][0])


def get_device_properties(device: Any = None) -> Properties:
    pages = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return Properties(get_device_name(device), pages)


def is_bf16_supported(including_emulation: bool = True) -> bool:
    return BFLOAT16 not in simulation.current().ambient().refused_dtypes


def get_amp_supported_dtype() -> list[Any]:
    """On every chip, since for any other dtype autocast turns itself off and hides the refusal."""
    return [torch.float16, torch.bfloat16, torch.float32]


def memory_allocated(device: Any = None) -> int:
    return USAGE[devices.index_of(device)].current


def max_memory_allocated(device: Any = None) -> int:
    return USAGE[devices.index_of(device)].peak


def reset_peak_memory_stats(device: Any = None) -> None:
    usage = USAGE[devices.index_of(device)]
    usage.peak = usage.current


def mem_get_info(device: Any = None) -> tuple[int, int]:
    total = get_device_properties(device).total_memory
    return max(total - memory_allocated(device), 0), total


def memory_stats(device: Any = None) -> dict[str, int]:
    """Nothing is cached, so what is reserved is what is allocated."""
    figures = {"current": memory_allocated(device), "peak": max_memory_allocated(device)}
    kinds = "active_bytes", "allocated_bytes", "reserved_bytes"
    return {f"{kind}.all.{when}": size for kind in kinds for when, size in figures.items()}


def memory_summary(device: Any = None, abbreviated: bool = False) -> str:
    now, peak = memory_allocated(device), max_memory_allocated(device)
    return f"{devices.resolved(device)} (simulated): {now} bytes allocated, {peak} at the peak"


def set_compile_mode(jit_compile: bool = False) -> None:
    simulation.current().jit = bool(jit_compile)


def is_jit_compile_false() -> bool:
    return not simulation.current().jit_is_on()


class Hf32Flag:
    """`torch.npu.matmul` or `torch.npu.conv`."""

    __slots__ = ("_default", "_family")

    def __init__(self, family: str, default: bool) -> None:
        self._family = family
        self._default = default

    @property
    def allow_hf32(self) -> bool:
        return simulation.current().allows_hf32.get(self._family, self._default)

    @allow_hf32.setter
    def allow_hf32(self, allowed: bool) -> None:
        simulation.current().allows_hf32[self._family] = bool(allowed)
