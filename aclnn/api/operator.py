"""`Operator`: a public operator, which has gradients, takes `Quantized`, and works under torch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from aclnn.api.backward import Backward
from aclnn.api.base import BaseOperator, Stops
from aclnn.api.quantized import TakesQuantized
from aclnn.platform.profile import Profile
from aclnn.runtime.versions import torch_is_tested


def _traces_calls() -> bool:
    """Registers the custom op, unless this release of torch may have moved what that relies on."""
    if not torch_is_tested():
        return False
    import aclnn.api.bridge.library  # noqa: F401

    return True


# What torch.compiler.assume_constant_result does: Dynamo runs the function, and does not trace it.
_traces_calls._dynamo_marked_constant = True  # type: ignore[attr-defined]


class Operator(TakesQuantized):
    """An operator. Call it, or use `get_workspace_size` and then `run`.

    Each one has a subclass of its own, whose `__call__` and `get_workspace_size` have its real
    parameters and pass them on to `_call` and `_plan`.
    """

    def _differentiate(self, stops: tuple[Stops, ...]) -> BaseOperator:
        return Gradient(self, stops)

    def _record(self, arguments: Sequence[Any], stream: Any, profile: Profile, fuse: Any) -> Any:
        """Autograd makes the call again, with grad mode off."""
        from aclnn.api.bridge import autograd  # which imports torch

        return autograd.record(self, arguments, stream, profile, fuse)

    def _call_in_graph(
        self, arguments: Sequence[Any], out: Any, stream: Any, platform: Any, fuse: Any
    ) -> Any:
        if not _traces_calls():
            return BaseOperator._call_in_graph(self, arguments, out, stream, platform, fuse)
        from aclnn.api.bridge import library  # which imports torch

        return library.call_in_graph(self, arguments, out, stream, platform, fuse)


class Gradient(Operator, Backward):
    """A backward pass that autograd can record in its turn."""
