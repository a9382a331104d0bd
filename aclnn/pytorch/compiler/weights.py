"""Frozen weights at run time: made once, and again when a parameter has changed."""

from __future__ import annotations

import functools
import operator
import warnings
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

UNWATCHED = (
    "aclnn cannot freeze weights that were made in inference mode, since nothing shows when they "
    "change. Load the model outside torch.inference_mode()"
)
_version_of = operator.attrgetter("_version")


class Recipe(NamedTuple):
    key: Hashable  # the same in every graph that makes this weight
    sources: Sequence[int]  # among the parameters
    make: Callable[..., Any]


class _Weight:
    def __init__(self, value: Any) -> None:
        self.value = value


# Graphs share them, as those for a prompt and for the tokens after it do.
_WEIGHTS: weakref.WeakValueDictionary[Hashable, _Weight] = weakref.WeakValueDictionary()


class _Set(NamedTuple):
    """The weights of one model. A graph may serve several, or each layer of one."""

    versions: list[int]
    values: list[Any]
    weights: list[_Weight]
    identities: frozenset[int]  # of the parameters
    watchers: list[Any]


class Weights:
    """Those of one graph. Dynamo guards the shapes and strides of its parameters."""

    def __init__(self, recipes: Sequence[Recipe]) -> None:
        self._recipes = recipes
        self._sets: dict[tuple[int, ...], _Set] = {}
        _watch_optimizers()
        _GRAPHS.add(self)

    def values(self, parameters: Sequence[Any]) -> list[Any]:
        try:
            versions = [*map(_version_of, parameters)]
        except RuntimeError:  # an inference tensor has none, so nothing made of it may be kept
            warnings.warn(UNWATCHED, stacklevel=1)
            return [_made(each, parameters) for each in self._recipes]
        addresses, sets = tuple(map(torch.Tensor.data_ptr, parameters)), self._sets
        known = sets.get(addresses)
        if known is None or known.versions != versions:
            weights = [_shared(each, parameters) for each in self._recipes]
            # A set goes with any of its storages, before another can come to have that address.
            watchers = [
                weakref.ref(each.untyped_storage(), lambda _: sets.pop(addresses, None))
                for each in parameters
            ]
            values, identities = [each.value for each in weights], frozenset(map(id, parameters))
            known = sets[addresses] = _Set(versions, values, weights, identities, watchers)
        return known.values

    def forget(self, identities: set[int]) -> None:
        for addresses, each in list(self._sets.items()):
            if not each.identities.isdisjoint(identities):
                self._sets.pop(addresses, None)


_GRAPHS: weakref.WeakSet[Weights] = weakref.WeakSet()


def _made(recipe: Recipe, parameters: Sequence[Any]) -> Any:
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        return recipe.make(*(parameters[each] for each in recipe.sources))


def _shared(recipe: Recipe, parameters: Sequence[Any]) -> _Weight:
    sources = (parameters[each] for each in recipe.sources)
    key = recipe.key, *((x.data_ptr(), x._version, x.dtype, x.shape, x.stride()) for x in sources)
    weight = _WEIGHTS.get(key)
    if weight is None:
        weight = _WEIGHTS[key] = _Weight(_made(recipe, parameters))
    return weight


@functools.cache
def _watch_optimizers() -> None:
    """Fused optimisers, and those that write through `.data`, leave the versions as they were."""

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forget(groups: Any) -> None:
        identities = {id(each) for group in groups for each in group["params"]}
        for graph in list(_GRAPHS):
            graph.forget(identities)

    def after_step(optimizer: Any, *_: Any) -> None:
        groups = optimizer.param_groups
        # A compiled step bumps the versions, and must stay one graph.
        if not torch.compiler.is_compiling() or any(each.get("fused") for each in groups):
            forget(groups)

    register_optimizer_step_post_hook(after_step)
