"""Where a recording is cut, so that the runs of calls which repeat can be planned once.

A cut lies before a large product that reads what the last kernel has just made. That value is
stored in any plan, and no kernel reaches across it, so little or no fusion is lost.
"""

from __future__ import annotations

import bisect
import enum
import itertools
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, TypeAlias

from aclnn.api import syntax
from aclnn.api.forms import Form, Recording, Tape
from aclnn.kernels.target import Target
from aclnn.l0ops.attention.primitives import ATTEND
from aclnn.l0ops.graph import INPUT, Alias, Composite, Reduce, Rowwise, Value, View, postorder
from aclnn.l0ops.movement import BROADCAST
from aclnn.l0ops.products import DOT
from aclnn.l0ops.windows import PADDED_MAP, UNWINDOW, WINDOWS
from aclnn.planner.products import has_own_kernel, is_for_a_library

# With fewer, a plan is quick to make anyway.
MIN_CUTS = 8
# Elementwise work on arguments, which a whole plan might not store, may cross the cuts for so many
# values. Rotary tables and masks are few, and dequantised weights are not.
MAX_SHARED = 8


class Work(enum.IntEnum):
    """What a call does. The highest of its primitives counts."""

    NONE = 0
    VIEW = 1
    ELEMENTWISE = 2
    KERNEL = 3
    PRODUCT = 4
    WINDOWS = 5  # its map is padded by the kernel before it, so no cut may part them


_VIEWS = Work.NONE, Work.VIEW
_KERNELS = Work.KERNEL, Work.PRODUCT, Work.WINDOWS


class Call(NamedTuple):
    form: Form
    work: Work
    sources: Sequence[int]
    results: range
    numbers: range  # in the closure
    place: int  # among the calls


# A tape, and by its own numbers, the tensors that it writes to outputs and those that it keeps.
PieceKey: TypeAlias = tuple[Tape, tuple[int, ...], tuple[int, ...]]


class Piece(NamedTuple):
    """A run of calls as a recording of its own, and what its numbers stand for in the whole."""

    key: PieceKey
    inputs: Sequence[int]
    results: Sequence[int]  # the places among the function's results that it writes
    kept: Sequence[int]  # the tensors that later pieces read
    numbers: Sequence[int]
    calls: Sequence[int]


