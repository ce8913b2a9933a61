"""Exact nearest neighbours by matrix products.

float32 products on centred data shortlist the neighbours. Where their rounding could have changed the answer,
float64 settles it. Equal distances go to the reference that comes first.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from repeval_spark.kernels.arrays import fits_float32, frame_of, lifted, mirrored, rank_within, spans, squared_distances
from repeval_spark.kernels.block import Block
from repeval_spark.kernels.hashing import TOP, content_hash

ABSENT = -1  # fills a list when there are too few references
_TILE_REFERENCES = 8_192
_TILE_SCORES = 2**20
_FEW_RIVALS = 16  # a query's near ties are measured one by one up to here


def search(
    queries: np.ndarray, references: np.ndarray, k: int, visible: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The positions (queries, k) of each query's nearest references, nearest first, and the squared distances.

    Query i sees only the first `visible[i]` references, if that is given.
    """
    index = np.full((len(queries), k), ABSENT)
    gaps = np.full((len(queries), k), np.inf)
    for part in spans(len(references), _TILE_REFERENCES):
        rows: slice | np.ndarray = slice(None) if visible is None else np.flatnonzero(visible > part.start)
        found = nearest(queries[rows], references[part], k, None if visible is None else visible[rows] - part.start)
        distances = np.column_stack([squared_distances(queries[rows], references[part], column) for column in found.T])
        distances[found == ABSENT] = np.inf
        both_index = np.hstack([index[rows], np.where(found == ABSENT, ABSENT, found + part.start)])
        both_gaps = np.hstack([gaps[rows], distances])
        best = np.lexsort((both_index, both_gaps))[:, :k]
        index[rows], gaps[rows] = np.take_along_axis(both_index, best, 1), np.take_along_axis(both_gaps, best, 1)
    return index, gaps


def nearest(queries: np.ndarray, references: np.ndarray, k: int, visible: np.ndarray | None = None) -> np.ndarray:
    """The positions (queries, k) of each query's nearest references, in no promised order."""
    return _nearest(queries, references, k, visible, np.float32)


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
    queries: np.ndarray, references: np.ndarray, k: int, visible: np.ndarray | None, dtype: type
) -> np.ndarray:
    index = np.full((len(queries), k), ABSENT)
    origin, scale = frame_of(references)
    right = lifted(references, origin, scale, dtype)
    if dtype is np.float32 and not fits_float32(right):
        return _nearest(queries, references, k, visible, np.float64)
    right = mirrored(right)
    rounding = np.finfo(dtype).eps * (4 + np.sqrt(references.shape[1]))
    crowded = []
    for part in spans(len(queries), max(128, min(2_048, _TILE_SCORES // len(references)))):
        left = lifted(queries[part], origin, scale, dtype)
        if dtype is np.float32 and not fits_float32(left):
            crowded.append(np.arange(part.start, part.stop))
            continue
        scores = _scores(left, right, None if visible is None else visible[part])
        wanted = min(k, scores.shape[1])
        found, values = smallest(scores, wanted)
        index[part, :wanted] = np.where(np.isinf(values), ABSENT, found)
        # A rival lies within the k-th distance of the query, which bounds its norm and so its rounding error.
        last = values[:, -1]
        reach = last + rounding * (2 * np.sqrt(left[:, -2]) + np.sqrt(np.abs(last))) ** 2
        runner_up = scores[np.arange(len(scores)), scores.argmin(axis=1)]
        unsure = np.flatnonzero((runner_up <= reach) & np.isfinite(last))
        if not len(unsure):
            continue
        rivals = scores[unsure] <= reach[unsure, None]
        if dtype is np.float32 and np.count_nonzero(rivals) > _FEW_RIVALS * len(unsure):
            crowded.append(unsure + part.start)
            continue
        np.put_along_axis(rivals, found[unsure], True, 1)
        index[unsure + part.start] = _settle(queries[unsure + part.start], references, rivals, k)
    if crowded:
        # Many copies of one vector, or rows too close or too far for float32. Past k copies, none can be chosen.
        rows = np.concatenate(crowded)
        kept = np.flatnonzero(rank_within(content_hash(references)) < k)
        seen = None if visible is None else np.searchsorted(kept, visible[rows])
        again = _nearest(queries[rows], references[kept], k, seen, np.float64)
        index[rows] = np.where(again == ABSENT, ABSENT, kept[again])
    return index


def _scores(left: np.ndarray, right: np.ndarray, visible: np.ndarray | None) -> np.ndarray:
    if visible is None:
        return left @ right.T
    scores = left @ right[: max(1, visible.max())].T
    start = min(visible.min(), scores.shape[1])
    scores[:, start:][np.arange(start, scores.shape[1]) >= visible[:, None]] = np.inf
    return scores


def _settle(queries: np.ndarray, references: np.ndarray, rivals: np.ndarray, k: int) -> np.ndarray:
    """The k nearest among each query's marked references, by subtraction in float64."""
    query, reference = np.nonzero(rivals)
    parts = spans(len(query), 2**20 // queries.shape[1])
    gaps = np.concatenate([squared_distances(queries[query[part]], references, reference[part]) for part in parts])
    order = np.lexsort((reference, gaps, query))
    return reference[order][rank_within(query[order]) < k].reshape(-1, k)


@dataclass(frozen=True)
class Neighbors:
    """The nearest rows seen so far for a fixed set of queries. Equal distances go to the smaller key."""

    squared: np.ndarray  # (queries, k) squared distances, ascending; infinite where absent
    keys: np.ndarray  # (queries, k)
    codes: np.ndarray  # (queries, k, clusterings)

    @staticmethod
    def of(queries: Block, references: Block, k: int, earlier: bool = False) -> Neighbors:
        """With `earlier`, a query sees only the references with a smaller key."""
        if not len(references):
            width = 0 if references.codes is None else references.codes.shape[1]
            shape = (len(queries), k)
            return Neighbors(np.full(shape, np.inf), np.full(shape, TOP, np.uint64), np.zeros((*shape, width), int))
        order = np.argsort(references.keys)
        keys = references.keys[order]
        visible = np.searchsorted(keys, queries.keys) if earlier else None
        index, gaps = search(queries.points, references.points[order], k, visible)
        codes = np.zeros((len(references), 0), int) if references.codes is None else references.codes
        return Neighbors(gaps, keys[index], codes[order[index]])

    def __add__(self, other: Neighbors) -> Neighbors:
        gaps, keys = np.hstack([self.squared, other.squared]), np.hstack([self.keys, other.keys])
        best = np.arange(len(gaps))[:, None], np.lexsort((keys, gaps))[:, : self.squared.shape[1]]
        return Neighbors(gaps[best], keys[best], np.hstack([self.codes, other.codes])[best])
