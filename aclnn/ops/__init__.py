"""The public operators, one module for each family. Importing a family registers its operators."""

from aclnn.ops import (
    activations,
    arithmetic,
    caches,
    convolutions,
    gates,
    indexing,
    layout,
    norms,
    pools,
    products,
    quantized,
    quantized_products,
    reductions,
)

__all__ = [
    "activations",
    "arithmetic",
    "caches",
    "convolutions",
    "gates",
    "indexing",
    "layout",
    "norms",
    "pools",
    "products",
    "quantized",
    "quantized_products",
    "reductions",
]