class Cuts:
    """One pass over a recording. Its tensors keep their numbers."""

    @staticmethod
    def of(recording: Recording) -> Cuts | None:
        """None if it has too few. A product takes at least three places on a tape."""
        cuts = Cuts(recording) if len(recording.tape) > 3 * MIN_CUTS else None
        return cuts if cuts and len(cuts._starts) > MIN_CUTS else None

    def __init__(self, recording: Recording) -> None:
        self._arguments = recording.argument_tensors
        self._calls = calls = _calls_of(recording)
        self._starts = [0]  # of the pieces, among the calls
        self._views: dict[int, Call] = {}  # the call that makes each, in the planner's sense
        self._bases: dict[int, int] = {}  # the tensor under those
        self._roots: dict[int, int] = {}  # the same for the views through which a write can go
        self._copies: set[int] = set()  # those of them that only their strides can tell from copies
        self._after_kernel: set[int] = set()
        self._targets: set[tuple[int, int]] = set()  # of each write, with its piece's start
        # The last kernel's results, and the place after it and after any writes that follow it.
        fresh, after = range(0), 0
        for place, call in enumerate(calls, 1):
            form, work, sources, results, _, _ = call
            if work in _VIEWS:
                self._add_view(call)
                continue
            bases = [self._bases.get(each, each) for each in sources]
            if work is Work.PRODUCT and any(each in fresh for each in bases):
                self._starts.append(after)
            for each in form.written:
                self._targets.add((sources[each], self._starts[-1]))
                after = place
            if results and (work in _KERNELS or not self._after_kernel.isdisjoint(bases)):
                self._after_kernel.update(results)
                fresh, after = results, place
        self._has_windows = Work.WINDOWS in {each.work for each in calls}
        self.written = {self._roots.get(each, each) for each, _ in self._targets}

    def _add_view(self, call: Call) -> None:
        (parent,), (view,), operator = call.sources, call.results, call.form.operator
        self._views[view] = call
        self._bases[view] = self._bases.get(parent, parent)
        if operator._is_view:
            self._roots[view] = self._roots.get(parent, parent)
            if parent in self._copies or (operator is syntax.RESHAPE and parent in self._roots):
                self._copies.add(view)

    def value_of(self, tensor: int) -> Value | None:
        """One with its shape and dtype, unless it is an argument."""
        if tensor < self._arguments:
            return None
        call = self._calls[bisect.bisect_right(self._calls, tensor, key=lambda n: n.results.stop)]
        return call.form.made[tensor - call.results.start]

    def is_row_major(self, result: int, rank: int) -> bool:
        """Whether `OutputStrides` is sure to find so, if it were shown the whole graph."""
        follows = self._bases.get(result, result) in self._after_kernel
        return follows and not (rank == 4 and self._has_windows)

    def pieces(self, results: Sequence[int], fuse: bool, target: Target) -> list[Piece] | None:
        """None if the recording should be planned whole."""
        for tensor, start in self._targets:
            earlier = range(self._arguments, self._calls[start].results.start)
            if tensor in self._copies or self._roots.get(tensor, tensor) in earlier:
                return None
        # A result is written where it is made, unless it may change after that.
        places: dict[int, list[int]] = {}
        final: list[int] = []
        for place, result in enumerate(results):
            is_final = result < self._arguments or self._roots.get(result, result) in self.written
            (final if is_final else places.setdefault(result, [])).append(place)

        pieces: list[Piece] = []
        crossing: set[int] = set()
        budget = 2 * len(self._calls)  # views are made again in each piece that reads them
        stored = self._stored_reshapes(target)
        starts = (start + (start in stored) for start in self._starts)
        reshapes = {self._calls[start].results[0] for start in stored}
        spans = itertools.pairwise([*starts, len(self._calls)])
        for start, stop in reversed(list(spans)):
            calls = self._calls[start:stop]
            made = range(calls[0].results.start, calls[-1].results.stop)
            own = [*final, *(place for each in made if each in places for place in places[each])]
            kept, final = [each for each in made if each in crossing], []
            live = {*kept, *(results[place] for place in own)}
            needed = []
            for call in reversed(calls):
                # A call that no plan would do still has its say.
                if call.form.written or call.form.has_notes or not live.isdisjoint(call.results):
                    needed.append(call)
                    live.update(call.sources)
            views, inputs = self._reached([n for n in live if n < made.start], fuse, reshapes)
            budget -= len(views) + len(needed)
            if budget < 0 or any(self._is_unclear(view.results[0]) for view in views):
                return None
            crossing.update(inputs)
            pieces.append(_piece([*views, *reversed(needed)], inputs, results, own, kept))

        bases = (self._bases.get(each, each) for each in crossing if each >= self._arguments)
        if sum(each not in self._after_kernel for each in bases) > MAX_SHARED:
            return None
        distinct = {piece.key for piece in pieces}
        is_worthwhile = 2 * sum(len(key[0]) for key in distinct) <= sum(
            len(piece.key[0]) for piece in pieces
        )
        return pieces[::-1] if is_worthwhile else None

    def _stored_reshapes(self, target: Target) -> set[int]:
        """The cuts that move past a reshape, as a library takes only a matrix that lies in memory.

        The kernel before then writes that matrix, and nothing has to copy it.
        """
        by_library = {
            form
            for form in {self._calls[start + 1].form for start in self._starts[1:-1]}
            for value in postorder(form.made, lambda value: value.operands)
            if value.node.op is DOT and has_own_kernel(value) and is_for_a_library(value, target)
        }
        readers = Counter(n for call in (self._calls if by_library else ()) for n in call.sources)
        found = set()
        for start in self._starts[1:-1] if by_library else ():
            view, product = self._calls[start : start + 2]
            if view.work is Work.NONE and product.form in by_library:
                (parent,), (result,) = view.sources, view.results
                source = self.value_of(parent) if parent in self._after_kernel else None
                is_reshape = source is not None and source.size == view.form.made[0].size
                is_alone = readers[parent] == 1 and self.written.isdisjoint((parent, result))
                if is_reshape and is_alone and result in product.sources:
                    found.add(start)
        return found

    def _reached(
        self, earlier: Collection[int], fuse: bool, stored: Collection[int]
    ) -> tuple[list[Call], set[int]]:
        """For tensors of earlier pieces, the views to make again, and what must be in memory."""
        views, inputs = {}, set()
        for tensor in earlier:
            while (
                (call := self._views.get(tensor))
                and tensor not in stored
                and self._is_made_again(call, fuse)
            ):
                views[tensor], (tensor,) = call, call.sources
            inputs.add(tensor)
        return [views[each] for each in sorted(views)], inputs

    def _is_made_again(self, view: Call, fuse: bool) -> bool:
        (parent,), (result,) = view.sources, view.results
        if self._roots.get(parent, parent) in self.written or result in self.written:
            return result in self._roots  # any other is a copy, of the elements as they were
        return fuse or view.work is Work.NONE

    def _is_unclear(self, view: int) -> bool:
        return view in self._copies and self._roots[view] in self.written


