"""Exact nearest neighbours by matrix products.

float32 products on centred data shortlist the neighbours. Where their rounding could have changed the answer,
float64 settles it. Equal distances go to the reference that comes first.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from repeval_spark.kernels.arrays import (
    fits_float32,
    frame_of,
    lifted,
    members,
    mirrored,
    rank_within,
    spans,
    squared_distances,
)
from repeval_spark.kernels.hashing import content_hash

ABSENT = -1  # fills a list when there are too few references
_TILE_REFERENCES = 8_192
_TILE_SCORES = 2**20
_SHORTLIST_TILE = 2_048
_SHORTLIST_SCORES = 2**19
_FEW_RIVALS = 16  # a query's near ties are measured one by one up to here


def search(
    queries: np.ndarray, references: np.ndarray, k: int, visible: np.ndarray | None = None, dot: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """The positions (queries, k) of each query's nearest references, nearest first, and the squared distances.

    Query i sees only the first `visible[i]` references, if that is given. With `dot`, here and below, the negated
    inner product takes the place of the squared distance.
    """
    if k <= 2 or visible is not None or not len(references):
        return _by_rounds(queries, references, k, visible, dot)
    index, gaps = np.full((len(queries), k), ABSENT), np.full((len(queries), k), np.inf)
    products = Products(references, np.float32, dot)
    for part in spans(len(queries), max(256, 2**19 // k)):
        shortlist = Shortlist(queries[part], products, k)
        shortlist.consider(np.arange(part.stop - part.start), slice(0, len(references)))
        query, reference, squared = shortlist.nearest()
        place = part.start + query, rank_within(query)
        index[place], gaps[place] = reference, squared
    return index, gaps


def _by_rounds(
    queries: np.ndarray, references: np.ndarray, k: int, visible: np.ndarray | None, dot: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Quickest for the very nearest, and sound however many references tie."""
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


