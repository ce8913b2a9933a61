"""Fitting a clustering on a sample: the built-in k-means, or the user's own estimator."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Protocol, cast

import numpy as np
import pyarrow as pa

from repeval_spark import limits
from repeval_spark.engine import MemoryTable, Slicing, Table, summary
from repeval_spark.errors import InputError, first_line
from repeval_spark.kernels import arrays, hashing
from repeval_spark.kernels.arrays import frame_of
from repeval_spark.kernels.block import Block
from repeval_spark.kernels.clusterings import (
    Centres,
    Clustering,
    FromColumn,
    NearestFitted,
    Predicted,
    clustered,
    text_codes,
)
from repeval_spark.kernels.counts import Counts
from repeval_spark.kernels.kmeans import KMeansSolver
from repeval_spark.options import estimators
from repeval_spark.options.settings import Settings

_ROWS_PER_CLUSTER = 256
_LEAST_ROWS_PER_CLUSTER = 32
_ITERATION_WORK = 5e10  # rows x k x dimensions: about a second of the driver's time
_WORTH_MOVING = 0.02
_MOST_SEEDED = 1_024  # past this k, careful seeding costs more than the fit
_SEEDING_ROWS = 20  # a cluster; the repair mends what a small start misses


class Platform(Protocol):
    """The work that only a cluster can do."""

    def kmeans(self, table: Table, origin: np.ndarray, k: int, seed: int) -> np.ndarray:
        """MLlib's centres over every row. It measures by norms and products, so the rows are centred on `origin`."""

    def fit(self, estimator: Any, sample: Block) -> Any:
        """A pyspark.ml model."""

    def predicting(self, table: Table, models: dict[str, Any], raw: bool) -> Table:
        """`table` with a text column of each model's predictions; if `raw`, from the vectors as they are stored."""

    def count(
        self, table: Table, names: Sequence[str] | None, slicings: Sequence[Slicing], singletons: bool
    ) -> dict[str | None, Counts]:
        """Rows by cluster and label, where their table of counts would not fit in a task."""


@dataclass(frozen=True, eq=False)
class Fitted:
    clustering: Clustering
    how: str  # for the report
    rows: int = 0  # the rows that it was fitted on; 0 if that was not done here
    model: Any = None  # a pyspark.ml model, whose predictions `coded` must first write into the table
    final: bool = False  # whether its centres must stay where they are


@dataclass(frozen=True, eq=False)
class SavedCentres:
    """What `cluster_table` holds of an earlier run."""

    run_id: str | None = None
    centres: np.ndarray | None = None
    same_series: bool = False

    @cached_property
    def clustering(self) -> Centres | None:
        return None if self.centres is None else Centres.at(self.centres, *frame_of(self.centres))

    def obstacle(self, k: int | None, dimension: int, settings: Settings) -> str | None:
        if not settings.built_in:
            return "only the built-in k-means can start from saved centres"
        if self.centres is None:
            return "the series has no earlier run"
        for name, before, now in zip(("k", "the dimension"), self.centres.shape, (k, dimension), strict=True):
            if before != now:
                return f"{name} changed from {before} to {now}"
        return None if self.same_series else "the settings changed"


def fit_rows(settings: Settings, k: int | None, dimension: int) -> int:
    """How many rows a clusterer is fitted on, if the table has them."""
    if settings.fit_rows:
        return settings.fit_rows
    if settings.estimator is not None and not hasattr(settings.estimator, "predict"):
        # These take time or memory that grows with the square, and their rows travel to every task.
        return max(2 * (k or 1), min(10_000, limits.rows_within(limits.CLOSURE_BYTES, dimension)))
    k = k or 1
    each = int(np.clip(_ITERATION_WORK / (k * k * dimension), _LEAST_ROWS_PER_CLUSTER, _ROWS_PER_CLUSTER))
    return min(max(limits.EXACT_ROWS, each * k), limits.sample_rows(dimension))


