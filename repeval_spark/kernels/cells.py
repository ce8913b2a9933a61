"""An inverted file: coarse cells, the cells that a query probes, and the search within them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from repeval_spark.kernels.arrays import members, rank_within, runs, spans
from repeval_spark.kernels.block import Block
from repeval_spark.kernels.hashing import content_hash, mix
from repeval_spark.kernels.search import Products, Shortlist, nearest

Pairs = tuple[np.ndarray, np.ndarray, np.ndarray]  # query, position in a shard's rows, and squared distance


@dataclass(frozen=True, eq=False)
class Cells:
    """With one centre, the search is exhaustive."""

    centres: np.ndarray
    probes: int = 1
    dot: bool = False  # a query probes the cells whose centres it has the largest products with

    def of(self, points: np.ndarray) -> np.ndarray:
        """Each point's own cell."""
        return self._nearest(points, 1, False)[:, 0]

    def probed(self, points: np.ndarray) -> np.ndarray:
        """(points, probes): the cells that each point searches."""
        return self._nearest(points, self.probes, self.dot)

    def _nearest(self, points: np.ndarray, many: int, dot: bool) -> np.ndarray:
        if len(self.centres) == 1:
            return np.zeros((len(points), 1), np.int32)
        return nearest(points, self.centres, many, dot).astype(np.int32)


@dataclass(frozen=True, eq=False)
class Shard:
    """Some cells' references, ready to be searched."""

    rows: Block  # by cell, and then by key
    cells: dict[int, slice]
    products: Products
    apart_by: str | None = None  # no query finds a reference with its own value in this integer column

    @staticmethod
    def of(rows: Block, cells: np.ndarray, k: int, dot: bool = False, apart_by: str | None = None) -> Shard:
        order = np.argsort(rows.keys)
        hashes = np.concatenate([content_hash(rows.vectors[part]) for part in spans(len(rows), 4_096)])
        # Past k copies of a vector, none can be chosen; nor past 2k, if a query may have to pass over k of them.
        if apart_by:
            groups = mix(rows.columns[apart_by].to_numpy().view(np.uint64))
            order = order[rank_within((hashes + groups)[order]) < k]
        order = order[rank_within(hashes[order]) < (2 * k if apart_by else k)]
        order = order[np.argsort(cells[order], kind="stable")]
        rows = rows.take(order)
        return Shard(rows, dict(runs(cells[order])), Products(rows.points, np.float32, dot), apart_by)

    def search(self, queries: Block, probed: np.ndarray, k: int) -> Pairs:
        """Each query's k nearest in the probed cells that are here, by query and nearest first."""
        groups = None
        if self.apart_by:
            groups = queries.columns[self.apart_by].to_numpy(), self.rows.columns[self.apart_by].to_numpy()
        shortlist = Shortlist(queries.points, self.products, k, groups=groups)
        for probes in (probed[:, :1], probed[:, 1:]):  # the nearest cell sets a limit that few in the others beat
            for cell, places in members(probes.ravel()):
                if cell in self.cells:
                    shortlist.consider(places // probes.shape[1], self.cells[cell])
        return shortlist.nearest(self.rows.keys)
