"""Modules and optimisers hold fake tensors during a trace, and are as they were afterwards."""

from __future__ import annotations

import collections
import contextlib
import functools
import inspect
import operator
import sys
import threading
from collections.abc import Iterator
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils import _foreach_utils

from aclnn.pytorch.checker.fakes import Fakes
from aclnn.pytorch.checker.patches import patched

MADE_UP_GRADIENTS = "The optimiser's parameters had no gradients, so each was given one."
_WITH_STATE = (torch.optim.lr_scheduler.LRScheduler, torch.amp.GradScaler)
# How many references away from a function its model and its optimiser are looked for.
_MAX_DISTANCE = 3
_MAX_ITEMS = 64


class Holders:
    def __init__(self, fakes: Fakes) -> None:
        self.layer_names: dict[int, str] = {}
        self.called: dict[int, Any] = {}  # the modules, by id
        self.stepped = False
        self._fakes = fakes
        self._optimisers: set[int] = set()

    @property
    def has_optimiser(self) -> bool:
        return bool(self._optimisers)

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """Whatever is called or stepped inside is adopted first."""
        thread = threading.get_ident()

        def on_call(module: Any, arguments: Any) -> None:
            if threading.get_ident() == thread:
                self.called[id(module)] = module
                self._fakes.open_modules += 1
                self.adopt(module)

        def on_return(module: Any, arguments: Any, result: Any) -> None:
            if threading.get_ident() == thread:
                self._fakes.open_modules -= 1

        def on_step(optimiser: Any, args: Any, kwargs: Any) -> None:
            if threading.get_ident() == thread:
                self._before_step(optimiser)

        with (
            torch.nn.modules.module.register_module_forward_pre_hook(on_call),
            torch.nn.modules.module.register_module_forward_hook(on_return, always_call=True),
            register_optimizer_step_pre_hook(on_step),
            patched(torch.optim.Optimizer, "zero_grad", self._zero_grad),
            _lists_as_on_the_chip(),
        ):
            yield

    def adopt_reachable(self, starts: list[Any]) -> None:
        """A function may read a model's device or its parameters before it calls the model."""
        level, seen = starts, set()
        for _ in range(_MAX_DISTANCE + 1):
            further: list[Any] = []
            for each in level:
                if id(each) in seen:
                    continue
                seen.add(id(each))
                if isinstance(each, torch.nn.Module):
                    self.adopt(each)
                elif isinstance(each, torch.optim.Optimizer):
                    self._adopt_optimiser(each)
                elif isinstance(each, _WITH_STATE):
                    self._save_attributes(each)
                    self._convert(vars(each), constant=True)
                    further.append(getattr(each, "optimizer", None))
                else:
                    further.extend(_references(each))
            level = further

    def adopt(self, root: Any) -> None:
        if id(root) in self.layer_names:
            return
        for name, module in root.named_modules():
            if id(module) in self.layer_names:
                continue
            self.layer_names[id(module)] = name
            # A model may cache a tensor in any attribute, and must not keep a fake one.
            self._save_attributes(module)
            for held in (module._parameters, module._buffers, vars(module)):
                self._convert(held)

    def _convert(self, held: Any, *, constant: bool = False) -> None:
        for key, value in list(held.items()) if isinstance(held, dict) else ():
            if isinstance(value, torch.Tensor):
                held[key] = self._fake(value, constant)

    def _fake(self, real: Any, constant: bool = False) -> Any:
        fake = self._fakes.convert(real, constant=constant and real.numel() == 1)
        if fake is not real and real.requires_grad and real.is_leaf and real.device == fake.device:
            # A list of the real parameters, as for clipping, must see the gradients too.
            self._fakes.set_gradient_aside(real)
            fake.register_post_accumulate_grad_hook(lambda each: setattr(real, "grad", each.grad))
        return fake

    def _save_attributes(self, holder: Any) -> None:
        for held in (vars(holder), *vars(holder).values()):
            self._save(held)

    def _save(self, held: Any) -> None:
        if isinstance(held, dict | list | set | collections.deque):
            self._fakes.undo.callback(_restore, held, _contents(held))

    def _adopt_optimiser(self, optimiser: Any) -> None:
        if id(optimiser) in self._optimisers:
            return
        self._optimisers.add(id(optimiser))
        self._save_attributes(optimiser)
        for group in optimiser.param_groups:
            self._save(group)
            self._convert(group, constant=True)
            reals = group["params"]
            group["params"] = list(map(self._fakes.convert, reals))
            for real, fake in zip(reals, group["params"]):
                if fake is not real:
                    self._link(real, fake)
                    # The count of steps is the one value that an optimiser reads.
                    self._convert(state := dict(optimiser.state.pop(real, {})), constant=True)
                    optimiser.state[fake] = state

    def _link(self, real: Any, fake: Any) -> None:
        """A parameter that no module holds gets its gradient as a real tensor."""
        if fake.grad is None and real.grad is not None:
            fake.grad = self._fakes.convert(real.grad)
        self._fakes.set_gradient_aside(real)
        if real.requires_grad:
            hook = real.register_post_accumulate_grad_hook(
                lambda each: setattr(fake, "grad", each.grad)
            )
            self._fakes.undo.callback(hook.remove)

    def _zero_grad(self, original: Any, optimiser: Any, *args: Any, **kwargs: Any) -> None:
        self._adopt_optimiser(optimiser)
        original(optimiser, *args, **kwargs)

    def _before_step(self, optimiser: Any) -> None:
        self._adopt_optimiser(optimiser)
        self.stepped = True
        weights = [each for group in optimiser.param_groups for each in group["params"]]
        if all(each.grad is None for each in weights):
            self._fakes.values.notes[MADE_UP_GRADIENTS] = None
            for each in filter(operator.attrgetter("requires_grad"), weights):
                each.grad = torch.empty_like(each)


