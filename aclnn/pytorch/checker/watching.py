"""The dispatch mode that shows each aten op to the judge, on real CPU tensors or on fake ones."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode_stack

from aclnn.platform.ascend.torch_npu import Chip
from aclnn.pytorch.checker import overrides, packed, routing
from aclnn.pytorch.checker.calls import AtenCall, leaves
from aclnn.pytorch.checker.describing import is_composite, is_free
from aclnn.pytorch.checker.judging import Judge
from aclnn.pytorch.checker.placement import Device, Host, is_host_scalar
from aclnn.pytorch.checker.report import Report
from aclnn.pytorch.checker.sources import Sources

_ATEN = torch.ops.aten
_BOOKKEEPING = ("prim", "profiler")

_stance_lock = threading.Lock()
_stance = contextlib.ExitStack()
_stance_users = 0


@contextlib.contextmanager
def _uncompiled() -> Iterator[None]:
    """Compiled functions run as written, so that each of their ops is seen.

    Dynamo would skip them under a dispatch mode too, but then never compile them again.
    """
    global _stance_users
    with _stance_lock:
        if not _stance_users:
            _stance.enter_context(torch.compiler.set_stance("force_eager"))
        _stance_users += 1
    try:
        yield
    finally:
        with _stance_lock:
            _stance_users -= 1
            if not _stance_users:
                _stance.close()


class Watcher(TorchDispatchMode):  # type: ignore[misc]
    """Shows its judge every op of this thread, except those on tensors that are on the host."""

    supports_higher_order_operators = True

    def __init__(
        self,
        chips: Sequence[Chip],
        report: Report,
        sources: Sources,
        *,
        raises: bool = False,
        device: Device | None = None,
    ) -> None:
        super().__init__()
        self._host = Host()
        self._sources = sources
        self._device = device
        is_scalar = is_host_scalar if device else self._host.scalars.__contains__
        self.judge = Judge(chips, report, sources, is_scalar, raises=raises)
        self.quietly = self.judge.quietly
        # Outside `watching`, the hooks that it left on autograd's nodes must say nothing.
        self.judge.quiet = 1

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """As with `use_platform`, the innermost block decides."""
        with contextlib.ExitStack() as stack:
            for mode in _get_current_dispatch_mode_stack():
                if isinstance(mode, Watcher):
                    stack.enter_context(mode.quietly())
            if not self._device:  # which has kernels of its own for them
                stack.enter_context(overrides.whole_ops_overridden())
            stack.enter_context(_uncompiled())
            stack.enter_context(self)
            stack.enter_context(self.quietly(-1))
            yield

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if op.namespace in _BOOKKEEPING or self.judge.is_quiet():
            return op(*args, **kwargs)
        new_nodes = self._sources.note_nodes()
        if not hasattr(op, "_schema"):
            self.judge.judge(f"higher_order.{op.name()}", AtenCall(op.name(), "", False, {}))
            return op(*args, **kwargs)
        if is_composite(op):
            # Without autograd, as under inference_mode, composite ops arrive in one piece.
            with self:
                return self.run_composite(op, args, kwargs)
        free = is_free(op)
        if self._device and (free or not self._device.locate(op, args, kwargs)[1]):
            return op(*args, **kwargs)
        if self._host.runs(args, kwargs):
            if not free:
                self.judge.judge(str(op), routing.ON_HOST)
            self._host.made(new_nodes)
            self._host.holds(result := op(*args, **kwargs))
            return result
        if free:
            result = op(*args, **kwargs)
            if op is _ATEN.lift_fresh.default and result.dim() == 0:
                self._host.scalars[result] = True
            return result
        return self.judge.run(op, args, kwargs, op)

    def moved_to_host(self, tensor: Any) -> Any:
        if not (self.judge.is_quiet() or self._device) and tensor.layout is torch.strided:
            self._host.holds(tensor := tensor.view_as(tensor))
        return tensor

    def run_composite(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        is_on_host = self._device and not any(
            each.device.type == self._device.home.type
            for each in leaves(args)
            if isinstance(each, torch.Tensor)
        )
        decompose = overrides.decompose
        if op in overrides.PACKED and self.judge.values_of:
            decompose = functools.partial(packed.decompose, self.judge.values_of)
        if not (self.judge.is_quiet() or is_on_host):
            if op in overrides.TO_DEVICE and args[0] in self._host.moved:
                return self._upload(op, args, kwargs)
            if op in overrides.WHOLE and not self._host.runs(args, kwargs):
                return self.judge.run_whole(op, args, kwargs, decompose)
        return decompose(op, *args, **kwargs)

    def _upload(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """A plain memory copy. The host does any conversion."""
        with self.quietly():
            result = overrides.decompose(op, *args, **kwargs)
            result = result.view_as(result)
        self._host.made(self._sources.note_nodes())
        return result
