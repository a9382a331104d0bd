"""The releases that code which relies on internals was tested with.

On any other, that code turns itself off and public interfaces do its work, a little more slowly.
Each `untested_` function gives the reason for that, or None where the internals may be used.
"""

from __future__ import annotations

import functools
import re
import sys

import numpy as np

from aclnn.platform.interpreter import untested_python

__all__ = ["torch_is_tested", "untested_numpy", "untested_python", "untested_torch"]

OLDEST_TORCH, NEWEST_TORCH = (2, 11), (2, 14)
# NumPy keeps the layout of an array for all of a major release.
NUMPY_ABI = 2


def untested_numpy() -> str | None:
    if np.__version__.startswith(f"{NUMPY_ABI}."):
        return None
    return f"NumPy {np.__version__} is not among the tested releases, {NUMPY_ABI}.x"


def untested_torch() -> str | None:
    """Of the torch that is loaded. A nightly or a build from source may have any internals."""
    version = str(sys.modules["torch"].__version__)
    release = re.fullmatch(r"(\d+)\.(\d+)\.\d+(\.post\d+)?(\+.*)?", version)
    if release and OLDEST_TORCH <= (int(release[1]), int(release[2])) <= NEWEST_TORCH:
        return None
    tested = "{}.{} to {}.{}".format(*OLDEST_TORCH, *NEWEST_TORCH)
    return f"torch {version} is not among the tested releases, {tested}"


@functools.cache
def torch_is_tested() -> bool:
    """Whether the private functions of the loaded torch may be used."""
    return untested_torch() is None
