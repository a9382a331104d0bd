"""A plan bound to tensors, and the checks that guard each run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from aclnn.dtypes import UINT8
from aclnn.errors import AclnnError, brief, invalid, missing
from aclnn.layout import checked_layout
from aclnn.runtime import shortcuts
from aclnn.runtime.backend import Launcher
from aclnn.runtime.devices import backend_for
from aclnn.runtime.intake import read_buffer, read_tensor, torch_tensors
from aclnn.runtime.overlap import may_overlap
from aclnn.runtime.plan import Plan
from aclnn.runtime.prepared import Prepared, Slot, Slots, WrappedSlot
from aclnn.runtime.tensor import Origin, Tensor
from aclnn.runtime.warm import TorchWatch
from aclnn.trees import BRANCHES, described, have_same_keys, items_of, keys_of


class Executor:
    """A plan bound to tensors. Its bindings never change, and it runs any number of times."""

    __slots__ = (
        "__weakref__",
        "_launch",
        "_locate",
        "_operator",
        "_prepare",
        "_prepared",
        "_shortcuts",
        "_take",
        "_tensors",
        "_watch",
        "_watched",
        "_written_arrays",
    )

    def __init__(
        self,
        operator: object,
        prepare: Callable[[Sequence[Tensor]], Prepared],
        tensors: Sequence[Tensor],
        locate: Callable[[Plan], Plan] | None = None,
    ) -> None:
        self._locate = locate  # adds the user's lines, which no cached plan has
        self._operator = operator
        self._prepare = prepare
        self._prepared = prepared = prepare(tensors)
        self._tensors = tensors
        self._launch: Launcher | None = None
        if all(tensor.origin is not Origin.SPEC for tensor in tensors):
            self._launch = prepared.program.bind(tensors)
            shortcuts.load()  # now, since `run` compiles nothing
        self._shortcuts: shortcuts.Shortcuts | None = None
        self._take: Callable[[Any, Any, Any], Any] = shortcuts.unknown
        self._watch = None
        written = prepared.written(len(tensors))
        if any(tensor.origin is Origin.TORCH for tensor in tensors):
            self._watch = TorchWatch(tensors, prepared.names, written)
        self._watched = self._watch.tensors if self._watch else ()
        # NumPy's arrays can be made read-only at any time.
        outputs = [(tensors[slot], prepared.names[slot]) for slot in written]
        self._written_arrays = [
            (each.owner, name) for each, name in outputs if each.origin is Origin.NUMPY
        ]

    @property
    def plan(self) -> Plan:
        return self._locate(self._prepared.plan) if self._locate else self._prepared.plan

    @property
    def workspace_size(self) -> int:
        """In bytes, including the slack to align inside the workspace."""
        return self._prepared.outline.workspace_size

    def __repr__(self) -> str:
        return f"<Executor of {self._prepared.outline!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("an executor holds addresses of this process, so it cannot be copied")

    def rebind(self, /, **tensors: Any) -> Executor:
        """An executor for other tensors of the same shape, strides, dtype and device."""
        try:
            bound = list(self._tensors)
            for name, value in tensors.items():
                if not _holds_a_slot(self._prepared.slots.get(name)):
                    known = [
                        key for key, slots in self._prepared.slots.items() if _holds_a_slot(slots)
                    ]
                    raise invalid("rebind", f"takes the tensors {', '.join(known)}", brief(name))
                self._replace(bound, self._prepared.slots[name], value, name)
            return Executor(self._operator, self._prepare, bound, self._locate)
        except AclnnError as error:
            error.locate(self._prepared.outline.operator, self._prepared.outline.platform)
            raise

    def _replace(self, bound: list[Tensor], slots: Slots, value: Any, name: str) -> None:
        if isinstance(slots, WrappedSlot):
            self._replace(bound, slots.slot, slots.unwrap(value, name), name)
        elif isinstance(slots, Slot):
            old, new = bound[slots].layout, read_tensor(value, name)
            if new.layout[:3] != old[:3] or (
                new.layout.device != old.device and "meta" not in (old.device, new.layout.device)
            ):
                raise invalid(name, f"must be like the tensor that it replaces, {old}", new.layout)
            bound[slots] = new
        elif _holds_a_slot(slots):
            if not have_same_keys(slots, value):
                raise invalid(name, f"must be {described(slots)}", brief(value))
            for key in keys_of(slots):
                self._replace(bound, slots[key], value[key], f"{name}[{key!r}]")
        elif value is not slots and (
            value is None or slots is None or type(value) is not type(slots) or value != slots
        ):
            raise invalid(name, f"must stay {brief(slots)}, as it was planned", brief(value))

    def _run(self, workspace: Any, stream: object) -> None:
        """Phase 2 with every check."""
        if self._launch is None:
            raise self._unbound()
        watch = self._watch
        if watch is not None:
            watch.check()
        prepared, buffer = self._prepared, None
        if workspace is not None or prepared.outline.workspace_size:
            buffer = self._checked_workspace(workspace)
        self._learn(workspace, buffer)
        if watch is None:
            self._launch(buffer, stream)
        else:
            torch_tensors.versioned(watch.outputs, self._launch, buffer, stream)

    def _check_writable(self) -> None:
        for array, name in self._written_arrays:
            if not array.flags.writeable:
                raise invalid(name, "must be writable", "a read-only array")

    def _learn(self, workspace: Any, buffer: Tensor | None) -> None:
        """From the second run on, since many executors run only once."""
        if self._shortcuts is None:
            self._shortcuts = shortcuts.Shortcuts(8)
        else:
            arguments = workspace, self._watched
            self._shortcuts.learn_run(arguments, self._prepared, self._tensors, buffer)
            self._take = self._shortcuts.take

    def _unbound(self) -> AclnnError:
        pairs = zip(self._prepared.names, self._tensors)
        names = ", ".join(name for name, tensor in pairs if tensor.origin is Origin.SPEC)
        return invalid(
            "executor",
            "must be rebound to real tensors before it runs",
            f"one with no memory for {names}",
        )

    def _checked_workspace(self, workspace: Any) -> Tensor | None:
        plan = self._prepared.outline
        size = plan.workspace_size
        if not size and getattr(workspace, "nbytes", None) == 0:
            return None
        if workspace is None:
            raise missing("workspace", f"must hold {size} bytes")
        buffer = read_buffer(workspace, "workspace")
        layout = buffer.layout
        if buffer.origin is Origin.SPEC or layout.device != plan.device:
            raise invalid("workspace", f"must be real memory on {plan.device}", layout)
        if not size:
            return None
        if not buffer.writable:
            raise invalid("workspace", "must be writable", "a read-only buffer")
        if not layout.is_dense:
            raise invalid("workspace", "must be contiguous", layout)
        if layout.high < size:
            raise invalid("workspace", f"must hold at least {size} bytes", f"{layout.high} bytes")
        for name, tensor in zip(self._prepared.names, self._tensors):
            if may_overlap(buffer, tensor):
                raise invalid(
                    "workspace", "must not overlap any tensor", f"one that overlaps `{name}`"
                )
        return buffer


def _holds_a_slot(slots: Slots) -> bool:
    return isinstance(slots, Slot) or (
        isinstance(slots, BRANCHES) and any(map(_holds_a_slot, items_of(slots)))
    )


def empty_workspace(executor: Executor) -> Any:
    """A workspace for `executor`: a torch tensor if it has any, else an array on its device."""
    if not isinstance(executor, Executor):
        raise invalid("executor", "must come from get_workspace_size", brief(executor))
    size, device = executor.workspace_size, executor._prepared.device
    if executor._watch is not None:
        layout = checked_layout("workspace", (size,), None, UINT8, device)
        return torch_tensors.allocator(layout)().owner
    return backend_for(device).empty_workspace(size, device)
