"""Exact nearest neighbours by matrix products.

float32 products on centred data shortlist the neighbours. Where their rounding could have changed the answer,
float64 settles it. Equal distances go to the reference that comes first.
"""

from __future__ import annotations

import numpy as np

from repeval_spark.kernels.arrays import fits_float32, frame_of, lifted, mirrored, rank_within, spans, squared_distances
from repeval_spark.kernels.hashing import content_hash

ABSENT = -1  # fills a list when there are too few references
_TILE_REFERENCES = 8_192
_TILE_SCORES = 2**20
_FEW_RIVALS = 16  # a query's near ties are measured one by one up to here


def search(
    queries: np.ndarray, references: np.ndarray, k: int, visible: np.ndarray | None = None, dot: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """The positions (queries, k) of each query's nearest references, nearest first, and the squared distances.

    Query i sees only the first `visible[i]` references, if that is given. With `dot`, here and below, the negated
    inner product takes the place of the squared distance.
    """
    index = np.full((len(queries), k), ABSENT)
    gaps = np.full((len(queries), k), np.inf)
    for part in spans(len(references), _TILE_REFERENCES):
        rows: slice | np.ndarray = slice(None) if visible is None else np.flatnonzero(visible > part.start)
        seen = None if visible is None else visible[rows] - part.start
        found = _nearest(queries[rows], references[part], k, seen, np.float32, dot)
        distances = np.column_stack([_exact(queries[rows], references[part], column, dot) for column in found.T])
        distances[found == ABSENT] = np.inf
        both_index = np.hstack([index[rows], np.where(found == ABSENT, ABSENT, found + part.start)])
        both_gaps = np.hstack([gaps[rows], distances])
        best = np.lexsort((both_index, both_gaps))[:, :k]
        index[rows], gaps[rows] = np.take_along_axis(both_index, best, 1), np.take_along_axis(both_gaps, best, 1)
    return index, gaps


def nearest(queries: np.ndarray, references: np.ndarray, k: int, dot: bool = False) -> np.ndarray:
    """The positions (queries, k) of each query's nearest references, in no promised order."""
    return _nearest(queries, references, k, None, np.float32, dot)


def closer_than(
    queries: np.ndarray, references: np.ndarray, limits: np.ndarray, most: int, dot: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """Query, reference and squared distance of every pair within its query's limit, and perhaps a few more.

    None if there are over `most`. With good limits this costs little more than the product.
    """
    products, pairs = _Products(references, np.float32, dot), []
    for part in spans(len(queries), max(128, _TILE_SCORES // len(references))):
        left = products.left(queries[part])
        if not products.fits or not fits_float32(left):
            return None
        with np.errstate(over="ignore"):
            reach = products.reach(left, limits[part] * products.scale**2).astype(np.float32)
        found = np.flatnonzero(left @ products.right.T <= reach[:, None])
        pairs.append(found + part.start * len(references))
        if (most := most - len(found)) < 0:
            return None
    query, reference = np.divmod(np.concatenate(pairs), len(references))
    return query, reference, _exact_pairs(queries, references, query, reference, dot)


class _Products:
    """References prepared so that one matrix product scores them, in units of `scale` squared."""

    def __init__(self, references: np.ndarray, dtype: type, dot: bool) -> None:
        self.dtype, self.dot = dtype, dot
        self.origin, self.scale = frame_of(references)
        if dot:
            self.origin, self.scale = np.zeros(1), min(self.scale, 1 / (np.abs(self.origin).max() or 1e-30))
        rows = self.left(references)
        self.fits = dtype is not np.float32 or fits_float32(rows)
        self.longest = np.sqrt(rows[:, -2].max())
        with np.errstate(over="ignore"):
            self.right = np.pad(-rows[:, :-2], ((0, 0), (0, 2))) if dot else mirrored(rows)
        self.rounding = np.finfo(dtype).eps * (4 + np.sqrt(references.shape[1]))

    def left(self, points: np.ndarray) -> np.ndarray:
        return lifted(points, self.origin, self.scale, self.dtype)

    def reach(self, left: np.ndarray, last: np.ndarray) -> np.ndarray:
        """The highest score that rounding could give a reference that is no farther than `last`."""
        norms = np.sqrt(left[:, -2])
        if self.dot:
            return last + 2 * self.rounding * norms * self.longest
        return last + self.rounding * (2 * norms + np.sqrt(np.abs(last))) ** 2  # `last` bounds a rival's norm


def smallest(scores: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The positions and values of each row's k smallest scores, ascending. They become infinite in `scores`."""
    rows = np.arange(len(scores))
    if k > 24:
        order = np.argpartition(scores, k - 1, axis=1)[:, :k]
        order = np.take_along_axis(order, np.argsort(np.take_along_axis(scores, order, 1)), 1)
        values = np.take_along_axis(scores, order, 1)
        np.put_along_axis(scores, order, np.inf, 1)
        return order, values
    order, values = np.empty((len(scores), k), np.intp), np.empty((len(scores), k), scores.dtype)
    for place in range(k):  # argmin is vectorised; a few rounds of it beat one partition
        order[:, place] = best = scores.argmin(axis=1)
        values[:, place] = scores[rows, best]
        scores[rows, best] = np.inf
    return order, values


def _nearest(
    queries: np.ndarray, references: np.ndarray, k: int, visible: np.ndarray | None, dtype: type, dot: bool
) -> np.ndarray:
    index = np.full((len(queries), k), ABSENT)
    products = _Products(references, dtype, dot)
    if not products.fits:
        return _nearest(queries, references, k, visible, np.float64, dot)
    crowded = []
    for part in spans(len(queries), max(128, min(2_048, _TILE_SCORES // len(references)))):
        left = products.left(queries[part])
        if dtype is np.float32 and not fits_float32(left):
            crowded.append(np.arange(part.start, part.stop))
            continue
        scores = _scores(left, products.right, None if visible is None else visible[part])
        wanted = min(k, scores.shape[1])
        found, values = smallest(scores, wanted)
        index[part, :wanted] = np.where(np.isinf(values), ABSENT, found)
        last = values[:, -1]
        reach = products.reach(left, last)
        runner_up = scores[np.arange(len(scores)), scores.argmin(axis=1)]
        unsure = np.flatnonzero((runner_up <= reach) & np.isfinite(last))
        if not len(unsure):
            continue
        rivals = scores[unsure] <= reach[unsure, None]
        if dtype is np.float32 and np.count_nonzero(rivals) > _FEW_RIVALS * len(unsure):
            crowded.append(unsure + part.start)
            continue
        np.put_along_axis(rivals, found[unsure], True, 1)
        index[unsure + part.start] = _settle(queries[unsure + part.start], references, rivals, k, dot)
    if crowded:
        # Many copies of one vector, or rows too close or too far for float32. Past k copies, none can be chosen.
        rows = np.concatenate(crowded)
        kept = np.flatnonzero(rank_within(content_hash(references)) < k)
        seen = None if visible is None else np.searchsorted(kept, visible[rows])
        again = _nearest(queries[rows], references[kept], k, seen, np.float64, dot)
        index[rows] = np.where(again == ABSENT, ABSENT, kept[again])
    return index


def _scores(left: np.ndarray, right: np.ndarray, visible: np.ndarray | None) -> np.ndarray:
    if visible is None:
        return left @ right.T
    scores = left @ right[: max(1, visible.max())].T
    start = min(visible.min(), scores.shape[1])
    scores[:, start:][np.arange(start, scores.shape[1]) >= visible[:, None]] = np.inf
    return scores


def _settle(queries: np.ndarray, references: np.ndarray, rivals: np.ndarray, k: int, dot: bool) -> np.ndarray:
    """The k nearest among each query's marked references."""
    query, reference = np.nonzero(rivals)
    order = np.lexsort((reference, _exact_pairs(queries, references, query, reference, dot), query))
    return reference[order][rank_within(query[order]) < k].reshape(-1, k)


def _exact_pairs(
    queries: np.ndarray, references: np.ndarray, query: np.ndarray, reference: np.ndarray, dot: bool
) -> np.ndarray:
    parts = spans(len(query), 2**18 // queries.shape[1])
    return np.concatenate(
        [np.zeros(0), *(_exact(queries[query[part]], references, reference[part], dot) for part in parts)]
    )


def _exact(points: np.ndarray, targets: np.ndarray, chosen: np.ndarray, dot: bool) -> np.ndarray:
    """In float64, pair by pair, so that equal vectors tie wherever they lie."""
    if dot:
        return -np.einsum("ij,ij->i", points.astype(np.float64), targets[chosen].astype(np.float64))
    return squared_distances(points, targets, chosen)
