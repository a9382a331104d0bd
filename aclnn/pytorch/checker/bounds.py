"""Indices that a check knows to be out of range. PyTorch raises for one, and a chip may not."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch

from aclnn.pytorch.checker.calls import PYTORCH, Judgement
from aclnn.pytorch.checker.describing import aside

_ALONG_DIM = (
    *("gather", "scatter", "scatter_add", "scatter_reduce"),
    *("index_select", "index_add", "index_copy", "index_fill", "index_reduce"),
)


class _Use(NamedTuple):
    indices: Any
    extent: int
    wraps: bool = False  # whether a negative index counts from the end
    ignored: int | None = None


def out_of_range(
    name: str, given: Mapping[str, Any], values_of: Callable[[Any], Any]
) -> Iterator[Judgement]:
    """`values_of` gives a real tensor, or None for one whose values are not known."""
    for indices, extent, wraps, ignored in _uses(name, given):
        with aside():
            if (values := values_of(indices)) is None:
                continue
            values = values.long()
            wrong = values[(values >= extent) | (values < -extent * wraps)].tolist()
        if wrong := [each for each in wrong if each != ignored]:
            reason = (
                f"index {wrong[0]} is out of range for {extent} entries. PyTorch raises an error, "
                "and the chip may give a wrong result without one"
            )
            yield Judgement("refused", None, reason, "Keep the indices in range.", PYTORCH)


def _uses(name: str, given: Mapping[str, Any]) -> Iterator[_Use]:
    if name == "embedding":
        yield _Use(given["indices"], given["weight"].shape[0])
    elif name in _ALONG_DIM:
        yield _Use(
            given["index"], (given["self"].shape or (1,))[given["dim"]], name == "index_fill"
        )
    elif name in ("take", "put"):
        yield _Use(given["index"], given["self"].numel(), wraps=True)
    elif name in ("nll_loss_forward", "nll_loss2d_forward"):
        classes = given["self"].shape[min(given["self"].dim() - 1, 1)]
        yield _Use(given["target"], classes, ignored=given["ignore_index"])
    elif name == "one_hot" and given["num_classes"] > 0:
        yield _Use(given["self"], given["num_classes"])
    elif name in ("index", "index_put", "_index_put_impl"):
        axis = 0
        for index in given["indices"]:
            is_mask = index is not None and index.dtype in (torch.bool, torch.uint8)
            if index is not None and not is_mask:
                yield _Use(index, given["self"].shape[axis], wraps=True)
            axis += index.dim() if is_mask else 1
