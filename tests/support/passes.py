"""The verifiers, run around each pass that makes a graph, a loop program or a nest."""

import functools
import sys
import weakref

from aclnn.kernels import merging, unrolling
from aclnn.kernels.ir.loops import Nest
from aclnn.kernels.ir.verifier import verify_nest
from aclnn.planner import pipeline
from aclnn.planner.verifier import verify_graph, verify_program


def verified(passes, verify):
    """`passes`, with a check of what the first one takes and of what each one returns."""

    def check(after, subject, _):
        try:
            verify(subject)
        except AssertionError as error:
            raise AssertionError(f"{after}: {error}") from error
        return subject

    checked = [functools.partial(check, "before the first pass")]
    for each in passes:
        checked += each, functools.partial(check, f"after {each.__name__}")
    return checked


# Most passes hand on most groups as they are.
_verified_groups = weakref.WeakSet()


def verify_program_and_nests(program):
    verify_program(program)
    # A later version of a caller's tensor has that tensor's strides, and no room of its own.
    own = program.temporaries
    sizes = {
        buffer: each.size for buffer, each in own.items() if each.home is None or each.home in own
    }
    for group in (*program.groups, *program.checks):
        if group not in _verified_groups:
            verify_nest(group.nest, sizes)
            _verified_groups.add(group)


def verify_results_of(function):
    """Wherever the package has imported it."""

    @functools.wraps(function)
    def checked(*arguments):
        result = function(*arguments)
        if isinstance(result, Nest):
            try:
                verify_nest(result)
            except AssertionError as error:
                raise AssertionError(f"after {function.__name__}: {error}") from error
        return result

    for name, module in list(sys.modules.items()):
        if name.startswith("aclnn.") and vars(module).get(function.__name__) is function:
            setattr(module, function.__name__, checked)


def verify_between_passes():
    pipeline.GRAPH_PASSES = verified(pipeline.GRAPH_PASSES, verify_graph)
    pipeline.LOOP_PASSES = verified(pipeline.LOOP_PASSES, verify_program_and_nests)
    for function in (merging.merge, unrolling.unroll_axis, unrolling.unroll_rows):
        verify_results_of(function)
