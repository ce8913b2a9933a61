"""The pass that measures clusters over all rows. For k-means, repeating it is Lloyd's algorithm."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from repeval_spark import limits
from repeval_spark.clustering.fitting import Fitted, Platform, coded
from repeval_spark.engine import Fold, MemoryTable, Scan, Slicing, Steps, Table, summary
from repeval_spark.kernels.arrays import squared_norms, unit_rows
from repeval_spark.kernels.block import Block
from repeval_spark.kernels.clusterings import Centres
from repeval_spark.kernels.moments import GroupMoments
from repeval_spark.kernels.strata import StratifiedSample
from repeval_spark.options.settings import Settings

QUERIES = 1_000
_MOST_STRATA = 1_000  # the distance sums are clusters x queries, so queries must not grow with the clusters
_MOST_PASSES = 3
_LEAST_GAIN = 0.001


@dataclass(frozen=True, eq=False)
class Measured:
    """One clustering, measured over the whole table."""

    fitted: Fitted
    moments: GroupMoments
    queries: Mapping[Slicing | None, StratifiedSample]  # to score against all rows: by cluster (None), and by slice


@summary(name="measured", passes=_MOST_PASSES, doing="assigns rows to clusters and moves their centres")
def refined(
    checked_table: Table,
    fitted: Fitted,
    platform: Platform,
    slicings: Sequence[Slicing],
    settings: Settings,
    needs: frozenset[str],
) -> Steps[Measured]:
    """k-means centres move for as long as that gains 0.1%.

    A pass shows what moving would gain, so the last one both ends the refinement and measures its result.
    """
    for number in range(1, _MOST_PASSES + 1):
        result = yield from _measure(coded(checked_table, [fitted], platform), fitted, slicings, settings, needs)
        if number == _MOST_PASSES or not (moved := _moved(result, settings.cosine)):
            break
        fitted = replace(fitted, clustering=moved)
    how = fitted.how + (f", refined in {number} passes over all rows" if number > 1 else "")
    return replace(result, fitted=replace(fitted, how=how))


@summary(name="measured", when=lambda roles, _: roles.has("cluster"), doing="measures the clusters")
def as_given(
    table: Table, fitted: Fitted | None, slicings: Sequence[Slicing], settings: Settings, needs: frozenset[str]
) -> Steps[Measured | None]:
    """An existing clustering is measured in the first pass. None if it has too many clusters to list."""
    return (yield from _measure(coded(table, [fitted]), fitted, slicings, settings, needs)) if fitted else None


@summary
def clustered_table(checked_table: Table, measured: Measured | None, platform: Platform) -> Table:
    """Its blocks carry each row's cluster."""
    return coded(checked_table, [measured.fitted], platform) if measured else checked_table


def whole(table: Table) -> Block | None:
    """Every row, if there are so few that all pairs can be measured."""
    return table.block if isinstance(table, MemoryTable) and table.rows <= limits.EXACT_ROWS else None


def _measure(
    table: Table, fitted: Fitted, slicings: Sequence[Slicing], settings: Settings, needs: frozenset[str]
) -> Steps[Measured]:
    clusters, strata = len(fitted.clustering.names), list[Slicing | None]()
    if whole(table) is None and needs & {"pair_scores", "global_knn"}:
        strata = [None, *(slicings if "silhouettes" in needs and not settings.cosine else ())]
    parts = {slicing: Fold(partial(_queries, clusters, slicing)) for slicing in strata}
    found = yield Scan(table, {"moments": Fold(partial(_moments, clusters), True), **parts})
    return Measured(fitted, found.pop("moments"), found)


def _moved(result: Measured, cosine: bool) -> Centres | None:
    centres, moments = result.fitted.clustering, result.moments
    if not isinstance(centres, Centres) or result.fitted.final or not moments.within:
        return None
    means = unit_rows(moments.means) if cosine else moments.means
    target = np.where(moments.sizes[:, None] > 0, means, centres.centres)
    now, then = (
        moments.within + moments.sizes @ squared_norms(each - moments.means) for each in (centres.centres, target)
    )
    return Centres.at(target, centres.origin, centres.scale) if now - then >= _LEAST_GAIN * now else None


def _moments(clusters: int, block: Block) -> GroupMoments:
    block = block.assigned()
    return GroupMoments.of(block.points, block.clusters(), clusters)


def _queries(clusters: int, slicing: Slicing | None, block: Block) -> StratifiedSample:
    block = block.assigned()
    if slicing is None:
        each = min(8, max(2, 500 // clusters)) if clusters <= _MOST_STRATA else 0
        return StratifiedSample.of(block, block.clusters(), QUERIES, each)
    return StratifiedSample.of(block, slicing.codes(block.columns), 0, min(250, max(8, QUERIES // len(slicing.values))))
