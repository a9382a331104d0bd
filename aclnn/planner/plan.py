"""The planner's record of a plan, and its JSON form."""

from __future__ import annotations

import json
import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from attrs import field, frozen

from aclnn.dtypes import DType, Number
from aclnn.kernels.arithmetic import operations
from aclnn.kernels.ir.loops import Nest
from aclnn.kernels.ir.printer import print_nests
from aclnn.kernels.target import Card, Kernel, PrintedKernel
from aclnn.l0ops.calls import CallNumber
from aclnn.layout import Shape, describe
from aclnn.planner.origins import Origin

JSON_FORMAT = 1


@frozen
class Operand:
    """A tensor that a step reads or writes. A number has its `value`, and is named by it."""

    name: str
    shape: Shape
    dtype: DType
    value: Number | None = None

    @property
    def is_intermediate(self) -> bool:
        return self.name.startswith("%")

    def __str__(self) -> str:
        return f"{self.name}: {describe(self.dtype, self.shape)}"


@frozen
class Step:
    """One level-0 call. In a composed function's plan, `origin` says which line made it."""

    index: int
    op: str
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    attrs: Mapping[str, Any] = field(hash=False)
    call: CallNumber | None = field(default=None, repr=False, eq=False)
    origin: Origin | None = field(default=None, repr=False, eq=False)

    def __str__(self) -> str:
        arguments = [operand.name for operand in self.inputs]
        arguments += [f"{name}={abbreviated(value)}" for name, value in self.attrs.items()]
        return f"{', '.join(map(str, self.outputs))} = {self.op}({', '.join(arguments)})"


@frozen
class Launch:
    """One kernel that really runs. `reason` says why it is not part of the one before."""

    steps: tuple[Step, ...]
    bytes_moved: int
    reason: str
    kernel: Kernel = field(repr=False, eq=False)
    nests: tuple[Nest, ...] = field(repr=False, eq=False)
    slot_names: tuple[str, ...] = field(repr=False, eq=False)
    _main: int | None = field(default=None, repr=False, eq=False)

    @property
    def main_step(self) -> Step:
        """The one that asks most of the machine, such as the product among its epilogue."""
        return next((step for step in self.steps if step.index == self._main), self.steps[-1])

    @property
    def origin(self) -> Origin | None:
        """That of its main step."""
        return self.main_step.origin

    @property
    def operations(self) -> int | None:
        """Two for each multiply-add of its large products. None if lengths in a tensor decide."""
        counts = list(map(operations, self.nests))
        return None if None in counts else sum(filter(None, counts))

    @property
    def loops(self) -> str:
        """What it computes, as loop nests. On the CPU, each has its schedule as a comment."""
        if not isinstance(self.kernel, PrintedKernel):
            return print_nests(self.nests, self.slot_names)
        return "\n".join(
            print_nests([nest], self.slot_names) + textwrap.indent(f"{schedule}\n", "# ")
            for nest, schedule in zip(self.nests, self.kernel.schedules, strict=True)
        )

    @property
    def source(self) -> str:
        """LLVM IR on the CPU, CUDA C on a GPU."""
        return self.kernel.source


@frozen
class Buffer:
    """A temporary. `lifetime` is the first and the last launch that use it, both included.

    `offset` counts from the workspace's first aligned byte.
    """

    name: str
    offset: int
    size: int
    lifetime: tuple[int, int]


class Outline(Protocol):
    """All that it takes to run a plan."""

    @property
    def operator(self) -> str: ...

    @property
    def platform(self) -> str: ...

    @property
    def device(self) -> str: ...

    @property
    def card(self) -> Card | None: ...

    @property
    def workspace_size(self) -> int: ...

    @property
    def slot_names(self) -> tuple[str, ...]:
        """The call's tensors, and then the workspace. A plan without kernels needs none."""

    @property
    def kernels(self) -> Sequence[Kernel]: ...


@frozen(repr=False)
class PlanRecord:
    """What phase 1 decided. Users get it as the subclass `aclnn.Plan`."""

    operator: str
    platform: str
    device: str
    fuse: bool
    workspace_size: int
    notes: tuple[str, ...]
    steps: tuple[Step, ...]
    launches: tuple[Launch, ...]
    buffers: tuple[Buffer, ...]
    # The names that `steps` uses for the call's tensors, in the order of its parameters.
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    updated: tuple[str, ...] = ()  # the inputs that it writes in place
    # On a profile with primitives, why each step that stays on the host does, by its index.
    # On any other, None.
    host_steps: Mapping[int, str] | None = field(default=None, hash=False)
    card: Card | None = None  # the GPU that it was made for

    @property
    def slot_names(self) -> tuple[str, ...]:
        return self.launches[0].slot_names if self.launches else ()

    @property
    def kernels(self) -> Sequence[Kernel]:
        return [launch.kernel for launch in self.launches]

    def __repr__(self) -> str:
        return f"<Plan of {self.summary}>"

    @property
    def summary(self) -> str:
        launches = f"{len(self.launches)} launch{'' if len(self.launches) == 1 else 'es'}"
        return (
            f"{self.operator} on {self.platform} ({self.device}, fuse={self.fuse}): "
            f"{len(self.steps)} steps, {launches}, {self.workspace_size} bytes of workspace"
        )

    def to_json(self) -> str:
        """The plan as JSON, without the kernels' source. docs/plans.md gives the format."""
        document = {
            "format": JSON_FORMAT,
            "operator": self.operator,
            "platform": self.platform,
            "device": self.device,
            "fuse": self.fuse,
            "workspace_size": self.workspace_size,
            "notes": self.notes,
            "steps": [
                {
                    "op": step.op,
                    "inputs": [_operand_json(operand) for operand in step.inputs],
                    "outputs": [_operand_json(operand) for operand in step.outputs],
                    "attrs": {name: _plain(value) for name, value in step.attrs.items()},
                    **({"origin": _origin_json(step.origin)} if step.origin else {}),
                }
                for step in self.steps
            ],
            "host_steps": [
                {"step": index, "reason": reason}
                for index, reason in (self.host_steps or {}).items()
            ],
            "launches": [
                {
                    "steps": [step.index for step in launch.steps],
                    "bytes_moved": launch.bytes_moved,
                    "reason": launch.reason,
                    "main_step": launch.main_step.index,
                }
                for launch in self.launches
            ],
            "buffers": [
                {
                    "name": buffer.name,
                    "offset": buffer.offset,
                    "size": buffer.size,
                    "lifetime": buffer.lifetime,
                }
                for buffer in self.buffers
            ],
        }
        return json.dumps(document, indent=2, allow_nan=False)


def _origin_json(origin: Origin) -> dict[str, Any]:
    return {**origin._asdict(), "lines": [line._asdict() for line in origin.lines]}


def _operand_json(operand: Operand) -> dict[str, Any]:
    document = {"name": operand.name, "shape": operand.shape, "dtype": operand.dtype}
    return document if operand.value is None else {**document, "value": _plain(operand.value)}


def abbreviated(value: object) -> object:
    """A table's entries would fill the page."""
    if isinstance(value, tuple) and len(value) > 64:
        return f"[{value[0]}, {value[1]}, ... {len(value)} in all]"
    return _plain(value)


def _plain(value: object) -> object:
    """JSON has no infinity or NaN, so those become text."""
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return {name: _plain(item) for name, item in zip(value._fields, value)}
    if isinstance(value, tuple | list):
        return [_plain(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
