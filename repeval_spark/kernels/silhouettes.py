"""Per-row silhouettes in closed form, from the clusters' moments alone.

A row's mean squared distance to a cluster is its squared distance to the centroid plus the cluster's variance.
That gives the squared silhouette exactly, and a root-mean-square stand-in for the Euclidean one.
"""

from __future__ import annotations

import numpy as np

from repeval_spark.kernels.arrays import squared_distances
from repeval_spark.kernels.moments import GroupMoments
from repeval_spark.kernels.search import nearest

# Columns of `row_scores`.
ROWS, SQUARED, ROOT, TO_CENTROID, ROOT_APART = range(5)


def silhouette(own: np.ndarray, other: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """From a row's mean distances to its own and the nearest other cluster. Singletons and 0/0 score 0."""
    larger = np.maximum(own, other)
    scored = (sizes > 1) & (larger > 0) & np.isfinite(larger)
    return np.divide(other - own, larger, out=np.zeros(len(own)), where=scored)


def row_scores(points: np.ndarray, codes: np.ndarray, moments: GroupMoments) -> np.ndarray:
    """(rows, 5): one; the squared silhouette; its root-mean-square form; the distance to the row's centroid;
    and the root-mean-square distance to all rows of other clusters."""
    sizes, variances = moments.sizes[codes], moments.variances
    to_own = moments.cleaned(squared_distances(points, moments.means, codes), codes)
    own_total = sizes * (to_own + variances[codes])
    own = own_total / np.maximum(sizes - 1, 1)
    other = np.full(len(points), np.inf)
    if len(moments.filled) > 1:
        # One more coordinate, the root of the variance, turns "mean squared distance" into plain distance.
        raised = np.column_stack([moments.means, np.sqrt(variances)])[moments.filled]
        flat = np.column_stack([points, np.zeros(len(points), points.dtype)])
        two = moments.filled[nearest(flat, raised, 2)]
        rival = np.where(two[:, 0] == codes, two[:, 1], two[:, 0])
        other = moments.cleaned(squared_distances(points, moments.means, rival), codes) + variances[rival]
        _prefer_nearer(other, two, codes, points, moments)
    to_centre = squared_distances(points, moments.centre[None], np.zeros(len(points), np.intp))
    apart = (moments.rows * to_centre + moments.within + moments.between - own_total).clip(0)
    return np.column_stack(
        [
            np.ones(len(points)),
            silhouette(own, other, sizes),
            silhouette(np.sqrt(own), np.sqrt(other), sizes),
            np.sqrt(to_own),
            np.sqrt(apart / np.maximum(moments.rows - sizes, 1)),
        ]
    )


def _prefer_nearer(
    other: np.ndarray, two: np.ndarray, codes: np.ndarray, points: np.ndarray, moments: GroupMoments
) -> None:
    """The two nearest clusters come in no promised order. Where neither is the row's own, measure both."""
    rows = np.flatnonzero((two != codes[:, None]).all(axis=1))
    second = moments.cleaned(squared_distances(points[rows], moments.means, two[rows, 1]), codes[rows])
    other[rows] = np.minimum(other[rows], second + moments.variances[two[rows, 1]])
