"""An inverted file: coarse cells, the cells that a query probes, and the search within them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from repeval_spark.kernels.arrays import members, rank_within, spans
from repeval_spark.kernels.block import Block
from repeval_spark.kernels.hashing import content_hash
from repeval_spark.kernels.search import ABSENT, nearest, search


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

    rows: Block
    cells: dict[int, np.ndarray]  # each cell's positions in `rows`, in key order
    dot: bool = False

    @staticmethod
    def of(rows: Block, cells: np.ndarray, k: int, dot: bool = False) -> Shard:
        order = np.argsort(rows.keys)
        hashes = np.concatenate([content_hash(rows.vectors[part]) for part in spans(len(rows), 4_096)])
        order = order[rank_within(hashes[order]) < k]  # past k copies of a vector, none can be chosen
        return Shard(rows, {cell: order[places] for cell, places in members(cells[order])}, dot)

    def search(self, points: np.ndarray, probed: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Each query's k nearest in the probed cells that are here: positions in `rows`, and squared distances."""
        index, gaps = np.full((len(points), k), ABSENT), np.full((len(points), k), np.inf)
        for cell, places in members(probed.ravel()):
            if cell not in self.cells:
                continue
            inside = self.cells[cell]
            references = self.rows.take_points(inside)
            for part in spans(len(places), 8_192):
                asking = places[part] // probed.shape[1]
                found, distances = search(points[asking], references, k, dot=self.dot)
                better = distances[:, 0] <= gaps[asking, -1]
                asking, found, distances = asking[better], found[better], distances[better]
                both = np.hstack([index[asking], np.where(found == ABSENT, ABSENT, inside[found])])
                both_gaps = np.hstack([gaps[asking], distances])
                best = np.arange(len(asking))[:, None], np.lexsort((self.rows.keys[both], both_gaps))[:, :k]
                index[asking], gaps[asking] = both[best], both_gaps[best]
        return index, gaps
