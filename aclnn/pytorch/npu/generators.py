"""Random numbers. Each device has a stream of its own, which a CPU generator makes."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import torch

from aclnn.pytorch.npu import devices

# On a chip, one seed does not give the host and the device the same numbers.
_SCRAMBLE = 0x5A5C_E4D1
_lock = threading.RLock()
_ours: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


class DeviceGenerator(torch._C.Generator):  # type: ignore[misc]
    _device: Any

    def __new__(cls, device: Any) -> Any:
        generator = super().__new__(cls, devices.HOST)
        generator._device = devices.resolved(device)
        _ours[generator._cdata] = generator
        return generator.manual_seed(torch._C.Generator.initial_seed(generator))

    def __init__(self, device: Any) -> None:
        pass

    @property
    def device(self) -> Any:
        return self._device

    def manual_seed(self, seed: int) -> Any:
        super().manual_seed(seed ^ _SCRAMBLE)
        return self

    def initial_seed(self) -> int:
        return int(super().initial_seed()) ^ _SCRAMBLE

    def seed(self) -> int:
        return int(super().seed()) ^ _SCRAMBLE

    def clone_state(self) -> Any:
        return _restored(self._device, self.get_state())

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (self._device, self.get_state())


def _restored(device: Any, state: Any) -> Any:
    generator = DeviceGenerator(device)
    generator.set_state(state)
    return generator


class _AnyGenerator(type(torch._C.Generator)):  # type: ignore[misc]
    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, torch._C.Generator)


class Generator(torch._C.Generator, metaclass=_AnyGenerator):  # type: ignore[misc]
    """Takes the place of `torch.Generator`, which cannot make one for a Python back end."""

    def __new__(cls, device: Any = "cpu") -> Any:
        if torch.device(device).type == devices.NAME:
            return DeviceGenerator(device)
        return torch._C.Generator(device) if cls is Generator else super().__new__(cls, device)


_defaults: dict[int, Any] = {}


def _default(device: Any = None) -> Any:
    index = devices.index_of(device)
    if index not in _defaults:
        _defaults[index] = DeviceGenerator(index).manual_seed(torch.initial_seed())
    return _defaults[index]


def defaults() -> tuple[Any, ...]:
    return tuple(map(_default, range(devices.device_count())))


def drawing(device: Any, compute: Callable[[], Any], given: Any = None) -> Any:
    """Many kernels take no generator, so the device's state is lent to the CPU's default one."""
    if given is not None:
        if given._cdata not in _ours:
            raise RuntimeError("Expected a 'npu' device type for generator but found 'cpu'")
        return compute()
    own, host = _default(device), torch.default_generator
    with _lock:
        saved = host.get_state()
        try:
            host.set_state(own.get_state())
            return compute()
        finally:
            own.set_state(host.get_state())
            host.set_state(saved)


def manual_seed(seed: int) -> None:
    _default().manual_seed(int(seed))


def manual_seed_all(seed: int) -> None:
    for each in defaults():
        each.manual_seed(int(seed))


def seed() -> None:
    _default().seed()


def seed_all() -> None:
    manual_seed_all(_default().seed())


def initial_seed() -> int:
    return int(_default().initial_seed())


def get_rng_state(device: Any = None) -> Any:
    return _default(device).get_state()


def set_rng_state(new_state: Any, device: Any = None) -> None:
    _default(device).set_state(new_state)


def get_rng_state_all() -> list[Any]:
    return [each.get_state() for each in defaults()]


def set_rng_state_all(new_states: Iterable[Any]) -> None:
    for index, state in enumerate(new_states):
        set_rng_state(state, index)
