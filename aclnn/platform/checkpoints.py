"""Having `torch.utils.checkpoint` compute again under the profile of the first time.

It restores the random state and autocast, but has no hook for anyone else's. Both of its forms keep
the function to run again in an attribute of an object, so a descriptor there does the job.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

_NOTED = "_aclnn_choice"


class _Recomputation:
    """An attribute that holds a function, and the choice that was in force when it was set."""

    def __init__(self, name: str, choice: ContextVar[Any]) -> None:
        self._name = name
        self._choice = choice
        self._earlier = choice.get()  # that of the objects which exist already

    def __set__(self, instance: Any, function: Callable[..., Any]) -> None:
        vars(instance).update({self._name: function, _NOTED: self._choice.get()})

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self
        if self._name not in vars(instance):
            raise AttributeError(self._name)
        function, noted = vars(instance)[self._name], vars(instance).get(_NOTED, self._earlier)
        if noted is self._choice.get():
            return function

        def as_it_first_ran(*arguments: Any, **named: Any) -> Any:
            token = self._choice.set(noted)
            try:
                return function(*arguments, **named)
            finally:
                self._choice.reset(token)

        return as_it_first_ran


def carry_into_checkpoints(choice: ContextVar[Any]) -> None:
    """Call it before each change of the choice, since torch may have been imported meanwhile."""
    module = sys.modules.get("torch.utils.checkpoint")
    reentrant = getattr(getattr(module, "CheckpointFunction", None), "_backward_cls", None)
    other = getattr(module, "_CheckpointFrame", None)
    for holder, name in ((reentrant, "run_function"), (other, "recompute_fn")):
        if holder is not None and name not in vars(holder):
            setattr(holder, name, _Recomputation(name, choice))
