"""Running a composed function, which happens in every call, and noting the operators that it calls.

That builds no graph. A call whose form has been seen takes one lookup.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from aclnn.api import parameters
from aclnn.api.base import BaseOperator, tracer
from aclnn.api.forms import Form
from aclnn.api.parameters import (
    ANY_FLOAT,
    TAKE_NUMBERS,
    TAKE_TENSORS,
    PackedLayout,
    QuantizedLayout,
    layout_of,
)
from aclnn.api.sites import Site, stack_below
from aclnn.api.syntax import SLICE, WRITERS
from aclnn.api.traced import ARGUMENT, Augmented, Superseded, Symbol
from aclnn.api.tracing import map_leaves
from aclnn.dtypes import FLOAT32, Number
from aclnn.errors import AclnnError, brief, invalid
from aclnn.layout import Layout
from aclnn.lru import Memo
from aclnn.platform.profile import Profile
from aclnn.platform.selection import chosen_profile
from aclnn.runtime.intake import READERS, reader_for
from aclnn.runtime.intake.torch_tensors import read_torch
from aclnn.runtime.tensor import Tensor
from aclnn.trees import BRANCHES, have_same_keys, items_of, keys_of

MAX_STEPS = 100_000

# A form lives for as long as a recording has it.
_FORMS: weakref.WeakValueDictionary[Hashable, Form] = weakref.WeakValueDictionary()
_LAYOUTS: Memo[Layout] = Memo()
_RETURNS = (
    "must return a tensor, or a tuple, list or dict of tensors and None, unless it writes in place"
)


class Recorder:
    """One run of a composed function. `Recording` describes what it collects."""

    __slots__ = (
        "_ambient",
        "_captured",
        "_has_written",
        "_inside",
        "_lists",
        "_outer",
        "_sites",
        "_steps",
        "augmented",
        "count",
        "numbers",
        "profile",
        "tape",
    )

    def __init__(self, profile: Profile, sites: list[Site] | None = None, name: str = "") -> None:
        self._sites = sites
        self._inside = name  # of the innermost composed function
        self.profile = profile
        self.tape: list[Form | int] = []
        self.numbers: list[Number] = []
        self.count = 0  # of tensors
        self.augmented: list[Augmented] = []
        self._outer = tracer.get()
        self._ambient = chosen_profile()
        self._captured: dict[Symbol, int] = {}
        self._steps = 0
        self._has_written = False
        # Each list and dict among the arguments, with its name and a copy of it as it came.
        self._lists: list[tuple[str, Any, Any]] = []

    @property
    def closure(self) -> tuple[Any, ...]:
        return (*self.numbers, *reversed(self._captured))

    def argument(self, value: Any, name: str) -> Any:
        """What the function sees of it. The recorded operator checks where a tensor lies."""
        kind = type(value)
        if kind is float or value is None:
            return value
        if kind is not np.ndarray and READERS.get(kind) is not read_torch:
            return self._decoded(parameters.anything(value, name, []), name, self._argument)
        try:
            layout = _LAYOUTS.get((value.shape, value.dtype))
        except (RuntimeError, TypeError):  # it has no plain shape, as its reader will say
            layout = None
        if layout is None:
            layout = layout_of(name, READERS[kind](value, name).layout)
            _LAYOUTS.put((layout.shape, value.dtype), layout)
        self.count += 1
        return Symbol(layout, self, self.count - 1, ARGUMENT)

    def _decoded(self, token: Hashable, name: str, on_tensor: Callable[[str, Any], Any]) -> Any:
        pending = [argument := parameters.decode(token, name, on_tensor)]
        for each in pending:
            if isinstance(each, BRANCHES):
                pending += items_of(each)
            if type(each) in (list, dict):
                self._lists.append((name, each, each.copy()))
        return argument

    def _check_lists(self) -> None:
        """The function has copies, so the caller would never see the change."""
        for name, given, items in self._lists:
            if not have_same_keys(items, given) or any(
                given[key] is not items[key] for key in keys_of(items)
            ):
                kind = type(given).__name__
                rule = (
                    f"must not be changed by the function, since the caller's {kind} would stay as "
                    f"it is. Work on `{kind}({name})`, and return what the caller needs"
                )
                raise invalid(name, rule, f"a {kind} that it changed")

    def _argument(self, name: str, token: Layout | QuantizedLayout | PackedLayout) -> Symbol:
        layout = _LAYOUTS.get(token)
        if layout is None:
            plain = token.as_weight if isinstance(token, PackedLayout) else token
            if isinstance(plain, QuantizedLayout):
                plain = plain.layout._replace(dtype=FLOAT32)
            layout = _LAYOUTS.put(token, layout_of(name, plain))
        self.count += 1
        return Symbol(layout, self, self.count - 1, ARGUMENT)

    def run(self, function: Callable[..., Any], arguments: Sequence[Any]) -> Hashable:
        """The token of what it returns."""
        token = tracer.set(self)
        try:
            returned = function(*arguments)
            for refusal in (each.refusal for each in self.augmented if each.refusal):
                raise refusal
            results = self._results(returned, 0)
        finally:
            tracer.reset(token)
        if self._lists:
            self._check_lists()
        return results

    def inline(
        self,
        name: str,
        function: Callable[..., Any],
        names: Sequence[str],
        arguments: Sequence[Any],
    ) -> Any:
        """Another composed function adds to this recording, but has tensors of its own."""
        tensors: list[Tensor] = []
        tokens = [parameters.anything(*each, tensors) for each in zip(arguments, names)]
        owners = (tensor.owner for tensor in tensors)

        def argument(name: str, layout: Layout) -> Symbol:
            return Symbol(layout, self, self._source(next(owners), name), ARGUMENT)

        def result(symbol: Symbol) -> Symbol:
            return Symbol(symbol._value, self, self._source(symbol, "result"))

        outer, self._inside = self._inside, name
        try:
            returned = function(*(self._decoded(*each, argument) for each in zip(tokens, names)))
            self._results(returned, 0)
        finally:
            self._inside = outer
        return map_leaves(Symbol, result, returned)

    def _results(self, returned: Any, depth: int) -> Hashable:
        if type(returned) is not Symbol:
            if isinstance(returned, BRANCHES) and depth < parameters.MAX_NESTING:
                items = [self._results(each, depth + 1) for each in items_of(returned)]
                return parameters.branch_token(returned, "result", items)
            if returned is None and (depth or self._has_written):
                return None
            if reader_for(returned) is None:
                raise invalid("function", _RETURNS, brief(returned))
        number = self._source(returned, "result")
        if returned._family is ARGUMENT:
            returned[...]  # no operator has checked an argument that is returned as it came
        return number

    def apply(
        self, operator: BaseOperator, arguments: Sequence[Any], options: Mapping[str, Any]
    ) -> Any:
        try:
            if (
                options
                and operator.aclnn_names
                and operator.name in WRITERS
                and options["out"] is not None
            ):
                operator, arguments = WRITERS[operator.name], (*options["out"], *arguments)
                options = {**options, "out": None}
            if options or chosen_profile() is not self._ambient:
                self._refuse(options)
            if operator._resolves:
                if inlined := operator._inlined():
                    return self.inline(operator.name, *inlined, arguments)
                operator, arguments = operator._resolve(arguments, self.profile)
            key: list[Hashable] = [operator, self.profile]
            sources: list[int] = []
            numbers: list[Number] = []
            for (name, read), value in zip(operator._inputs, arguments):
                kind = type(value)
                if kind is Symbol and value._trace is self and read in TAKE_TENSORS:
                    key.append(value._value)
                    sources.append(value._source)
                elif kind is float and read in TAKE_NUMBERS:
                    key.append(ANY_FLOAT)
                    numbers.append(value)
                else:
                    tensors: list[Tensor] = []
                    key.append(parameters.blanked(read(value, name, tensors), numbers))
                    for tensor in tensors:
                        sources.append(self._source(tensor.owner, name))
            form = _FORMS.get(tuple(key))
            if form is None or (form.guarded and not form.admits(numbers)):
                form = _checked_form(form, tuple(key), numbers)
            self._steps += form.steps
            if self._steps > MAX_STEPS:
                raise invalid("function", f"must record at most {MAX_STEPS:,} steps", "more")
        except AclnnError as error:
            error.locate(operator._label(arguments), self.profile.name)
            raise
        if self._sites is not None:
            called = "slice" if operator is SLICE else operator.name
            self._sites.append((called, self._inside, stack_below(_RUN)))
        self.tape.append(form)
        self.tape += sources
        self.numbers += numbers
        if operator._writes:
            self._has_written = True
            if operator._outputs:
                return map_leaves(Layout, self._result, form.results[: len(operator._outputs)])
            pairs = zip(operator._inputs, arguments)
            updated = [value for (name, _), value in pairs if name in operator._updated]
            return updated[0] if len(updated) == 1 else tuple(updated)
        if type(form.results) is Layout:
            return self._result(form.results)
        return map_leaves(Layout, self._result, form.results)

    def _result(self, layout: Layout) -> Symbol:
        self.count += 1
        return Symbol(layout, self, self.count - 1)

    def _refuse(self, options: Mapping[str, Any]) -> None:
        chosen = chosen_profile()
        if chosen is not self._ambient and chosen is not None:
            options = {**options, "use_platform": chosen.name}
        for name, value in options.items():
            if value is not None:
                rule = "must be left out in a composed function, which has one plan"
                raise invalid(name, rule, brief(value))

    def _source(self, tensor: object, name: str) -> int:
        if type(tensor) is Symbol:
            if tensor._trace is self:
                return tensor._source
            if type(sign := tensor._trace) is Superseded:
                rule = (
                    f"must not be read after `y {sign}= x` on the same elements, which NumPy would "
                    f"have changed. Write `y = y {sign} x` to keep the old ones"
                )
                raise invalid(name, rule, repr(tensor))
            outer = self._outer
            while type(outer) is Recorder:
                if tensor._trace is outer:
                    return self._captured.setdefault(tensor, -1 - len(self._captured))
                outer = outer._outer
        rule = "must come from the composed function's arguments, so pass it as one"
        raise invalid(name, rule, f"a tensor captured from outside, {brief(tensor)}")


_RUN = Recorder.run.__code__


def _checked_form(known: Form | None, key: tuple[Any, ...], numbers: Sequence[Number]) -> Form:
    operator, profile, *tokens = key
    form = Form(operator, profile, tokens, numbers)
    if known is None:
        _FORMS[key] = form
        return form
    if form.results != known.results:  # the numbers decide the shapes
        return _FORMS.setdefault((key, repr(form.results)), form)
    known.admit_those_of(form)
    return known
