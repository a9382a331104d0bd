"""Writes aclnn/__init__.pyi, from which editors learn each operator's two signatures."""

import inspect
import subprocess
import sys
import textwrap
from pathlib import Path

import aclnn
from aclnn.api.definition import REGISTRY
from aclnn.api.enums import enum_of
from aclnn.api.parameters import KINDS

TARGET = Path(__file__).parent.parent / "aclnn/__init__.pyi"
HEAD = """\
# Written by tools/write_stub.py from the operators' definitions: run `make derived`.
import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from aclnn.errors import AclnnError, Status
from aclnn.api.composition import compose
from aclnn.api.operator import Operator
from aclnn.runtime.plan import Plan
from aclnn.platform.selection import use_platform
from aclnn.runtime.cache import cache_info
from aclnn.runtime.executor import Executor, empty_workspace
from aclnn.runtime.tensor import TensorSpec
{lazy}

# Tensors and dtypes come from libraries that need not be installed.
Tensor: TypeAlias = Any
DTypeLike: TypeAlias = Any
Platform: TypeAlias = str | os.PathLike[str] | None

__version__: str
operators: Mapping[str, Any]
"""
OPTIONS = "platform: Platform = None, fuse: bool | None = None"


def declare(operator):
    _, *parameters = inspect.signature(operator._definition).parameters.values()
    outputs = [each for each in parameters if KINDS[each.annotation].is_output]

    def spell(parameter):
        text = f"{parameter.name}: {KINDS[parameter.annotation].public_type}"
        if parameter.annotation == "str" and enum_of(operator.name, parameter.name):
            text += " | int"
        if parameter.default is parameter.empty:
            return text
        required = parameter.default is None and "None" not in parameter.annotation
        return f"{text} = {'...' if required else repr(parameter.default)}"

    updated = [each for each in parameters if KINDS[each.annotation].is_updated]
    types = [KINDS[each.annotation].public_type for each in outputs or updated]
    result = types[0] if len(types) == 1 else f"tuple[{', '.join('Tensor' for _ in types)}]"
    result = result.replace("Sequence", "list")
    if not outputs or parameters[0] in outputs:
        one_call = [*map(spell, parameters), "*"]
    else:
        out = types[0] if len(types) == 1 else "Tensor | Sequence[Tensor | None]"
        inputs = [spell(each) for each in parameters if each not in outputs]
        one_call = [*inputs, "*", f"out: {out} | None = None"]
    name = "_" + operator.name.title().replace("_", "")
    # Here it is indented further, and the quotes take six columns more.
    paragraphs = inspect.cleandoc(operator.__doc__).split("\n\n")
    doc = "\n\n".join(textwrap.fill(each, 86) for each in paragraphs).replace("\n", "\n        ")
    return f'''
class {name}(Operator):
    def __call__(self, {", ".join(one_call)}, stream: Any = None, {OPTIONS}) -> {result}:
        """{doc}"""
    def get_workspace_size(self, {", ".join(map(spell, parameters))}, *, {OPTIONS}) -> tuple[int, Executor]: ...

{operator.name}: {name}
'''  # noqa: E501


def stub():
    lazy = "\n".join(f"from {module} import {name}" for name, module in aclnn._LAZY.items())
    text = f"{HEAD.format(lazy=lazy)}__all__ = {sorted(aclnn.__all__)}\n"
    text += "".join(map(declare, REGISTRY.values()))
    twins = (name for name in aclnn.operators if name.startswith("inplace_"))
    text += "\n" + "".join(f"{name}: Any\n" for name in twins if name not in REGISTRY)
    for words in (["format"], ["check", "--select", "I,RUF022", "--fix-only"]):
        command = [sys.executable, "-m", "ruff", *words, "--stdin-filename", str(TARGET)]
        text = subprocess.check_output(command, input=text, text=True)
    return text


if __name__ == "__main__":
    TARGET.write_text(stub())
