"""Queries with the references that they found, in a form that merges across tasks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from repeval_spark.kernels.arrays import rank_within
from repeval_spark.kernels.block import Block
from repeval_spark.kernels.hashing import mix


@dataclass(frozen=True, eq=False)
class Matches:
    """Pairs, by query and nearest first. Equal distances go to the reference with the smaller key."""

    asking: Block  # the queries' keys and columns, without their vectors
    query: np.ndarray  # for each pair, a position in `asking`
    squared: np.ndarray
    keys: np.ndarray  # the references'
    columns: dict[str, pa.Array]

    def __len__(self) -> int:
        return len(self.query)

    @cached_property
    def ranks(self) -> np.ndarray:
        return rank_within(self.query)

    def where(self, chosen: np.ndarray) -> Matches:
        """The pairs under a mask, or at these positions."""
        rows = np.flatnonzero(chosen) if chosen.dtype == bool else chosen
        columns = {name: column.take(rows) for name, column in self.columns.items()}
        return Matches(self.asking, self.query[rows], self.squared[rows], self.keys[rows], columns)

    def of_queries(self, positions: np.ndarray) -> Matches:
        """`positions` ascend."""
        places = np.full(len(self.asking), -1)
        places[positions] = np.arange(len(positions))
        kept = self.where(places[self.query] >= 0)
        return replace(kept, asking=self.asking.take(positions), query=places[kept.query])

    @staticmethod
    def merged(parts: Sequence[Matches], k: int, once_by: str | None = None) -> Matches:
        """Each query once, in key order, with its k nearest. Of equal vectors that agree in `once_by`, one stays."""
        asking = Block.concat([each.asking for each in parts])
        _, first, places = np.unique(asking.keys, return_index=True, return_inverse=True)
        starts = np.cumsum([0, *(len(each.asking) for each in parts)])
        query = places[np.concatenate([each.query + start for each, start in zip(parts, starts, strict=False)])]
        squared, keys = (np.concatenate([getattr(each, name) for each in parts]) for name in ("squared", "keys"))
        columns = {name: pa.concat_arrays([each.columns[name] for each in parts]) for name in parts[0].columns}
        every = Matches(asking.take(first), query, squared, keys, columns).where(np.lexsort((keys, squared, query)))
        if once_by:
            # Equal references are equally far from a query, so only tied pairs need looking at.
            ties = np.flatnonzero(np.diff(every.squared) == 0)
            tied = np.union1d(ties, ties + 1)
            pairs = every.columns[once_by].to_numpy()[tied] + mix(every.query[tied].astype(np.uint64))
            if len(repeats := tied[rank_within(pairs) > 0]):
                every = every.where(np.delete(np.arange(len(every)), repeats))
        return every.where(every.ranks < k)
