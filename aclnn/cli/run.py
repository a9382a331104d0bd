"""`aclnn run`."""

from __future__ import annotations

import os
import runpy
import sys
import threading
import traceback
from pathlib import Path
from typing import Annotated

import typer

from aclnn.cli.common import BAD_CALL, REFUSED, check_destination, exit_on_error, write_file
from aclnn.errors import AclnnError, brief, invalid, missing
from aclnn.pytorch.checker.calls import NO_SOURCE, Judgement
from aclnn.pytorch.checker.report import Report
from aclnn.pytorch.checker.targets import described
from aclnn.pytorch.npu import simulate_npu

_INTERRUPTED = 130


def run(
    script: Annotated[str, typer.Argument(help="A Python file, or with -m a module.")],
    arguments: Annotated[list[str] | None, typer.Argument(help="The script's own.")] = None,
    platform: Annotated[
        str | None, typer.Option(envvar="ACLNN_PLATFORM", help="A chip, or a .toml file.")
    ] = None,
    module: Annotated[bool, typer.Option("-m", help="Run a module, as python -m does.")] = False,
    json: Annotated[Path | None, typer.Option(help="Also write the report to this file.")] = None,
    html: Annotated[Path | None, typer.Option(help="Also write a page to this file.")] = None,
) -> None:
    """Run a script for Ascend on a simulated npu device, and then report on each of its ops."""
    with exit_on_error(BAD_CALL):
        if platform is None:
            raise missing("--platform", "must name a chip")
        # The script may change the working directory.
        files = {"--json": json and json.absolute(), "--html": html and html.absolute()}
        for option, path in files.items():
            check_destination(option, path)
        if not (module or os.path.isfile(script)):
            raise invalid("script", "must be a file that exists", brief(script))
        report = simulate_npu(platform)
    if "ACLNN_PLATFORM" in os.environ:  # which the device would follow
        os.environ["ACLNN_PLATFORM"] = platform
    report.model = script
    status = _execute(script, arguments or [], module, report)
    if not report.findings:
        report._note("The script ran no op on the npu, so nothing was checked.")
    with exit_on_error(BAD_CALL):
        for (option, path), spell in zip(files.items(), (report.to_json, report.to_html)):
            if path is not None:
                write_file(option, path, spell().encode(errors="replace"))
    typer.echo(f"\n{report}", file=sys.__stdout__)
    raise typer.Exit(status or (0 if report.ok else REFUSED))


def _execute(script: str, arguments: list[str], is_module: bool, report: Report) -> int:
    """The status that Python would have exited with."""
    sys.argv = [script, *arguments]
    sys.path[0] = os.getcwd() if is_module else os.path.dirname(os.path.realpath(script))
    status = 0
    try:
        if is_module:
            runpy.run_module(script, run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(script, run_name="__main__")
    except SystemExit as stop:
        status = stop.code if isinstance(stop.code, int) else int(stop.code is not None)
        if not isinstance(stop.code, int | None):
            print(stop.code, file=sys.stderr)
        if status:
            _record_failure(report, stop, f"it exited with status {status}")
    except BaseException as error:
        status = _INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1
        _print_traceback(error)
        _record_failure(report, error, described(error).removesuffix(": "))
    for thread in threading.enumerate():
        if not thread.daemon and thread is not threading.current_thread():
            thread.join()
    return status


def _print_traceback(error: BaseException) -> None:
    """As on a chip, it starts in the script, and an op's error ends at the call of the op."""
    trace = traceback.TracebackException.from_exception(error)
    stack, ours = trace.stack, str(Path(__file__).parents[1]) + os.sep
    while stack and stack[0].filename in (__file__, runpy.run_path.__code__.co_filename):
        del stack[0]
    if isinstance(error, AclnnError | RuntimeError):
        stack[:] = [each for each in stack if not each.filename.startswith(ours)]
    print("".join(trace.format()), end="", file=sys.stderr)


def _record_failure(report: Report, error: BaseException, cause: str) -> None:
    """A script of which only part has run is never ok."""
    from aclnn.pytorch.checker.sources import users_line  # which imports torch

    source = users_line(list(traceback.walk_tb(error.__traceback__))[::-1])
    source = source or f"{report.model}:{getattr(error, 'lineno', 0)}"
    report.error = f"{cause} ({source})"
    if isinstance(error, AclnnError) and not report.ok:
        report._note(f"The script stopped at {source}, so the rest was not checked.")
        return
    reason = f"the script stopped here, so the rest was not checked: {cause}"
    stopped = Judgement("unknown", None, reason, "Mend that, and run it again.", NO_SOURCE)
    report._add(report.platforms[0].name, "(script)", "forward", stopped, source, "")
