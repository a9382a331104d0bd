"""A formula in our operators for each aten op that has one."""

from aclnn.pytorch.compiler.rules import (
    calls,
    channel_norms,
    losses,
    orders,
    plain,
    pointwise,
    products,
    reductions,
    views,
)
from aclnn.pytorch.compiler.rules.table import RULES, Role, Rule, Unsupported

__all__ = [
    "RULES",
    "Role",
    "Rule",
    "Unsupported",
    "calls",
    "channel_norms",
    "losses",
    "orders",
    "plain",
    "pointwise",
    "products",
    "reductions",
    "views",
]
