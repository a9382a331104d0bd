"""The planner's verifiers, run around each of its passes."""

import functools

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


def verify_between_passes():
    pipeline.GRAPH_PASSES = verified(pipeline.GRAPH_PASSES, verify_graph)
    pipeline.LOOP_PASSES = verified(pipeline.LOOP_PASSES, verify_program)
