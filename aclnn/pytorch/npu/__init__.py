"""A torch device `npu` in host memory, for Ascend code. Importing this package imports no torch."""

from __future__ import annotations

import importlib.util
import os
import sys
import threading

from aclnn.errors import AclnnError, Status, invalid
from aclnn.platform.ascend.torch_npu import chip_for
from aclnn.platform.loading import load_profile
from aclnn.pytorch.checker.report import Report
from aclnn.runtime.versions import untested_torch

_lock = threading.Lock()


def simulate_npu(platform: str | os.PathLike[str]) -> Report:
    """Give this process a torch device `npu` that behaves as the chip, and a stand-in `torch_npu`.

    An op that the chip refuses raises. The report that it returns gathers the other findings for as
    long as the process runs. Another call may name only the same chip, and returns the same report.
    """
    profile = chip_for(load_profile(platform)).profile
    if importlib.util.find_spec("torch") is None:
        raise invalid("simulate_npu", "needs PyTorch: pip install 'aclnn[torch]'", "no torch")
    # PyTorch loads the real torch_npu by itself, wherever that is installed.
    import torch

    with _lock:
        if reason := untested_torch():
            raise _impossible(f"it relies on torch's internals, and {reason}")
        from aclnn.pytorch.npu import installation, simulation

        if running := simulation.running():
            if running.profile is not profile:
                rule = f"must be {running.profile.name}, which this process simulates already"
                advice = "For another chip, use `aclnn.use_platform`"
                raise invalid("platform", rule, profile.name, advice=advice)
            return running.report
        if sys.modules.get("torch_npu") is not None:
            raise _impossible(
                "the real torch_npu is loaded. Import no torch_npu before this call, and set "
                "TORCH_DEVICE_BACKEND_AUTOLOAD=0 so that torch does not"
            )
        if (taken := torch._C._get_privateuse1_backend_name()) != "privateuseone":
            raise _impossible(f"PyTorch has room for one extra device, and `{taken}` has taken it")
        return installation.install(profile, os.fspath(platform)).report


def _impossible(reason: str) -> AclnnError:
    return AclnnError(Status.RUNTIME_ERROR, f"the device cannot be simulated, as {reason}")
