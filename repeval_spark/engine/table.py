"""A table of blocks. Summaries are written once, against a table on Spark or in memory."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Protocol

import pyarrow as pa
import pyarrow.compute as pc

from repeval_spark.engine import scan
from repeval_spark.engine.decode import side_of
from repeval_spark.engine.scan import Parts, Step
from repeval_spark.kernels.block import Block, block_rows


class Table(Protocol):
    @property
    def rows(self) -> int:
        """An upper bound on the usable rows."""

    @property
    def dimension(self) -> int: ...

    @property
    def number_bytes(self) -> int:
        """The most that one number of a vector takes."""

    @property
    def guessed(self) -> bool:
        """Whether the dimension was taken from the first rows alone."""

    @property
    def root(self) -> Table:
        """The table that is really read. Tables with one root can share a scan."""

    @property
    def steps(self) -> tuple[Step, ...]:
        """What turns the root's blocks into this table's."""

    def scan(self, parts: Parts) -> dict[Any, Any]:
        """Read the table once for all `parts`."""

    def mapped(self, step: Step, dimension: int | None = None) -> Table:
        """With `dimension` if the step changes it."""

    def side(self, which: int) -> Table:
        """One of several embeddings of the same rows."""

    def distinct(self, column: str, most: int) -> list[str] | None:
        """A text column's sorted values, nulls aside; None if there are more than `most`."""

    def non_null(self, column: str) -> int: ...


@dataclass(frozen=True, eq=False)
class MemoryTable:
    """A table small enough for the driver, a sample, or a baseline's random vectors. Its rows are in sample order."""

    block: Block
    guessed: bool = False
    steps: tuple[Step, ...] = ()

    @property
    def rows(self) -> int:
        return len(self.block)

    @property
    def dimension(self) -> int:
        return self.block.dimension

    @property
    def number_bytes(self) -> int:
        return self.block.vectors.itemsize

    @property
    def root(self) -> MemoryTable:
        return self

    def blocks(self) -> Iterator[Block]:
        return self.block.pieces(block_rows(self.dimension))

    def scan(self, parts: Parts) -> dict[Any, Any]:
        return scan.merged(parts, scan.mapped(list(parts.values()), self.blocks(), 0))

    def mapped(self, step: Step, dimension: int | None = None) -> MemoryTable:
        return replace(self, block=step(self.block))

    def side(self, which: int) -> MemoryTable:
        return replace(self, block=side_of(which, self.block))

    def distinct(self, column: str, most: int) -> list[str] | None:
        rejected = [] if self.block.rejected is None else self.block.rejected[column].chunks
        values = pc.unique(pa.chunked_array([self.block.columns[column], *rejected])).drop_null()
        return sorted(values.to_pylist()) if len(values) <= most else None

    def non_null(self, column: str) -> int:
        return len(self.block) - self.block.columns[column].null_count
