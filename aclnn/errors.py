"""The one exception that the library raises, and its ACLNN status codes."""

from __future__ import annotations

import enum
import re
import reprlib


class Status(enum.IntEnum):
    """ACLNN's return codes."""

    SUCCESS = 0
    PARAM_NULLPTR = 161001
    PARAM_INVALID = 161002
    RUNTIME_ERROR = 361001


class Refusal(enum.Enum):
    """What a refused call breaks, for code that treats some kinds in a way of their own."""

    OTHER = enum.auto()
    DTYPE = enum.auto()
    RANK = enum.auto()  # too high a one
    CUBE_MATH_TYPE = enum.auto()
    NOT_CALIBRATED = enum.auto()


class AclnnError(Exception):
    """A refused call or a device failure.

    The code that finds a fault gives the status and the detail. The operator's entry point adds
    `operator` and `platform`, so that no check has to carry them.
    """

    def __init__(
        self, status: Status, reason: str, kind: Refusal = Refusal.OTHER, advice: str = ""
    ) -> None:
        self.status = status
        self.kind = kind
        self.reason = _legible(reason)
        self.detail = f"{self.reason}. {_legible(advice)}" if advice else self.reason
        super().__init__(status, self.detail)
        self.operator: str | None = None
        self.platform: str | None = None
        self.outputs_written = False  # as they are when a kernel finds a bad index

    def locate(self, operator: str, platform: str | None) -> None:
        """Name the call that failed. The innermost operator of a composition keeps the blame."""
        self.operator = self.operator or operator
        self.platform = self.platform or platform

    def __str__(self) -> str:
        where = f" on {self.platform}" if self.platform else ""
        code = f"{self.status.value} ({self.status.name})"
        return f"{self.operator or 'aclnn'} failed with {code}{where}: {self.detail}"


def _legible(text: str) -> str:
    """A user's list, path or key may be of any length, and hold what a log cannot."""
    text = re.sub(r"((?:-?\d{1,20}, ){32})(?:-?\d{1,20}, )+", r"\1..., ", text)
    text = re.sub(r"(?<!\S)(\S{200})\S{100,}(\S{100})", r"\1...\2", text)
    return "".join(
        each if each.isprintable() or each == "\n" else ascii(each)[1:-1] for each in text
    )


def invalid(
    argument: str, rule: str, received: object, kind: Refusal = Refusal.OTHER, advice: str = ""
) -> AclnnError:
    """The error for a bad argument: "`dim` must lie in [-2, 2); got 5"."""
    return AclnnError(Status.PARAM_INVALID, f"`{argument}` {rule}; got {received}", kind, advice)


def missing(argument: str, rule: str = "is required") -> AclnnError:
    """The error for a required tensor or workspace that is None."""
    return AclnnError(Status.PARAM_NULLPTR, f"`{argument}` {rule}; got None")


def brief(value: object) -> str:
    """A short, safe rendering of whatever a user passed."""
    if isinstance(value, int) and value.bit_length() > 128:
        return f"an integer of {value.bit_length()} bits"
    if isinstance(value, slice):
        parts = value.start, value.stop, value.step
        return (
            f"slice({', '.join('...' if type(each) is slice else brief(each) for each in parts)})"
        )
    if value is None or isinstance(value, int | float | complex | str | bytes | list | tuple):
        try:
            return _BRIEF.repr(value)
        except ValueError:  # a nested integer with more digits than Python will print
            pass
    return f"an object of type {type(value).__name__}"


_BRIEF = reprlib.Repr()
_BRIEF.maxlist = _BRIEF.maxtuple = 17
_BRIEF.maxstring = 200
_BRIEF.maxlevel = 3
