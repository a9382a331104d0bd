"""`aclnn selftest`."""

import enum
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from aclnn.api.variants import OPERATORS, base_of
from aclnn.cli.common import BAD_CALL, exit_on_error
from aclnn.dtypes import BY_NAME
from aclnn.errors import AclnnError, Status, brief, invalid
from aclnn.platform.profile import nearest
from aclnn.platform.selection import resolve_platform
from aclnn.runtime.tensor import device_name

if TYPE_CHECKING:
    from aclnn.selftest.cases import Case

Item = TypeVar("Item")


class Coverage(enum.StrEnum):
    QUICK = "quick"
    STANDARD = "standard"
    FULL = "full"


class Fusion(enum.StrEnum):
    DEFAULT = "default"
    ON = "on"
    OFF = "off"
    BOTH = "both"


def selftest(
    operators: Annotated[
        list[str] | None,
        typer.Option("--op", "-o", help="Only these operators. Repeat it, or use commas."),
    ] = None,
    dtypes: Annotated[
        list[str] | None, typer.Option("--dtype", "-t", help="Only these dtypes.")
    ] = None,
    layouts: Annotated[
        list[str] | None, typer.Option("--layout", "-l", help="Only these layouts.")
    ] = None,
    match: Annotated[
        str,
        typer.Option("--match", "-m", help="A regular expression on operator/sample/dtype/layout."),
    ] = "",
    device: Annotated[str, typer.Option("--device", "-d", help="cpu, cuda or cuda:N.")] = "cpu",
    platform: Annotated[
        str | None, typer.Option("--platform", "-p", help="A profile, a chip or a .toml file.")
    ] = None,
    fuse: Annotated[
        Fusion, typer.Option(help="Whether to fuse. The default is the profile's own.")
    ] = Fusion.DEFAULT,
    coverage: Annotated[
        Coverage, typer.Option(help="How many combinations of sample, dtype and layout to run.")
    ] = Coverage.STANDARD,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not a table.")] = False,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="List every case.")] = False,
) -> None:
    """Check the operators on this machine against NumPy references in float64.

    The exit code is 0 if no case failed, 1 if one did, and 2 if none could be run.
    """
    # Imported here, so that the other commands do not wait for the table.
    from rich.console import Console
    from rich.progress import track

    from aclnn.runtime.cpu.jit import llvmlite_problem
    from aclnn.selftest.memory import allocate
    from aclnn.selftest.report import Report
    from aclnn.selftest.runner import Outcome, run_case

    with exit_on_error(BAD_CALL):
        profile, device = resolve_platform(platform), device_name(device)
        cases = _select(operators, dtypes, layouts, match, coverage)
        # A missing device or compiler is reported once, and not for each case.
        allocate(1, device)
        if device == "cpu" and (problem := llvmlite_problem()):
            raise AclnnError(Status.RUNTIME_ERROR, problem)

    choices = {Fusion.ON: [True], Fusion.OFF: [False], Fusion.BOTH: [True, False]}
    runs = [(case, fused) for case in cases for fused in choices.get(fuse, [profile.fuse])]
    errors = Console(stderr=True)
    # Older releases of rich print an empty line even for a disabled bar.
    progress = (
        track(runs, "Testing", console=errors, transient=True) if errors.is_terminal else runs
    )
    results = [run_case(case, device, platform, fused) for case, fused in progress]
    report = Report(device, profile.name, results)
    if as_json:
        typer.echo(report.to_json())
    else:
        report.show(Console(), every_case=verbose)
    if all(each.outcome is Outcome.NOT_SUPPORTED for each in results):
        typer.echo(f"Nothing ran, as {profile.name} supports none of these cases.", err=True)
        raise typer.Exit(BAD_CALL)
    raise typer.Exit(0 if report.ok else 1)


def _select(
    operators: list[str] | None,
    dtypes: list[str] | None,
    layouts: list[str] | None,
    match: str,
    coverage: Coverage,
) -> "list[Case]":
    from aclnn.selftest.cases import cases_of
    from aclnn.selftest.memory import LAYOUTS
    from aclnn.selftest.table import TABLE

    try:
        pattern = re.compile(match)
    except (re.error, OverflowError, RecursionError) as error:
        raise invalid("--match", f"must be a regular expression ({error})", brief(match)) from None
    known_rows = {name: TABLE[base_of(operator).name] for name, operator in OPERATORS.items()}
    rows = _named("--op", operators, known_rows)
    chosen_dtypes = _named("--dtype", dtypes, BY_NAME)
    chosen_layouts = _named("--layout", layouts, {name: name for name in LAYOUTS})
    cases = [
        case
        for row in rows or TABLE.values()
        for case in cases_of(row, coverage.value, chosen_dtypes, chosen_layouts)
        if pattern.search(case.name)
    ]
    if not cases:
        raise invalid("--op", "with --dtype, --layout and --match must select a case", "no case")
    return cases


def _named(option: str, values: list[str] | None, known: Mapping[str, Item]) -> list[Item]:
    """What a repeated, comma-separated option names, each once."""

    names = [name.strip() for value in values or () for name in value.split(",")]
    for name in names:
        if name not in known:
            raise invalid(
                option, f"must be a known name (the nearest is {nearest(name, known)})", brief(name)
            )
    return list(dict.fromkeys(known[name] for name in names))
