"""`aclnn plan`."""

from __future__ import annotations

import ast
import contextlib
import inspect
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from aclnn.api.definition import BuiltIn
from aclnn.api.operator import Operator
from aclnn.api.parameters import Marker
from aclnn.api.quantized import Quantized
from aclnn.cli.common import BAD_CALL, REFUSED, exit_on_error, find_operator, write_file
from aclnn.cli.functions import blaming_the_user, find_function, names_a_file
from aclnn.errors import brief, invalid
from aclnn.platform.selection import resolve_platform
from aclnn.runtime.tensor import TensorSpec, device_name
from aclnn.trees import BRANCHES, items_of

_WORDS = {"true": True, "false": False, "none": None, "inf": float("inf"), "nan": float("nan")}
_MAX_LEAVES = 100_000  # that repeating a list may make


def plan(
    operator: Annotated[
        str, typer.Argument(help="A Python name, an ACLNN name, or file.py:function.")
    ],
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            help="Phase 1's arguments, by position or as name=value. A tensor is 'f16[4,64]', or "
            "'f16[4,64][1,4]' with strides. 'i8[4,64](0.05,-3)' is quantised, with that scale and "
            "zero point. Lists and dicts nest, and '[...] * 30' repeats a list. Outputs that are "
            "left out are inferred."
        ),
    ] = None,
    platform: Annotated[str | None, typer.Option(help="A profile, a chip or a .toml file.")] = None,
    fuse: Annotated[bool | None, typer.Option(help="By default, the profile decides.")] = None,
    device: Annotated[str, typer.Option(help="cpu or cuda. No device is needed.")] = "cpu",
    json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    full: Annotated[bool, typer.Option("--full", help="List every layer and step.")] = False,
    loops: Annotated[bool, typer.Option("--loops", help="Add each launch's loops.")] = False,
    source: Annotated[bool, typer.Option("--source", help="Add each launch's source.")] = False,
    html: Annotated[Path | None, typer.Option(help="Also write a page to this file.")] = None,
    beside: Annotated[str | None, typer.Option(help="A second profile for the page.")] = None,
    tosa: Annotated[Path | None, typer.Option(help="Also write TOSA 1.0 to this file.")] = None,
) -> None:
    """Print the plan of one call, or why the profile refuses it."""
    with exit_on_error(BAD_CALL):
        resolve_platform(platform)
        if json and (loops or source):
            raise invalid(
                "--source" if source else "--loops", "cannot be combined with --json", "both"
            )
        if beside is not None:
            resolve_platform(beside)
            if html is None:
                raise invalid("--beside", "needs --html", "no --html")
        device = device_name(device)
        found = find_function(operator) if names_a_file(operator) else find_operator(operator)
        inputs, outputs = _bind(found, arguments or (), device)
    with exit_on_error(BAD_CALL), _running(found), exit_on_error(REFUSED):
        result = found._plan_alone(inputs, outputs, platform, fuse)
        other = None if beside is None else found._plan_alone(inputs, outputs, beside, fuse)
    if html is not None:
        with exit_on_error(BAD_CALL):
            write_file("--html", html, result.to_html(other, full=full).encode())
    if tosa is not None:
        with exit_on_error(BAD_CALL):
            write_file("--tosa", tosa, result.to_tosa())
    typer.echo(result.to_json() if json else result.to_text(full=full))
    for index, launch in enumerate(result.launches):
        if loops:
            typer.echo(f"\nloops of launch {index}\n{launch.loops}")
        if source:
            typer.echo(f"\nsource of launch {index}\n{launch.source}")


def _running(operator: Operator) -> contextlib.AbstractContextManager[None]:
    if isinstance(operator, BuiltIn):
        return contextlib.nullcontext()
    return blaming_the_user("must be a function that runs on these arguments")


def _bind(operator: Operator, texts: Sequence[str], device: str) -> tuple[list[Any], list[Any]]:
    positional, named = [], {}
    for text in texts:
        name, equals, value = text.partition("=")
        if equals and name.isidentifier():
            named[name] = _parse(value, device)
        else:
            positional.append(_parse(text, device))
    *declared, _, _ = inspect.signature(operator.get_workspace_size).parameters.values()  # type: ignore[attr-defined]
    kinds = operator._kinds if isinstance(operator, BuiltIn) else {}
    try:
        bound = inspect.Signature(declared).bind(*positional, **named)
    except TypeError as error:
        names = ", ".join(each.name for each in declared)
        raise invalid("arguments", f"must fit {operator.name}({names})", error) from None
    outputs = [bound.arguments.get(name, Marker.INFER) for name, _ in operator._outputs]
    bound.apply_defaults()
    inputs = [
        "none"
        if kinds.get(name) == "str" and bound.arguments[name] is None
        else bound.arguments[name]
        for name, _ in operator._inputs
    ]
    return inputs, outputs


def _leaves(tree: Any) -> int:
    return 1 + sum(map(_leaves, items_of(tree))) if isinstance(tree, BRANCHES) else 1


def _parse(text: str, device: str) -> Any:
    """The notation happens to be Python's grammar. It is parsed, and never evaluated."""

    def integers(node: ast.expr) -> Any:
        value = read(node)
        return value if isinstance(value, list) else [value]

    def read(node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(word):
                return _WORDS.get(word.lower(), word)
            case ast.UnaryOp(ast.USub(), operand) if isinstance(
                number := read(operand), int | float
            ):
                return -number
            case ast.List(items) | ast.Tuple(items):
                return [read(item) for item in items]
            case ast.Dict(keys, values) if None not in keys:
                return {read(key): read(value) for key, value in zip(filter(None, keys), values)}
            case ast.BinOp(ast.List() as repeated, ast.Mult(), ast.Constant(int(count))):
                if _leaves(items := read(repeated)) * count <= _MAX_LEAVES:
                    return items * count
            case ast.Subscript(ast.Name(dtype), shape):
                return TensorSpec(integers(shape), dtype.lower(), None, device)
            case ast.Subscript(ast.Subscript(ast.Name(dtype), shape), strides):
                return TensorSpec(integers(shape), dtype.lower(), integers(strides), device)
            case ast.Call(ast.Subscript() as values, [_] | [_, _] as numbers, []):
                return Quantized(read(values), *map(read, numbers))
        raise SyntaxError

    try:
        if text.startswith("--"):
            raise SyntaxError
        return read(ast.parse(re.sub(r"(?<=\w)\[\s*\]", "[()]", text.strip()), mode="eval").body)
    except (SyntaxError, TypeError, ValueError, RecursionError, MemoryError):
        rule = "must be options, tensors such as 'f16[4,64]', numbers, words, or nests of those"
        raise invalid("arguments", rule, brief(text)) from None
