"""Group `internal`: how compact and how far apart the clusters are, with no use of labels."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from repeval_spark import limits
from repeval_spark.clustering.refining import Measured
from repeval_spark.engine import summary
from repeval_spark.kernels.arrays import frame_of, lifted, mirrored, spans
from repeval_spark.kernels.health import Directions
from repeval_spark.kernels.moments import GroupMoments
from repeval_spark.kernels.search import search
from repeval_spark.kernels.strata import GroupMeans
from repeval_spark.metrics.distances import Extremes, RowMeans
from repeval_spark.metrics.registry import metric
from repeval_spark.results import Result, bound, count, estimate, exact, ratio, undefined, widened

_ONE_CLUSTER = "there are fewer than two clusters"
_NO_SPREAD = "every row lies on its cluster's centroid"
_SAME_CENTROID = "two clusters have the same centroid"


@dataclass(frozen=True, eq=False)
class Partition:
    """The clusters' names and moments."""

    names: Sequence[str]
    moments: GroupMoments
    fit: str  # how the clusters came about

    @property
    def rows(self) -> int:
        return self.moments.rows

    @property
    def count(self) -> int:
        return len(self.moments.filled)

    @cached_property
    def reported(self) -> np.ndarray:
        """The codes of the clusters that get rows of their own."""
        filled = self.moments.filled
        return np.sort(filled[np.argsort(-self.moments.sizes[filled], kind="stable")[: limits.REPORTED_CLUSTERS]])

    @cached_property
    def closest_centroids(self) -> float:
        """The smallest squared distance between two centroids."""
        filled = self.moments.filled
        gaps = self.moments.cleaned(search(self.moments.means[filled], self.moments.means[filled], 2)[1][:, 1], filled)
        return float(np.where(gaps > 1e-28 * self.moments.variances[filled].min(), gaps, 0.0).min())

    def each(self, figure: Callable[[int], Result]) -> Iterator[Result]:
        return (replace(figure(code), scope="cluster", key=self.names[code]) for code in self.reported)


@summary
def partition(measured: Measured, usable: int) -> Partition:
    return Partition(measured.fitted.clustering.names, measured.moments, measured.fitted.how)


@metric("internal", "higher")
def silhouette(partition: Partition, silhouettes: RowMeans) -> Iterator[Result]:
    """How much nearer a row is to its own cluster than to the next, from -1 to 1, under the run's distance."""
    return _silhouette_rows(partition, silhouettes)


@metric("internal", "higher")
def silhouette_squared(partition: Partition, squared_silhouettes: RowMeans) -> Iterator[Result]:
    """The silhouette under squared Euclidean distance, as MLlib's ClusteringEvaluator computes it."""
    return _silhouette_rows(partition, squared_silhouettes)


@metric("internal", "higher")
def cohesion(partition: Partition, cluster_unit_sums: Directions) -> Iterator[Result]:
    """The mean cosine similarity of the pairs in a cluster; overall, weighted by the clusters' rows."""
    cosines, sizes = cluster_unit_sums.mean_cosines(), cluster_unit_sums.sizes
    paired = sizes > 1
    none = "no two vectors that are not zero share a cluster"
    yield ratio(sizes[paired] @ cosines[paired], sizes[paired].sum(), sizes[paired].sum(), none)
    yield from partition.each(
        lambda code: exact(cosines[code], sizes[code]) if paired[code] else undefined(none, sizes[code])
    )


@metric("internal", baseline="never")
def cohesion_pairs(partition: Partition, cluster_unit_sums: Directions) -> Iterator[Result]:
    """The number of pairs that `cohesion` averages over."""
    pairs = [math.comb(size, 2) for size in cluster_unit_sums.sizes.tolist()]
    yield count(sum(pairs), cluster_unit_sums.sizes.sum())
    yield from partition.each(lambda code: count(pairs[code], cluster_unit_sums.sizes[code]))


@metric("internal", "higher")
def separation(partition: Partition, between_cluster_distances: GroupMeans) -> Iterator[Result]:
    """The mean distance between rows of different clusters. It scales with the vectors."""
    if partition.count < 2:
        yield undefined(_ONE_CLUSTER, partition.rows)
        return
    sizes = partition.moments.sizes.astype(float)
    yield _pooled(between_cluster_distances, sizes * (partition.rows - sizes))
    yield from partition.each(lambda code: _one(between_cluster_distances, code))


