"""What is CUDA's own in spelling reductions and guarded stores. tests/kernels/ir has the rest."""

import numpy as np
import pytest

from aclnn.dtypes import INT64
from aclnn.kernels.cuda.heuristics import schedule_nest
from aclnn.kernels.cuda.schedule import Stride
from aclnn.kernels.cuda.target import DEFAULT_CARD
from aclnn.l0ops.indexing import position
from aclnn.l0ops.reduction import ARGMAX, MIN, reduce, reduce_to_index
from tests import standin
from tests.support.calling import assert_same_bits, noise
from tests.support.nests import access, run_graph, run_nest, scatter


def test_a_tuple_state_crosses_warps_on_the_oldest_generation(standin_cuda):
    """sm_75 has no minimum that keeps NaN, and these rows are long enough for a whole block."""
    standin.set_architecture(75)

    def graph(x):
        found = reduce_to_index(ARGMAX, x, position(x.shape, 1, INT64), (1,))
        return [found, reduce(MIN, x, (1,))]

    x = noise((3, 9000)).round()
    x[1, [4000, 8000]] = np.nan
    (found, least), _ = run_graph(standin_cuda, graph, x)
    assert found[:, 0].tolist() == x.argmax(1).tolist()
    assert_same_bits(least, x.min(1, keepdims=True))


@pytest.mark.parametrize(("pitch", "stride"), [(64, Stride.VECTOR), (63, Stride.OTHER)])
def test_rows_are_scattered_in_whole_vectors_only_if_every_slot_is_aligned(pitch, stride, cuda):
    rows, cache = noise((3, 64))[:, :62], noise((5, pitch), seed=1)
    accesses = access(0, "float32", 64, 1), access(1, INT64, 1, 0), access(2, "float32", 0, 1)
    nest = scatter(rows.shape, *accesses, 5, pitch)
    schedule = schedule_nest(nest, (), DEFAULT_CARD, alone=True).schedule
    assert schedule.accesses[nest.body.stores[0].access].stride is stride
    (result,) = run_nest(cuda, nest, [noise((3, 64)), np.array([3, 5, 1])], [cache])
    cache[[3, 1], :62] = rows[[0, 2]]
    assert_same_bits(result, cache)
