"""A composed function for the tests of launching, with its input and its reference."""

import aclnn
from tests.support.calling import noise

X = noise(100)


@aclnn.compose
def with_workspace(x):
    """Unfused, it is three launches."""
    return (x + x) * x - x


def expected(x):
    return (x + x) * x - x
