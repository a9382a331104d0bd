"""Registering the device with PyTorch. None of this can be undone."""

from __future__ import annotations

import multiprocessing.spawn
import os
import sys
from typing import Any

import torch
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from aclnn.platform.loading import load_profile
from aclnn.platform.profile import Profile
from aclnn.pytorch.checker.placement import Device, stand_for_chip
from aclnn.pytorch.npu import (
    autocast,
    gaps,
    guard,
    hccl,
    kernels,
    modules,
    native_guard,
    pinning,
    placement,
    simulation,
)
from aclnn.pytorch.npu.devices import NAME

# A library's kernels last as long as it does.
_libraries: list[Any] = []
# These remember whether there is an npu, and may have been asked already.
_CACHED_ANSWERS = (
    ("transformers.utils.import_utils", "is_torch_npu_available"),
    ("accelerate.utils.imports", "is_npu_available"),
)


def install(profile: Profile, requested: str) -> simulation.Simulation:
    running = simulation.start(profile, requested)
    npu = modules.npu_module()
    _setup_privateuseone_for_python_backend(NAME, npu, device_guard=guard.device_guard())
    native_guard.answer_natively()
    aten, c10d, others = (torch.library.Library(name, "IMPL") for name in ("aten", "c10d", "_"))
    _libraries.extend((aten, c10d, others))
    kernels.register(aten, others)
    autocast.register(aten, others)
    hccl.register(c10d)
    pinning.register(aten, others)
    gaps.fill()
    modules.add_torch_npu(npu)
    stand_for_chip(Device(torch.device(NAME, 0), placement.locate))
    for module, function in _CACHED_ANSWERS:
        if hasattr(cached := getattr(sys.modules.get(module), function, None), "cache_clear"):
            cached.cache_clear()  # type: ignore[union-attr]
    _pass_on_to_children(running)
    return running


class _Inheritance:
    """Unpickling it gives a spawned process the device, before that imports the main module."""

    def __init__(self, running: simulation.Simulation) -> None:
        self._running = running
        is_file = os.path.isfile(running.requested)
        self._platform = os.path.abspath(running.requested) if is_file else running.requested

    def __reduce__(self) -> tuple[Any, ...]:
        return _inherit, (self._platform, self._running.report.journal())


def _inherit(platform: str, journal: str) -> None:
    running = simulation.running() or install(load_profile(platform), platform)
    running.report.write_to(journal)


def _pass_on_to_children(running: simulation.Simulation) -> None:
    prepare, inheritance = multiprocessing.spawn.get_preparation_data, _Inheritance(running)

    def with_device(name: str) -> dict[str, Any]:
        return {**prepare(name), "aclnn_npu": inheritance}

    multiprocessing.spawn.get_preparation_data = with_device
    report = running.report
    os.register_at_fork(
        before=report.journal, after_in_child=lambda: report.write_to(report.journal())
    )
