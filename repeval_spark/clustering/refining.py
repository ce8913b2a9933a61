"""The pass that measures clusters over all rows. For k-means, repeating it is Lloyd's algorithm."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from repeval_spark import limits
from repeval_spark.clustering.fitting import Fitted, Platform, SavedCentres, coded, coded_block
from repeval_spark.engine import Fold, MemoryTable, Roles, Scan, Slicing, Steps, Table, summary
from repeval_spark.kernels.arrays import squared_norms, unit_rows
from repeval_spark.kernels.block import Block
from repeval_spark.kernels.clusterings import Centres
from repeval_spark.kernels.moments import GroupMoments
from repeval_spark.kernels.strata import StratifiedSample
from repeval_spark.options.settings import Settings

QUERIES = 1_000
_MOST_STRATA = 1_000  # the distance sums are clusters x queries, so queries must not grow with the clusters
_MANY_CLUSTERS = 1_000
_MOST_PASSES = 3
_LEAST_GAIN = 0.001
_PILOT_ROWS = 3_000
_ASSIGNING = "assigns rows to clusters"

Strata = Sequence[Slicing | None]  # what queries are drawn from: the clusters (None), and slices


@dataclass(frozen=True, eq=False)
class Measured:
    """One clustering, measured over the whole table."""

    fitted: Fitted
    moments: GroupMoments
    queries: Mapping[Slicing | None, StratifiedSample]  # to score against all rows: by cluster (None), and by slice


def _thinly_fitted(_: Roles, settings: Settings) -> bool:
    """Where the sample may hold few rows a cluster, passes over all rows can still lower the cost."""
    return bool(settings.fit_rows) or max(settings.k or [0]) > _MANY_CLUSTERS


@summary(doing=_ASSIGNING)
def measured(
    clustered_in_advance: Measured | None,
    checked_table: Table,
    fitted: Fitted,
    platform: Platform,
    strata: Strata,
) -> Steps[Measured]:
    if clustered_in_advance and clustered_in_advance.fitted.clustering is fitted.clustering:
        return replace(clustered_in_advance, fitted=fitted)
    return (yield from _measure(coded(checked_table, [fitted], platform), fitted, strata))


@summary
def clustered_in_advance() -> None:
    return None


@summary(name="clustered_in_advance", when=lambda _, settings: settings.cluster_table, doing=_ASSIGNING)
def by_saved_centres(table: Table, saved_centres: SavedCentres, strata: Strata) -> Steps[Measured | None]:
    """Saved centres nearly always stay where they are, so the first pass measures them, and spares the second."""
    saved = saved_centres.clustering
    if not saved or not saved_centres.same_series or saved.offsets.shape[1] != table.dimension:
        return None
    fitted = Fitted(saved, "")
    return (yield from _measure(coded(table, [fitted]), fitted, strata))


@summary(name="measured", when=_thinly_fitted, passes=_MOST_PASSES, doing=f"{_ASSIGNING} and moves their centres")
def refined(
    checked_table: Table, fitted: Fitted, platform: Platform, strata: Strata, settings: Settings
) -> Steps[Measured]:
    """k-means centres move for as long as that gains 0.1%.

    A pass shows what moving would gain, so the last one both ends the refinement and measures its result.
    """
    for number in range(1, _MOST_PASSES + 1):
        result = yield from _measure(coded(checked_table, [fitted], platform), fitted, strata)
        if number == _MOST_PASSES or not (moved := _moved(result, settings.cosine)):
            break
        fitted = replace(fitted, clustering=moved)
    how = fitted.how + (f", refined in {number} passes over all rows" if number > 1 else "")
    return replace(result, fitted=replace(fitted, how=how))


@summary(name="measured", when=lambda roles, _: roles.has("cluster"), doing="measures the clusters")
def as_given(table: Table, fitted: Fitted | None, strata: Strata) -> Steps[Measured | None]:
    """An existing clustering is measured in the first pass. None if it has too many clusters to list."""
    return (yield from _measure(coded(table, [fitted]), fitted, strata)) if fitted else None


@summary
def clustered_table(checked_table: Table, measured: Measured | None, platform: Platform) -> Table:
    """Its blocks carry each row's cluster."""
    return coded(checked_table, [measured.fitted], platform) if measured else checked_table


@summary
def pilot(sample: Block, measured: Measured, platform: Platform) -> Callable[[], Block]:
    """A few clustered rows, whose scores say how many rows an estimate needs for the error that is wanted."""
    return cache(lambda: coded_block(sample.head(_PILOT_ROWS), [measured.fitted], platform).assigned())


@summary
def every_pair() -> bool:
    """Whether a small table's rows are all measured against each other. Not where they only stand for a larger one."""
    return True


@summary
def strata(
    table: Table, slicings: Sequence[Slicing], settings: Settings, needs: frozenset[str], every_pair: bool
) -> Strata:
    if whole(table, every_pair) or not needs & {"pair_scores", "global_knn"}:
        return []
    return [None, *(slicings if "silhouettes" in needs and not settings.cosine else ())]


def whole(table: Table, every_pair: bool) -> Block | None:
    """Every row, if there are so few that all pairs can be measured."""
    most = limits.EXACT_ROWS if every_pair else min(limits.EXACT_ROWS, QUERIES)
    return table.block if isinstance(table, MemoryTable) and table.rows <= most else None


def _measure(table: Table, fitted: Fitted, strata: Strata) -> Steps[Measured]:
    clusters = len(fitted.clustering.names)
    adders = {slicing: partial(_queries, clusters, slicing) for slicing in strata}
    query_bytes = 2 * QUERIES * table.dimension * table.number_bytes
    parts = {slicing: Fold(partial(add, None), update=add, size=query_bytes) for slicing, add in adders.items()}
    moments = Fold(partial(_moments, clusters), True, size=8 * clusters * table.dimension)
    found = yield Scan(table, {"moments": moments, **parts})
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


def _queries(clusters: int, slicing: Slicing | None, known: StratifiedSample | None, block: Block) -> StratifiedSample:
    block = block.assigned()
    codes = slicing.codes(block.columns) if slicing else block.clusters()
    if known:
        return known.updated(block, codes)
    if slicing:
        return StratifiedSample.of(block, codes, 0, min(250, max(8, QUERIES // len(slicing.values))))
    each = min(8, max(2, 300 // clusters)) if clusters <= _MOST_STRATA else 0
    return StratifiedSample.of(block, codes, QUERIES, each)
