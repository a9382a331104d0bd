"""Between a layout such as "BSH" and [batch, heads, tokens, size], which the steps take."""

from __future__ import annotations

from aclnn.errors import brief, invalid
from aclnn.l0ops.graph import Value
from aclnn.l0ops.movement import reshape, transpose

LAYOUTS = "BNSD BSND BSH SBH TND"


def shape_of(tensor: Value) -> str:
    return f"shape {list(tensor.shape)}"


def check_layout(layout: str, allowed: str, where: str = "") -> None:
    if layout not in allowed.split():
        raise invalid(
            "layout", f"must be one of {', '.join(allowed.split())}{where}", brief(layout)
        )


def _split_heads(name: str, tensor: Value, heads: int, size: int) -> Value:
    """Its last axis as two. Either the number of heads or their size may be 0, for unknown."""
    *leading, width = tensor.shape
    if width % (heads or size):
        whole = f"{heads} heads" if heads else f"heads of {size}"
        raise invalid(name, f"must have a last extent that divides into {whole}", shape_of(tensor))
    heads, size = (heads, width // heads) if heads else (width // size, size)
    return reshape(tensor, (*leading, heads, size))


def by_heads(name: str, tensor: Value, layout: str, heads: int = 0, size: int = 0) -> Value:
    """Where the layout joins the heads, their number or their size must be given."""
    if tensor.rank != len(layout):
        raise invalid(name, f"must be [{', '.join(layout)}]", shape_of(tensor))
    if layout == "BNSD":
        return tensor
    if layout == "TND":
        tensor = reshape(tensor, (1, *tensor.shape))
    elif layout.endswith("H"):
        tensor = _split_heads(name, tensor, heads, size)
    return transpose(tensor, (1, 2, 0, 3) if layout == "SBH" else (0, 2, 1, 3))


def in_layout(tensor: Value, layout: str) -> Value:
    """The inverse of `by_heads`."""
    if layout == "BNSD":
        return tensor
    tensor = transpose(tensor, (2, 0, 1, 3) if layout == "SBH" else (0, 2, 1, 3))
    first, second, heads, size = tensor.shape
    if layout == "TND":
        return reshape(tensor, (second, heads, size))
    return reshape(tensor, (first, second, heads * size)) if layout.endswith("H") else tensor


def statistics_layout(layout: str) -> str:
    return "TND" if layout == "TND" else "BNSD"