def _calls_of(recording: Recording) -> list[Call]:
    works = {form: _work_of(form) for form in set(recording.tape) if isinstance(form, Form)}
    entries: Any = iter(recording.tape)
    calls: list[Call] = []
    tensors, numbers = recording.argument_tensors, 0
    for form in entries:
        sources = tuple(itertools.islice(entries, form.operands))
        results, own = (
            range(tensors, tensors + len(form.made)),
            range(numbers, numbers + form.numbers),
        )
        calls.append(Call(form, works[form], sources, results, own, len(calls)))
        tensors, numbers = results.stop, own.stop
    return calls


def _piece(
    calls: Sequence[Call],
    inputs: Collection[int],
    results: Sequence[int],
    places: Sequence[int],
    kept: Sequence[int],
) -> Piece:
    read = [each for call in calls for each in call.sources] + [results[n] for n in places]
    order = list(dict.fromkeys([each for each in read if each in inputs]))
    own = dict(zip(order, itertools.count()))
    tape: list[Form | int] = []
    for call in calls:
        tape.append(call.form)
        tape += [own[each] for each in call.sources]
        own.update(zip(call.results, itertools.count(len(own))))
    key = tuple(tape), tuple([own[results[n]] for n in places]), tuple([own[n] for n in kept])
    numbers = [each for call in calls for each in call.numbers]
    return Piece(key, order, places, kept, numbers, [call.place for call in calls])


def _work_of(form: Form) -> Work:
    is_simple = (form.operands, len(form.made), form.numbers) == (1, 1, 0) and not form.written
    work = Work.NONE if is_simple else Work.ELEMENTWISE
    for value in postorder(form.made, lambda value: value.operands):
        op = value.node.op
        if op in (WINDOWS, UNWINDOW, PADDED_MAP) or value.node.attrs.get("resamples"):
            return Work.WINDOWS
        if op is DOT and has_own_kernel(value):
            work = Work.PRODUCT
        elif op is DOT or op is ATTEND or isinstance(op, Reduce | Rowwise):
            work = max(work, Work.KERNEL)
        elif not (op is INPUT or op is BROADCAST or isinstance(op, Alias | Composite)):
            work = max(work, Work.VIEW if isinstance(op, View) else Work.ELEMENTWISE)
    return min(work, Work.VIEW) if form.operator._is_view else work
