"""A model on the meta device, from its configuration."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
import transformers


def configurations(config: Any) -> Iterator[Any]:
    """This one and those of its parts, the outer ones first."""
    level = [config]
    while level:
        yield from level
        inner = (value for each in level for value in vars(each).values())
        level = [each for each in inner if isinstance(each, transformers.PreTrainedConfig)]


def build(config: Any, dtype: str | None, attention: str | None) -> Any:
    wanted = getattr(torch, dtype) if dtype else getattr(config, "dtype", None) or torch.float32
    for each in configurations(config):
        # A configuration can name kernels on the hub, and a backbone's weights.
        each._attn_implementation = each._experts_implementation = None
        if getattr(each, "use_pretrained_backbone", False):
            each.use_pretrained_backbone = False
    options = {"dtype": wanted, "attn_implementation": attention}
    with torch.device("meta"), _NumbersKept():
        return _as_loaded(_instance(config, options), wanted)


class _NumbersKept(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """A layer may keep its stride, its padding or a count in a buffer, and read it back."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        is_count = function is torch.zeros and args == ((),)
        if is_count or (function is torch.tensor and args and isinstance(args[0], int)):
            return function(*args, **{**(kwargs or {}), "device": "cpu"})
        return function(*args, **(kwargs or {}))


def _instance(config: Any, options: dict[str, Any]) -> Any:
    for name in config.architectures or ():
        kind = getattr(transformers, name, None)
        if isinstance(kind, type) and issubclass(kind, transformers.PreTrainedModel):
            return kind._from_config(config, **options)  # type: ignore[attr-defined]
    return transformers.AutoModel.from_config(config, trust_remote_code=False, **options)


def _as_loaded(model: Any, dtype: Any) -> Any:
    """Some layers make a weight in float32 whatever is asked for, or on the CPU."""
    for module in model.modules():
        for key, weight in module.named_parameters(recurse=False):
            if not weight.is_meta:
                empty = torch.empty_like(weight, dtype=dtype, device="meta")
                setattr(module, key, torch.nn.Parameter(empty, weight.requires_grad))
    return model
