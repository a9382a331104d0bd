"""Draws docs/plan.png, the picture of a plan's page. It needs Chromium and Pillow.

python tools/draw_plan.py [BROWSER]
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

import aclnn

PICTURE = Path(__file__).resolve().parents[1] / "docs" / "plan.png"
COLOURS = 256
OPTIONS = [
    "--headless",
    "--no-sandbox",  # It cannot start in most containers, and this page has no script.
    "--disable-background-networking",
    "--disable-lcd-text",
    "--hide-scrollbars",
    "--window-size=1240,944",
    f"--screenshot={PICTURE}",
]


def plan_on(platform):
    half, whole = (aclnn.TensorSpec((512, width), "bfloat16") for width in (2048, 4096))
    _, executor = aclnn.glu_backward.get_workspace_size(half, whole, -1, whole, platform=platform)
    return executor.plan


def main(browser="chromium"):
    with tempfile.TemporaryDirectory() as folder:
        page = Path(folder, "plan.html")
        page.write_text(plan_on("ascend910b").to_html(beside=plan_on("native")))
        command = [browser, *OPTIONS, f"--user-data-dir={folder}/profile", page.as_uri()]
        subprocess.run(command, check=True, capture_output=True, timeout=120)
    Image.open(PICTURE).convert("RGB").quantize(COLOURS).save(PICTURE, optimize=True)
    print(f"{PICTURE}: {PICTURE.stat().st_size:,} bytes")


if __name__ == "__main__":
    main(*sys.argv[1:])
