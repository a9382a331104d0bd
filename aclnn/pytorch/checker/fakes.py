"""The mode that runs ops on fake tensors, and follows the few values that control flow may need."""

from __future__ import annotations

import contextlib
import logging
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch._subclasses import fake_tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_map, tree_map_only
from torch.utils.weak import WeakIdKeyDictionary

from aclnn.pytorch.checker import shapes
from aclnn.pytorch.checker.calls import leaves
from aclnn.pytorch.checker.guards import PASSED_GUARD, PLACEHOLDER, NeedsValues, passing_answer
from aclnn.pytorch.checker.placement import Device
from aclnn.pytorch.checker.remembering import RememberingMode
from aclnn.pytorch.checker.stand_ins import ASSUMED_MASK, ASSUMED_SIZE, FINITE, called_by, stand_in
from aclnn.pytorch.checker.values import Values, is_small
from aclnn.runtime.tensor import TensorSpec

_ATEN = torch.ops.aten
_CPU = torch.device("cpu")
_MASKS = (torch.bool, torch.uint8)
_MADE_UP_SIZE = 16
_NEEDS_VALUES = (fake_tensor.DataDependentOutputException, fake_tensor.DynamicOutputShapeException)
_READS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class Fakes(TorchDispatchMode):  # type: ignore[misc]
    """Turns every tensor that it meets into a fake one on the CPU, which stands for the chip.

    With a `device` for the chip, each is where the code put it, and meta tensors are on the device.

    Small integer and bool inputs keep their values on the side, as does what is computed from them
    and from constants alone. Masks, lengths and grids can then steer the model as they really do.
    """

    supports_higher_order_operators = True

    def __init__(self, device: Device | None = None) -> None:
        super().__init__()
        self.values = Values()
        self._device = device
        self._home = device.home if device else _CPU
        self.uploaded = WeakIdKeyDictionary()  # host tensors that count as being on the device
        self._place = self._home  # that of the results of the op that is running
        self.used: set[int] = set()  # the ids of the parameters that an op in a module has read
        self.open_modules = 0
        self.undo = contextlib.ExitStack()
        self.in_op = False
        self.takes_sizes = True  # off while Python asks, since it might branch on the answer
        self.next_constant_is_known = True
        self._mode = RememberingMode()
        self._fakes = WeakIdKeyDictionary()

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        thread = threading.get_ident()
        # It logs a traceback for each failure, which the report already gives.
        logger = logging.getLogger(FakeTensor.__module__)
        logger.addFilter(silence := lambda record: record.thread != thread)
        self.undo.callback(logger.removeFilter, silence)
        with self.undo, self._mode, self:
            yield

    def owns(self, tensor: Any) -> bool:
        return bool(self._mode.is_our_fake(tensor))

    def convert(self, value: Any, *, constant: bool = False) -> Any:
        if isinstance(value, TensorSpec):
            return self._empty(value.shape, value.strides, getattr(torch, value.dtype))
        if not isinstance(value, torch.Tensor) or self.owns(value):
            return value
        if value not in self._fakes:
            if value.layout is not torch.strided or value.is_quantized or value.is_nested:
                raise TypeError("only dense tensors can be checked, not sparse or quantised ones")
            stays = value.is_cpu and value not in self.uploaded
            fake = self._like(value, _CPU if stays else self._home)
            exact = not (value.is_floating_point() or value.is_complex())
            if (exact or constant) and not (value.is_meta or isinstance(value, FakeTensor)):
                self.values.remember(fake, value)
            fake.requires_grad = value.requires_grad
            if isinstance(value, torch.nn.Parameter):
                fake._is_param = True
            self._fakes[value] = fake
        return self._fakes[value]

    def certain_values(self, tensor: Any) -> Any:
        """A real tensor, or None if its values are unknown or rest on an assumption."""
        fake, values = self.convert(tensor), self.values
        return values.of(fake) if fake in values and not values.assumptions([fake]) else None

    def _like(self, real: Any, device: Any = None) -> Any:
        return self._empty(real.shape, real.stride(), real.dtype, device)

    def _empty(
        self, shape: Sequence[int], strides: Sequence[int], dtype: Any, device: Any = None
    ) -> Any:
        options = {"dtype": dtype, "device": device or self._place}
        with _disable_current_modes(), torch.inference_mode(False), self._mode:
            return torch.empty_strided(shape, list(map(abs, strides)), **options)

    def set_gradient_aside(self, tensor: Any) -> None:
        """A real tensor may get a fake gradient, which it must not keep."""
        if tensor.requires_grad and tensor.is_leaf and not self.owns(tensor):
            self.undo.callback(setattr, tensor, "grad", tensor.grad)
            tensor.grad = None

    def _all_captured(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(self._all_captured, value))
        return self._captured(value) if isinstance(value, torch.Tensor) else value

    def _captured(self, tensor: Any) -> Any:
        """It may be a real tensor that a function closed over."""
        given = tensor
        if not self.owns(tensor):
            if tensor not in self._fakes:
                self.set_gradient_aside(tensor)
            tensor = self.convert(tensor)
        if self.open_modules and ("_is_param" in vars(tensor) or given is not tensor):
            self.used.update((id(tensor), id(given)))  # a scripted module keeps its real ones
        return tensor

    def locate(self, op: Any, args: Any, kwargs: Any) -> tuple[Any, bool]:
        """The device's answer, for a call that may hold real tensors."""
        assert self._device
        return self._device.locate(op, *tree_map_only(torch.Tensor, self._captured, (args, kwargs)))

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if op is torch.ops.prim.device.default and self.owns(args[0]):
            return args[0].fake_device
        if op.namespace == "prim":
            return op(*args, **kwargs)
        if op is _ATEN.lift_fresh.default:
            known, self.next_constant_is_known = self.next_constant_is_known, True
            fake = self.convert(args[0], constant=True)
            if not known:
                self.values.forget(fake)
            return fake
        if (asked := kwargs.get("device")) is not None and asked.type != "cpu":
            kwargs = {**kwargs, "device": self._home}
        args = self._all_captured(args)
        kwargs = {name: self._all_captured(value) for name, value in kwargs.items()}
        outer = self.in_op, self._place
        if self._device and hasattr(op, "_schema"):
            self._place = self._device.locate(op, args, kwargs)[0]
        self.in_op = True
        try:
            return self._run(op, args, kwargs)
        finally:
            self.in_op, self._place = outer

    def _run(self, op: Any, args: Any, kwargs: Any) -> Any:
        if not hasattr(op, "_schema") or op.is_view:
            return op(*args, **kwargs)
        tensors = _tensors((args, *kwargs.values()))
        if op is _ATEN.index.Tensor:
            result = op(args[0], [each for index in args[1] for each in self._positions(index)])
        elif not _READS.isdisjoint(op.tags):
            return self._read(op, args, kwargs, tensors)
        elif op in shapes.KERNELS:
            result = shapes.KERNELS[op](*args, **kwargs)
        else:
            try:
                result = op(*args, **kwargs)
            except _NEEDS_VALUES:
                return self._read(op, args, kwargs, tensors)
            except Exception:
                # A fake kernel may be missing, or stricter than the real one, which decides.
                if not shapes.can_probe(op, args, kwargs):
                    raise
                real = shapes.probe(op, args, kwargs, self.values)
                result = tree_map_only(torch.Tensor, self._like, real)
        self._follow(op, args, kwargs, tensors, _tensors(result))
        return result

    def _read(self, op: Any, args: Any, kwargs: Any, tensors: Sequence[Any]) -> Any:
        """An op whose result is a Python value, or has a shape that depends on values."""
        values = self.values
        unknown = [each for each in tensors if each not in values]
        if not unknown:
            if values.assumptions(tensors) or not called_by("torch.optim."):
                values.note_reading(tensors)
            result = values.compute(op, args, kwargs)
            return tree_map(lambda each: self._known(each, values.assumptions(tensors)), result)
        if op is _ATEN.nonzero.default:
            rank = args[0].dim()
            result = self._empty((self._selected(args[0]), rank), (rank, 1), torch.int64)
            if is_small(result):
                with _disable_current_modes():
                    every = torch.ones(args[0].shape, dtype=torch.bool, device=_CPU).nonzero()
                values.remember(result, every[: len(result)], [ASSUMED_MASK])
            return result
        if torch.Tag.data_dependent_output in op.tags:
            return self._answer(op, unknown[0])
        if all(each.is_floating_point() or each.dtype is torch.bool for each in unknown):  # noqa: SIM102
            if shapes.can_probe(op, args, kwargs):
                if op.overloadpacket not in (_ATEN._ctc_loss, _ATEN._pack_padded_sequence):
                    values.notes[ASSUMED_MASK] = None
                real = shapes.probe(op, args, kwargs, values)
                if op.overloadpacket is _ATEN._pack_padded_sequence:
                    return self._like(real[0]), self.convert(real[1], constant=True)
                return tree_map_only(torch.Tensor, self._like, real)
        try:
            return op(*args, **kwargs)
        except _NEEDS_VALUES:
            raise NeedsValues(op) from None

    def _known(self, real: Any, assumptions: frozenset[str]) -> Any:
        if not isinstance(real, torch.Tensor):
            return real
        self.values.remember(fake := self._like(real), real, assumptions)
        return fake

    def _answer(self, op: Any, tensor: Any) -> Any:
        """A Python value from an unknown tensor. Reads that Python spells out are seen earlier."""
        if op is not _ATEN._local_scalar_dense.default or tensor.dtype is torch.bool:
            if (answer := passing_answer()) is not None:
                self.values.notes[PASSED_GUARD] = None
                return answer
        elif self.takes_sizes and tensor.dtype in (torch.int32, torch.int64):
            self.values.notes[ASSUMED_SIZE] = None
            return _MADE_UP_SIZE
        raise NeedsValues(op)

    def _follow(
        self, op: Any, args: Any, kwargs: Any, tensors: Sequence[Any], results: Sequence[Any]
    ) -> None:
        """Compute the result's values too, or assume them, or forget those that it overwrote."""
        values, written = self.values, _written(op, args, kwargs)
        assumptions = values.assumptions(tensors)
        masks = [values.uniform(each) for each in tensors]
        if masks and None not in masks and not written and _keeps_uniform(op, tensors, results):
            with _disable_current_modes():
                ones = [torch.full((1,) * each.dim(), mask) for each, mask in zip(tensors, masks)]
                answer = bool(op(*ones, *args[len(ones) :], **kwargs))
            values.remember(results[0], answer, assumptions)
            return
        known = all(each in values for each in tensors) and not any(
            isinstance(each, float) and float(each) == PLACEHOLDER for each in leaves(args)
        )
        if known and _is_repeatable(op) and all(map(is_small, results)):
            # What fails on real values, such as an index out of range, merely stays unknown.
            with contextlib.suppress(RuntimeError, IndexError):
                computed = _tensors(values.compute(op, args, kwargs))
                for each in written:
                    values.rest_on(each, assumptions)
                for fake, value in zip(results, computed):
                    if fake not in values:
                        values.remember(fake, value, assumptions)
                return
        if op is _ATEN._amp_foreach_non_finite_check_and_unscale_.default and args[1] in values:
            values.rest_on(args[1], frozenset([FINITE]))
            written = [each for each in written if each is not args[1]]
        for each in written:
            values.forget(each)
        if not written and results:
            with _disable_current_modes():
                usual = stand_in(op, args, kwargs, results)
            if usual:
                position, value, assumption = usual
                values.remember(results[position], value, [assumption])

    def _selected(self, mask: Any) -> int:
        if (uniform := self.values.uniform(mask)) is not None:
            self.values.note_reading([mask])
            return int(mask.numel()) * uniform
        if mask in self.values:
            self.values.note_reading([mask])
            with _disable_current_modes():
                return int(self.values.of(mask).count_nonzero())
        self.values.notes[ASSUMED_MASK] = None
        return int(mask.numel())

    def _positions(self, index: Any) -> list[Any]:
        if index is None or index.dtype not in _MASKS:
            return [index]
        return [self._empty((self._selected(index),), (1,), torch.int64)] * int(index.dim())


def _tensors(tree: Any) -> list[Any]:
    tree = tuple(tree) if isinstance(tree, tuple) else tree  # a result may be a named tuple
    return [each for each in leaves(tree) if isinstance(each, torch.Tensor)]


def _written(op: Any, args: Any, kwargs: Any) -> list[Any]:
    if not op._schema.is_mutable:
        return []
    declared = op._schema.arguments
    given = {**dict(zip((each.name for each in declared), args)), **kwargs}
    return _tensors([given.get(each.name) for each in declared if each.is_write])


def _is_repeatable(op: Any) -> bool:
    return (
        op.namespace == "aten"
        and torch.Tag.nondeterministic_seeded not in op.tags
        and "empty" not in op.name()
    )


def _keeps_uniform(op: Any, tensors: Sequence[Any], results: Sequence[Any]) -> bool:
    """Whether masks that each hold one value give another such mask."""
    return (
        (torch.Tag.pointwise in op.tags or op.overloadpacket in (_ATEN.all, _ATEN.any))
        and [each.dtype for each in results] == [torch.bool]
        and all(each.numel() for each in tensors)
    )
