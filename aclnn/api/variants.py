"""Every ACLNN name: an operator's own, its in-place twins, and its other versions.

`platform/ascend/variants.toml` lists the last two. Each is made from the operator's definition when
it is first asked for, so that it costs `import aclnn` nothing.
"""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from aclnn.api.checks import boolean, check_shape
from aclnn.api.definition import REGISTRY, BuiltIn
from aclnn.api.notes import Note
from aclnn.api.parameters import Marker
from aclnn.api.preparation import Output
from aclnn.api.signatures import subclass_with_methods
from aclnn.api.writes import Writes
from aclnn.errors import Refusal, invalid
from aclnn.l0ops.graph import Value
from aclnn.platform.ascend.facts import document
from aclnn.platform.profile import Profile

_TWIN = "aclnnInplace"
# Not a dict, which Dynamo would copy before it is filled.
_FOUND = SimpleNamespace()


class Variant(BuiltIn):
    """Another parameter list for the operator `_base`, whose checks and graph it uses."""

    _base: BuiltIn
    _fixed: Mapping[str, Any]  # the arguments that it has no parameter for
    _rank: int | None

    def __reduce__(self) -> Any:
        return _find, self.aclnn_names

    def _build(
        self, profile: Profile, arguments: dict[str, Any], notes: list[Note]
    ) -> Sequence[Any]:
        for name, value in arguments.items():
            if isinstance(value, Value) and self._rank not in (None, value.rank):
                rule = f"must have rank {self._rank}"
                raise invalid(name, rule, f"rank {value.rank}", Refusal.RANK)
        ((output, _), *_), given = self._base._outputs, {**self._fixed, **arguments}
        if self._writes:
            (name,) = self._updated
            target = arguments[name]
            # A comparison's `out` is bool, but its twin writes 0 and 1 in any dtype.
            compares = self._base._relation is boolean
            given[output] = Marker.INFER if compares else Output(name, target.shape, target.dtype)
        results = self._base._build(profile, {key: given[key] for key in self._base._kinds}, notes)
        if not self._writes:
            by_name = dict(zip(dict(self._base._outputs), results))
            return [by_name[each] for each, _ in self._outputs]
        check_shape(name, target, results[0].shape, "that of the result")
        return Writes().finish([(name, target, results[0])])


def base_of(operator: BuiltIn) -> BuiltIn:
    """The operator whose definition, vendor row and test row stand for this one too."""
    return operator._base if isinstance(operator, Variant) else operator


def _snake_case(aclnn_name: str) -> str:
    return re.sub("(?<=.)(?=[A-Z])", "_", aclnn_name.removeprefix("aclnn")).lower()


def _variant(name: str, base: BuiltIn, version: Mapping[str, Any], *, in_place: bool) -> Variant:
    _, *parameters = inspect.signature(base._definition).parameters.values()
    declared, outputs = {each.name: each for each in parameters}, [*dict(base._outputs)]
    kept = version.get("parameters", "").split() or list(declared)
    kinds = {key: base._kinds[key] for key in kept if not (in_place and key in outputs)}
    if in_place:
        kinds[kept[0]] = "Updated"
    public = _snake_case(name)
    doc = f"`{base.name}` as {name} has it{', written over its first argument' * in_place}."
    variant = subclass_with_methods(
        Variant,
        public,
        doc,
        [declared[key] for key in kinds],
        [key for key in kinds if key in outputs],
        in_place=in_place,
    )(
        public,
        (name,),
        base._definition,
        base._relation,
        base._promotes,
        kinds,
        (),
        "which works in place" if in_place else base._no_gradient,
    )
    # An enum is known by the base's name.
    readers = dict(base._inputs)
    variant._inputs = tuple(
        (key, read if key in variant._updated else readers[key]) for key, read in variant._inputs
    )
    defaults = {key: None if key in outputs else each.default for key, each in declared.items()}
    variant._base, variant._rank = base, version.get("rank")
    variant._fixed = {**defaults, **version.get("fixed", {})}
    return variant


@functools.cache
def _makers() -> dict[str, Callable[[], BuiltIn]]:
    """For each name that is not simply an operator's own, what makes its operator."""
    table, makers = document("variants"), dict[str, Callable[[], BuiltIn]]()
    served: dict[str, tuple[BuiltIn, Mapping[str, Any]]] = {
        name: (each, {}) for each in REGISTRY.values() for name in each.aclnn_names
    }
    for bare, version in table["versions"].items():
        name, (base, _) = f"aclnn{bare}", served.get(f"aclnn{version['of']}", (None, None))
        if base is not None and served.get(name, (base,))[0] is base:
            served[name] = base, version
            makers[name] = (
                functools.partial(_variant, name, base, version, in_place=False)
                if len(version) > 1
                else functools.partial(REGISTRY.__getitem__, base.name)
            )
    has_twin = {f"aclnn{each}" for each in table["in_place"].split()}
    for name, (base, version) in served.items():
        # C has some operators only in place, such as InplaceMaskedFillScalar.
        is_twin = name.startswith(_TWIN) or name == "aclnnIndexPutImpl"
        twin = name if is_twin else name.replace("aclnn", _TWIN, 1)
        gives_a_result = len(base._outputs) == 1 and "inplace" not in base.name
        if gives_a_result and (twin == name or (name in has_twin and twin not in served)):
            makers[twin] = functools.partial(_variant, twin, base, version, in_place=True)
            if len(version) < 2 and (short := f"inplace_{base.name}") not in REGISTRY:
                makers.setdefault(short, functools.partial(_find, twin))
    return makers


def _has(name: str) -> bool:
    """If so, that operator is now an attribute of `_FOUND`."""
    if name not in vars(_FOUND):
        if make := _makers().get(name) if name not in REGISTRY else None:
            operator: BuiltIn | None = make()
        else:
            owners = (each for each in REGISTRY.values() if name in each.aclnn_names)
            operator = REGISTRY.get(name) or next(owners, None)
        if operator is None:
            return False
        vars(_FOUND).setdefault(name, operator)
    return True


# What torch.compiler.assume_constant_result does: Dynamo runs the function, and does not trace it.
_has._dynamo_marked_constant = True  # type: ignore[attr-defined]


def _find(name: str) -> BuiltIn:
    if not _has(name):
        raise KeyError(name)
    operator: BuiltIn = getattr(_FOUND, name)
    return operator


class _Operators(Mapping[str, BuiltIn]):
    """`aclnn.operators`."""

    def __getitem__(self, name: str) -> BuiltIn:
        return _find(name)

    def __iter__(self) -> Iterator[str]:
        own = (name for each in REGISTRY.values() for name in (each.name, *each.aclnn_names))
        return iter(dict.fromkeys((*own, *_makers())))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return f"<aclnn's operators, by {len(self)} names>"


OPERATORS: Mapping[str, BuiltIn] = _Operators()
