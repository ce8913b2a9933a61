"""True distances from chosen rows to all rows, summed by cluster: what no closed form gives."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from repeval_spark.kernels.arrays import lifted, mirrored, runs, shortened, spans, squared_distances, squared_norms
from repeval_spark.kernels.moments import GroupMoments
from repeval_spark.kernels.silhouettes import silhouette
from repeval_spark.kernels.threads import side_by_side

_TILE = 2**19
_CANDIDATES = 8  # pairs in a tile that are measured again before one is called the nearest or the farthest


@dataclass(frozen=True, eq=False)
class DistanceSums:
    sums: np.ndarray  # (clusters, queries)
    nearest_between: float  # squared, over pairs in different clusters
    farthest_within: float  # squared

    def __add__(self, other: DistanceSums) -> DistanceSums:
        return DistanceSums(
            self.sums + other.sums,
            min(self.nearest_between, other.nearest_between),
            max(self.farthest_within, other.farthest_within),
        )


@dataclass(frozen=True, eq=False)
class PairScores:
    """What the distances say about each query."""

    silhouettes: np.ndarray
    apart: np.ndarray  # the mean distance to the rows of other clusters
    nearest_between: float
    farthest_within: float

    @staticmethod
    def of(found: DistanceSums, codes: np.ndarray, moments: GroupMoments) -> PairScores:
        queries, sizes = np.arange(len(codes)), moments.sizes[codes]
        own = found.sums[codes, queries]
        means = found.sums / np.maximum(moments.sizes, 1)[:, None]
        means[moments.sizes == 0] = means[codes, queries] = np.inf
        inside = np.where(moments.variances[codes] > 0, own / np.maximum(sizes - 1, 1), 0.0)
        outside = np.sqrt(moments.cleaned(means.min(axis=0) ** 2, codes))
        apart = found.sums.sum(axis=0, where=np.isfinite(means)) / np.maximum(moments.rows - sizes, 1)
        between = found.nearest_between if found.nearest_between > moments.negligible[moments.filled].min() else 0.0
        within = found.farthest_within if moments.within else 0.0
        return PairScores(silhouette(inside, outside, sizes), apart, between, within)

    def __add__(self, other: PairScores) -> PairScores:
        """The scores of further queries."""
        return PairScores(
            np.concatenate([self.silhouettes, other.silhouettes]),
            np.concatenate([self.apart, other.apart]),
            min(self.nearest_between, other.nearest_between),
            max(self.farthest_within, other.farthest_within),
        )


def precision_for(moments: GroupMoments) -> type:
    """float32, unless a cluster is so tight, for its place in the data, that float32 products would blur it."""
    blurred = (moments.sizes > 1) & (moments.variances <= 1e-2 * moments.offsets)
    return np.float64 if blurred.any() or moments.means.shape[1] < 16 else np.float32


def distance_sums(
    queries: np.ndarray,
    query_codes: np.ndarray,
    points: np.ndarray,
    codes: np.ndarray,
    moments: GroupMoments,
    dtype: type,
    known: DistanceSums | None = None,
) -> DistanceSums:
    """`queries` must be sorted by cluster. The sums are added to those `known`."""
    if np.any(np.diff(codes) < 0):
        order = np.argsort(codes, kind="stable")
        points, codes = points[order], codes[order]
    total = DistanceSums(np.zeros((len(moments.sizes), len(queries))), np.inf, 0.0)
    total, waiting = total + known if known else total, np.arange(len(queries))
    origin = shortened(moments.centre, np.sqrt(moments.variances[moments.filled].min()))
    # Even float64 products blur a cluster that lies far from the origin, as all do once one far row has moved it.
    while len(waiting):
        sharp = ((moments.variances == 0) | (moments.variances > 1e-6 * squared_norms(moments.means - origin)))[
            query_codes[waiting]
        ]
        if len(now := waiting[sharp]):
            part = _sums_about(origin, queries[now], query_codes[now], points, codes, moments, dtype, total)
            total.sums[:, now] += part.sums
            total += replace(part, sums=np.zeros(1))
        if len(waiting := waiting[~sharp]):
            origin = moments.means[query_codes[waiting[0]]]
    return total


def _sums_about(
    origin: np.ndarray,
    queries: np.ndarray,
    query_codes: np.ndarray,
    points: np.ndarray,
    codes: np.ndarray,
    moments: GroupMoments,
    dtype: type,
    known: DistanceSums,
) -> DistanceSums:
    spread = np.sqrt((moments.within + moments.between) / moments.rows)
    scale = 1.0 if 1e-3 < spread < 1e3 or not spread else 1 / spread
    left = lifted(points, origin, scale, dtype)
    sums = np.zeros((len(moments.sizes), len(queries)))
    between, within = known.nearest_between, known.farthest_within
    for batch in spans(len(queries), 2_048):
        chosen, own = queries[batch], query_codes[batch]
        right = mirrored(lifted(chosen, origin, scale, dtype))
        closest, widest = np.full(len(chosen), np.inf), np.zeros(len(chosen))
        for part in spans(len(points), _TILE // len(chosen)):
            tile = left[part] @ right.T  # (rows, queries) squared distances
            np.sqrt(np.abs(tile, out=tile), out=tile)
            for code, rows in runs(codes[part]):
                mine = slice(*np.searchsorted(own, [code, code + 1]))
                sums[code, batch] += tile[rows].sum(axis=0)
                np.maximum(widest[mine], tile[rows, mine].max(axis=0), out=widest[mine])
                tile[rows, mine] = np.inf
            np.minimum(closest, tile.min(axis=0), out=closest)
        slack = 1e-4 * (right[:, -1] + widest**2 + closest.clip(max=1e15) ** 2)  # far more than any rounding
        for query in np.argsort(closest)[:_CANDIDATES]:
            if closest[query] ** 2 - slack[query] < between * scale**2:
                gaps = _gaps(chosen[query], right[query], points, left, codes != own[query], 1)
                between = min(between, gaps.min(initial=np.inf))
        for query in np.argsort(-widest)[:_CANDIDATES]:
            if widest[query] ** 2 + slack[query] > within * scale**2:
                gaps = _gaps(chosen[query], right[query], points, left, codes == own[query], -1)
                within = max(within, gaps.max(initial=0))
    return DistanceSums(sums / scale, between, within)


def _gaps(
    query: np.ndarray, mirror: np.ndarray, points: np.ndarray, left: np.ndarray, allowed: np.ndarray, sign: int
) -> np.ndarray:
    """Exact squared distances from one query to its few nearest (sign 1) or farthest (-1) allowed points."""
    rows = np.flatnonzero(allowed)
    if len(rows) > _CANDIDATES:
        rows = rows[np.argpartition(sign * (left @ mirror)[rows], _CANDIDATES)[:_CANDIDATES]]
    return squared_distances(points[rows], query[None], np.zeros(len(rows), np.intp))


def all_pairs(points: np.ndarray, codes: np.ndarray, moments: GroupMoments, dtype: type) -> PairScores:
    """Every row against every row. `points` must be sorted by cluster."""

    def scored(part: slice) -> PairScores:
        sums = distance_sums(points[part], codes[part], points, codes, moments, dtype)
        return PairScores.of(sums, codes[part], moments)

    parts = side_by_side(scored, spans(len(points), 2_048))
    return sum(parts[1:], parts[0])
