"""Indented C text."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator


class Code:
    def __init__(self) -> None:
        self._lines: list[str] = []
        self._depth = 0

    def line(self, text: str = "") -> None:
        self._lines.append("  " * self._depth + text if text else "")

    def comment(self, text: str) -> None:
        """It starts a paragraph."""
        if self._lines and not self._lines[-1].endswith("{"):
            self.line()
        self.line(f"// {text}")

    @contextlib.contextmanager
    def block(self, head: str, end: str = "}") -> Iterator[None]:
        self.line(f"{head} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.line(end)

    def unrolled(self, variable: str, count: str) -> contextlib.AbstractContextManager[None]:
        """Unrolled, so that the arrays that it indexes live in registers."""
        self.line("#pragma unroll")
        return self.block(f"for (int {variable} = 0; {variable} < {count}; ++{variable})")

    def __str__(self) -> str:
        return "\n".join(self._lines) + "\n"
