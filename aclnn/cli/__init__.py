"""The command line. It exits with 1 for a refusal or a failure, and with 2 for a bad call."""

import typer

from aclnn.cli.check import check
from aclnn.cli.info import info
from aclnn.cli.ops import ops
from aclnn.cli.plan import plan
from aclnn.cli.run import run
from aclnn.cli.selftest import selftest

app = typer.Typer(
    help="Plan fused operators, and see what each platform profile accepts.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
# An argument such as -1 is no option.
app.command(context_settings={"ignore_unknown_options": True})(plan)
app.command()(ops)
app.command()(check)
# Whatever follows the script is its own.
app.command(context_settings={"allow_interspersed_args": False})(run)
app.command()(selftest)
app.command()(info)


def main() -> None:
    app(prog_name="aclnn")
