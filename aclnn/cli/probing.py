"""What a profile with primitives takes. It lists no dtypes by operator, so samples are planned."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import Any

from aclnn.api.definition import REGISTRY
from aclnn.api.parameters import Marker
from aclnn.api.quantized import Quantized
from aclnn.dtypes import FLOAT32, INT8, INT16, DType
from aclnn.errors import AclnnError, Refusal
from aclnn.platform.profile import Profile
from aclnn.runtime.tensor import TensorSpec
from aclnn.selftest.rows import Input
from aclnn.selftest.table import TABLE


def support(profile: Profile, name: str) -> dict[str, Any]:
    """A dtype counts if at least one of the operator's samples plans in it."""
    present = {dtype for listed in profile.primitives.values() for dtype in listed}
    plain = (
        each for each in profile.accepted_dtypes(name) if each in present or profile.partitions
    )
    widths = (INT8, INT16) if profile.quantized else ()
    return {
        "dtypes": [each for each in plain if None in _refusals(profile, name, each)],
        "quantized_dtypes": [
            each for each in widths if None in _refusals(profile, name, FLOAT32, each)
        ],
        "needs_calibration": bool(widths)
        and next(_refusals(profile, name, FLOAT32, INT8), None) is Refusal.NOT_CALIBRATED,
    }


def _refusals(
    profile: Profile, name: str, dtype: DType, codes: DType | None = None
) -> Iterator[Refusal | None]:
    """The kind of each sample's refusal, or None if it plans."""

    def tensor(value: object) -> Any:
        if isinstance(value, list):
            return list(map(tensor, value))
        if not isinstance(value, Input):
            return value
        own = value.dtype_in(dtype)
        if codes and own is FLOAT32:
            return Quantized(TensorSpec(value.shape, codes), 0.1)
        return TensorSpec(value.shape, own)

    operator = REGISTRY[name]
    declared = inspect.signature(type(operator).__call__).parameters
    for sample in (each for each in TABLE[name].samples if dtype in each.dtypes):
        given = {key: tensor(value) for key, value in sample.arguments.items()}
        if "dtype" in declared and not given.get("dtype"):
            given["dtype"] = dtype  # a sum of integers would be int64
        inputs = [given.get(key, declared[key].default) for key, _ in operator._inputs]
        outputs = [given.get(key, Marker.INFER) for key, _ in operator._outputs]
        try:
            prepared = operator._prepared(*operator._read(inputs, outputs, profile, None))
        except AclnnError as error:
            yield error.kind
            continue
        # An empty sample, or one that fixes its own dtype, says nothing about this dtype.
        if any(each.high and each.dtype is (codes or dtype) for each in prepared.layouts):
            yield None
