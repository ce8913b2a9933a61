"""The summaries of the group `internal`: what the clusters' moments give, and what takes distances between rows."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from repeval_spark.clustering.refining import QUERIES, Measured, whole
from repeval_spark.engine import Fold, Scan, Slicing, Steps, Table, summary
from repeval_spark.kernels import silhouettes as closed
from repeval_spark.kernels.arrays import group_sums
from repeval_spark.kernels.block import Block
from repeval_spark.kernels.health import Directions
from repeval_spark.kernels.moments import GroupMoments
from repeval_spark.kernels.pairs import DistanceSums, PairScores, all_pairs, distance_sums, precision_for
from repeval_spark.kernels.strata import GroupMeans
from repeval_spark.options.settings import Settings

_SCORING = "scores the clusters"
_WANTED_ERROR = 0.0003  # of the silhouette
_LEAST_QUERIES = 150


@dataclass(frozen=True, eq=False)
class RowMeans:
    """A per-row score, averaged in each cluster and in each slice."""

    clusters: GroupMeans
    slices: Mapping[Slicing, GroupMeans] = field(default_factory=dict)


@dataclass(frozen=True)
class Extremes:
    """Over the pairs measured, in the run's distance."""

    nearest_between: float
    farthest_within: float
    all_pairs: bool


@dataclass(frozen=True, eq=False)
class Scored:
    """Rows that were measured against all rows."""

    rows: Block
    scores: PairScores
    strata: np.ndarray | None = None  # of a sample; None for every row


@summary
def precise() -> bool:
    """Whether all pairs are measured in float64. A baseline does without."""
    return True


@summary(doing=_SCORING)
def centroid_scores(clustered_table: Table, measured: Measured, slicings: Sequence[Slicing]) -> Steps[list[RowMeans]]:
    """The means of each column of the closed-form row scores."""
    sums = yield Scan(clustered_table, Fold(partial(_closed_sums, measured.moments, slicings)))
    parts = np.split(sums, np.cumsum([len(measured.moments.sizes), *(len(each.values) for each in slicings)])[:-1])

    def means(part: np.ndarray, column: int) -> GroupMeans:
        return GroupMeans(part[:, closed.ROWS].astype(np.int64), part[:, column] / np.maximum(part[:, closed.ROWS], 1))

    return [
        RowMeans(
            means(parts[0], column), {each: means(part, column) for each, part in zip(slicings, parts[1:], strict=True)}
        )
        for column in range(sums.shape[1])
    ]


@summary(doing=_SCORING)
def cluster_unit_sums(clustered_table: Table, measured: Measured) -> Steps[Directions]:
    return (
        yield Scan(
            clustered_table, Fold(partial(_unit_sums, len(measured.moments.sizes)), size=measured.moments.means.nbytes)
        )
    )


@summary(doing="measures sampled rows against all rows")
def pair_scores(
    clustered_table: Table, measured: Measured, precise: bool, every_pair: bool, pilot: Callable[[], Block]
) -> Steps[dict[Slicing | None, Scored]]:
    """By what the rows were sampled from: the clusters (None), or a slicing. Empty with fewer than two clusters."""
    moments = measured.moments
    if len(moments.filled) < 2:
        return {}
    if rows := whole(clustered_table, every_pair):
        rows = rows.assigned()
        rows = rows.take(np.argsort(rows.clusters(), kind="stable"))
        dtype = np.float64 if precise else precision_for(moments)
        return {None: Scored(rows, all_pairs(rows.points, rows.clusters(), moments, dtype))}
    samples = {**measured.queries, None: measured.queries[None].fewer(_queries_needed(pilot()))}
    orders = {by: np.argsort(each.rows.clusters(), kind="stable") for by, each in samples.items()}
    queries = {by: samples[by].rows.take(order) for by, order in orders.items()}
    found = yield Scan(
        clustered_table,
        {
            by: Fold(
                partial(_distance_sums, moments, rows, None),
                update=partial(_distance_sums, moments, rows),
                size=8 * len(moments.sizes) * len(rows),
            )
            for by, rows in queries.items()
        },
    )
    return {
        by: Scored(rows, PairScores.of(found[by], rows.clusters(), moments), samples[by].strata[orders[by]])
        for by, rows in queries.items()
    }


@summary
def squared_silhouettes(centroid_scores: list[RowMeans]) -> RowMeans:
    return centroid_scores[closed.SQUARED]


@summary
def cluster_radii(centroid_scores: list[RowMeans]) -> np.ndarray:
    """Each cluster's mean distance to its centroid."""
    return centroid_scores[closed.TO_CENTROID].clusters.means


