"""Rows of results as Markdown tables, for the terminal and for the manual alike."""

import statistics
from collections.abc import Callable, Iterable, Sequence

from benchmarks.results import PEERS, Row, speed_up

Cells = dict[str, str]

SCALES = {"µs": 1e6, "ms": 1e3, "s": 1}
SLOWER = 0.9  # a speed-up below this is a loss beyond the noise


def _number(value: float) -> str:
    """To three digits, and whole from 100 up."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def _times(unit: str) -> Callable[[Row], Cells]:
    def cells(row: Row) -> Cells:
        times = row["seconds"].items()
        return {f"{PEERS.get(name, name)}, {unit}": _number(t * SCALES[unit]) for name, t in times}

    return cells


def _speed_up(row: Row) -> Cells:
    return {"speed-up": f"{speed_up(row):.2f}"}


def _arithmetic(row: Row) -> Cells:
    rates = {name: row["operations"] / each for name, each in row["seconds"].items()}
    cells = {PEERS.get(name, name): _number(each / 1e9) for name, each in rates.items()}
    return cells | {"of peak": f"{rates['aclnn'] / row['peak']:.0%}"}


def _formats(row: Row) -> Cells:
    cells = {}
    for name, seconds in row["seconds"].items():
        cells[name] = f"{row['seconds']['float32'] / seconds:.2f}"
        if "bandwidth" in row:
            cells[name] += f" ({row['read'][name] / seconds / row['bandwidth']:.0%})"
    return cells


def _tokens(row: Row) -> Cells:
    cells = {name: _number(1 / each) for name, each in row["seconds"].items()} | _speed_up(row)
    if bandwidth := row.get("bandwidth"):
        share = row["read"] / row["seconds"]["aclnn"] / bandwidth
        cells["of read bandwidth"] = f"{share:.0%} of {bandwidth / 1e9:.0f} GB/s"
    return cells


def _generation_costs(row: Row) -> Cells:
    return {
        **{f"divergence, {name}": f"{each:.1e}" for name, each in row["divergence"].items()},
        "memory": f"{row['memory'] / row['held']:.2f} of {row['held'] / 1e6:.0f} MB",
        "planning, ms": f"{row['planning'] * 1e3:.0f}",
    }


def _scaling(row: Row) -> Cells:
    (quick, slow), (small, large) = row["seconds"].values(), row["workspace"].values()
    return {"time": f"{slow / quick:.1f}", "workspace": f"{large / small:.1f}" if small else "none"}


def _model(row: Row) -> Cells:
    first = {PEERS.get(name, name): each for name, each in row.get("first call", {}).items()}
    return {
        "error": f"{row['error']:.0e}" if row["error"] else "0",
        **{f"first call, {name}, s": f"{each:.1f}" for name, each in first.items()},
    }


def _launches(row: Row) -> Cells:
    return {name: str(row[name]) for name in ("launches", "driver launches")}


def _memory(row: Row) -> Cells:
    return {"peak memory, MB": f"{row['memory'] / 1e6:.0f}"}


_MICROSECONDS, _MILLISECONDS = (_times("µs"), _speed_up), (_times("ms"), _speed_up)
_MODEL = (*_MILLISECONDS, _model)
# Each table's title, and what makes its columns after the labels.
TABLES: dict[str, tuple[str, Sequence[Callable[[Row], Cells]]]] = {
    "operators": ("Elementwise operators, reductions and norms", _MICROSECONDS),
    "families": ("Other families of operators", _MICROSECONDS),
    "windows": ("Pools and depthwise convolutions", _MICROSECONDS),
    "glu": ("glu_backward by size", _MICROSECONDS),
    "calls": ("Warm calls on tiny tensors", _MICROSECONDS),
    "start-up": ("Start-up", [_times("s")]),
    "layouts": ("Awkward layouts", _MICROSECONDS),
    "alternating": ("Alternating with PyTorch's operators", _MICROSECONDS),
    "scaling": ("Growth at ten times the rows", [_scaling]),
    "tables": ("Quantised GELU", _MICROSECONDS),
    "products": ("Matrix products, in GFLOP/s", [_arithmetic, _speed_up]),
    "convolutions": ("Convolutions, in GFLOP/s", [_arithmetic, _speed_up]),
    "formats": ("Narrow weights, as speed-ups over float32", [_formats]),
    "projectors": ("MobileVLM's projectors", _MILLISECONDS),
    "attention": ("Attention", _MICROSECONDS),
    "gradients": ("Backward passes", _MILLISECONDS),
    "llama": ("Generating text, in tokens a second", [_tokens]),
    "llama costs": ("Generating text: accuracy, memory and planning", [_generation_costs]),
    "inference": ("Inference with `freeze`", _MODEL),
    "unfrozen": ("Inference without `freeze`", _MODEL),
    "bfloat16": ("Inference in bfloat16", _MODEL),
    "generate": ("transformers' `generate`", _MODEL),
    "sentences": ("Five lengths of sentence", _MODEL),
    "training": ("Training steps", _MODEL),
    "adamw": ("AdamW alone", _MODEL),
    "checker": ("Checking a 7B Llama", [_times("s"), _memory]),
    "judged": ("One op on a tiny tensor, under a chip's rules", [_times("µs")]),
    "cuda_host": ("The host's time for a CUDA call", [_launches, _times("µs")]),
}


def _labels(row: Row) -> Cells:
    return {key: each for key, each in row.items() if key != "table" and isinstance(each, str)}


def label(row: Row) -> str:
    return ", ".join(_labels(row).values())


def describe(machine: dict[str, str]) -> str:
    processor, threads, system, *versions = machine.items()
    software = ", ".join(map(" ".join, versions))
    return f"a `{processor[1]}` processor with {threads[1]} threads ({system[1]}, {software})"


def markdown(rows: Sequence[Cells], words: Iterable[str]) -> str:
    """The columns named in `words` are aligned left, and the others right."""
    # The fullest row first, so that a column which some rows lack keeps its place.
    columns = list(dict.fromkeys(key for row in sorted(rows, key=len)[::-1] for key in row))
    lines = [columns, ["---" if each in words else "--:" for each in columns]]
    lines += ([row.get(each, "") for each in columns] for row in rows)
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def statistics_of(rows: Sequence[Row]) -> Cells:
    ratios = [speed_up(row) for row in rows]
    return {
        "jobs": str(len(rows)),
        "median": f"{statistics.median(ratios):.2f}",
        "geometric mean": f"{statistics.geometric_mean(ratios):.2f}",
        "lowest": f"{min(ratios):.2f}",
        f"below {SLOWER}": str(sum(each < SLOWER for each in ratios)),
    }


def tables(rows: Sequence[Row], heading: str) -> str:
    parts = []
    for name in dict.fromkeys(row["table"] for row in rows):
        title, columns = TABLES[name]
        chosen = [row for row in rows if row["table"] == name]
        cells = [_labels(row) for row in chosen]
        for row, line in zip(chosen, cells):
            for make in columns:
                line.update(make(row))
        text = f"{heading} {title}\n\n{markdown(cells, _labels(chosen[0]))}"
        if len(chosen) > 1 and "speed-up" in cells[0]:
            found = statistics_of(chosen).items()
            text += "\n" + " ".join(f"{key.capitalize()}: {each}." for key, each in found) + "\n"
        parts.append(text)
    return "\n".join(parts)