@metric("internal", baseline="never")
def separation_pairs(partition: Partition) -> Iterator[Result]:
    """The number of pairs that `separation` averages over."""
    pairs = [size * (partition.rows - size) for size in partition.moments.sizes.tolist()]
    yield count(sum(pairs) // 2, partition.rows)
    yield from partition.each(lambda code: count(pairs[code], partition.moments.sizes[code]))


@metric("internal", "higher", "same_rows")
def calinski_harabasz(partition: Partition) -> Result:
    """Variance between clusters over variance within them. It grows with the row count."""
    moments, k, rows = partition.moments, partition.count, partition.rows
    if k < 2:
        return undefined(_ONE_CLUSTER, rows)
    return ratio(moments.between * (rows - k), moments.within * (k - 1), rows, _NO_SPREAD)


@metric("internal", "lower")
def davies_bouldin(partition: Partition, cluster_radii: np.ndarray) -> Result:
    """Each cluster's worst ratio of summed scatter to centroid distance, averaged over the clusters."""
    if reason := _centroid_defect(partition):
        return undefined(reason, partition.rows)
    means, scatter = partition.moments.means[partition.moments.filled], cluster_radii[partition.moments.filled]
    rows = lifted(means, frame_of(means)[0], 1.0, np.float64)
    columns, worst = mirrored(rows).T, np.empty(len(means))
    for part in spans(len(means), 256):
        ratios = (scatter[part, None] + scatter) / np.sqrt((rows[part] @ columns).clip(partition.closest_centroids))
        ratios[np.arange(len(ratios)), np.arange(part.start, part.stop)] = 0
        rival = ratios.argmax(axis=1)
        worst[part] = (scatter[part] + scatter[rival]) * (rival != np.arange(part.start, part.stop))
        worst[part] /= np.linalg.norm(means[part] - means[rival], axis=1).clip(math.sqrt(partition.closest_centroids))
    return exact(worst.mean(), partition.rows)


@metric("internal", "higher", "same_rows")
def dunn(partition: Partition, extremes: Extremes) -> Result:
    """The smallest distance between clusters over the largest within one. A single outlier decides it."""
    if partition.count < 2:
        return undefined(_ONE_CLUSTER, partition.rows)
    result = ratio(extremes.nearest_between, extremes.farthest_within, partition.rows, _NO_SPREAD)
    if extremes.all_pairs or result.value is None:
        return result
    return bound(result.value, "upper_bound", partition.rows, "from sampled rows against all rows")


@metric("internal", "higher")
def dunn_centroid(partition: Partition, cluster_radii: np.ndarray) -> Result:
    """The smallest centroid distance over twice the largest mean distance to a centroid (GDI43)."""
    if partition.count < 2:
        return undefined(_ONE_CLUSTER, partition.rows)
    return ratio(math.sqrt(partition.closest_centroids), 2 * cluster_radii.max(), partition.rows, _NO_SPREAD)


@metric("internal", "lower")
def xie_beni(partition: Partition) -> Result:
    """The mean squared distance to the centroid over the smallest squared centroid distance."""
    if reason := _centroid_defect(partition):
        return undefined(reason, partition.rows)
    return exact(partition.moments.within / partition.rows / partition.closest_centroids, partition.rows)


@metric("internal", "higher")
def hartigan(partition: Partition) -> Result:
    """The log of the sum of squares between clusters over that within them. It rises with k."""
    moments = partition.moments
    if partition.count < 2:
        return undefined(_ONE_CLUSTER, partition.rows)
    if not moments.within or not moments.between:
        return undefined("all centroids are equal" if moments.within else _NO_SPREAD, partition.rows)
    return exact(math.log(moments.between / moments.within), partition.rows)


@metric("internal", baseline="same_rows")
def inertia(partition: Partition) -> Result:
    """The sum of squared distances to the centroids: the k-means cost."""
    return exact(partition.moments.within, partition.rows)


@metric("internal", baseline="never")
def clusters(partition: Partition) -> Result:
    """The number of clusters that have rows. Its text says how they were fitted."""
    return count(partition.count, partition.rows, partition.fit)


@metric("internal", baseline="never")
def cluster_size(partition: Partition) -> Iterator[Result]:
    """The rows in each cluster."""
    return partition.each(lambda code: count(partition.moments.sizes[code], partition.moments.sizes[code]))


def _centroid_defect(partition: Partition) -> str | None:
    if partition.count < 2:
        return _ONE_CLUSTER
    return None if partition.closest_centroids else _SAME_CENTROID


def _silhouette_rows(partition: Partition, scores: RowMeans) -> Iterator[Result]:
    if partition.count < 2:
        yield undefined(_ONE_CLUSTER, partition.rows)
        return
    yield _pooled(scores.clusters, scores.clusters.sizes)
    yield from partition.each(lambda code: _one(scores.clusters, code))
    for slicing, means in scores.slices.items():
        for code, key in enumerate(slicing.keys):
            row = _one(means, code) if means.sizes[code] else undefined("the slice has no clustered row", 0)
            yield replace(row, scope="slice", key=key)


def _pooled(means: GroupMeans, weights: np.ndarray) -> Result:
    mean, error, freedom = means.pooled(weights)
    rows = int(means.sizes.sum())
    return exact(mean, rows) if means.variances is None else estimate(mean, widened(error, freedom), rows)


def _one(means: GroupMeans, code: int) -> Result:
    if means.variances is None or means.freedom is None:
        return exact(means.means[code], means.sizes[code])
    error = widened(math.sqrt(means.variances[code]), means.freedom[code])
    return estimate(means.means[code], error, means.sizes[code])