def fit(platform: Platform, pool: Block, k: int | None, settings: Settings, repeat: int) -> Fitted:
    """Fit on the head of `pool`. Each `repeat` has its own seed."""
    sample = pool.head(fit_rows(settings, k, pool.dimension))
    seed = hashing.small_seed("fit", settings.seed, repeat)
    if settings.estimator is None:
        assert k is not None
        return _kmeans(sample, k, seed)
    estimator = estimators.configured(settings.estimator, k, seed, keep_seed=repeat == 0)
    how = estimators.name_of(estimator) + (
        ", as it was fitted" if estimators.is_fitted(estimator) else f" on {len(sample):,} rows"
    )
    if estimators.is_mllib(estimator):
        return _spark_estimator(platform, estimator, sample, how)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            found = estimator.fit_predict(sample.points.astype(np.float64))
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(f"The clusterer {how} failed: {first_line(error)}") from None
    predicts = hasattr(estimator, "predict")
    values = np.union1d(found, np.arange(estimators.own_count(estimator) or 0 if predicts else 0))
    # scikit-learn's own mark for noise is -1, so here there is nothing to ask.
    names = [str(int(value)) for value in values if value != -1 or settings.noise is False] or ["0"]
    if predicts:
        return Fitted(Predicted(estimator, names), how, len(sample))
    coded = replace(sample.bare(), codes=text_codes(pa.array(found).cast(pa.string()), names)[:, None])
    return Fitted(NearestFitted(coded.take(np.argsort(coded.keys)), names), how, len(sample))


def _led_by(far: Block, pool: Block) -> Block:
    """A sample that misses a far row would leave it to swamp the cluster that it falls in."""
    far = far.take(~np.isin(far.keys, pool.head(limits.EXACT_ROWS).keys))
    if pool.cosine or not len(far):
        return pool
    return Block.concat([replace(each.bare(), codes=None) for each in (far, pool.take(~np.isin(pool.keys, far.keys)))])


def repeats(settings: Settings, wanted: int) -> int:
    """How many seeds are worth fitting: one, for an estimator that takes none."""
    if estimators.is_fitted(settings.estimator):
        return 1
    return wanted if settings.estimator is None or estimators.seed_parameters(settings.estimator) else 1


@summary
def repeat() -> int:
    """Which seed the fit takes."""
    return 0


@summary
def saved_centres() -> SavedCentres:
    return SavedCentres()


@summary
def fitted(
    sample: Block,
    far_rows: Block,
    k: int | None,
    settings: Settings,
    platform: Platform,
    repeat: int,
    saved_centres: SavedCentres,
) -> Fitted:
    pool = _led_by(far_rows, sample)
    if saved_centres.clustering and not saved_centres.obstacle(k, sample.dimension, settings):
        return _continued(
            pool.head(fit_rows(settings, k, pool.dimension)), saved_centres.clustering, saved_centres.run_id
        )
    return fit(platform, pool, k, settings, repeat)


@summary(name="fitted", when=lambda roles, settings: settings.clusterer == "mllib" and not roles.random)
def fit_in_mllib(
    platform: Platform, checked_table: Table, sample: Block, k: int, settings: Settings, repeat: int
) -> Fitted:
    seed, (origin, scale) = hashing.small_seed("fit", settings.seed, repeat), frame_of(sample.points)
    if len(sample.distinct()) <= k or k == 1:  # MLlib refuses these, and they leave nothing to fit
        return _kmeans(sample, k, seed)
    try:
        centres = platform.kmeans(checked_table, origin, k, seed)
    except Exception as error:
        raise InputError(
            f"MLlib's k-means failed: {first_line(error)} Leave clusterer out for the built-in one."
        ) from None
    return Fitted(Centres.at(centres, origin, scale), "MLlib's k-means over every row", checked_table.rows, final=True)


