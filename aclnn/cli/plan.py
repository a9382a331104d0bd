"""`aclnn plan`."""

from __future__ import annotations

import ast
import inspect
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from aclnn.api.definition import BuiltIn
from aclnn.api.parameters import Marker
from aclnn.api.quantized import Quantized
from aclnn.cli.common import BAD_CALL, REFUSED, exit_on_error, find_operator, write_file
from aclnn.errors import brief, invalid
from aclnn.platform.selection import resolve_platform
from aclnn.runtime.tensor import TensorSpec, device_name

_WORDS = {"true": True, "false": False, "none": None, "inf": float("inf"), "nan": float("nan")}


def plan(
    operator: Annotated[str, typer.Argument(help="A Python name or an ACLNN name.")],
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            help="Phase 1's arguments, by position or as name=value. A tensor is 'f16[4,64]', or "
            "'f16[4,64][1,4]' with strides. 'i8[4,64](0.05,-3)' is quantised, with that scale and "
            "zero point. Outputs that are left out are inferred."
        ),
    ] = None,
    platform: Annotated[str | None, typer.Option(help="A profile, a chip or a .toml file.")] = None,
    fuse: Annotated[bool | None, typer.Option(help="By default, the profile decides.")] = None,
    device: Annotated[str, typer.Option(help="cpu or cuda. No device is needed.")] = "cpu",
    json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    loops: Annotated[bool, typer.Option("--loops", help="Add each launch's loops.")] = False,
    source: Annotated[bool, typer.Option("--source", help="Add each launch's source.")] = False,
    html: Annotated[Path | None, typer.Option(help="Also write a page to this file.")] = None,
    beside: Annotated[str | None, typer.Option(help="A second profile for the page.")] = None,
    tosa: Annotated[Path | None, typer.Option(help="Also write TOSA 1.0 to this file.")] = None,
) -> None:
    """Print the plan of one call, or why the profile refuses it."""
    with exit_on_error(BAD_CALL):
        found = find_operator(operator)
        resolve_platform(platform)
        if json and (loops or source):
            raise invalid(
                "--source" if source else "--loops", "cannot be combined with --json", "both"
            )
        if beside is not None:
            resolve_platform(beside)
            if html is None:
                raise invalid("--beside", "needs --html", "no --html")
        inputs, outputs = _bind(found, arguments or (), device_name(device))
    with exit_on_error(REFUSED):
        result = found._plan_alone(inputs, outputs, platform, fuse)
        other = None if beside is None else found._plan_alone(inputs, outputs, beside, fuse)
    if html is not None:
        with exit_on_error(BAD_CALL):
            write_file("--html", html, result.to_html(other).encode())
    if tosa is not None:
        with exit_on_error(BAD_CALL):
            write_file("--tosa", tosa, result.to_tosa())
    typer.echo(result.to_json() if json else str(result))
    for index, launch in enumerate(result.launches):
        if loops:
            typer.echo(f"\nloops of launch {index}\n{launch.loops}")
        if source:
            typer.echo(f"\nsource of launch {index}\n{launch.source}")


def _bind(operator: BuiltIn, texts: Sequence[str], device: str) -> tuple[list[Any], list[Any]]:
    positional, named = [], {}
    for text in texts:
        name, equals, value = text.partition("=")
        if equals and name.isidentifier():
            named[name] = _parse(value, device)
        else:
            positional.append(_parse(text, device))
    *declared, _, _ = inspect.signature(operator.get_workspace_size).parameters.values()  # type: ignore[attr-defined]
    try:
        bound = inspect.Signature(declared).bind(*positional, **named)
    except TypeError as error:
        names = ", ".join(each.name for each in declared)
        raise invalid("arguments", f"must fit {operator.name}({names})", error) from None
    outputs = [bound.arguments.get(name, Marker.INFER) for name, _ in operator._outputs]
    bound.apply_defaults()
    inputs = [
        "none"
        if operator._kinds[name] == "str" and bound.arguments[name] is None
        else bound.arguments[name]
        for name, _ in operator._inputs
    ]
    return inputs, outputs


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
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        rule = "must be options, tensors such as 'f16[4,64]', numbers, words, or lists of those"
        raise invalid("arguments", rule, brief(text)) from None
