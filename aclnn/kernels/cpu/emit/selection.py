"""The smallest words of a row, gathered in a tile as the row goes by."""

from __future__ import annotations

from collections.abc import Sequence

from aclnn.dtypes import INT64
from aclnn.kernels.cpu.emit.evaluator import Evaluator
from aclnn.kernels.cpu.emit.views import View
from aclnn.kernels.cpu.llvm import Register, Variable
from aclnn.kernels.cpu.math.bitonic import group_words, sort_words
from aclnn.kernels.cpu.math.reductions import State
from aclnn.kernels.cpu.schedule import MAX_SORTED, X

# It sorts last, so it stands for any word that is missing.
_NOTHING = int(INT64.highest)


class Selection:
    """Once the tile has been sorted, only a word below the last one kept gets into it.

    So a long row costs little more than reading it, and at the worst two sorts of each word.
    """

    def __init__(self, keep: Register, room: Register, *, merges: bool) -> None:
        self._function = function = keep.function
        self._keep, self._room, self._merges = keep, room, merges
        self._group = group_words(function.machine)
        self._tile = View.tile(function, INT64, MAX_SORTED + 2 * self._group, {X: 1})
        self._count, self._bar = Variable(keep.like(0)), Variable(keep.like(_NOTHING))

    def add(self, states: Sequence[State], evaluator: Evaluator) -> None:
        ((words,),), mask, function = states, evaluator.cursor.mask, self._function
        words = mask.choose(words, _NOTHING) if mask else words
        if self._merges:  # every word must keep its place
            self._take_all(words)
            return
        with function.when((words < self._bar.get().splat(words.lanes)).any()):
            with function.when(self._count.get() > self._room - words.lanes, rarely=True):
                self._sort()
                self._count.set(self._keep)
                self._bar.set(self._tile.address.word(self._keep - 1))
            for is_open in function.either(self._bar.get().equals(_NOTHING)):
                (self._take_all if is_open else self._take_those_below)(words)

    def _take_all(self, words: Register) -> None:
        count = self._count.get()
        self._tile.address.set_word(count, words)
        self._count.set(count + words.lanes)

    def _take_those_below(self, words: Register) -> None:
        """Without a branch: a word that is not below the bar is overwritten by the next."""
        count, bar = self._count.get(), self._bar.get()
        for lane in range(words.lanes):
            word = words.lane(count.like(lane))
            self._tile.address.set_word(count, word)
            count += (word < bar).cast("zext", "i64")
        self._count.set(count)

    def _sort(self) -> None:
        function, count, lanes = self._function, self._count.get(), self._function.machine.lanes
        end = count.intrinsic("smax", self._keep) + (self._group - 1) & -self._group
        with function.count(count, end, lanes) as place:
            self._tile.address.set_word(place, function.constant(_NOTHING, "i64", lanes))
        sort_words(self._tile.address, end, merges=self._merges)

    def finish(self) -> View:
        self._sort()
        return self._tile
