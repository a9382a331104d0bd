"""The stored results, gathered into the kinds of work that the manual reports on."""

from typing import NamedTuple

from benchmarks import results
from benchmarks.results import PEERS, Row


class Workload(NamedTuple):
    title: str
    suite: str
    table: str
    dtype: str = ""  # every one, unless it is given
    is_headline: bool = False

    def rows(self) -> list[Row]:
        rows = (row for row in results.load(self.suite).rows if row["table"] == self.table)
        return [row for row in rows if self.dtype in ("", row.get("dtype"))]

    def peers(self) -> list[str]:
        raced = {name for row in self.rows() for name in row["seconds"]}
        return [title for name, title in PEERS.items() if name in raced]


_OPERATORS = "Elementwise operators, reductions and norms"
_WINDOWS = "Pools and depthwise convolutions"
WORKLOADS = (
    Workload(f"{_OPERATORS}, float32", "operators", "operators", "float32", is_headline=True),
    Workload(f"{_OPERATORS}, bfloat16", "operators", "operators", "bfloat16", is_headline=True),
    Workload("Other families of operators, float32", "families", "families"),
    Workload(f"{_WINDOWS}, float32", "windows", "windows", "float32"),
    Workload(f"{_WINDOWS}, bfloat16", "windows", "windows", "bfloat16"),
    Workload("glu_backward by size", "glu", "glu"),
    Workload("Warm calls on tiny tensors", "glu", "calls"),
    Workload("Awkward layouts", "layouts", "layouts"),
    Workload("Quantised GELU", "tables", "tables"),
    Workload("Matrix products, packed float32", "products", "products", is_headline=True),
    Workload("Convolutions, packed float32", "products", "convolutions", is_headline=True),
    Workload("MobileVLM's projectors", "products", "projectors"),
    Workload("Attention, float32", "attention", "attention", "float32", is_headline=True),
    Workload("Attention, bfloat16", "attention", "attention", "bfloat16"),
    Workload("Backward passes, float32", "gradients", "gradients", "float32"),
    Workload("Backward passes, bfloat16", "gradients", "gradients", "bfloat16"),
    Workload("Generating text with SmolLM2", "llama", "llama", is_headline=True),
    Workload("Compiled models: inference with freeze", "models", "inference", is_headline=True),
    Workload("Compiled models: inference without freeze", "models", "unfrozen"),
    Workload("Compiled models: bfloat16 without its instructions", "models", "bfloat16"),
    Workload("Compiled models: generate", "models", "generate"),
    Workload("Compiled models: training steps", "models", "training", is_headline=True),
    Workload("Compiled models: AdamW alone", "models", "adamw"),
)
