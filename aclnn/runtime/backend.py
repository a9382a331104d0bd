"""What the executor asks of a device's runtime."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn, Protocol

from aclnn.kernels.target import Target
from aclnn.layout import Layout
from aclnn.planner.plan import Outline
from aclnn.runtime.tensor import Tensor

# Takes the checked workspace, or None if the plan needs none, and the user's `stream`.
Launcher = Callable[[Tensor | None, object], None]
# Takes a program's `words`, the packed addresses of the tensors and the workspace, and a stream.
Enqueue = Callable[[bytes, bytes, int], None]


class StreamLaunch(NamedTuple):
    """How a call on a GPU goes on, once its tensors are known to be like some that passed."""

    # Before anything is allocated: the handle for the user's `stream`, or None to go the long way.
    choose_stream: Callable[[object], int | None]
    enqueue: Enqueue
    workspace: Layout | None = None  # for the caller to get from torch


class Program(Protocol):
    """A plan's kernels, compiled and loaded. It keeps that code alive, and holds no tensor."""

    @property
    def alignment(self) -> int:
        """Of the workspace."""

    @property
    def native(self) -> tuple[int, int]:
        """For native code. On the CPU, a function that runs the whole plan, and its first argument.

        The second is the addresses of the tensors, and then that of the workspace. On a GPU there
        is no function, and the argument is the address of the object `words`.
        """

    def bind(self, tensors: Sequence[Tensor]) -> Launcher:
        """Prepare all that a launch on these tensors needs."""

    def call(self, tensors: Sequence[Tensor], stream: object) -> None:
        """Launch once with a workspace of its own, and keep all alive for as long as that takes."""

    def with_scalars(self, bits: Mapping[int, int]) -> Program:
        """For a program as it was loaded: the same kernels, with other bits in these scalars."""


class HostProgram(Program, Protocol):
    """A program on the CPU, where addresses are all that a launch needs. They come packed."""

    def fail(self, failure: int) -> NoReturn:
        """Raise the error that the function's result, which is not 0, stands for."""

    def launch_at(self, bases: bytes) -> None:
        """Launch on the tensors at these addresses, with a workspace of its own."""


class DeviceProgram(Program, Protocol):
    """A program on a GPU, where a launch also needs a stream."""

    @property
    def words(self) -> bytes:
        """The launches' arguments, with the scalars and without the addresses."""

    def for_warm_runs(self, tensors: Sequence[Tensor]) -> StreamLaunch:
        """For an executor of these tensors."""

    def for_warm_calls(self, tensors: Sequence[Tensor]) -> StreamLaunch | None:
        """For one-calls on tensors like these. None if they have to be ordered or kept alive."""

    def for_torch_calls(self) -> StreamLaunch:
        """For one-calls on torch's tensors alone."""


class Backend(Protocol):
    """A module."""

    def target(self, device: str) -> Target:
        """It must work without the device."""

    def load(self, plan: Outline) -> Program: ...

    def empty_workspace(self, size: int, device: str) -> Any:
        """Device memory for a caller that does not use torch."""
