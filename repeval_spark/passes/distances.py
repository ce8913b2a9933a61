"""The parts of the scoring pass that measure distances, and the row means that come of them."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from repeval_spark.data.scan import Fold, Part
from repeval_spark.kernels import silhouettes as closed
from repeval_spark.kernels.arrays import group_sums
from repeval_spark.kernels.block import Block
from repeval_spark.kernels.health import Directions
from repeval_spark.kernels.moments import GroupMoments
from repeval_spark.kernels.pairs import DistanceSums, PairScores, all_pairs, distance_sums, precision_for
from repeval_spark.kernels.strata import GroupMeans, Quota
from repeval_spark.metrics.internal import Extremes, RowMeans
from repeval_spark.passes.partitions import Measured
from repeval_spark.passes.slices import Slicing


def needs_pairs(needs: frozenset[str], cosine: bool) -> bool:
    """Under cosine distance, only Dunn's index lacks a closed form."""
    return "extremes" in needs or (not cosine and bool(needs & {"silhouettes", "apart"}))


@dataclass(frozen=True, eq=False)
class Distances:
    """For one clustering: its share of the scoring pass, then its summaries."""

    measured: Measured
    which: int
    needs: frozenset[str]
    slicings: Sequence[Slicing]
    cosine: bool
    whole: Block | None  # every row, coded, if all pairs can be measured
    precise: bool = True  # float64 for all pairs; a baseline does without

    @property
    def _moments(self) -> GroupMoments:
        return self.measured.partition.moments

    @property
    def _sampled(self) -> bool:
        return needs_pairs(self.needs, self.cosine) and self.whole is None and self.measured.partition.count > 1

    def parts(self) -> dict[Hashable, Part]:
        parts: dict[Hashable, Part] = {}
        if self.needs & {"silhouettes", "squared_silhouettes", "scatters", "apart"}:
            parts["closed"] = Fold(partial(_closed_sums, self.which, self._moments, self.slicings))
        if "directions" in self.needs:
            parts["directions"] = Fold(partial(_directions, self.which, len(self._moments.sizes)))
        if self._sampled:
            for slicing, quota in self.measured.quotas.items():
                parts["pairs", slicing] = Fold(
                    partial(_distance_sums, self.which, self._moments, _by_cluster(quota).rows)
                )
        return parts

    def summaries(self, found: Mapping[Hashable, Any]) -> dict[str, Any]:
        made = {"directions": found["directions"]} if "directions" in found else {}
        if "closed" in found:
            squared = self._closed_means(found["closed"], closed.SQUARED)
            scatters = self._closed_means(found["closed"], closed.TO_CENTROID).clusters.means
            made |= {
                "squared_silhouettes": squared,
                "scatters": scatters,
                "silhouettes": squared,
                "apart": self._cosine_apart(),
            }
        if self.measured.partition.count < 2:
            return made | {"extremes": Extremes(0.0, 0.0, True)}
        if not needs_pairs(self.needs, self.cosine):
            return made
        scores, silhouettes, apart = self._estimated(found) if self._sampled else self._exact()
        ends = np.array([scores.nearest_between, scores.farthest_within])
        between, within = ends / 2 if self.cosine else np.sqrt(ends)
        made["extremes"] = Extremes(between, within, not self._sampled)
        return made if self.cosine else made | {"silhouettes": silhouettes, "apart": apart}

    def _closed_means(self, sums: np.ndarray, column: int) -> RowMeans:
        lengths = [len(self._moments.sizes), *(len(slicing.values) for slicing in self.slicings)]
        groups = [
            GroupMeans(part[:, closed.ROWS].astype(np.int64), part[:, column] / np.maximum(part[:, closed.ROWS], 1))
            for part in np.split(sums, np.cumsum(lengths)[:-1])
        ]
        return RowMeans(
            groups[0], {slicing.keys: each for slicing, each in zip(self.slicings, groups[1:], strict=True)}
        )

    def _cosine_apart(self) -> RowMeans:
        """Half the mean squared distance from each cluster's unit rows to those of all other clusters."""
        moments = self._moments
        to_all = moments.rows * (moments.offsets + moments.variances) + moments.within + moments.between
        to_others = (to_all - 2 * moments.sizes * moments.variances) / np.maximum(moments.rows - moments.sizes, 1)
        return RowMeans(GroupMeans(moments.sizes, to_others / 2))

    def _exact(self) -> tuple[PairScores, RowMeans | None, RowMeans | None]:
        assert self.whole is not None
        rows = self.whole.assigned(self.which)
        rows = rows.take(np.argsort(rows.clusters(self.which), kind="stable"))
        codes, groups = rows.clusters(self.which), len(self._moments.sizes)
        scores = all_pairs(
            rows.points, codes, self._moments, np.float64 if self.precise else precision_for(self._moments)
        )
        slices = {
            slicing.keys: GroupMeans.of(scores.silhouettes, slicing.codes(rows.columns), len(slicing.values))
            for slicing in self.slicings
        }
        silhouettes = RowMeans(GroupMeans.of(scores.silhouettes, codes, groups), slices)
        return scores, silhouettes, RowMeans(GroupMeans.of(scores.apart, codes, groups))

    def _estimated(self, found: Mapping[Hashable, Any]) -> tuple[PairScores, RowMeans | None, RowMeans | None]:
        """Closed-form stand-ins over all rows, corrected by what the true scores of sampled rows differ by."""

        def sampled(slicing: Slicing | None) -> tuple[PairScores, np.ndarray, np.ndarray]:
            quota = _by_cluster(self.measured.quotas[slicing])
            codes = quota.rows.clusters()
            stand_ins = closed.row_scores(quota.rows.points, codes, self._moments)
            return PairScores.of(found["pairs", slicing], codes, self._moments), stand_ins, quota.strata

        def corrected(means: GroupMeans, sample: tuple[PairScores, np.ndarray, np.ndarray]) -> GroupMeans:
            return means.corrected(sample[0].silhouettes - sample[1][:, closed.ROOT], sample[2])

        scores, stand_ins, codes = by_cluster = sampled(None)
        if self.cosine or "closed" not in found:
            return scores, None, None
        root, apart = (self._closed_means(found["closed"], column) for column in (closed.ROOT, closed.ROOT_APART))
        slices = {each.keys: corrected(root.slices[each.keys], sampled(each)) for each in self.slicings}
        true_apart = apart.clusters.corrected(scores.apart - stand_ins[:, closed.ROOT_APART], codes)
        return scores, RowMeans(corrected(root.clusters, by_cluster), slices), RowMeans(true_apart)


def _by_cluster(quota: Quota) -> Quota:
    order = np.argsort(quota.rows.clusters(), kind="stable")
    return replace(quota, strata=quota.strata[order], rows=quota.rows.take(order))


def _closed_sums(which: int, moments: GroupMoments, slicings: Sequence[Slicing], block: Block) -> np.ndarray:
    """The sums of the row scores: a row for each cluster, then one for each slice."""
    block = block.assigned(which)
    scores = closed.row_scores(block.points, block.clusters(which), moments)
    by_slice = [group_sums(scores, slicing.codes(block.columns), len(slicing.values)) for slicing in slicings]
    return np.vstack([group_sums(scores, block.clusters(which), len(moments.sizes)), *by_slice])


def _directions(which: int, clusters: int, block: Block) -> Directions:
    block = block.assigned(which)
    return Directions.of(block.points, block.clusters(which), clusters)


def _distance_sums(which: int, moments: GroupMoments, queries: Block, block: Block) -> DistanceSums:
    block = block.assigned(which)
    dtype = precision_for(moments)
    return distance_sums(queries.points, queries.clusters(), block.points, block.clusters(which), moments, dtype)
