"""The one judge of aten ops. A check, `enforce_platform` and the simulated device all ask it."""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from aclnn.errors import AclnnError, Status
from aclnn.lru import LruCache
from aclnn.platform.ascend.torch_npu import Chip
from aclnn.pytorch.checker import eager, overrides, routing
from aclnn.pytorch.checker.attention import why_not_fused
from aclnn.pytorch.checker.bounds import out_of_range
from aclnn.pytorch.checker.branches import yields_float32
from aclnn.pytorch.checker.calls import AtenCall, Judgement
from aclnn.pytorch.checker.describing import bind, describe
from aclnn.pytorch.checker.report import Report
from aclnn.pytorch.checker.sources import Sources
from aclnn.pytorch.checker.stand_ins import called_by

_ATEN = torch.ops.aten


class Judge:
    """Serves one thread. Its chips must agree on having fused attention, which changes what runs.

    Its owner knows where tensors are, and passes on only the ops that would run on the chip.
    """

    def __init__(
        self,
        chips: Sequence[Chip],
        report: Report,
        sources: Sources,
        is_host_scalar: Callable[[Any], bool],
        *,
        raises: bool = False,
    ) -> None:
        self.chips = chips
        self.report = report
        self.sources = sources
        self._is_host_scalar = is_host_scalar
        self._raises = raises
        self._known: LruCache[list[Judgement]] = LruCache(8192)
        self._warned: dict[Any, Any] = {}
        # Where tensors are fake, it gives a real one for each whose values are known, else None.
        self.values_of: Callable[[Any], Any] | None = None
        self.quiet = 0  # above 0, ops pass unjudged
        self._quiet_node: int | None = None
        # The op that was judged last, of which a quiet op is a part, and what was said of it.
        self.latest_op = ""
        self.latest: Sequence[Judgement] = ()

    @contextlib.contextmanager
    def quietly(self, change: int = 1) -> Iterator[None]:
        self.quiet += change
        try:
            yield
        finally:
            self.quiet -= change

    def is_quiet(self) -> bool:
        node = torch._C._current_autograd_node()
        return self.quiet > 0 or (node is not None and node._sequence_nr() == self._quiet_node)

    def run(
        self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any], kernel: Callable[..., Any]
    ) -> Any:
        """Judge an op that launches something, and compute it as `kernel(*args, **kwargs)`."""
        call = self.describe(op, args, kwargs)
        if yields_float32(call):
            if torch._C._current_autograd_node() is not None:
                # Autograd insists on a float64 leaf's dtype.
                call = call._replace(arguments={**call.arguments, "layout": "strided"})
            elif called_by("torch.amp.grad_scaler"):
                # It inverts its scale, for which float32 does as well, and users cannot change it.
                return self.run(op, args, {**kwargs, "dtype": torch.float32}, kernel)
            else:
                kwargs = {**kwargs, "dtype": torch.float32}
                if self._raises:
                    file, _, line = self.sources.here().source.rpartition(":")
                    message = "as on the chip, this conversion gives float32"
                    warnings.warn_explicit(
                        message, UserWarning, file, int(line), file, self._warned
                    )
        self.judge(str(op), call)
        result = kernel(*args, **kwargs)
        self._judge_as_eager(op, args, kwargs, call, result)
        return result

    def run_whole(
        self,
        op: Any,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        decompose: Callable[..., Any] = overrides.decompose,
    ) -> Any:
        """Judge a composite op as one call, and neither its decomposition nor that's gradient."""
        given = bind(op, args, kwargs)
        if op in overrides.DROPOUT and not (given["train"] and given["p"]):
            return overrides.decompose(op, *args, **kwargs)
        call = self.describe(op, args, kwargs)
        self.judge(str(op), call)
        if op is overrides.ATTENTION and why_not_fused(self.chips[0], call):
            return _math_attention(**given)
        first_node = torch.autograd._get_sequence_nr()
        # Ctrl-C could leave `quietly` open, and then no later op would be judged.
        outer = self.quiet
        try:
            self.quiet = outer + 1
            result = decompose(op, *args, **kwargs)
        finally:
            self.quiet = outer
        self.sources.note_nodes()
        wanted = [each.requires_grad for each in args if isinstance(each, torch.Tensor)]
        arguments = {**call.arguments, "needs_gradient": wanted}
        backward = call._replace(name=f"{call.name}_backward", arguments=arguments)
        self._stand_in_for(result, first_node, backward)
        self._judge_as_eager(op, args, kwargs, call, result)
        return result

    def _judge_as_eager(
        self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any], call: AtenCall, result: Any
    ) -> None:
        """What the real kernel would have raised, where a fake one ran."""
        if self.values_of is None or torch._C._current_autograd_node() is not None:
            return
        error = eager.error_of(call, result)
        strays = list(out_of_range(call.name, bind(op, args, kwargs), self.values_of))
        for chip in self.chips if error or strays else ():
            found = strays or eager.objections(error, routing.judgements(chip, call))
            self.record(chip, str(op), found, call)

    def _stand_in_for(self, result: Any, first_node: int, backward: AtenCall) -> None:
        def before(number: int, is_last: bool, gradients: Any) -> None:
            if is_last and self.quiet <= 0:
                self.judge(f"aten.{backward.name}", backward)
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

    def describe(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> AtenCall:
        return describe(op, args, kwargs, self._is_host_scalar)

    def judge(self, aten_op: str, call: AtenCall) -> None:
        # As text, because 1, 1.0 and True are equal and yet are judged differently.
        text, self.latest_op = repr(call), aten_op
        for chip in self.chips:
            found = self._known.get((chip, text)) or self._known.put(
                (chip, text), routing.judgements(chip, call)
            )
            self.latest = found
            self.record(chip, aten_op, found, call)

    def record(
        self,
        chip: Chip,
        aten_op: str,
        judgements: Iterable[Judgement],
        call: AtenCall | None = None,
    ) -> None:
        """Add them to the report, at the user's line."""
        place = self.sources.here()
        direction = "forward" if torch._C._current_autograd_node() is None else "backward"
        for each in judgements:
            self.report._add(chip.profile.name, aten_op, direction, each, *place, call)
            if self._raises and each.verdict == "refused":
                error = AclnnError(Status.PARAM_INVALID, f"{each.reason}. {each.fix}")
                error.locate(each.aclnn_op or aten_op, chip.profile.name)
                error.add_note(f"for the {direction} op {aten_op} of {place.source}")
                raise error


def _math_attention(query: Any, key: Any, value: Any, attn_mask: Any, **options: Any) -> Any:
    """The ops of PyTorch's math path, where the CPU would pick a fused kernel of its own."""
    if attn_mask is not None and attn_mask.dtype is torch.bool:
        like = {"dtype": query.dtype, "device": query.device}
        kept, hidden = (torch.scalar_tensor(each, **like) for each in (0, -torch.inf))
        attn_mask = torch.where(attn_mask, kept, hidden)
    return _ATEN._scaled_dot_product_attention_math(query, key, value, attn_mask, **options)[0]
