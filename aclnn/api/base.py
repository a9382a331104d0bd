"""What every operator shares: the two phases, the one-call form, and the plan cache.

Gradients, `Quantized` and the bridge to PyTorch all make calls of their own, so they build on this
class. `Operator` then joins them to it.
"""

from __future__ import annotations

import functools
import itertools
import sys
import types
import weakref
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, Protocol

from aclnn.api import parameters
from aclnn.api.call_tensors import Invocation
from aclnn.api.notes import Note
from aclnn.api.parameters import Marker, Reader
from aclnn.api.plans import PlanCache
from aclnn.api.preparation import prepare
from aclnn.api.renumbering import Renumbering
from aclnn.api.sites import Locator, Site
from aclnn.errors import AclnnError, Status, brief, invalid
from aclnn.l0ops.variables import Uses
from aclnn.lru import Memo
from aclnn.planner.request import Overlap
from aclnn.platform.profile import Profile
from aclnn.platform.selection import resolve_platform
from aclnn.runtime.executor import Executor
from aclnn.runtime.intake.torch_tensors import is_recording, needs_gradient
from aclnn.runtime.plan import Plan
from aclnn.runtime.prepared import Prepared, Renumbered, Slot, WrappedSlot
from aclnn.runtime.shortcuts import Shortcuts
from aclnn.runtime.shortcuts.routes import NOTHING
from aclnn.runtime.tensor import Origin, Tensor
from aclnn.tosa.quantization import Quantization


class Tracer(Protocol):
    def apply(
        self, operator: BaseOperator, arguments: Sequence[Any], options: Mapping[str, Any]
    ) -> Any:
        """Record a one-call made inside a composed function."""


tracer: ContextVar[Tracer | None] = ContextVar("aclnn_tracer", default=None)

FORWARD_MODE = "must not need a gradient in forward mode, which is not recorded"

# The last parameter of a recorded function, and of what is made from one: all else that it read.
CLOSURE = "<closure>"

# Dynamo can hand text to a function that it runs while it traces, but not an operator.
BY_KEY: weakref.WeakValueDictionary[str, BaseOperator] = weakref.WeakValueDictionary()

_serials = itertools.count()
_NO_OPTIONS: Mapping[str, Any] = {}
_NEEDS_GRADIENT = object()  # a shortcut's answer
_dynamo = types.SimpleNamespace()

# Whether a parameter's gradient is left out: a flag, or one of these for each tensor of a list.
Stops = bool | tuple["Stops", ...]


def _finds_dynamo() -> bool:
    """Dynamo runs this, and does not trace it. It would take a second to read `sys.modules`."""
    if "torch._dynamo" not in sys.modules:
        return False
    _dynamo.is_tracing = sys.modules["torch"].compiler.is_dynamo_compiling
    return True


_finds_dynamo._dynamo_marked_constant = True  # type: ignore[attr-defined]


