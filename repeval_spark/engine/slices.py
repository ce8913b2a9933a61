"""The values of the `slice_by` columns."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from repeval_spark import limits
from repeval_spark.engine.planner import summary
from repeval_spark.engine.roles import Roles
from repeval_spark.engine.table import Table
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


@summary
def slicings(table: Table, roles: Roles) -> list[Slicing]:
    found = []
    for at, title in enumerate(roles.slices):
        values = table.distinct(f"slice_{at}", limits.SLICES)
        if values is None:
            raise too_many_slices(title)
        found.append(Slicing(f"slice_{at}", title, tuple(values)))
    return found


def too_many_slices(title: str) -> InputError:
    return InputError(
        f"The slice column {title!r} has more than {limits.SLICES:,} distinct values, which is the limit. "
        "Slice by a coarser column, or group its values first."
    )
