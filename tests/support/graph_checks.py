"""Running a random graph, fused and unfused, against its values in PyTorch."""

import numpy as np

from aclnn.selftest.comparison import poison
from aclnn.selftest.references import wide
from tests.support.calling import assert_same_bits, read
from tests.support.fences import LAYOUT_CHOICES, packed, place, run_with_fenced_workspace

# The noisy values hold a few draws of the error, not its worst case.
SAFETY_FACTOR = 10


def results_of(graph, operator, layouts, in_place, device, fuse):
    layouts = iter(layouts)
    inputs = [place(values, device, next(layouts)) for values in graph.inputs.values()]
    outputs = [
        place(poison(value.exact.numpy(), value.dtype), device, next(layouts))
        for value in graph.outputs
    ]
    for index, value in enumerate(graph.outputs if in_place else ()):
        for given_value, guarded in zip(graph.inputs, inputs):
            alike = (given_value.shape, given_value.dtype) == (value.shape, value.dtype)
            if alike and guarded not in outputs:
                outputs[index] = guarded
                break
    tensors = [
        packed(each.tensor, graph.packed[value]) if value in graph.packed else each.tensor
        for value, each in zip(graph.inputs, inputs)
    ]
    _, executor = operator.get_workspace_size(
        tensors, out=tuple(each.tensor for each in outputs), fuse=fuse
    )
    run_with_fenced_workspace(operator, executor, device)
    for each in inputs:
        if each not in outputs:
            assert_same_bits(read(each), each.initial)
    return [read(each) for each in outputs]


def check_graph(graph, chooser, device, operator=None):
    operator = operator or graph.composed()
    count = len(graph.inputs) + len(graph.outputs)
    layouts = [chooser.choice(LAYOUT_CHOICES) for _ in range(count)]
    in_place = chooser.randrange(3) == 2
    fused, unfused = (
        results_of(graph, operator, layouts, in_place, device, fuse) for fuse in (True, False)
    )
    for value, *results in zip(graph.outputs, fused, unfused):
        exact = value.exact.numpy()
        for mode, result in zip(("fused", "unfused"), results):
            context = f"{value}, {mode}, in {layouts}, {in_place=}"
            if value.dtype.is_float:
                bound = SAFETY_FACTOR * value.error
                np.testing.assert_allclose(wide(result), exact, 0, bound, False, context)
            else:
                np.testing.assert_array_equal(result, exact, context)
        if not graph.has_float_sums:
            assert_same_bits(*results, f"{value} in {layouts}, {in_place=}")
