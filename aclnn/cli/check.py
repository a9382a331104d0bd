"""`aclnn check`."""

from __future__ import annotations

import contextlib
import importlib.util
import sys
from pathlib import Path
from typing import Annotated

import typer

from aclnn.cli.common import BAD_CALL, REFUSED, check_destination, exit_on_error, write_file
from aclnn.errors import brief, invalid
from aclnn.platform.ascend.torch_npu import chip_for
from aclnn.pytorch.checker import chosen_profiles, targets
from aclnn.pytorch.checker.huggingface import from_configuration
from aclnn.pytorch.checker.report import Report
from aclnn.pytorch.npu.checking import device_if_used

_HUB = "For a Hugging Face model:"


def check(
    target: Annotated[
        str,
        typer.Argument(
            help="package.module:function, which returns a model and its arguments; a torch.export "
            "file; or a Hugging Face model's name or folder, of which only the config is read."
        ),
    ],
    platform: Annotated[
        list[str] | None,
        typer.Option(help="A chip, a .toml file or 'all', the default. It may be repeated."),
    ] = None,
    backward: Annotated[bool, typer.Option("--backward", help="Check gradients too.")] = False,
    json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    html: Annotated[Path | None, typer.Option(help="Also write a page to this file.")] = None,
    dtype: Annotated[str | None, typer.Option(help=f"{_HUB} by default, its config's.")] = None,
    batch: Annotated[int | None, typer.Option(min=1, help=f"{_HUB} 1 by default.")] = None,
    tokens: Annotated[int | None, typer.Option(min=1, help=f"{_HUB} 128 by default.")] = None,
    attention: Annotated[str | None, typer.Option(help=f"{_HUB} sdpa or eager.")] = None,
) -> None:
    """Say whether a PyTorch model will run on Ascend chips, without one and without its weights."""
    # What the model prints must not get into the report.
    with exit_on_error(BAD_CALL), contextlib.redirect_stdout(sys.stderr):
        names = [name for each in platform or () for name in each.split(",")]
        profiles = chosen_profiles(names or None)
        check_destination("--html", html)
        if importlib.util.find_spec("torch") is None:
            raise invalid("check", "needs PyTorch: pip install 'aclnn[torch]'", "no torch")
        is_function = targets.names_function(target)
        if is_function or targets.names_export(target):
            options = {"dtype": dtype, "batch": batch, "tokens": tokens, "attention": attention}
            for name in (name for name, value in options.items() if value is not None):
                raise invalid(f"--{name}", "is for a Hugging Face model", brief(target))
            if is_function:
                with device_if_used(target.rpartition(":")[0], next(iter(profiles.values()))):
                    subject = targets.from_function(target)
            else:
                subject = targets.from_export(target)
        else:
            subject = from_configuration(
                target,
                dtype=dtype,
                batch=batch,
                tokens=tokens,
                attention=attention,
                backward=backward,
            )
        from aclnn.pytorch.checker.tracing import trace

        report = Report(target, profiles, backward, subject.notes)
        trace(subject, list(map(chip_for, profiles)), report)
        if html is not None:
            write_file("--html", html, report.to_html().encode(errors="replace"))
    typer.echo(report.to_json() if json else str(report))
    raise typer.Exit(0 if report.ok else REFUSED)
