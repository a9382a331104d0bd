"""Attention. Importing the package registers its operators."""

from aclnn.ops.attention import definitions

__all__ = ["definitions"]