@contextlib.contextmanager
def _lists_as_on_the_chip() -> Iterator[None]:
    """By default, optimisers and clipping use `_foreach` ops on an npu, and loops on the CPU."""
    with contextlib.ExitStack() as stack:
        for module in (_foreach_utils, sys.modules[torch.optim.Optimizer.__module__]):
            name = "_get_foreach_kernels_supported_devices"
            stack.enter_context(patched(module, name, lambda original: [*original(), "cpu"]))
            module._foreach_supported_types.append(FakeTensor)
            stack.callback(module._foreach_supported_types.remove, FakeTensor)
        yield


def _references(holder: Any) -> list[Any]:
    if inspect.ismethod(holder):
        return [holder.__self__, holder.__func__]
    if isinstance(holder, functools.partial):
        return [holder.func, *holder.args, *holder.keywords.values()]
    if inspect.isfunction(holder):
        found = [holder.__globals__.get(name) for name in holder.__code__.co_names]
        for cell in holder.__closure__ or ():
            with contextlib.suppress(ValueError):  # it is not yet assigned
                found.append(cell.cell_contents)
        return [*found, *(holder.__defaults__ or ())]
    if type(holder) in (list, tuple, dict):
        return list(holder.values() if isinstance(holder, dict) else holder)[:_MAX_ITEMS]
    if inspect.ismodule(holder) or isinstance(holder, type | torch.Tensor):
        return []
    try:
        return list(object.__getattribute__(holder, "__dict__").values())
    except AttributeError:
        return []


def _contents(held: Any) -> list[Any]:
    return [*held.keys(), *held.values()] if isinstance(held, dict) else list(held)


def _restore(held: Any, saved: list[Any]) -> None:
    """Through the built-in type, since a subclass may be frozen, as diffusers' configuration is."""
    now = _contents(held)
    if len(now) == len(saved) and all(map(operator.is_, now, saved)):
        return
    kinds = collections.OrderedDict, dict, list, set, collections.deque
    kind: Any = next(each for each in kinds if isinstance(held, each))
    kind.clear(held)
    if isinstance(held, dict):
        for key, value in zip(saved, saved[len(saved) // 2 :]):
            kind.__setitem__(held, key, value)
    else:
        (kind.update if kind is set else kind.extend)(held, saved)
