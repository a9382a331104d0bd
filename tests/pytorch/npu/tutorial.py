"""The script that opens docs/npu.md, and the steps that mend it."""

import re

from tests.support.programs import ROOT


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs/npu.md").read_text(), re.DOTALL)


def versions():
    """The script as it is given, and after each step."""
    scripts = blocks("py")
    for diff in blocks("diff"):
        lines = diff.splitlines(keepends=True)
        old, new = ("".join(x[1:] for x in lines if x[0] != other) for other in "+-")
        assert scripts[-1].count(old) == 1
        scripts.append(scripts[-1].replace(old, new))
    return scripts
