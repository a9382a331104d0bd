"""`aclnn ops`."""

from __future__ import annotations

from json import dumps
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from aclnn import dtypes
from aclnn.api.definition import REGISTRY
from aclnn.api.variants import base_of
from aclnn.cli.common import BAD_CALL, exit_on_error, find_operator
from aclnn.platform.loading import ARM, ASCEND, load_profile
from aclnn.platform.profile import Profile

JSON_FORMAT = 1
_GROUPS = {
    "all": dtypes.ALL,
    "ints": tuple(each for each in dtypes.ALL if each.kind is dtypes.Kind.INTEGER),
    "floats": tuple(each for each in dtypes.ALL if each.is_float),
}
LEGEND = (
    "ints: u8 i8 i16 i32 i64. floats: f16 bf16 f32 f64. no: the chip lacks the operator. "
    "*: accepted, but the vendor's product table excludes the chip, in at least one variant."
)
ARM_LEGEND = (
    "On an Arm profile, a dtype is listed if some call takes it. q8, q16: Quantized tensors. "
    "calibrated: Quantized tensors, after aclnn.calibrate."
)
ARM_HINT = f"The Arm profiles take seconds to try, so name them with --platform: {', '.join(ARM)}."


def ops(
    operators: Annotated[list[str] | None, typer.Argument(help="By default, all.")] = None,
    platform: Annotated[
        list[str] | None, typer.Option(help="A profile, a chip or a .toml file. May be repeated.")
    ] = None,
    json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Print which dtypes each operator takes on each profile."""
    with exit_on_error(BAD_CALL):
        names = [base_of(find_operator(name)).name for name in operators or sorted(REGISTRY)]
        profiles = [load_profile(each) for each in platform or ("native", *ASCEND)]
    if json:
        support = {
            name: {
                "aclnn_names": REGISTRY[name].aclnn_names,
                "platforms": {profile.name: _support(profile, name) for profile in profiles},
            }
            for name in names
        }
        typer.echo(dumps({"format": JSON_FORMAT, "operators": support}, indent=2))
        return
    table = Table(box=None, pad_edge=False)
    for heading in ("operator", *(profile.name for profile in profiles)):
        table.add_column(Text(heading), min_width=len(heading))
    table.columns[0].no_wrap = True
    for name in names:
        table.add_row(name, *(cell(profile, name) for profile in profiles))
    console = Console()
    # Names are never cut short, and in a pipe no row is folded.
    console.width = max(console.width, 110) if console.is_terminal else 1000
    console.print(table)
    typer.echo(f"\n{LEGEND}")
    if not platform or any(profile.primitives for profile in profiles):
        typer.echo(ARM_LEGEND if platform else ARM_HINT)


def _support(profile: Profile, name: str) -> dict[str, Any]:
    available = profile.rule(name, "available")
    support = {
        "available": available,
        "dtypes": profile.accepted_dtypes(name) if available else (),
        "max_rank": profile.rule(name, "max_rank"),
        "product_table": profile.rule(name, "product_table"),
    }
    if profile.primitives:
        from aclnn.cli import probing  # which loads the self-test's samples

        support.update(probing.support(profile, name))
    return support


def cell(profile: Profile, name: str) -> str:
    support = _support(profile, name)
    remaining = set(support["dtypes"])
    words = []
    for dtype in dtypes.ALL:
        if dtype in remaining:
            groups = (
                pair for pair in _GROUPS.items() if dtype in pair[1] and remaining >= set(pair[1])
            )
            word, members = next(groups, (dtype.short, (dtype,)))
            words.append(word)
            remaining -= set(members)
    words += [f"q{8 * dtype.itemsize}" for dtype in support.get("quantized_dtypes", ())]
    words += ["calibrated"] * support.get("needs_calibration", 0)
    mark = "" if profile.rule(name, "product_table") == "listed" else "*"
    return " ".join(words) + mark if words else "no"
