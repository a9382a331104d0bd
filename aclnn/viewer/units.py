"""Quantities, as people read them."""

from __future__ import annotations


def bytes_text(count: int) -> str:
    """`1.5 MiB`."""
    size = float(count)
    for unit in ("B", "KiB", "MiB", "GiB", "TiB", "PiB"):
        if size < 1024:
            return f"{size:.{3 if size < 999.5 else 4}g} {unit}"
        size /= 1024
    return f"{size:,.0f} EiB"


def counted(count: int, singular: str, plural: str | None = None) -> str:
    """`1 launch`, `2 launches`."""
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"


def seconds_text(seconds: float) -> str:
    """`1.52 ms`."""
    for unit, scale in (("us", 1e6), ("ms", 1e3)):
        if seconds * scale < 999.5:
            return f"{seconds * scale:.3g} {unit}"
    return f"{seconds:,.2f} s"
