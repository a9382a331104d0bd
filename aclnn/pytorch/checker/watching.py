"""The dispatch mode that judges each aten op before it runs, on real tensors or on fake ones."""

from __future__ import annotations

import contextlib
import functools
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode_stack
from torch.utils._pytree import tree_leaves

from aclnn.errors import AclnnError, Status
from aclnn.lru import LruCache
from aclnn.platform.ascend.torch_npu import Chip
from aclnn.pytorch.checker import overrides, routing
from aclnn.pytorch.checker.attention import why_not_fused
from aclnn.pytorch.checker.calls import NO_SOURCE, AtenCall, DTypeArgument, Judgement, Spec, specs
from aclnn.pytorch.checker.placement import Host
from aclnn.pytorch.checker.report import Report
from aclnn.pytorch.checker.rules import TRY_IT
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
    """The chips must agree on whether they have fused attention, which changes what runs."""

    supports_higher_order_operators = True

    def __init__(
        self, chips: Sequence[Chip], report: Report, sources: Sources, *, raises: bool = False
    ) -> None:
        super().__init__()
        self._host = Host()
        self._chips = chips
        self._report = report
        self._sources = sources
        self._raises = raises
        self._known: LruCache[list[Judgement]] = LruCache(8192)
        self._quiet = 1
        self._quiet_node: int | None = None

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """As with `use_platform`, the innermost block decides."""
        with contextlib.ExitStack() as stack:
            for mode in _get_current_dispatch_mode_stack():
                if isinstance(mode, Watcher):
                    stack.enter_context(mode.quietly())
            stack.enter_context(overrides.whole_ops_overridden())
            stack.enter_context(_uncompiled())
            stack.enter_context(self)
            stack.enter_context(self.quietly(-1))
            yield

    @contextlib.contextmanager
    def quietly(self, change: int = 1) -> Iterator[None]:
        self._quiet += change
        try:
            yield
        finally:
            self._quiet -= change

    def _is_quiet(self) -> bool:
        node = torch._C._current_autograd_node()
        return self._quiet > 0 or (node is not None and node._sequence_nr() == self._quiet_node)

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if op.namespace in _BOOKKEEPING or self._is_quiet():
            return op(*args, **kwargs)
        new_nodes = self._sources.note_nodes()
        if not hasattr(op, "_schema"):
            self._judge(f"higher_order.{op.name()}", AtenCall(op.name(), "", False, {}))
            return op(*args, **kwargs)
        if _is_composite(op):
            # Without autograd, as under inference_mode, composite ops arrive in one piece.
            with self:
                return self.run_composite(op, args, kwargs)
        free = (
            op.is_view or torch.Tag.inplace_view in op.tags or routing.launches_nothing(_name(op))
        )
        if self._host.runs(args, kwargs):
            if not free:
                self._judge(str(op), routing.ON_HOST)
            self._host.made(new_nodes)
            self._host.holds(result := op(*args, **kwargs))
            return result
        if free:
            result = op(*args, **kwargs)
            if op is _ATEN.lift_fresh.default and result.dim() == 0:
                self._host.scalars[result] = True
            return result

        call = self._describe(op, args, kwargs)
        if routing.needs_result(self._chips[0], call.name):
            result = op(*args, **kwargs)
            arguments = {**call.arguments, "result": self._plain(result)}
            self._judge(str(op), call._replace(arguments=arguments))
            return result
        if routing.yields_float32(call):
            if torch._C._current_autograd_node() is not None:
                # Autograd insists on a float64 leaf's dtype.
                call = call._replace(arguments={**call.arguments, "layout": "strided"})
            else:
                kwargs = {**kwargs, "dtype": torch.float32}
                if self._raises:
                    warnings.warn("as on the chip, this conversion gives float32", stacklevel=2)
        self._judge(str(op), call)
        return op(*args, **kwargs)

    def moved_to_host(self, tensor: Any) -> Any:
        if not self._is_quiet() and tensor.layout is torch.strided:
            self._host.holds(tensor := tensor.view_as(tensor))
        return tensor

    def run_composite(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if not self._is_quiet():
            if op in overrides.TO_DEVICE and args[0] in self._host.moved:
                return self._upload(op, args, kwargs)
            if op in overrides.WHOLE and not self._host.runs(args, kwargs):
                return self._run_whole(op, args, kwargs)
        return overrides.decompose(op, *args, **kwargs)

    def _upload(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """A plain memory copy. The host does any conversion."""
        with self.quietly():
            result = overrides.decompose(op, *args, **kwargs)
            result = result.view_as(result)
        self._host.made(self._sources.note_nodes())
        return result

    def _run_whole(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Judge the op as one call, and neither its CPU decomposition nor the gradient of that."""
        given = _bind(op, args, kwargs)
        if op in overrides.DROPOUT and not (given["train"] and given["p"]):
            return overrides.decompose(op, *args, **kwargs)
        call = self._describe(op, args, kwargs)
        self._judge(str(op), call)
        if op is overrides.ATTENTION and why_not_fused(self._chips[0], call):
            return _math_attention(**given)
        first_node = torch.autograd._get_sequence_nr()
        with self.quietly():
            result = overrides.decompose(op, *args, **kwargs)
        self._sources.note_nodes()
        wanted = [each.requires_grad for each in args if isinstance(each, torch.Tensor)]
        arguments = {**call.arguments, "needs_gradient": wanted}
        backward = call._replace(name=f"{call.name}_backward", arguments=arguments)
        self._stand_in_for(result, first_node, backward)
        return result

    def _stand_in_for(self, result: Any, first_node: int, backward: AtenCall) -> None:
        def before(number: int, is_last: bool, gradients: Any) -> None:
            if is_last and self._quiet <= 0:
                self._judge(f"aten.{backward.name}", backward)
            self._quiet_node = number

        def after(*gradients: Any) -> None:
            # What follows adds the gradients to others, which the chip does too.
            self._quiet_node = None

        pending = [each.grad_fn for each in tree_leaves(result)]
        end = torch.autograd._get_sequence_nr()
        seen: set[Any] = set()
        while pending:
            node = pending.pop(0)
            if node is None or node in seen or not first_node <= node._sequence_nr() < end:
                continue
            node.register_prehook(functools.partial(before, node._sequence_nr(), not seen))
            node.register_hook(after)
            seen.add(node)
            pending.extend(earlier for earlier, _ in node.next_functions)

    def _describe(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> AtenCall:
        arguments = {name: self._plain(value) for name, value in _bind(op, args, kwargs).items()}
        in_place = op.overloadpacket.__name__ != _name(op) and op.namespace == "aten"
        return AtenCall(_name(op), op._overloadname, in_place, arguments)

    def _plain(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            if value.layout is not torch.strided or value.is_nested:
                return Spec((), "nested" if value.is_nested else _word(value.layout))
            return Spec(tuple(value.shape), _word(value.dtype), value in self._host.scalars)
        if isinstance(value, list | tuple):
            return tuple(map(self._plain, value))
        if isinstance(value, torch.dtype):
            return DTypeArgument(_word(value))
        return value if value is None or isinstance(value, int | float | complex) else _word(value)

    def _judge(self, aten_op: str, call: AtenCall) -> None:
        place = self._sources.here()
        direction = "forward" if torch._C._current_autograd_node() is None else "backward"
        # As text, because 1, 1.0 and True are equal and yet are judged differently.
        text = repr(call)
        for chip in self._chips:
            found = self._known.get((chip, text)) or self._known.put(
                (chip, text), _judgements(chip, call)
            )
            for each in found:
                self._report._add(chip.profile.name, aten_op, direction, each, *place)
                if self._raises and each.verdict == "refused":
                    error = AclnnError(Status.PARAM_INVALID, f"{each.reason}. {each.fix}")
                    error.locate(each.aclnn_op or aten_op, chip.profile.name)
                    error.add_note(f"for the {direction} op {aten_op} of {place.source}")
                    raise error


def _judgements(chip: Chip, call: AtenCall) -> list[Judgement]:
    for each in specs(tuple(call.arguments.values())):
        if each.dtype.startswith(("sparse", "nested", "_mkldnn")):
            reason = f"what torch_npu does with {each.dtype} tensors is not recorded"
            return [Judgement("unknown", None, reason, TRY_IT, NO_SOURCE)]
    return routing.judgements(chip, call)


def _word(value: Any) -> str:
    simple = isinstance(value, str | torch.dtype | torch.layout | torch.memory_format)
    return str(value).removeprefix("torch.") if simple else type(value).__name__


@functools.cache
def _name(op: Any) -> str:
    name: str = op.overloadpacket.__name__
    if op.namespace != "aten":
        return f"{op.namespace}::{name}"
    return name if name.endswith("__") else name.removesuffix("_")


@functools.cache
def _is_composite(op: Any) -> bool:
    def has(key: str) -> bool:
        return bool(torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key))

    return (
        torch._C._dispatch_has_kernel(op.name())
        and has("CompositeImplicitAutograd")
        and not (has("CPU") or has("CompositeExplicitAutograd"))
    )


def _bind(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    declared = op._schema.arguments
    given = {each.name: kwargs.get(each.name, each.default_value) for each in declared}
    given.update(zip((each.name for each in declared), args))
    return given


def _math_attention(query: Any, key: Any, value: Any, attn_mask: Any, **options: Any) -> Any:
    """The ops of PyTorch's math path, where the CPU would pick a fused kernel of its own."""
    if attn_mask is not None and attn_mask.dtype is torch.bool:
        kept, hidden = (torch.scalar_tensor(each, dtype=query.dtype) for each in (0, -torch.inf))
        attn_mask = torch.where(attn_mask, kept, hidden)
    return _ATEN._scaled_dot_product_attention_math(query, key, value, attn_mask, **options)[0]
