"""HTML in which whatever was not built here is text."""

from __future__ import annotations

import html
from collections.abc import Iterable
from typing import TypeAlias

Content: TypeAlias = "str | Iterable[Content] | None"
_VOID = frozenset({"base", "br", "meta"})


class Markup(str):
    """A string that is already HTML. Any operation on it gives plain text again."""


def tag(name: str, /, *content: Content, **attributes: str | float | None) -> Markup:
    """An element. `name` may carry classes, as in `div.row.idle`. None is left out anywhere."""
    name, *classes = name.split(".")
    attributes = {"class": " ".join(filter(None, classes)) or None, **attributes}
    opening = "".join(
        f' {key.replace("_", "-")}="{html.escape(str(value))}"'
        for key, value in attributes.items()
        if value is not None
    )
    closing = "" if name in _VOID else f"{_render(content)}</{name}>"
    return Markup(f"<{name}{opening}>{closing}")


def joined(separator: Content, items: Iterable[Content]) -> list[Content]:
    return [part for item in items for part in (separator, item)][1:]


def _render(content: Content) -> str:
    if isinstance(content, str):
        return content if type(content) is Markup else html.escape(content, quote=False)
    return "" if content is None else "".join(map(_render, content))
