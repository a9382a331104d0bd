"""Whether this Python is one whose internals aclnn was tested with.

It lies below `runtime.versions`, which asks the same of libraries, as `selection` needs it too.
"""

from __future__ import annotations

import sys

OLDEST_PYTHON, NEWEST_PYTHON = (3, 11), (3, 14)


def untested_python() -> str | None:
    """Why code may not rely on this interpreter's internals, or None if it may."""
    name, version = sys.implementation.name, sys.version_info
    if name == "cpython" and version[3] == "final" and version[:2] <= NEWEST_PYTHON:
        return None
    tested = "CPython {}.{} to {}.{}".format(*OLDEST_PYTHON, *NEWEST_PYTHON)
    stage = "" if version[3] == "final" else f" {version[3]}"
    return f"{name} {version[0]}.{version[1]}{stage} is not among the tested releases, {tested}"
