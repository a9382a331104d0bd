"""Telling the user that the profile refuses an op, which PyTorch then runs."""

from __future__ import annotations

import warnings

from aclnn.errors import AclnnError, Status


class RefusalWarning(AclnnError, UserWarning):
    """Where a filter makes it an error, as the pytest plugin does, it is the chip's AclnnError."""

    def __str__(self) -> str:
        return self.detail


def refusal(aten_op: str, source: str, reason: str) -> str:
    where = f" at {source}" if source else ""
    return f"{aten_op}{where} stays in PyTorch: {reason}"


def warn_of(message: str, platform: str) -> None:
    """Each call warns, since compiled code outlives the test or the filter that first ran it."""
    warning = RefusalWarning(Status.PARAM_INVALID, message)
    warning.locate("torch.compile", platform)
    warnings.warn(warning, stacklevel=1)
