"""Prints pip constraints that hold each requirement in pyproject.toml at its floor."""

import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def floors() -> dict[str, str]:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    # That extra stands in the place of `cuda`, and `make test-cuda12` tries it.
    extras = (each for name, each in project["optional-dependencies"].items() if name != "cuda12")
    groups = project["dependencies"], *extras
    return dict(
        re.match(r"([\w-]+)>=([\d.]+)", requirement).groups()
        for group in groups
        for requirement in group
    )


if __name__ == "__main__":
    # The newest patch of that release, since first ones are sometimes withdrawn.
    for name, version in floors().items():
        print(f"{name}=={version}{'.*' * (version.count('.') < 2)}")
