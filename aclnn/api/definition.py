"""`@operator`: from a function of checks and level-0 ops to a public operator.

The steps around every definition are written here once, in this order: None, the profile's dtype
lists, the dtype relation, ranks, a Contiguous for each input, the definition itself, and a Cast to
each output's dtype. `preparation` then checks the outputs' shapes.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

from aclnn.api.base import BaseOperator, Stops
from aclnn.api.checks import Call, Relation
from aclnn.api.counterparts import note_call
from aclnn.api.enums import enum_of, enum_reader
from aclnn.api.notes import Note, NoteKind
from aclnn.api.operator import Operator
from aclnn.api.parameters import (
    KINDS,
    Marker,
    Reader,
    flag,
    index_list,
    is_number,
    operand,
    tensor,
    tensor_list,
)
from aclnn.api.preparation import Output, misused_weight
from aclnn.api.signatures import positional_parameters, subclass_with_methods
from aclnn.api.sites import Site
from aclnn.dtypes import DType
from aclnn.errors import AclnnError, Refusal, brief, invalid, missing
from aclnn.l0ops.graph import Value
from aclnn.l0ops.movement import read_input
from aclnn.l0ops.panels import SEALED
from aclnn.l0ops.pointwise import convert
from aclnn.platform.declarations import DECLARATIONS, Declaration, Option
from aclnn.platform.profile import Profile
from aclnn.runtime.tensor import Tensor

REGISTRY: dict[str, BuiltIn] = {}

# The default of a required tensor, which may follow parameters that have defaults.
REQUIRED: Any = None

_REQUIRED_READERS = (tensor, tensor_list, index_list, operand)
_MASK = "output_mask"


class BuiltIn(Operator):
    def __init__(
        self,
        name: str,
        aclnn_names: tuple[str, ...],
        definition: Callable[..., Any],
        relation: Relation | None,
        promotes: tuple[str, ...],
        kinds: dict[str, str],
        aten: tuple[str, ...],
        no_gradient: str,
    ) -> None:
        readers = [(each, _reader(name, each, kind)) for each, kind in kinds.items()]
        outputs = [pair for pair in readers if KINDS[kinds[pair[0]]].is_output]
        inputs = [pair for pair in readers if pair not in outputs]
        super().__init__(name, aclnn_names, inputs, outputs)
        self._definition = definition
        self._relation = relation
        self._promotes = promotes
        self._kinds = kinds
        self._aten = aten
        self._no_gradient = no_gradient
        self._updated = tuple(name for name, kind in kinds.items() if KINDS[kind].is_updated)
        self._writes = bool(self._updated)
        self._traceable = not self._writes

    def __reduce__(self) -> str:
        return self.name

    def _label(self, arguments: Sequence[Any]) -> str:
        """Where C has a second name for a number as the right operand, that one."""
        kinds = (self._kinds[name] for name, _ in self._inputs[1:])
        pairs = zip(kinds, arguments[1:])
        with_number = any(kind == "Operand" and is_number(each) for kind, each in pairs)
        return self.aclnn_names[-1 if with_number else 0] if self.aclnn_names else self.name

    def _spread(self, out: Any) -> Sequence[Any]:
        count = len(self._outputs)
        if self._kinds.get("out") == "list[Output]":
            return (out,)
        if not isinstance(out, tuple | list):
            # A lone tensor is the output named `out`, or else the first.
            place = next((n for n, (name, _) in enumerate(self._outputs) if name == "out"), 0)
            return *self._inferred[:place], out, *self._inferred[place + 1 :]
        if len(out) != count:
            raise invalid("out", f"must be a tensor or a tuple of {count}", f"{len(out)} entries")
        return out

    def _wanted(self, arguments: Sequence[Any]) -> Sequence[Any] | None:
        """The flags of an operator that has an output mask."""
        names = [name for name, _ in self._inputs]
        return arguments[names.index(_MASK)] if _MASK in names else None

    def _missing(self, arguments: Sequence[Any], outputs: Sequence[Any]) -> AclnnError | None:
        for (name, _), value in zip((*self._inputs, *self._outputs), (*arguments, *outputs)):
            if KINDS[self._kinds[name]].read in _REQUIRED_READERS:
                if value is None:
                    return missing(name)
                if self._kinds[name].startswith("list") and isinstance(value, list | tuple):
                    for index in (index for index, item in enumerate(value) if item is None):
                        return missing(f"{name}[{index}]")
        flags = self._wanted(arguments)
        if isinstance(flags, list | tuple):
            for (name, _), is_set, value in zip(self._outputs, flags, outputs):
                if is_set is True and value is None:
                    return missing(name, f"is required while its flag in `{_MASK}` is set")
        return None

    def _read_outputs(
        self, tokens: Sequence[Hashable], outputs: Sequence[Any], tensors: list[Tensor]
    ) -> tuple[Hashable, ...]:
        flags = self._wanted(tokens)
        if flags is not None and len(flags) == len(outputs):
            if error := self._missing(tokens, outputs):
                raise error
            outputs = [value if is_set else None for is_set, value in zip(flags, outputs)]
        return super()._read_outputs(tokens, outputs, tensors)

    def _build(
        self, profile: Profile, arguments: dict[str, Any], notes: list[Note]
    ) -> Sequence[Any]:
        flags = arguments.get(_MASK, (True,) * len(self._outputs))
        if len(flags) != len(self._outputs):
            raise invalid(_MASK, f"must have exactly {len(self._outputs)} flags", brief(flags))
        for (name, _), is_set in zip(self._outputs, flags):
            if arguments[name] is Marker.INFER:
                single = self._kinds[name] != "list[Output]"
                arguments[name] = (Output(name) if single else []) if is_set else None
        for name, _ in self._inputs:
            arguments[name] = _each(arguments[name], functools.partial(self._unsealed, name))
        call = self._checked_call(profile, arguments, notes)

        for name, _ in self._inputs:
            arguments[name] = _each(
                arguments[name],
                lambda value: read_input(value) if isinstance(value, Value) else value,
            )
        results = self._definition(call, **arguments)
        results = results if len(self._outputs) + len(self._updated) > 1 else [results]
        pairs = zip(self._updated, results[len(self._outputs) :])
        versions = call.writes.finish([(name, arguments[name], new) for name, new in pairs])
        if not self._outputs:
            return versions

        def deliver(result: Value, output: Output) -> Value:
            dtype = output.dtype or (call.dtype if self._relation else result.dtype)
            call.check_not_refused(output.name, dtype)
            _check_rank(call, output.name, result.rank)
            return convert(result, dtype)

        delivered: list[Any] = []
        for (name, _), result in zip(self._outputs, results):
            output = arguments[name]
            if isinstance(output, list):
                outputs = output if len(output) == len(result) else [Output(name)] * len(result)
                delivered.append(list(map(deliver, result, outputs)))
            else:
                is_absent = output is None or result is None
                delivered.append(None if is_absent else deliver(result, output))
        if counterpart := REGISTRY.get(f"{self.name}_backward"):
            note_call(counterpart, arguments | dict(zip(dict(self._outputs), delivered)))
        return [*delivered, *versions]

    def _unsealed(self, name: str, value: Any) -> Any:
        if not isinstance(value, Value) or value.node.op is not SEALED:
            return value
        if KINDS[self._kinds[name]].packed != value.node.attrs["kind"]:
            raise misused_weight(name, value)
        return value.node.inputs[0]

    def _checked_call(self, profile: Profile, arguments: dict[str, Any], notes: list[Note]) -> Call:
        if not profile.rule(self.name, "available"):
            raise invalid("platform", f"must have {self.name}", f"{profile.name}, which lacks it")
        entries = list(self._entries(arguments))
        operands = {
            name: value
            for name, kind, value in entries
            if (isinstance(value, Value) and KINDS[kind].is_listed)
            or kind == "Operand"
            or name in self._promotes
        }
        outputs = [value for _, _, value in entries if isinstance(value, Output)]
        call = Call(self.name, profile, operands, outputs, notes)
        if operands and not any(isinstance(value, Value) for _, _, value in entries):
            name, value = next(iter(operands.items()))
            raise invalid(name, "must be a tensor when the other operand is a number", value)

        for name, _, value in entries:
            if isinstance(value, Value) and name in operands:
                call.check_listed(name, value.dtype)
            elif isinstance(value, Value | Output | DType):
                call.check_not_refused(name, value if isinstance(value, DType) else value.dtype)
        if self._relation:
            call.dtype = self._relation(call)
        for name, _, value in entries:
            if isinstance(value, Value | Output) and value.shape is not None:
                _check_rank(call, name, len(value.shape))

        with_number = is_number(arguments.get("other"))
        table = profile.rule(self.name, "product_table")
        if table in ("excluded", "excluded_with_number" if with_number else "excluded_with_tensor"):
            label = self._label(list(arguments.values()))
            call.note(
                NoteKind.EXCLUDED,
                f"{label} passes the vendor's checks on {profile.name}, "
                "but its product table excludes that chip",
            )
        if note := profile.rule(self.name, "note"):
            call.note(NoteKind.CAVEAT, note)
        return call

    def _entries(self, arguments: dict[str, Any]) -> Iterator[tuple[str, str, Any]]:
        """Each argument that is not None with its name and kind, and a list's one by one."""
        for name, value in arguments.items():
            if isinstance(value, list):
                yield from (
                    (f"{name}[{index}]", self._kinds[name], item)
                    for index, item in enumerate(value)
                )
            elif value is not None:
                yield name, self._kinds[name], value


