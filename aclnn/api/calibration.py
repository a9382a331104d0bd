"""`calibrate`: from a float operator and sample inputs to one that works on codes."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from aclnn.api import parameters, ranges
from aclnn.api.base import BaseOperator, tracer
from aclnn.api.formula import detached
from aclnn.api.notes import Note
from aclnn.api.operator import Operator
from aclnn.api.quantized import Quantized, checked_dtype
from aclnn.api.signatures import RESERVED, keywords, subclass_with_methods
from aclnn.api.sites import Site
from aclnn.api.tracing import Pure
from aclnn.dtypes import FLOAT32, DType, as_dtype
from aclnn.errors import brief, invalid
from aclnn.l0ops.graph import Value, constant
from aclnn.l0ops.movement import concat, read_input
from aclnn.l0ops.pointwise import absolute, convert, less, select
from aclnn.l0ops.quantized import requantize
from aclnn.lru import LruCache
from aclnn.platform.profile import Profile
from aclnn.platform.selection import resolve_platform
from aclnn.runtime.executor import Executor
from aclnn.runtime.intake import read_tensor, reader_for
from aclnn.runtime.tensor import Tensor
from aclnn.tosa.quantization import Array, Quantization, covering
from aclnn.tosa.quantizing import observed


class Calibration(NamedTuple):
    """`error` is |quantised - float| / |float| over all the samples, for the worst output."""

    operator: Calibrated
    error: float


def _map(function: Callable[[str, Any], Any], tree: Any, name: str = "") -> Any:
    """Apply a function to each leaf, with the name that messages give it."""
    if isinstance(tree, dict):
        names = (f"{name}[{key!r}]" if name else str(key) for key in tree)
        return {key: _map(function, tree[key], each) for key, each in zip(tree, names)}
    if isinstance(tree, list | tuple):
        items = [_map(function, item, f"{name}[{index}]") for index, item in enumerate(tree)]
        return items if isinstance(tree, list) else tuple(items)
    return function(name, tree)


def _leaves(tree: Any) -> list[Any]:
    leaves: list[Any] = []
    _map(lambda _, leaf: leaves.append(leaf), tree)
    return leaves


def _is_tensor(value: object) -> bool:
    return isinstance(value, Value | Quantized) or reader_for(value) is not None


def _is_float(value: object) -> bool:
    return reader_for(value) is not None and read_tensor(value, "samples").layout.dtype.is_float


def _settings(arguments: Mapping[str, Any]) -> dict[str, str]:
    """What must be the same in every call for the ranges to hold."""
    trees = _map(lambda _, leaf: "a tensor" if _is_tensor(leaf) else leaf, dict(arguments))
    return {name: brief(tree) for name, tree in trees.items()}


class _Observed(Pure):
    """An operator whose float inputs, and whose steps that make new numbers, each have a name."""

    def __init__(self, forward: BaseOperator, signature: inspect.Signature, findings: Any) -> None:
        def function(*arguments: Any) -> Any:
            return forward._call(arguments, None, None, None, None)

        super().__init__(forward.name, function, [name for name, _ in forward._inputs])
        self._forward: BaseOperator = forward
        self._signature = signature
        self._findings = findings
        self._resolves = forward._resolves
        self._resolved: LruCache[Operator] = LruCache(512)

    def _resolve(
        self, arguments: Sequence[Any], profile: Profile, sites: list[Site] | None = None
    ) -> tuple[Operator, Sequence[Any]]:
        if not self._resolves:
            return self, arguments
        forward, arguments = self._forward._resolve(arguments, profile, sites)
        resolved = self._resolved.get(forward) or self._resolved.put(
            forward, type(self)(forward, self._signature, self._findings)
        )
        return resolved, arguments

    def _graph(
        self,
        profile: Profile,
        arguments: dict[str, Any],
        notes: list[Note],
        observe: Callable[[str, Value], Value],
    ) -> Any:
        def read(name: str, leaf: Any) -> Any:
            if not (isinstance(leaf, Value) and leaf.dtype.is_float):
                return leaf
            return observe(name, convert(read_input(leaf), FLOAT32))

        arguments = _map(read, arguments)
        inputs = [leaf for leaf in _leaves(arguments) if isinstance(leaf, Value)]
        (tree,) = Pure._build(self, profile, arguments, notes)
        results = [leaf for leaf in _leaves(tree) if leaf is not None]
        new = iter(observed(results, inputs, observe))
        return _map(lambda _, leaf: leaf and next(new), tree)


class _Observer(_Observed):
    """Gives the float results, and the finite range of each named value."""

    # The names and the settings of each plan.
    _findings: set[tuple[tuple[str, ...], tuple[tuple[str, str], ...]]]

    def _build(
        self, profile: Profile, arguments: dict[str, Any], notes: list[Note]
    ) -> Sequence[Any]:
        seen: dict[str, Value] = {}
        settings = _settings({key: arguments[key] for key in self._signature.parameters})

        def observe(name: str, x: Value) -> Value:
            seen[name] = ranges.extremes(select(less(absolute(x), math.inf), x, 0))
            return x

        tree = self._graph(profile, arguments, notes, observe)
        self._findings.add((tuple(seen), tuple(settings.items())))
        return [(tree, concat([constant(0, (2,), FLOAT32), *seen.values()], 0))]


class Calibrated(_Observed):
    """An operator that `calibrate` made. Its float inputs may be `Quantized`, and its results are.

    `parameters` has the scale and the zero point of each input and intermediate, in order.
    """

    _findings: tuple[Mapping[str, Quantization], Mapping[str, str]]

    if TYPE_CHECKING:

        def __call__(self, *arguments: Any, **named: Any) -> Any: ...

        def get_workspace_size(self, *arguments: Any, **named: Any) -> tuple[int, Executor]: ...

    @property
    def _quantizations(self) -> Mapping[str, Quantization]:
        return self._findings[0]

    @property
    def parameters(self) -> dict[str, tuple[float, int]]:
        return {name: (each.scale, each.zero_point) for name, each in self._quantizations.items()}

    def quantize(self, *arguments: Any, **named: Any) -> tuple[Any, ...]:
        """The arguments in order, with each float tensor as `Quantized` by its calibrated range."""
        return self._encoded(_bind(self, "arguments", arguments, named)).args

    def _encoded(self, call: inspect.BoundArguments) -> inspect.BoundArguments:
        def encode(name: str, leaf: Any) -> Any:
            wanted = name in self._quantizations and _is_float(leaf)
            return ranges.encode(leaf, self._quantizations[name]) if wanted else leaf

        return inspect.BoundArguments(self._signature, _map(encode, dict(call.arguments)))

    def __reduce__(self) -> tuple[Any, ...]:
        return _calibrated, (self._forward, *self._findings)

    def _build(
        self, profile: Profile, arguments: dict[str, Any], notes: list[Note]
    ) -> Sequence[Any]:
        settings = self._findings[1]
        given = _settings({name: arguments[name] for name in settings})
        for name in (name for name in given if given[name] != settings[name]):
            raise invalid(name, f"must be {settings[name]}, as calibrated", given[name])
        expected = iter(self._quantizations)

        def check(name: str | None) -> None:
            if (calibrated := next(expected, None)) != name:
                rule = f"must lead to the calibrated steps, of which the next is {calibrated}"
                raise invalid("arguments", rule, name)

        def observe(name: str, x: Value) -> Value:
            check(name)
            if x.node.op.name in ("Dequantize", "Requantize"):
                return x  # an input that brings its own parameters
            return requantize(x, **self._quantizations[name]._asdict())

        tree = self._graph(profile, arguments, notes, observe)
        check(None)
        return [tree]


def _like(operator: Any, kind: type[Any], findings: Any) -> Any:
    """An operator of that kind, which calls `operator`."""
    _, *declared = inspect.signature(type(operator).__call__).parameters.values()
    inputs = [each for each in declared if each.name not in RESERVED]
    methods = [*inputs, *keywords("out")]
    subclass = subclass_with_methods(kind, operator.name, operator.__doc__, methods, ["out"])
    return subclass(operator, inspect.Signature(inputs), findings)


def _calibrated(
    operator: Operator, quantizations: Mapping[str, Quantization], settings: Mapping[str, str]
) -> Calibrated:
    result: Calibrated = _like(operator, Calibrated, (quantizations, settings))
    return result


def _bind(
    operator: _Observed, name: str, arguments: Sequence[Any], named: Mapping[str, Any]
) -> inspect.BoundArguments:
    try:
        bound = operator._signature.bind(*arguments, **named)
    except TypeError as error:
        raise invalid(name, f"must fit {operator.name}{operator._signature}", error) from None
    bound.apply_defaults()
    tensors: list[Tensor] = []
    for parameter, value in bound.arguments.items():
        parameters.anything(value, parameter, tensors)
    if not tensors:
        raise invalid(
            name, "must hold a tensor for each call", brief((*arguments, *named.values()))
        )
    return bound


def _calls(observer: _Observer, samples: Any) -> Iterator[inspect.BoundArguments]:
    one_call = isinstance(samples, tuple | dict) or _is_tensor(samples)
    for sample in [samples] if one_call or not isinstance(samples, Iterable) else samples:
        arguments = sample if isinstance(sample, tuple) else (sample,)
        named = sample if isinstance(sample, dict) else {}
        bound = _bind(observer, "samples", () if named else arguments, named)
        bound.arguments.update(_map(_checked_sample, dict(bound.arguments)))
        yield bound


def _checked_sample(name: str, leaf: Any) -> Any:
    if isinstance(leaf, Quantized):
        raise invalid(name, "must be a float tensor in a sample", "a Quantized one")
    if _is_float(leaf):
        low, high = ranges.measure(leaf)
        if not math.isfinite(high - low):
            raise invalid(name, "must be finite in a sample", f"the range [{low}, {high}]")
    return detached(leaf)


def _on_host(tensor: Any) -> Array:
    tensor = tensor.dequantize() if isinstance(tensor, Quantized) else tensor
    return np.asarray(tensor.cpu().double() if hasattr(tensor, "cpu") else tensor, np.float64)


def calibrate(
    operator: Operator, samples: Any, *, dtype: Any = "int8", platform: Any = None
) -> Calibration:
    """Give each float input and intermediate the parameters that cover its range in `samples`.

    A sample is a tuple of the operator's arguments, a dict of them, or its only tensor. `samples`
    is one sample, or a list or other iterable of them. The error is measured on `platform`.
    """
    if not isinstance(operator, Operator) or isinstance(operator, Calibrated):
        rule = "must be a float operator; `compose` makes one from a function"
        raise invalid("operator", rule, brief(operator))
    if operator._writes or [*inspect.signature(type(operator).__call__).parameters][1:2] == ["out"]:
        raise invalid("operator", "must have inputs, and not work in place", operator.name)
    if tracer.get() is not None:
        raise invalid("operator", "must be calibrated outside a composed function", "a call inside")
    codes: DType = checked_dtype("dtype", as_dtype(dtype))
    resolve_platform(platform)
    observer = _like(operator, _Observer, set())
    calls = list(_calls(observer, samples))
    if not calls:
        raise invalid("samples", "must hold at least one sample", "none")

    spans = [_on_host(observer(*call.args, **call.kwargs, platform="native")[1]) for call in calls]
    if len(observer._findings) > 1:
        rule = "must all lead to the same steps, and agree in what is no tensor"
        raise invalid("samples", rule, "some that do not")
    ((names, settings),) = observer._findings
    pairs = np.array(spans).reshape(len(calls), -1, 2)[:, 1:]
    ends = zip(pairs[..., 0].min(axis=0).tolist(), pairs[..., 1].max(axis=0).tolist())
    quantizations = {name: covering(*span, codes) for name, span in zip(names, ends)}
    result = _calibrated(operator, quantizations, dict(settings))

    squares = np.zeros((1, 2))
    for call in calls:
        exact = _leaves(observer(*call.args, **call.kwargs, platform="native")[0])
        encoded = result._encoded(call)
        close = _leaves(result(*encoded.args, **encoded.kwargs, platform=platform))
        squares = squares + [_squares(*pair) for pair in zip(close, exact)]
    with np.errstate(all="ignore"):
        errors = np.where(squares[:, 0] == 0, 0, np.sqrt(squares[:, 0] / squares[:, 1]))
    return Calibration(result, float(errors.max()))


def _squares(close: Any, exact: Any) -> tuple[float, float]:
    """The sums of squares of the difference, and of the float result."""
    if exact is None:
        return 0, 0
    reference = _on_host(exact)
    with np.errstate(all="ignore"):
        return np.square(_on_host(close) - reference).sum(), np.square(reference).sum()
