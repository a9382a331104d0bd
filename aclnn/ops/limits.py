"""Limits that the chips set on operators of several families."""

from __future__ import annotations

from aclnn.api.checks import Call, check_dtype
from aclnn.dtypes import FLOATS, DType
from aclnn.errors import invalid
from aclnn.l0ops.graph import Value
from aclnn.platform.declarations import Option

ALLOWS_EMPTY = Option("allows_empty", True, "Whether empty tensors are accepted")
MIN_INPUT_RANK = Option("min_input_rank", 1, "The lowest rank of `input`")
FREE_DTYPES = Option(
    "free_dtypes",
    True,
    "If false, the dtypes of scales, offsets, `bias` and `out` must be combined as the "
    "vendor requires",
)


def result_dtypes(*dtypes: DType) -> Option:
    return Option("result_dtypes", dtypes, "The dtypes that the result may have")


def check_not_empty(call: Call, **tensors: Value) -> None:
    for name, tensor in tensors.items():
        if not (tensor.size or call.option("allows_empty", True)):
            raise invalid(name, "must not be empty", f"shape {list(tensor.shape)}")


def check_limit(call: Call, key: str, name: str, what: str, extent: int) -> None:
    if (limit := call.option(key)) and extent > limit:
        raise invalid(name, f"must have {what} of at most {limit} on this chip", extent)


def check_least_rank(name: str, tensor: Value, least: int) -> None:
    if tensor.rank < least:
        raise invalid(name, f"must have rank at least {least}", f"rank {tensor.rank}")


def check_input_rank(call: Call, input: Value) -> None:
    check_least_rank("input", input, max(1, call.option("min_input_rank")))


def check_paired(
    call: Call,
    name: str,
    dtype: DType | None,
    on_chips: tuple[DType, ...],
    beside: str,
    free: tuple[DType, ...] = FLOATS,
) -> None:
    """`on_chips` are the dtypes that go with `beside`, unless the profile frees them."""
    if call.option("free_dtypes"):
        check_dtype(name, dtype, free, "as on every profile")
    else:
        check_dtype(name, dtype, on_chips, f"beside {beside} on this chip")