def _reader(operator: str, parameter: str, kind: str) -> Reader:
    strings = enum_of(operator, parameter) if kind == "str" else ()
    return enum_reader(strings) if strings else KINDS[kind].read


class Stateful(BuiltIn):
    """An operator with outputs, which in `training` also updates state that is passed to it.

    Only such a call writes in place, so it goes to a twin. No gradient depends on that state.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._twin = _Updating(*arguments)
        self._twin._reader = self
        self._resolves, self._writes, self._updated = True, False, ()

    def _resolve(
        self, arguments: Sequence[Any], profile: Profile, sites: list[Site] | None = None
    ) -> tuple[BaseOperator, Sequence[Any]]:
        given = {name: value for (name, _), value in zip(self._inputs, arguments)}
        has_state = any(given[name] is not None for name in self._twin._updated)
        writes = has_state and flag(given["training"], "training", [])
        return self._twin if writes else self, arguments


class _Updating(BuiltIn):
    _reader: Stateful
    _writes_only_state = True

    def _gradient(self, stops: tuple[Stops, ...]) -> BaseOperator:
        return self._reader._gradient(stops)


def _each(argument: Any, function: Callable[[Any], Any]) -> Any:
    return list(map(function, argument)) if isinstance(argument, list) else function(argument)


def _check_rank(call: Call, name: str, rank: int) -> None:
    lowest, highest = (call.profile.rule(call.operator, key) for key in ("min_rank", "max_rank"))
    if rank > highest:
        raise invalid(name, f"must have rank at most {highest}", f"rank {rank}", Refusal.RANK)
    if rank < lowest:
        raise invalid(name, f"must have rank at least {lowest}", f"rank {rank}")


def operator(
    *aclnn_names: str,
    dtypes: tuple[DType, ...],
    relation: Relation | None = None,
    options: Sequence[Option] = (),
    promotes: tuple[str, ...] = (),
    aten: str = "",
    no_gradient: str = "",
    like: str = "",
    name: str | None = None,
    doc: str | None = None,
) -> Callable[[Callable[..., Any]], BuiltIn]:
    """Register a definition, whose parameters after `call` are phase 1's.

    `dtypes` are those that `native` takes for the tensor inputs. Without a `relation` the
    definition checks the outputs' dtypes itself. `promotes` names the numbers that take part in
    promotion, besides operands. `aten` names the overloads that have the same parameters and the
    same values, which torch.compile then hands to this operator. `no_gradient` is why `vjp`
    refuses it, as a clause such as "whose result is bool". An operator that ACLNN lacks may be
    `like` one that it has, whose vendor row then binds it.

    After its outputs, a definition returns the new contents of each `Updated` parameter. One that
    has both kinds is `Stateful`.
    """

    def register(definition: Callable[..., Any]) -> BuiltIn:
        public = name or definition.__name__
        _, *parameters = positional_parameters(definition)
        kinds = {each.name: each.annotation for each in parameters}
        for parameter, kind in kinds.items():
            if kind not in KINDS:
                known = ", ".join(KINDS)
                raise TypeError(f"annotate `{parameter}` of {public} with one of: {known}")
        outputs = [parameter for parameter, kind in kinds.items() if KINDS[kind].is_output]
        in_place = parameters[0].name in outputs or not outputs
        has_state = outputs and any(KINDS[kind].is_updated for kind in kinds.values())
        subclass = subclass_with_methods(
            Stateful if has_state else BuiltIn,
            public,
            doc or definition.__doc__,
            parameters,
            outputs,
            in_place=in_place,
        )
        names = tuple(f"aclnn{each}" for each in aclnn_names)
        with_number = names[1] if kinds.get("other") == "Operand" and len(names) > 1 else None
        DECLARATIONS[public] = Declaration(
            dtypes, tuple(options), names, with_number, like or "".join(aclnn_names[:1])
        )
        reason = no_gradient or "which works in place" * in_place
        REGISTRY[public] = subclass(
            public, names, definition, relation, promotes, kinds, tuple(aten.split()), reason
        )
        return REGISTRY[public]

    return register
