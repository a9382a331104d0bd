"""Measurements as data: a file for each suite, with the machine and the commit that gave it.

A row names its table and its job, and has each contestant's seconds for one call. Every ratio in
the manual is worked out from those.
"""

import json
from pathlib import Path
from typing import Any, NamedTuple

FOLDER = Path(__file__).parent / "results"
SUITES = (
    "operators",
    "families",
    "windows",
    "glu",
    "layouts",
    "tables",
    "products",
    "attention",
    "gradients",
    "llama",
    "models",
    "checker",
    "cuda_host",
)
PEERS = {
    "eager": "eager mode",
    "inductor": "Inductor",
    "onnxruntime": "ONNX Runtime",
    "llama.cpp": "llama.cpp",
    "numpy": "NumPy",
}
DIGITS = 4  # more than the noise leaves meaningful

Row = dict[str, Any]


class Results(NamedTuple):
    machine: dict[str, str]
    commit: str
    started: str
    rows: list[Row]


def speed_up(row: Row) -> float:
    """The fastest peer's time over ours."""
    seconds: dict[str, float] = row["seconds"]
    return min(seconds[peer] for peer in PEERS if peer in seconds) / seconds["aclnn"]


def load(suite: str) -> Results:
    return Results(**json.loads((FOLDER / f"{suite}.json").read_text("utf-8")))


def store(suite: str, results: Results) -> None:
    """With a line for each row, so that two runs can be compared line by line."""
    *heading, _ = results._asdict().items()
    lines = [f"{json.dumps(key)}: {json.dumps(value)}," for key, value in heading]
    rows = ",\n".join(json.dumps(_rounded(row)) for row in results.rows)
    text = "\n".join(["{", *lines, '"rows": [', rows, "]", "}", ""])
    (FOLDER / f"{suite}.json").write_text(text, "utf-8")


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(each) for key, each in value.items()}
    return float(f"{value:.{DIGITS}g}") if isinstance(value, float) else value
