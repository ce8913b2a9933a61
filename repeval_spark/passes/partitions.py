"""The pass that measures clusters over all rows. For k-means, repeating it is Lloyd's algorithm."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from repeval_spark import progress
from repeval_spark.data.scan import Fold, Part
from repeval_spark.data.table import Table
from repeval_spark.kernels.arrays import squared_norms, unit_rows
from repeval_spark.kernels.block import Block
from repeval_spark.kernels.clusterings import Centres, clustered
from repeval_spark.kernels.moments import GroupMoments
from repeval_spark.kernels.strata import Quota
from repeval_spark.metrics.internal import Partition
from repeval_spark.passes.fitting import Fitted
from repeval_spark.passes.slices import Slicing

QUERIES = 1_000
_MOST_STRATA = 1_000  # the distance sums are clusters x queries, so queries must not grow with the clusters
_MOST_PASSES = 3
_LEAST_GAIN = 0.001


@dataclass(frozen=True, eq=False)
class Measured:
    """One clustering, measured over the whole table."""

    fitted: Fitted
    partition: Partition
    quotas: Mapping[Slicing | None, Quota]  # rows to score against all rows: by cluster (None), and by each slicing


def coded(table: Table, fits: Sequence[Fitted]) -> Table:
    return table.mapped(partial(clustered, [each.clustering for each in fits]))


def partition_parts(fits: Sequence[Fitted], strata: Sequence[Slicing | None]) -> dict[Hashable, Part]:
    """For a table that is `coded` by `fits`."""
    parts: dict[Hashable, Part] = {}
    for which, each in enumerate(fits):
        clusters = len(each.clustering.names)
        parts["moments", which] = Fold(partial(_moments, which, clusters))
        parts |= {("quota", which, slicing): Fold(partial(_quota, which, clusters, slicing)) for slicing in strata}
    return parts


def measured(fits: Sequence[Fitted], strata: Sequence[Slicing | None], found: Mapping[Hashable, Any]) -> list[Measured]:
    return [
        Measured(
            each,
            Partition(each.clustering.names, found["moments", which], each.how),
            {slicing: found["quota", which, slicing] for slicing in strata},
        )
        for which, each in enumerate(fits)
    ]


def refine(table: Table, fits: Sequence[Fitted], strata: Sequence[Slicing | None], cosine: bool) -> list[Measured]:
    """Measure every clustering in shared passes, moving k-means centres for as long as that gains 0.1%.

    A pass shows what moving would gain, so the last one both ends the refinement and measures its result.
    """
    pending, done = dict(enumerate(fits)), dict[int, Measured]()
    for number in range(1, _MOST_PASSES + 1):
        progress.step(f"Assigning rows to clusters (pass {number})", table.rows)
        batch = list(pending.values())
        results = measured(batch, strata, coded(table, batch).scan(partition_parts(batch, strata)))
        for which, result in zip(list(pending), results, strict=True):
            moved = _moved(result, cosine) if number < _MOST_PASSES else None
            if moved is None:
                how = result.fitted.how + (f", refined in {number} passes over all rows" if number > 1 else "")
                done[which] = replace(result, partition=replace(result.partition, fit=how))
                del pending[which]
            else:
                pending[which] = replace(result.fitted, clustering=moved)
        if not pending:
            break
    return [done[which] for which in range(len(fits))]


def _moved(result: Measured, cosine: bool) -> Centres | None:
    centres, moments = result.fitted.clustering, result.partition.moments
    if not isinstance(centres, Centres) or not moments.within:
        return None
    target = np.where(
        moments.sizes[:, None] > 0, unit_rows(moments.means) if cosine else moments.means, centres.centres
    )
    now, then = (
        moments.within + moments.sizes @ squared_norms(each - moments.means) for each in (centres.centres, target)
    )
    return Centres.at(target, centres.origin, centres.scale) if now - then >= _LEAST_GAIN * now else None


def _moments(which: int, clusters: int, block: Block) -> GroupMoments:
    block = block.assigned(which)
    return GroupMoments.of(block.points, block.clusters(which), clusters)


def _quota(which: int, clusters: int, slicing: Slicing | None, block: Block) -> Quota:
    block = block.assigned(which)
    if slicing is None:
        each = min(8, max(2, 500 // clusters)) if clusters <= _MOST_STRATA else 0
        return Quota.of(block, block.clusters(which), which, QUERIES, each)
    return Quota.of(block, slicing.codes(block.columns), which, 0, min(250, max(8, QUERIES // len(slicing.values))))
