"""Draws the pictures of pages in docs/plans.md. It needs Chromium and Pillow.

python tools/draw_plan.py [BROWSER]
"""

import contextlib
import io
import re
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

import aclnn

DOCS = Path(__file__).resolve().parents[1] / "docs"
COLOURS = 256
OPTIONS = [
    "--headless",
    "--no-sandbox",  # It cannot start in most containers, and this page has no script.
    "--disable-background-networking",
    "--disable-lcd-text",
    "--hide-scrollbars",
]


def plan_on(platform):
    half, whole = (aclnn.TensorSpec((512, width), "bfloat16") for width in (2048, 4096))
    _, executor = aclnn.glu_backward.get_workspace_size(half, whole, -1, whole, platform=platform)
    return executor.plan


def timed_example(folder):
    """The guide's first program, under the name that the guide gives it."""
    source = re.search("```python\n(.*?)```", (DOCS / "plans.md").read_text(), re.DOTALL)[1]
    (program := Path(folder, "model.py")).write_text(source)
    with contextlib.redirect_stdout(io.StringIO()):
        return aclnn.profile(runpy.run_path(str(program))["executor"])


def main(browser="chromium"):
    with tempfile.TemporaryDirectory() as folder:
        pages = {
            "plan": (plan_on("ascend910b").to_html(beside=plan_on("native")), "1240,944"),
            "timings": (timed_example(folder).to_html(), "1000,1250"),
        }
        for name, (text, size) in pages.items():
            page, picture = Path(folder, f"{name}.html"), DOCS / f"{name}.png"
            page.write_text(text)
            own = (
                f"--window-size={size}",
                f"--screenshot={picture}",
                f"--user-data-dir={folder}/user",
            )
            command = [browser, *OPTIONS, *own, page.as_uri()]
            subprocess.run(command, check=True, capture_output=True, timeout=120)
            Image.open(picture).convert("RGB").quantize(COLOURS).save(picture, optimize=True)
            print(f"{picture}: {picture.stat().st_size:,} bytes")


if __name__ == "__main__":
    main(*sys.argv[1:])
