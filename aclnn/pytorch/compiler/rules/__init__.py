"""A formula in our operators for each aten op that has one."""

from aclnn.pytorch.compiler.rules import pointwise, products, reductions, views
from aclnn.pytorch.compiler.rules.table import RULES, Role, Rule, Unsupported

__all__ = ["RULES", "Role", "Rule", "Unsupported", "pointwise", "products", "reductions", "views"]
