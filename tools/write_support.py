"""Writes docs/support.md, the table of `aclnn ops` for every built-in profile."""

from pathlib import Path

from aclnn.api.definition import REGISTRY
from aclnn.cli.ops import ARM_LEGEND, LEGEND, cell
from aclnn.platform.loading import ARM, ASCEND, load_profile

TARGET = Path(__file__).parent.parent / "docs/support.md"
HEAD = """\
# Support

The dtypes that each operator takes on each profile. `make derived` writes this page from the
profiles, and `aclnn ops` prints the same. [Operators](operators.md) has the rules on shapes.
"""


def table(names):
    profiles = list(map(load_profile, names))
    rows = [("operator", *names), ("---",) * (1 + len(names))]
    rows += [(f"`{name}`", *(cell(each, name) for each in profiles)) for name in sorted(REGISTRY)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def page():
    parts = (
        "## Native and Ascend",
        LEGEND,
        table(("native", *ASCEND)),
        "## Arm",
        ARM_LEGEND,
        table(ARM),
    )
    return HEAD + "".join(f"\n{part}\n" for part in parts).replace("*", "\\*")


if __name__ == "__main__":
    TARGET.write_text(page())
