"""The values of the `slice_by` columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from repeval_spark import limits
from repeval_spark.data.rows import Rows
from repeval_spark.data.table import Table
from repeval_spark.errors import InputError
from repeval_spark.kernels.clusterings import text_codes


@dataclass(frozen=True)
class Slicing:
    column: str  # slice_0, slice_1, ...
    title: str  # what the user calls it
    values: tuple[str, ...]

    @property
    def keys(self) -> tuple[str, ...]:
        return tuple(f"{self.title}={value}" for value in self.values)

    def codes(self, columns: Mapping[str, Any] | pa.Table | None) -> np.ndarray:
        return np.zeros(0, np.intp) if columns is None else text_codes(columns[self.column], self.values)


def find_slicings(table: Table, titles: Sequence[str]) -> list[Slicing]:
    slicings = []
    for at, title in enumerate(titles):
        values = table.distinct(f"slice_{at}", limits.SLICES)
        if values is None:
            raise _too_many(title)
        slicings.append(Slicing(f"slice_{at}", title, tuple(values)))
    return slicings


def require_few_slices(rows: Rows) -> None:
    """For rows that are never opened as a table of vectors."""
    for at, title in enumerate(rows.slices):
        if rows.frame.select(f"slice_{at}").distinct().limit(limits.SLICES + 1).count() > limits.SLICES:
            raise _too_many(title)


def _too_many(title: str) -> InputError:
    return InputError(
        f"The slice column {title!r} has more than {limits.SLICES:,} distinct values, which is the limit. "
        "Slice by a coarser column, or group its values first."
    )
