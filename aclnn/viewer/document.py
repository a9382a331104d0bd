"""What every page has: it runs no script, fetches nothing, and fits in a notebook."""

from __future__ import annotations

from importlib import resources

from aclnn.viewer.markup import Content, Markup, tag

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def document(title: str, stylesheet: str, body: Content, *, framed: bool = False) -> str:
    """`stylesheet` names a file of this package. A `framed` page is one for `frame`."""
    style = resources.files("aclnn.viewer").joinpath(stylesheet).read_text(encoding="utf-8")
    head = [
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        # Without a base of its own, a link within the frame would load the notebook into it.
        tag("base", href="about:srcdoc") if framed else None,
        tag("title", title),
        tag("style", Markup(style)),
    ]
    page = tag("html", tag("head", head), body, lang="en")
    # As ASCII, it can be written in any encoding, whatever a user's names hold.
    return f"<!doctype html>\n{page}\n".encode("ascii", "xmlcharrefreplace").decode()


def frame(page: str, title: str, height: int) -> Markup:
    """For a notebook. The frame keeps the page's style and the notebook's apart."""
    style = "width:100%;height:100%;border:0"
    inner = tag("iframe", srcdoc=page, sandbox="", title=title, style=style)
    return tag("div", inner, style=f"height:{height}px;resize:vertical;overflow:hidden")
