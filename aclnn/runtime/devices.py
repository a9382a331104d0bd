"""Which back end serves a device."""

from __future__ import annotations

from aclnn.runtime.backend import Backend


def backend_for(device: str) -> Backend:
    """Imported on first use, so that no program pays for a device that it does not have."""
    if device == "cpu":
        from aclnn.runtime.cpu import backend as cpu

        return cpu
    from aclnn.runtime.cuda import backend as cuda

    return cuda