@summary
def silhouettes(
    centroid_scores: list[RowMeans], pair_scores: dict[Slicing | None, Scored], measured: Measured
) -> RowMeans:
    """From a sample: closed-form stand-ins over all rows, corrected by what the sample's true scores differ by."""
    root = centroid_scores[closed.ROOT]

    def means(stand_in: GroupMeans, by: Slicing | None) -> GroupMeans:
        own = pair_scores.get(by, pair_scores[None])
        codes = by.codes(own.rows.columns) if by and own.strata is None else own.rows.clusters()
        return _true_means(stand_in, own, own.scores.silhouettes, codes, closed.ROOT, measured.moments)

    if not pair_scores:
        return root
    return RowMeans(means(root.clusters, None), {by: means(each, by) for by, each in root.slices.items()})


@summary
def between_cluster_distances(
    centroid_scores: list[RowMeans], pair_scores: dict[Slicing | None, Scored], measured: Measured
) -> GroupMeans:
    """The mean distance from each cluster's rows to those of all other clusters."""
    root = centroid_scores[closed.ROOT_APART].clusters
    if not (own := pair_scores.get(None)):
        return root
    return _true_means(root, own, own.scores.apart, own.rows.clusters(), closed.ROOT_APART, measured.moments)


@summary(name="silhouettes", when=lambda _, settings: settings.cosine)
def cosine_silhouettes(squared_silhouettes: RowMeans) -> RowMeans:
    """On unit rows, cosine distance is half the squared Euclidean one."""
    return squared_silhouettes


@summary(name="between_cluster_distances", when=lambda _, settings: settings.cosine)
def cosine_between_clusters(measured: Measured) -> GroupMeans:
    moments = measured.moments
    to_all = moments.rows * (moments.offsets + moments.variances) + moments.within + moments.between
    to_others = (to_all - 2 * moments.sizes * moments.variances) / np.maximum(moments.rows - moments.sizes, 1)
    return GroupMeans(moments.sizes, to_others / 2)


@summary
def extremes(pair_scores: dict[Slicing | None, Scored], settings: Settings) -> Extremes:
    if not (own := pair_scores.get(None)):
        return Extremes(0.0, 0.0, True)
    ends = np.array([own.scores.nearest_between, own.scores.farthest_within])
    between, within = ends / 2 if settings.cosine else np.sqrt(ends)
    return Extremes(between, within, own.strata is None)


def _queries_needed(rows: Block) -> int:
    """From how far the stand-in strays from the silhouette among these rows."""
    moments = GroupMoments.of(rows.points, rows.clusters(), int(rows.clusters().max(initial=0)) + 1)
    if len(rows) < 10 * max(len(moments.filled), _LEAST_QUERIES) or len(moments.filled) < 2:
        return QUERIES
    asking = rows.head(_LEAST_QUERIES)
    asking = asking.take(np.argsort(asking.clusters(), kind="stable"))
    true = PairScores.of(_distance_sums(moments, asking, None, rows), asking.clusters(), moments).silhouettes
    errors = true - closed.row_scores(asking.points, asking.clusters(), moments)[:, closed.ROOT]
    return max(_LEAST_QUERIES, 50 * int(errors.var() / _WANTED_ERROR**2 / 50 + 1))


def _true_means(
    stand_in: GroupMeans, scored: Scored, true: np.ndarray, codes: np.ndarray, column: int, moments: GroupMoments
) -> GroupMeans:
    if scored.strata is None:
        return GroupMeans.of(true, codes, len(stand_in.sizes))
    errors = true - closed.row_scores(scored.rows.points, scored.rows.clusters(), moments)[:, column]
    return stand_in.corrected(errors, scored.strata)


def _closed_sums(moments: GroupMoments, slicings: Sequence[Slicing], block: Block) -> np.ndarray:
    """The sums of the row scores: a row for each cluster, then one for each slice."""
    block = block.assigned()
    scores = closed.row_scores(block.points, block.clusters(), moments)
    by_slice = [group_sums(scores, slicing.codes(block.columns), len(slicing.values)) for slicing in slicings]
    return np.vstack([group_sums(scores, block.clusters(), len(moments.sizes)), *by_slice])


def _unit_sums(clusters: int, block: Block) -> Directions:
    block = block.assigned()
    return Directions.of(block, block.clusters(), clusters)


def _distance_sums(moments: GroupMoments, queries: Block, known: DistanceSums | None, block: Block) -> DistanceSums:
    block = block.assigned()
    dtype = precision_for(moments)
    return distance_sums(queries.points, queries.clusters(), block.points, block.clusters(), moments, dtype, known)
