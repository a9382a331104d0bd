"""What the made-up inputs of one model are made from."""

from __future__ import annotations

import inspect
import math
import re
from collections.abc import Iterator
from typing import Any

import torch

from aclnn.pytorch.checker.huggingface.building import configurations

Inputs = dict[str, Any]
_MAX_REAL_INTEGERS = 1 << 19


class Samples:
    def __init__(self, model: Any, batch: int) -> None:
        self.model = model
        self.config = model.config
        self.batch = batch
        self.accepted = inspect.signature(model.forward).parameters

    def floats(self, *shape: int) -> Any:
        return torch.empty(shape, dtype=self.model.dtype, device="meta")

    def integers(self, *shape: int, value: int = 1, dtype: Any = torch.int64) -> Any:
        device = "cpu" if math.prod(shape) <= _MAX_REAL_INTEGERS else "meta"
        return torch.full(shape, value, dtype=dtype, device=device)

    def mask(self, *shape: int) -> Any:
        return self.integers(*shape, dtype=torch.bool)

    def each(self, *row: Any) -> Any:
        """The same integers for every sample."""
        return torch.tensor([row] * self.batch)

    def needs(self, name: str) -> bool:
        return name in self.accepted and self.accepted[name].default is inspect.Parameter.empty

    def taken(self, **inputs: Any) -> Inputs:
        """Those that the model has a parameter for."""
        return {name: value for name, value in inputs.items() if name in self.accepted}

    def settings(self, *names: str, about: tuple[str, ...] = ()) -> Iterator[Any]:
        """From any part's configuration, beginning with those whose class has a word of `about`."""

        def is_about(config: Any) -> bool:
            return any(word in type(config).__name__ for word in about)

        for config in sorted(configurations(self.config), key=is_about, reverse=True):
            for name in names:
                try:
                    value = getattr(config, name, None)
                except Exception:  # a setting that differs between layers refuses to be read
                    continue
                if value is not None:
                    yield value

    def first_width(self, about: str) -> list[int]:
        """What the first layer takes of the part whose name matches, if it takes vectors."""
        for name, layer in self.model.named_modules():
            if re.search(about, name) and isinstance(layer, torch.nn.Linear | torch.nn.Conv1d):
                return [getattr(layer, "in_features", None) or layer.in_channels]
        return []

    def setting(self, *names: str, default: Any = None, about: tuple[str, ...] = ()) -> Any:
        return next(self.settings(*names, about=about), default)