@summary(name="fitted", when=lambda roles, _: roles.has("cluster"))
def from_column(table: Table, needs: frozenset[str]) -> Fitted | None:
    """None if the column has too many values to list and only their counts are wanted."""
    most = limits.most_clusters(table.dimension)
    names = table.distinct("cluster", most)
    if names is None and "partition" in needs:
        raise InputError(
            f"The cluster column has more than {most:,} clusters, the limit at {table.dimension:,} dimensions for "
            "metrics that use vectors. Choose metrics from health, geometry and external, which have no limit."
        )
    if names == []:
        raise InputError("Every value of the cluster column is null or noise. Check the column, and any join.")
    if names is None:
        return None
    return Fitted(FromColumn("cluster", sorted(names, key=lambda name: (len(name), name))), "the cluster column")


def coded(table: Table, fits: Sequence[Fitted], platform: Platform | None = None) -> Table:
    """`table` with a column of cluster codes for each fit."""
    models = {
        each.clustering.column: each.model for each in fits if isinstance(each.clustering, FromColumn) and each.model
    }
    table = platform.predicting(table, models, not fits[0].rows) if platform and models else table
    return table.mapped(partial(clustered, [each.clustering for each in fits]))


def coded_block(block: Block, fits: Sequence[Fitted], platform: Platform) -> Block:
    return cast(MemoryTable, coded(MemoryTable(block), fits, platform)).block


def _kmeans(sample: Block, k: int, seed: int) -> Fitted:
    points = sample.points
    origin, scale = frame_of(points)
    if (far := arrays.far_rows(points, k - 1)).any() and len(own := sample.take(far).distinct()) < k:
        # Each deserves a cluster of its own, and would blur the float32 fit of the rest.
        rest = _kmeans(sample.take(~far), k - len(own), seed)
        assert isinstance(rest.clustering, Centres)
        return replace(rest, clustering=Centres.at(np.vstack([rest.clustering.centres, own.points]), origin, scale))
    start = sample.head(max(5_000, 8 * k)).distinct()
    if len(start) <= k:
        start = sample.distinct()
    if len(start) <= k:
        how = f"one cluster for each of the {len(start):,} distinct vectors"
        return Fitted(Centres.at(start.points, origin, scale), how, len(sample))
    if k > _MOST_SEEDED:
        centres = start.head(k).points
    else:
        from sklearn.cluster import kmeans_plusplus  # slow to import, and the workers never need it

        spread = (start.head(max(1_000, _SEEDING_ROWS * k)).points - origin) * scale
        centres = kmeans_plusplus(spread, k, random_state=seed)[0] / scale + origin
    centres = KMeansSolver(points, sample.cosine).improve(centres)
    return Fitted(Centres.at(centres, origin, scale), f"k-means on {len(sample):,} rows", len(sample))


def _continued(sample: Block, saved: Centres, run_id: str | None) -> Fitted:
    """The saved centres stay, or move, or are rearranged, each only for a gain that is more than the sample's noise."""
    solver, centres = KMeansSolver(sample.points, sample.cosine), saved.centres
    for attempt in (partial(solver.iterate, steps=100), solver.improve):
        if solver.cost(moved := attempt(centres)) < (1 - _WORTH_MOVING) * solver.cost(centres):
            centres, saved = moved, Centres.at(moved, *frame_of(sample.points))
    return Fitted(saved, f"k-means, from the centres of run {run_id}", len(sample))


def _spark_estimator(platform: Platform, estimator: Any, sample: Block, how: str) -> Fitted:
    try:
        model = estimator if estimators.is_fitted(estimator) else platform.fit(estimator, sample)
    except Exception as error:
        raise InputError(f"The clusterer {how} failed: {first_line(error)}") from None
    names = [str(code) for code in range(estimators.own_count(estimator) or 0)]
    if not names:
        raise InputError(f"The clusterer {how} has no parameter k. Use a pyspark.ml.clustering estimator.")
    return Fitted(
        FromColumn(f"predicted_{hashing.salt(id(model), model.uid)}", names),
        how,
        len(sample) * (model is not estimator),
        model,
    )
