"""Outliers: rows that lie far from their nearest neighbours, by the table's own standard."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from repeval_spark.kernels.arrays import far_rows, rank_within, squared_norms
from repeval_spark.kernels.block import Block

NEIGHBORS = 10
_OUTLYING = 4  # spreads beyond the usual distance
_UNEVEN_NORMS = 5  # the 99th percentile of the norms, over their median


@dataclass(frozen=True)
class Spacing:
    """How far apart a table's rows lie, as the mean distance from a row to its ten nearest, copies aside."""

    usual: float  # the median of that distance
    spread: float  # from there to the 84th percentile
    limit: float  # the score above which a row is an outlier

    @staticmethod
    def of(sample: Block, distances: np.ndarray) -> Spacing:
        """From the `mean_distances` of some rows, and a sample of the table."""
        points = sample.points[~far_rows(sample.points, len(sample) // 100 + 1)]
        radius = np.sqrt(squared_norms(points - points.mean(axis=0, dtype=np.float64)).mean())
        usual, high = np.quantile(distances, [0.5, 0.84]).tolist()
        spread, unrelated = max(high - usual, usual / 20), np.sqrt(2) * radius
        if usual >= 0.65 * unrelated:
            return Spacing(usual, spread, _OUTLYING)
        # Between text embeddings, distances stop at that of unrelated rows. A row whose nearest are nearly that far is
        # an outlier, however few spreads that makes.
        return Spacing(usual, spread, float(np.clip((0.75 * unrelated - usual) / spread, 2, _OUTLYING)))

    def scores(self, distances: np.ndarray) -> np.ndarray:
        """How many spreads each distance lies above the usual one."""
        return (distances - self.usual) / self.spread


@dataclass(frozen=True)
class Lengths:
    """The norms of a table in which they are so uneven that its long vectors are far from everything.

    Popular items in a recommender are like that. Such a table's outliers are found among its unit vectors.
    """

    usual: float
    limit: float  # a longer vector is an outlier whatever its direction

    @staticmethod
    def if_uneven(sample: Block) -> Lengths | None:
        """None where the norms are even enough for plain distances."""
        norms = sample.norms[sample.norms > 0]
        if sample.cosine or not len(norms):
            return None
        low, middle, high, top = np.quantile(norms, [0.25, 0.5, 0.75, 0.99]).tolist()
        if top <= _UNEVEN_NORMS * middle:
            return None
        return Lengths(middle, max(high * (high / low) ** 3, _UNEVEN_NORMS * middle))  # Tukey's far fence, on logs


def mean_distances(query: np.ndarray, distances: np.ndarray, queries: int) -> np.ndarray:
    """Each query's mean distance to its ten nearest, or NaN if it has none. The pairs come nearest first."""
    nearest = rank_within(query) < NEIGHBORS
    counts = np.bincount(query[nearest], minlength=queries)
    sums = np.bincount(query[nearest], distances[nearest], queries)
    return np.divide(sums, counts, out=np.full(queries, np.nan), where=counts > 0)
