"""What `aclnn check` can be pointed at, apart from a Hugging Face model."""

from __future__ import annotations

import functools
import importlib
import logging
import os
import re
import sys
from pathlib import Path
from typing import Any, NamedTuple

from aclnn.errors import brief, invalid

_FUNCTION = re.compile(r"([\w.]+|.+\.py):([\w.]+)")


class Subject(NamedTuple):
    model: Any
    args: Any = ()
    kwargs: Any = None
    notes: tuple[str, ...] = ()
    made_up: bool = False  # whether the arguments are ours, and so may be to blame for an error
    # Calls of the parts that the model's own forward pass never reaches: (part, args, kwargs).
    apart: tuple[tuple[Any, Any, Any], ...] = ()
    left_out: tuple[str, ...] = ()  # inputs that the model takes, and that could not be made up


def names_function(target: str) -> bool:
    return bool(_FUNCTION.fullmatch(target)) and not os.path.exists(target)


def names_export(target: str) -> bool:
    return target.endswith(".pt2") or (os.path.isfile(target) and not target.endswith(".json"))


def described(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:500]}"


def from_function(target: str) -> Subject:
    """`package.module:function` or `path/to/file.py:function`, called without arguments."""
    module, _, name = target.rpartition(":")
    is_file = module.endswith(".py")
    sys.path.insert(0, str(Path(module).resolve().parent) if is_file else os.getcwd())
    try:
        loaded = importlib.import_module(Path(module).stem if is_file else module)
        if is_file and not Path(module).samefile(loaded.__file__ or ""):
            raise ImportError(f"another module is called {loaded.__name__}")
        returned = functools.reduce(getattr, name.split("."), loaded)()  # type: ignore[operator]
    except (Exception, SystemExit) as error:
        rule = "must name a function that can be imported, and called without arguments"
        raise invalid("target", rule, described(error)) from None
    if not (isinstance(returned, tuple | list) and len(returned) in (2, 3)):
        rule = "must return (model, args) or (model, args, kwargs)"
        raise invalid("target", rule, brief(returned))
    return Subject(*returned)


def from_export(target: str) -> Subject:
    import torch

    # It logs a traceback for a file that it cannot read, before it raises.
    logging.getLogger("torch.export").setLevel(logging.ERROR)
    try:
        with open(target, "rb") as file:
            return Subject(torch.export.load(file))
    except Exception as error:
        rule = "must be a file that torch.export.save wrote"
        raise invalid("target", rule, described(error)) from None
