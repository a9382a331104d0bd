"""The device functions that kernels call, of which each kernel's source gets only what it uses.

That keeps a source short, and complete without any header. In the `.cuh` files beside this one, a
blank line ends a definition, and a definition uses only earlier ones.
"""

from __future__ import annotations

import functools
import re
from importlib import resources
from typing import NamedTuple

_FILES = (
    *("numbers.cuh", "maths.cuh", "indexing.cuh", "packs.cuh", "teams.cuh"),
    *("contraction.cuh", "streaming.cuh", "rowwise.cuh"),
)
_NAME = re.compile(r"^(?:struct|using) (\w+)|^__device__ [^(\[]*?(\w+)[(\[]", re.MULTILINE)


class _Definition(NamedTuple):
    name: str
    text: str
    uses: frozenset[str]


def definitions_for(source: str) -> str:
    wanted = set(_words(source))
    chosen = []
    for definition in reversed(_definitions()):
        if definition.name in wanted:
            chosen.append(definition.text + "\n\n")
            wanted |= definition.uses
    return "".join(reversed(chosen))


def _words(text: str) -> frozenset[str]:
    return frozenset(re.findall(r"\w+", re.sub(r"//.*", "", text)))


@functools.cache
def _definitions() -> list[_Definition]:
    texts: list[str] = []
    for name in _FILES:
        texts += (
            resources.files(__package__).joinpath(name).read_text("utf-8").strip().split("\n\n")
        )
    matches = ((_NAME.search(text), text) for text in texts)
    return [
        _Definition(found[1] or found[2], text, _words(text)) for found, text in matches if found
    ]