def nearest_of_groups(
    queries: np.ndarray, references: np.ndarray, starts: np.ndarray, k: int, dot: bool
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Pairs that hold, for each query, the nearest reference of each of its k nearest groups, and perhaps a few more.

    A group is a stretch of the references that begins at one of `starts`. The pairs come in batches, each as the
    queries' positions, the references' positions and the squared distances.
    """
    products, sizes = Products(references, np.float64, dot), np.diff(starts, append=len(references))
    last = min(k, len(starts)) - 1
    for part in spans(len(queries), 4 * _TILE_SCORES // len(references)):
        left = products.left(queries[part])
        scores = left @ products.right.T
        best = np.minimum.reduceat(scores, starts, axis=1)
        best = np.minimum(best, np.partition(best, last)[:, last, None])
        query, reference = np.nonzero(scores <= np.repeat(products.reach(left, best.T).T, sizes, axis=1))
        query += part.start
        yield query, reference, _exact_pairs(queries, references, query, reference, dot)


class Shortlist:
    """The pairs that could be among each query's k nearest, gathered over any parts of the references.

    Each query keeps a limit on its k-th score. Once that is good, a tile costs its product and one comparison.
    """

    def __init__(
        self,
        queries: np.ndarray,
        products: Products,
        k: int,
        within: np.ndarray | None = None,
        groups: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> None:
        """`within` gives squared distances that are already known to be beaten k times.

        `groups` gives a number for each query and for each reference. No query finds a reference with its own number.
        """
        self.groups = groups
        self.queries, self.products, self.k, self.left = queries, products, k, products.left(queries)
        self.fits = products.fits and fits_float32(self.left)
        self.limits = np.full(len(queries), np.inf, np.float32)
        if within is not None and self.fits:
            with np.errstate(over="ignore"):
                self.limits[:] = products.reach(self.left, within * products.scale**2)
        self.pairs = [(np.zeros(0, np.intp), np.zeros(0, np.intp), np.zeros(0, np.float32))]

    def consider(self, asking: np.ndarray, references: slice) -> None:
        tiles = -(-(references.stop - references.start) // max(_SHORTLIST_TILE, 8 * self.k))
        edges = np.linspace(references.start, references.stop, tiles + 1).astype(int).tolist()
        for part in spans(len(asking), max(64, _SHORTLIST_SCORES // (edges[1] - edges[0]))):
            left = self.left[asking[part]]
            for start, stop in pairwise(edges):
                if not (self.fits and self._shortlisted(asking[part], left, start, stop)):
                    self._searched(asking[part], start, stop)

    def nearest(self, ties: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Query, reference and squared distance, by query and nearest first. `ties` orders equal distances."""
        query, reference, scores = map(np.concatenate, zip(*self.pairs, strict=True))
        kept = np.flatnonzero(scores <= self.limits[query])
        if len(kept) > 1.5 * self.k * len(self.queries):  # the exact distances are the costly part
            kept = kept[np.lexsort((scores[kept], query[kept]))]
            last = kept[(rank_within(query[kept]) == self.k - 1) & np.isfinite(scores[kept])]
            sound = last[~np.isin(query[last], query[np.isinf(scores)])]
            self._tighten(query[sound], self.left[query[sound]], scores[sound])
            kept = kept[scores[kept] <= self.limits[query[kept]]]
        query, reference = query[kept], reference[kept]
        squared = _exact_pairs(self.queries, self.products.points, query, reference, self.products.dot)
        order = np.lexsort((reference if ties is None else ties[reference], squared, query))
        order = order[rank_within(query[order]) < self.k]
        return query[order], reference[order], squared[order]

    def _shortlisted(self, asking: np.ndarray, left: np.ndarray, start: int, stop: int) -> bool:
        scores, k = left @ self.products.right[start:stop].T, self.k
        if self.groups:
            self._hide_own_group(asking, scores, start, stop)
        found = None if np.isinf(self.limits[asking]).any() else np.flatnonzero(scores <= self.limits[asking, None])
        if found is None or len(found) > 2 * k * len(asking):
            if k <= stop - start:
                self._tighten(asking, left, scores.min(axis=1) if k == 1 else np.partition(scores, k - 1)[:, k - 1])
            found = np.flatnonzero(scores <= self.limits[asking, None])
        if self.groups:
            found = found[np.isfinite(scores.ravel()[found])]
        if len(found) > (k + _FEW_RIVALS) * len(asking):
            return False
        query, reference = np.divmod(found, stop - start)
        self.pairs.append((asking[query], reference + start, scores.ravel()[found]))
        return True

    def _hide_own_group(self, asking: np.ndarray, scores: np.ndarray, start: int, stop: int) -> None:
        assert self.groups
        own, theirs = self.groups[0][asking], self.groups[1][start:stop]
        columns = np.flatnonzero(np.isin(theirs, own))
        query, place = np.nonzero(own[:, None] == theirs[columns])
        scores[query, columns[place]] = np.inf

    def _searched(self, asking: np.ndarray, start: int, stop: int) -> None:
        """For many ties, or rows too close or too far for float32."""
        hidden = np.zeros((len(asking), 1), bool)
        if self.groups:
            hidden = self.groups[0][asking, None] == self.groups[1][start:stop]
        for spare, rows in members(hidden.sum(axis=1)):  # each query looks as much deeper as it has rows to pass over
            references = self.products.points[start:stop]
            found = _by_rounds(self.queries[asking[rows]], references, self.k + spare, None, self.products.dot)[0]
            kept = found != ABSENT
            if spare:
                kept &= ~np.take_along_axis(hidden[rows], found, 1)
            query, place = np.nonzero(kept)
            unscored = np.full(len(query), -np.inf, np.float32)
            self.pairs.append((asking[rows[query]], found[query, place] + start, unscored))

    def _tighten(self, asking: np.ndarray, left: np.ndarray, last: np.ndarray) -> None:
        self.limits[asking] = np.minimum(self.limits[asking], self.products.reach(left, last))


class Products:
    """References prepared so that one matrix product scores them, in units of `scale` squared."""

    def __init__(self, references: np.ndarray, dtype: type, dot: bool) -> None:
        self.points, self.dtype, self.dot = references, dtype, dot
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
    products = Products(references, dtype, dot)
    if not products.fits:
        return _nearest(queries, references, k, visible, np.float64, dot)
    crowded = []
    least = max(128, min(queries.shape[1], 512))  # wide rows repay a tall tile
    step = max(least, min(2_048, _TILE_SCORES // len(references)))
    for part in spans(len(queries), step if visible is None else min(step, max(64, len(queries) // 8))):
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
