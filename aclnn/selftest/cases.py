"""The cases that the table gives rise to, and choosing among them."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
from attrs import frozen

from aclnn.dtypes import DType
from aclnn.selftest.memory import LAYOUTS
from aclnn.selftest.rows import Array, Input, Row, Sample, leaves

Coverage = Literal["quick", "standard", "full"]


@frozen
class Case:
    row: Row
    sample: Sample
    dtype: DType
    layout: str

    @property
    def name(self) -> str:
        return f"{self.row.name}/{self.sample.name}/{self.dtype}/{self.layout}"

    def arguments(self) -> dict[str, Any]:
        """The sample's arguments with data, which is the same on every run and every machine."""
        seed = zlib.crc32(f"{self.row.name}/{self.sample.name}".encode())
        random = np.random.default_rng(seed)

        def drawn(value: object) -> object:
            if isinstance(value, list):
                return [drawn(each) for each in value]
            return value.draw(random, self.dtype) if isinstance(value, Input) else value

        return {name: drawn(value) for name, value in self.sample.arguments.items()}


def expected_outputs(row: Row, arguments: dict[str, Any]) -> dict[str, Array | list[Array]]:
    """The reference for each output that the call asks for."""
    given = {name: value for name, value in arguments.items() if value is not None}
    with np.errstate(all="ignore"):
        results = row.reference(**given)
    return {
        name: result if isinstance(result, list) else np.asarray(result)
        for name, result in zip(row.outputs, results if len(row.outputs) > 1 else [results])
        if leaves(arguments.get(name, None if row.updates else ()))[0] is not None
    }


def cases_of(
    row: Row,
    coverage: Coverage = "standard",
    dtypes: Sequence[DType] = (),
    layouts: Sequence[str] = (),
) -> list[Case]:
    """An empty filter allows everything."""
    chosen = [dtype for dtype in row.dtypes if dtype in dtypes or not dtypes]
    layouts = list(dict.fromkeys(layouts or LAYOUTS))
    if coverage == "quick":
        return list(_each_once(row, chosen, layouts))
    return [
        Case(row, sample, dtype, layout)
        for dtype in chosen
        for layout in layouts
        for sample in (row.samples if coverage == "full" or layout == "dense" else row.samples[:1])
        if dtype in sample.dtypes
    ]


def _each_once(row: Row, dtypes: Sequence[DType], layouts: Sequence[str]) -> Iterator[Case]:
    """Every sample, dtype and layout at least once. Each operator pairs them differently."""
    turn = zlib.crc32(row.name.encode())
    unseen = list(dtypes)
    for step in range(len(row.samples) + len(dtypes) + len(layouts)):
        if step >= max(len(row.samples), len(layouts)) and not unseen:
            return
        sample = row.samples[step if step < len(row.samples) else 0]
        fitting = [dtype for dtype in unseen if dtype in sample.dtypes]
        fitting = fitting or [dtype for dtype in dtypes if dtype in sample.dtypes]
        if fitting:
            dtype = fitting[(turn + step) % len(fitting)]
            unseen = [each for each in unseen if each is not dtype]
            yield Case(row, sample, dtype, layouts[(turn + step) % len(layouts)])
