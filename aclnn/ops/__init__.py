"""The public operators, one module for each family. Importing a family registers its operators."""

from aclnn.ops import activations, arithmetic, gates, layout, norms, reductions

__all__ = ["activations", "arithmetic", "gates", "layout", "norms", "reductions"]
