"""A formula in our operators for each aten op that has one."""

from aclnn.pytorch.compiler.rules import (
    attention,
    calls,
    channel_norms,
    decompositions,
    indexing,
    losses,
    orders,
    plain,
    pointwise,
    products,
    reductions,
    views,
    windows,
    winograd,
)
from aclnn.pytorch.compiler.rules.table import RULES, Role, Rule, Unsupported

__all__ = [
    "RULES",
    "Role",
    "Rule",
    "Unsupported",
    "attention",
    "calls",
    "channel_norms",
    "decompositions",
    "indexing",
    "losses",
    "orders",
    "plain",
    "pointwise",
    "products",
    "reductions",
    "views",
    "windows",
    "winograd",
]
