"""What the merger and both back ends need to know of a nest's windows."""

from __future__ import annotations

from aclnn.kernels.ir.loops import Nest
from aclnn.kernels.ir.row_passes import reduction_passes

# The largest window that a back end is expected to unroll.
MAX_TAPS = 64


def can_unroll(nest: Nest) -> bool:
    """Whether straight-line code can do a whole row. That of a map is a single point."""
    stores_plainly = not (nest.rows_per_sum or nest.body.has_guarded_stores)
    return nest.row_length <= MAX_TAPS and stores_plainly


def is_window(nest: Nest) -> bool:
    """Whether each of its results comes from one walk over a small sliding window."""
    return nest.slides and nest.reduced > 0 and can_unroll(nest) and is_walked_once(nest)


def is_walked_once(nest: Nest) -> bool:
    """Whether one pass over a row gives all its results, each of which exists once a row."""
    stores_in_row = any(any(store.strides[nest.parallel :]) for store in nest.stores)
    return not stores_in_row and len(reduction_passes(nest.body)) <= 1
