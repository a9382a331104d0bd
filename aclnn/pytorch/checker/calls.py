"""An aten call and an ACLNN call as plain data, and what is said of one."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

Verdict = Literal["refused", "unknown", "host", "differs", "doubtful", "ok"]
VERDICTS: tuple[Verdict, ...] = ("refused", "unknown", "host", "differs", "doubtful", "ok")

# Where a rule comes from.
SOURCE_CODE = "torch_npu's source"
SUPPORT_LIST = "torch_npu's support list"
MANUAL = "CANN 9.1's operator manual"
PAGE = "CANN 9.1's operator manual, machine-extracted"
OPERATOR_CODE = "CANN 9.1's checks"
PYTORCH = "PyTorch's own checks"
NO_SOURCE = "none"


class Spec(NamedTuple):
    """A tensor. Its dtype may be one that the library does not compute in."""

    shape: tuple[int, ...]
    dtype: str
    on_host: bool = False

    @property
    def rank(self) -> int:
        return len(self.shape)


class DTypeArgument(str):
    """The name of a dtype that was passed as an argument."""


class AtenCall(NamedTuple):
    name: str  # "add", for `add_` too. Outside aten, "namespace::name"
    overload: str
    in_place: bool
    arguments: Mapping[str, Any]

    @property
    def key(self) -> str:
        """As in `add_.Tensor`. A default overload has its op's name alone."""
        return f"{self.name}{'_' * self.in_place}.{self.overload}".removesuffix(".default")


class AclnnCall(NamedTuple):
    row: str
    arguments: tuple[Any, ...]
    keywords: Mapping[str, Any] = {}
    in_place: bool = False


class Judgement(NamedTuple):
    verdict: Verdict
    aclnn_op: str | None
    reason: str
    fix: str
    origin: str


def leaves(value: Any) -> Iterator[Any]:
    if type(value) in (list, tuple):
        for item in value:
            yield from leaves(item)
    else:
        yield value


def specs(value: Any) -> list[Spec]:
    return [each for each in leaves(value) if isinstance(each, Spec)]