class BaseOperator:
    """A function from tensors to level-0 steps, with a cache of its plans."""

    # Whether a call must first `_resolve` it. Only what that gives is planned.
    _resolves = False
    # Whether torch.compile may hold a call in its graph, which takes only plain tensors as results.
    _traceable = False
    # The operator that this one is made from, as a gradient is.
    _forward: BaseOperator | None = None
    # Whether it writes any tensor in place, and of a built-in one, the parameters that it does.
    _writes = False
    _updated: tuple[str, ...] = ()
    # Whether no gradient depends on what it writes, so that autograd can record it all the same.
    _writes_only_state = False
    # Whether its result shows the elements of its first argument, so that a write reaches both.
    _is_view = False
    # Whether its last argument holds all its run-time numbers, and the shortcuts which use that.
    _has_closure = False
    _renumbering: Renumbering | None = None

    def __init__(
        self,
        name: str,
        aclnn_names: tuple[str, ...],
        inputs: Sequence[tuple[str, Reader]],
        outputs: Sequence[tuple[str, Reader]],
        plans: int = 512,
    ) -> None:
        self.name = self.__name__ = name
        self.aclnn_names = aclnn_names
        self._key = f"{name} {next(_serials)}"
        BY_KEY[self._key] = self
        self._inputs = tuple(inputs)
        self._outputs = tuple(outputs)
        self._inferred = (Marker.INFER,) * len(outputs)
        # Its own, so that a composed operator and all that it captured can be collected.
        self._plans = PlanCache(plans)
        self._shortcuts = Shortcuts(plans // 2)
        self._gradients: Memo[BaseOperator] = Memo(64)  # by what they stop

    def __repr__(self) -> str:
        return f"<aclnn operator {self.name}>"

    def run(self, workspace: Any, executor: Executor, stream: Any = None) -> None:
        """Phase 2: launch the executor's plan. It compiles nothing and allocates no tensor."""
        try:
            if type(executor) is not Executor or executor._operator is not self:
                received = (
                    f"one of {executor._prepared.outline.operator}"
                    if type(executor) is Executor
                    else brief(executor)
                )
                raise invalid(
                    "executor", f"must come from {self.name}.get_workspace_size", received
                )
            if executor._written_arrays:
                executor._check_writable()
            if executor._take(stream, workspace, executor._watched) is None:
                executor._run(workspace, stream)
        except AclnnError as error:
            own = type(executor) is Executor and executor._operator is self
            platform = (
                executor._prepared.outline.platform
                if type(executor) is Executor
                else _platform_name(None)
            )
            error.locate(executor._prepared.outline.operator if own else self._label(()), platform)
            raise

    def _resolve(
        self, arguments: Sequence[Any], profile: Profile, sites: list[Site] | None = None
    ) -> tuple[BaseOperator, Sequence[Any]]:
        """What this call means now: an operator that depends on its arguments alone, and those.

        A composed function adds to `sites` where it makes each of its calls.
        """
        return self, arguments

    def _inlined(self) -> tuple[Callable[..., Any], Sequence[str]] | None:
        """A function for a composed caller to run in its place, and that one's parameters."""
        return None

    def _composed_function(self) -> Callable[..., Any] | None:
        """The user's function, if this operator is composed or is made from one that is."""
        return self._forward._composed_function() if self._forward else None

    def _gradient(self, stops: tuple[Stops, ...]) -> BaseOperator:
        """The backward pass, with one of `stops` for each parameter but a closure."""
        return self._gradients.get(stops) or self._gradients.put(stops, self._differentiate(stops))

    def _differentiate(self, stops: tuple[Stops, ...]) -> BaseOperator:
        raise NotImplementedError

    def _quantized_slot(self, slot: Slot, quantization: Quantization) -> WrappedSlot:
        """How the codes in a slot pass to and from the user."""
        raise NotImplementedError

    def _record(self, arguments: Sequence[Any], stream: Any, profile: Profile, fuse: Any) -> Any:
        """The one-call form, where an input needs a gradient."""
        raise NotImplementedError

    def _call_in_graph(
        self, arguments: Sequence[Any], out: Any, stream: Any, platform: Any, fuse: Any
    ) -> Any:
        """The one-call form while Dynamo traces it. Unless overridden, it ends the graph."""
        from aclnn.api.bridge import opaque  # which imports torch

        return opaque.call(self._call, arguments, out, stream, platform, fuse)

    def _build(
        self, profile: Profile, arguments: dict[str, Any], notes: list[Note]
    ) -> Sequence[Any]:
        """Check the arguments, outputs included, and return the graph of each output parameter.

        After those comes the last version of each tensor that it writes in place.
        """
        raise NotImplementedError

    def _prepare(
        self,
        invocation: Invocation,
        overlaps: Collection[Overlap],
        misaligned: Collection[int],
        uses: Sequence[Uses] = (),
    ) -> Prepared:
        return prepare(invocation, overlaps, misaligned, uses)

    def _label(self, arguments: Sequence[Any]) -> str:
        """The name that messages and plans use."""
        return self.name

    def _missing(self, arguments: Sequence[Any], outputs: Sequence[Any]) -> AclnnError | None:
        """The error for a required tensor that is None, which comes before any other."""
        return None

    def _read_outputs(
        self, tokens: Sequence[Hashable], outputs: Sequence[Any], tensors: list[Tensor]
    ) -> tuple[Hashable, ...]:
        return tuple(
            value if value is Marker.INFER else read(value, name, tensors)
            for (name, read), value in zip(self._outputs, outputs)
        )

    def _spread(self, out: Any) -> Sequence[Any]:
        """The one-call form's `out=`, as a value for each output parameter."""
        return (out,)

    def _plan(
        self, arguments: Sequence[Any], outputs: Sequence[Any], platform: Any, fuse: Any
    ) -> tuple[int, Executor]:
        try:
            profile = resolve_platform(platform)
            sites: list[Site] = []
            operator, invocation, tensors = self._invoke(arguments, outputs, profile, fuse, sites)
            prepare_for = functools.partial(operator._prepared, invocation)
            executor = Executor(self, prepare_for, tensors, Locator(sites) if sites else None)
        except AclnnError as error:
            raise self._located(error, arguments, outputs, platform) from error.__cause__
        return executor.workspace_size, executor

    def _plan_alone(
        self, arguments: Sequence[Any], outputs: Sequence[Any], platform: Any, fuse: Any
    ) -> Plan:
        sites: list[Site] = []
        plan = self._prepare_alone(arguments, outputs, platform, fuse, sites).plan
        return Locator(sites)(plan) if sites else plan

    def _prepare_alone(
        self,
        arguments: Sequence[Any],
        outputs: Sequence[Any],
        platform: Any,
        fuse: Any,
        sites: list[Site] | None = None,
    ) -> Prepared:
        """Without an executor, so that outputs may be left to the operator."""
        try:
            profile = platform if type(platform) is Profile else resolve_platform(platform)
            operator, invocation, tensors = self._invoke(arguments, outputs, profile, fuse, sites)
            prepared = operator._prepared(invocation, tensors)
        except AclnnError as error:
            raise self._located(error, arguments, outputs, platform) from error.__cause__
        return prepared

    def _invoke(
        self,
        arguments: Sequence[Any],
        outputs: Sequence[Any],
        profile: Profile,
        fuse: Any,
        sites: list[Site] | None = None,
    ) -> tuple[BaseOperator, Invocation, list[Tensor]]:
        operator, arguments = self._resolve(arguments, profile, sites)
        outputs = operator._inferred if outputs is self._inferred else outputs
        return operator, *operator._read(arguments, outputs, profile, fuse)

    def _call(
        self, arguments: Sequence[Any], out: Any, stream: Any, platform: Any, fuse: Any
    ) -> Any:
        if _finds_dynamo() and _dynamo.is_tracing():
            return self._call_in_graph(arguments, out, stream, platform, fuse)
        trace = tracer.get()
        if trace is not None:
            if out is None and stream is None and platform is None and fuse is None:
                return trace.apply(self, arguments, _NO_OPTIONS)
            options = {"out": out, "stream": stream, "platform": platform, "fuse": fuse}
            return trace.apply(self, arguments, options)
        outputs: Sequence[Any] = self._inferred
        try:
            # A backward pass gives the profile that its forward pass resolved.
            profile = platform if type(platform) is Profile else resolve_platform(platform)
            if self._resolves:
                operator, resolved = self._resolve(arguments, profile)
                if operator is not self:
                    return operator._call(resolved, out, stream, profile, fuse)
            result = self._shortcuts.take(stream, profile, fuse, arguments, out)
            if result is None and (renumbering := self._renumbering):
                result = renumbering.take(stream, profile, fuse, arguments, out)
            if result is _NEEDS_GRADIENT:
                return self._record(arguments, stream, profile, fuse)
            if result is not None:
                return None if result is NOTHING else result
            if out is not None:
                outputs = self._spread(out)
            invocation, tensors = self._read(arguments, outputs, profile, fuse)
            whole_call = profile, fuse, arguments, out
            records = out is None and (self._writes_only_state or not self._writes)
            if records and any(map(_requires_grad, tensors)):
                if self._plans.has(invocation):
                    self._shortcuts.learn_answer(whole_call, tensors, _NEEDS_GRADIENT)
                return self._record(arguments, stream, profile, fuse)
            prepared = self._plans.find(invocation, tensors)
            as_torch = _check_callable(tensors, prepared.names, writes=self._writes)
            if prepared.called:
                self._shortcuts.learn_call(whole_call, prepared, tensors)
            if self._has_closure and type(prepared) is Renumbered:
                renumbering = self._renumbering
                if not renumbering or renumbering.template is not prepared.template:
                    renumbering = self._renumbering = Renumbering(prepared.template)
                else:
                    renumbering.learn(*whole_call, tensors)
            prepared.call(tensors, as_torch, stream)
        except AclnnError as error:
            raise self._located(error, arguments, outputs, platform) from error.__cause__
        return prepared.returned(tensors)

    def _read(
        self, arguments: Sequence[Any], outputs: Sequence[Any], profile: Profile, fuse: Any
    ) -> tuple[Invocation, list[Tensor]]:
        tensors: list[Tensor] = []
        fuse = profile.fuse if fuse is None else parameters.flag(fuse, "fuse", tensors)
        tokens = []
        for (name, read), value in zip(self._inputs, arguments):
            tokens.append(read(value, name, tensors))
        inputs = len(tensors)
        if outputs is not self._inferred:
            outputs = self._read_outputs(tokens, outputs, tensors)
        return (self, profile, fuse, tuple(tokens), outputs, inputs), tensors

    def _prepared(self, invocation: Invocation, tensors: Sequence[Tensor]) -> Prepared:
        return self._plans.find(invocation, tensors)

    def _located(
        self, error: AclnnError, arguments: Sequence[Any], outputs: Sequence[Any], platform: Any
    ) -> AclnnError:
        if error.status is Status.PARAM_INVALID:
            error = self._missing(arguments, outputs) or error
        error.locate(self._label(arguments), _platform_name(platform))
        return error


def _platform_name(platform: Any) -> str | None:
    try:
        return (platform if type(platform) is Profile else resolve_platform(platform)).name
    except AclnnError:
        return None


def _requires_grad(tensor: Tensor) -> bool:
    return (
        tensor.origin is Origin.TORCH
        and tensor.owner.requires_grad
        and sys.modules["torch"].is_grad_enabled()
    )


def _check_callable(tensors: Sequence[Tensor], names: Sequence[str], *, writes: bool) -> bool:
    """Refuse what only the one-call form cannot take. Returns whether any tensor is torch's."""
    as_torch = False
    for tensor, name in zip(tensors, names):
        if tensor.origin is Origin.TORCH:
            as_torch = True
            if needs_gradient(tensor.owner):
                cause = "a write in place" if writes else "`out=`"
                rule = (
                    f"must not need a gradient, as {cause} records none: detach it, or use no_grad"
                )
                raise invalid(
                    name, rule if _requires_grad(tensor) else FORWARD_MODE, "one that does"
                )
        elif tensor.origin is Origin.SPEC:
            rule = "must have memory in the one-call form; get_workspace_size plans without it"
            raise invalid(name, rule, tensor.layout)
    if as_torch and is_recording():
        rule = (
            "must not be called under torch.jit.trace, make_fx or a fake mode, which cannot see it"
        )
        raise invalid("operator", rule, "such a call")
    return as_torch
