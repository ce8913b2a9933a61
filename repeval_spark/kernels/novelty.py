"""Rows of one sample that are unlike any in another, and rows that nearly repeat an earlier one."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from repeval_spark import limits
from repeval_spark.kernels.arrays import far_rows, members, squared_norms
from repeval_spark.kernels.block import Block
from repeval_spark.kernels.search import search

NEIGHBORS = 10
LEAST_ROWS = 24
_SAMPLED_REFERENCES = 10_000
_SAMPLED_QUERIES = 3_000
_NEAR = 0.15  # of the root-mean-square radius
_MOST_PAIRS = 1e8


@dataclass(frozen=True, eq=False)
class Spacing:
    """How far apart the training rows lie: the distance from each to its tenth nearest."""

    references: Block
    distances: np.ndarray

    @staticmethod
    def of(sample: Block, whole: bool) -> Spacing:
        """Above 20,000 rows, from the head of the sample. Copies count once, or they would make the rest look far."""
        exact = whole and len(sample) <= limits.EXACT_ROWS
        references = sample.head(len(sample) if exact else _SAMPLED_REFERENCES).bare().distinct()
        asking = references.head(len(sample) if exact else _SAMPLED_QUERIES)
        return Spacing(references, _to_neighbor(asking, references, min(NEIGHBORS + 1, len(references))))

    def excess(self, rows: Block) -> np.ndarray:
        """Each row's distance to its tenth nearest training row, less the most that is usual. Above 0, it is novel."""
        middle, top = np.quantile(self.distances, [0.5, 0.99])
        found = _to_neighbor(rows, self.references, min(NEIGHBORS, len(self.references)))
        return found - (top + (top - middle) / 4) * (1 + 1e-9)

    @property
    def near(self) -> float:
        """Within this, a row repeats another. A share of the radius alone could hold a tight cluster whole."""
        points = self.references.points[~far_rows(self.references.points, len(self.references) // 100 + 1)]
        radius = np.sqrt(squared_norms(points - points.mean(axis=0, dtype=np.float64)).mean())
        return min(_NEAR * radius, 0.35 * float(np.quantile(self.distances, 0.75)))


def without_near_copies(rows: Block, near: float) -> Block:
    """The head of a clustered sample, less the rows within `near` of an earlier row of their cluster."""
    shares = np.bincount(rows.clusters() + 1) / len(rows)
    rows = rows.head(int(np.sqrt(_MOST_PAIRS / (shares @ shares))))
    kept = np.ones(len(rows), bool)
    for _, places in members(rows.clusters()):
        points = rows.points[places]
        kept[places[1:]] = search(points[1:], points, 1, np.arange(1, len(places)))[1][:, 0] > near**2
    return rows.take(kept)


def _to_neighbor(rows: Block, references: Block, place: int) -> np.ndarray:
    return np.sqrt(search(rows.points, references.points, place)[1][:, -1])
