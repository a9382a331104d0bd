"""Fake tensors for a model and its arguments, and the few values that control flow may need."""

from __future__ import annotations

import contextlib
import logging
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only
from torch.utils.weak import WeakIdKeyDictionary

from aclnn.runtime.tensor import TensorSpec

_ATEN = torch.ops.aten
_CPU = torch.device("cpu")
# Values are followed only in tensors this small, so memory does not grow with the model.
_MAX_KNOWN_BYTES = 4 << 20
_MASKS = (torch.bool, torch.uint8)

READ_VALUES = (
    "The model read the values of integer tensors or constants. Other inputs may take other paths."
)
ASSUMED_MASK = "A mask whose values are not known was taken to select every element."


class NeedsValues(Exception):
    """The model asked for data that a fake tensor does not have."""


class Fakes(TorchDispatchMode):  # type: ignore[misc]
    """Turns every tensor that it meets into a fake one on the CPU, which stands for the chip.

    Small integer and bool inputs keep their values on the side, as does what is computed from them
    and from constants alone. Masks, lengths and grids can then steer the model as they really do.
    """

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self.notes: list[str] = []
        self.layer_names: dict[int, str] = {}
        self._mode = FakeTensorMode(allow_non_fake_inputs=True, allow_fallback_kernels=False)
        self._fakes = WeakIdKeyDictionary()
        self._values = WeakIdKeyDictionary()  # a real storage for each fake one that is known
        self._undo = contextlib.ExitStack()

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """Modules that are called inside hold fake tensors, and are as they were afterwards."""
        thread = threading.get_ident()

        def on_call(module: Any, arguments: Any) -> None:
            if threading.get_ident() == thread and id(module) not in self.layer_names:
                self.adopt(module)

        # It logs a traceback for each failure, which the report already gives.
        logger = logging.getLogger(FakeTensor.__module__)
        logger.addFilter(silence := lambda record: record.thread != thread)
        hook = torch.nn.modules.module.register_module_forward_pre_hook(on_call)
        try:
            with self._undo, self._mode, self:
                yield
        finally:
            hook.remove()
            logger.removeFilter(silence)

    def adopt(self, root: Any) -> None:
        for name, module in root.named_modules():
            if id(module) in self.layer_names:
                continue
            self.layer_names[id(module)] = name
            state = vars(module)
            # A model may cache a tensor in any attribute, and must not keep a fake one.
            for held in (state, *state.values()):
                if isinstance(held, dict | list):
                    self._undo.callback(_restore, held, held.copy())
            for held in (state, module._parameters, module._buffers):
                for key, value in list(held.items()) if isinstance(held, dict) else ():
                    if isinstance(value, torch.Tensor):
                        held[key] = self.convert(value)

    def convert(self, value: Any, *, constant: bool = False) -> Any:
        if isinstance(value, TensorSpec):
            return self._empty(value.shape, value.strides, getattr(torch, value.dtype))
        if not isinstance(value, torch.Tensor) or self._mode.is_our_fake(value):
            return value
        if value not in self._fakes:
            if value.layout is not torch.strided or value.is_quantized or value.is_nested:
                raise TypeError("only dense tensors can be checked, not sparse or quantised ones")
            fake = self._empty(value.shape, value.stride(), value.dtype)
            exact = not (value.is_floating_point() or value.is_complex())
            if (exact or constant) and not (value.is_meta or isinstance(value, FakeTensor)):
                self._remember(fake, value)
            fake.requires_grad = value.requires_grad
            if isinstance(value, torch.nn.Parameter):
                fake._is_param = True
            self._fakes[value] = fake
        return self._fakes[value]

    def _empty(self, shape: Sequence[int], strides: Sequence[int], dtype: Any) -> Any:
        with _disable_current_modes(), torch.inference_mode(False), self._mode:
            return torch.empty_strided(shape, list(map(abs, strides)), dtype=dtype, device=_CPU)

    def _captured(self, tensor: Any) -> Any:
        """A real tensor that a function closed over. Autograd will give it a fake gradient."""
        if tensor not in self._fakes and not self._mode.is_our_fake(tensor):  # noqa: SIM102
            if tensor.requires_grad and tensor.is_leaf:
                self._undo.callback(setattr, tensor, "grad", tensor.grad)
                tensor.grad = None
        return self.convert(tensor)

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if op.namespace == "prim":
            return op(*args, **kwargs)
        if op is _ATEN.lift_fresh.default:
            return self.convert(args[0], constant=True)
        if kwargs.get("device") is not None:
            kwargs = {**kwargs, "device": _CPU}
        args, kwargs = tree_map_only(torch.Tensor, self._captured, (args, kwargs))
        if not hasattr(op, "_schema") or op.is_view:
            return op(*args, **kwargs)
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        known = all(each.untyped_storage() in self._values for each in tensors)
        if {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(op.tags):
            if known and op is not _ATEN.index.Tensor:
                self._note(READ_VALUES)
                result = self._really(op, args, kwargs)
                return tree_map(lambda each: self.convert(each, constant=True), result)
            if op is _ATEN.nonzero.default:
                return self._empty(
                    (self._selected(args[0]), args[0].dim()), (args[0].dim(), 1), torch.int64
                )
            if op is _ATEN.index.Tensor:
                result = op(args[0], [each for index in args[1] for each in self._positions(index)])
                self._follow(op, args, kwargs, result, known)
                return result
        try:
            result = op(*args, **kwargs)
        except (
            torch._subclasses.fake_tensor.DataDependentOutputException,
            torch._subclasses.fake_tensor.DynamicOutputShapeException,
        ):
            raise NeedsValues(
                f"{op} needs a tensor's values, which a check does not have"
            ) from None
        except torch._subclasses.fake_tensor.UnsupportedOperatorException:
            if op is not _ATEN._transformer_encoder_layer_fwd.default:
                raise
            result = args[0].new_empty(args[0].shape)  # torch 2.11 has no fake kernel for it
        self._follow(op, args, kwargs, result, known)
        return result

    def _follow(self, op: Any, args: Any, kwargs: Any, result: Any, known: bool) -> None:
        """Compute the result's values too, or forget those that it overwrote."""
        results = [each for each in tree_leaves(result) if isinstance(each, torch.Tensor)]
        repeatable = (
            op.namespace == "aten"
            and torch.Tag.nondeterministic_seeded not in op.tags
            and "empty" not in op.name()
        )
        if known and repeatable and all(map(_is_small, results)):
            # What fails on real values, such as an index out of range, merely stays unknown.
            with contextlib.suppress(RuntimeError, IndexError):
                values = tree_leaves(self._really(op, args, kwargs))
                for fake, value in zip(results, values):
                    if fake.untyped_storage() not in self._values:
                        self._remember(fake, value)
                return
        if op._schema.is_mutable:
            declared = op._schema.arguments
            given = {**dict(zip((each.name for each in declared), args)), **kwargs}
            written = [given.get(each.name) for each in declared if each.is_write]
            for each in tree_leaves(written):
                if isinstance(each, torch.Tensor):
                    self._values.pop(each.untyped_storage(), None)

    def _really(self, op: Any, args: Any, kwargs: Any) -> Any:
        with _disable_current_modes():
            args, kwargs = tree_map_only(torch.Tensor, self._value, (args, kwargs))
            return op(*args, **kwargs)

    def _value(self, fake: Any) -> Any:
        storage = self._values[fake.untyped_storage()]
        real = torch.empty(0, dtype=fake.dtype, device=_CPU)
        return real.set_(storage, fake.storage_offset(), fake.shape, fake.stride())

    def _remember(self, fake: Any, value: Any) -> None:
        if _is_small(fake):
            storage = fake.untyped_storage()
            with _disable_current_modes(), torch.no_grad():
                self._values[storage] = torch.UntypedStorage(storage.nbytes(), device=_CPU)
                real = self._value(fake)
                # An expanded tensor cannot be written as a whole.
                once = tuple(slice(None if stride else 1) for stride in real.stride())
                real[once].copy_(value[once])

    def _selected(self, mask: Any) -> int:
        if mask.untyped_storage() in self._values:
            self._note(READ_VALUES)
            with _disable_current_modes():
                return int(self._value(mask).count_nonzero())
        self._note(ASSUMED_MASK)
        return int(mask.numel())

    def _positions(self, index: Any) -> list[Any]:
        if index is None or index.dtype not in _MASKS:
            return [index]
        return [self._empty((self._selected(index),), (1,), torch.int64)] * int(index.dim())

    def _note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)


def _is_small(fake: Any) -> bool:
    return fake.layout is torch.strided and fake.untyped_storage().nbytes() <= _MAX_KNOWN_BYTES


def _restore(held: Any, saved: Any) -> None:
    if isinstance(held, list):
        held[:] = saved
    else:
        for key in held.keys() - saved.keys():
            del held[key]
        held.update(saved)
