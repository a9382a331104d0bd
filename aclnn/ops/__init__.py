"""The public operators, one module for each family. Importing a family registers its operators."""

from aclnn.ops import (
    activations,
    arithmetic,
    caches,
    convolutions,
    experts,
    gates,
    indexing,
    layout,
    losses,
    norms,
    pools,
    products,
    quantized,
    quantized_products,
    reductions,
    rotary,
)

__all__ = [
    "activations",
    "arithmetic",
    "caches",
    "convolutions",
    "experts",
    "gates",
    "indexing",
    "layout",
    "losses",
    "norms",
    "pools",
    "products",
    "quantized",
    "quantized_products",
    "reductions",
    "rotary",
]
