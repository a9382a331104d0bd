"""Finding a user's composed function from `file.py:function`."""

from __future__ import annotations

import contextlib
import difflib
import importlib.util
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer

from aclnn.api.composition import compose
from aclnn.api.operator import Operator
from aclnn.errors import brief, invalid

_LIBRARY = Path(__file__).parents[1]


def names_a_file(target: str) -> bool:
    return ":" in target or target.endswith(".py")


def find_function(target: str) -> Operator:
    """A plain function is composed here."""
    file, _, name = target.rpartition(":")
    if not (file.endswith(".py") and all(map(str.isidentifier, name.split(".")))):
        raise invalid("operator", "must be an operator's name, or file.py:function", brief(target))
    found = _load(Path(file))
    for part in name.split("."):
        with blaming_the_user(f"must name something that can be read from {file}"):
            value = getattr(found, part, None)
        if value is None:
            close = difflib.get_close_matches(part, dir(found), 1)
            hint = "".join(f" (the nearest is {each})" for each in close)
            raise invalid("operator", f"must name a function in {file}{hint}", brief(name))
        found = value
    if isinstance(found, Operator):
        return found
    if isinstance(found, type) or not callable(found):
        raise invalid("operator", f"must name a function in {file}", f"{name}, {brief(found)}")
    return compose(found)


def _load(path: Path) -> Any:
    """As an import would, so its `__main__` block does not run."""
    try:
        path.open("rb").close()
    except (OSError, ValueError) as error:
        raise invalid("operator", "must name a file that can be read", error) from None
    name = f"_{path.stem}_" if path.stem in {"__main__", *sys.modules} else path.stem
    spec = importlib.util.spec_from_file_location(name, path.resolve())
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(path.resolve().parent))
    with blaming_the_user("must name a file that can be imported"):
        spec.loader.exec_module(module)
    return module


@contextlib.contextmanager
def blaming_the_user(rule: str) -> Iterator[None]:
    """What the user's code raises becomes an error with its line. It prints to standard error."""
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    except typer.Exit:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        files = (each for each in frames if not each.filename.startswith("<"))
        own = [each for each in files if _LIBRARY not in Path(each.filename).parents]
        where = "".join(f" at {each.filename}:{each.lineno}" for each in own[-1:])
        text = str(error).strip().partition("\n")[0][:500]
        raise invalid("operator", rule, f"{type(error).__name__}{where}: {text}") from None
