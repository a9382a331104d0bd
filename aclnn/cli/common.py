"""What the commands share: finding an operator, and reporting an error."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import typer

import aclnn
from aclnn.api.definition import BuiltIn
from aclnn.errors import AclnnError, brief, invalid
from aclnn.platform.profile import nearest

REFUSED, BAD_CALL = 1, 2


@contextlib.contextmanager
def exit_on_error(code: int) -> Iterator[None]:
    try:
        yield
    except AclnnError as error:
        typer.echo(str(error), err=True)
        raise typer.Exit(code) from None


def find_operator(name: str) -> BuiltIn:
    operator = aclnn.operators.get(name)
    if not isinstance(operator, BuiltIn):
        rule = (
            f"must be one that `aclnn ops` lists (the nearest is {nearest(name, aclnn.operators)})"
        )
        raise invalid("operator", rule, brief(name))
    return operator


def check_destination(option: str, path: Path | None) -> None:
    """Before long work. `Path.is_dir` would raise for a name that is too long."""
    if path is not None and (os.path.isdir(path) or not os.path.isdir(path.parent)):
        raise invalid(option, "must name a file in a folder that exists", brief(str(path)))


def write_file(option: str, path: Path, content: bytes) -> None:
    try:
        path.write_bytes(content)
    except (OSError, ValueError) as error:
        raise invalid(option, "must name a file that can be written", error) from None
