"""Fitting a clustering on a sample: the built-in k-means, or the user's own estimator."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T
from sklearn.cluster import kmeans_plusplus

from repeval_spark import estimators, limits
from repeval_spark.data.decode import Decoder, list_array
from repeval_spark.data.table import MemoryTable, SparkTable, Table
from repeval_spark.data.wire import Batches
from repeval_spark.errors import InputError, first_line
from repeval_spark.kernels import hashing
from repeval_spark.kernels.arrays import far_rows, frame_of
from repeval_spark.kernels.block import Block
from repeval_spark.kernels.clusterings import Centres, Clustering, FromColumn, NearestFitted, Predicted, text_codes
from repeval_spark.kernels.kmeans import Sample
from repeval_spark.settings import Settings

_ROWS_PER_CLUSTER = 256
_LEAST_ROWS_PER_CLUSTER = 32
_ITERATION_WORK = 5e10  # rows x k x dimensions: about a second of the driver's time
_MOST_SEEDED = 1_024  # past this k, careful seeding costs more than the fit
# MLlib only has to start the fit: the repair and Lloyd's iterations that follow run some 20 times faster in NumPy.
_MLLIB_ROWS_PER_CLUSTER = 20
_MLLIB_WORK = 5e9  # rows x k x dimensions, past which its start takes minutes


@dataclass(frozen=True, eq=False)
class Fitted:
    clustering: Clustering
    how: str  # for the report
    rows: int = 0  # the rows that it was fitted on
    model: Any = None  # a pyspark.ml model, whose predictions `predicting` must first write into the table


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


def fit(
    spark: SparkSession, pool: Block, k: int | None, settings: Settings, repeat: int, mllib: bool = False
) -> Fitted:
    """Fit on the head of `pool`. Each `repeat` has its own seed. Only the audited fit asks for `mllib`."""
    sample = pool.head(fit_rows(settings, k, pool.dimension))
    seed = hashing.small_seed("fit", settings.seed, repeat)
    if settings.estimator is None:
        assert k is not None
        return _kmeans(spark if mllib and settings.clusterer != "sklearn" else None, sample, k, seed)
    estimator = estimators.configured(settings.estimator, k, seed, keep_seed=repeat == 0)
    how = f"{estimators.name_of(estimator)} on {len(sample):,} rows"
    if estimators.is_mllib(estimator):
        return _spark_estimator(spark, estimator, sample, how)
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


def led_by(far: Block, pool: Block) -> Block:
    """A sample that misses a far row would leave it to swamp the cluster that it falls in."""
    far = far.take(~np.isin(far.keys, pool.head(limits.EXACT_ROWS).keys))
    if pool.cosine or not len(far):
        return pool
    return Block.concat([replace(each.bare(), codes=None) for each in (far, pool.take(~np.isin(pool.keys, far.keys)))])


def repeats(settings: Settings, wanted: int) -> int:
    """How many seeds are worth fitting: one, for an estimator that takes none."""
    return wanted if settings.estimator is None or estimators.seed_parameters(settings.estimator) else 1


def predicting(table: Table, fits: list[Fitted]) -> Table:
    """`table` with a column of predictions for each pyspark.ml model among `fits`."""
    models = {
        each.clustering.column: each.model for each in fits if isinstance(each.clustering, FromColumn) and each.model
    }
    if not models:
        return table
    fields = {**table.fields, **dict.fromkeys(models, T.StringType())}
    cosine = table.block.cosine if isinstance(table, MemoryTable) else table.decoder.cosine

    def predicted(source: Table) -> DataFrame:
        frame = _features(source, T.StructType([T.StructField(*each) for each in table.fields.items()]))
        for column, model in models.items():
            names = frame.columns
            frame = model.transform(frame).select(*names, F.col("prediction").cast("string").alias(column))
        return frame.drop("features")

    # The rows have been checked and keyed, so the decoder must leave their keys alone.
    decoder = Decoder(table.dimension, cosine, None)
    if isinstance(table, MemoryTable):
        frame = predicted(table)
        return SparkTable(frame, frame, decoder, table.rows, fields).loaded()
    origin = predicted(replace(table, frame=table.origin))
    return SparkTable(predicted(table), origin, decoder, table.rows, fields, table.fingerprints)


def _kmeans(spark: SparkSession | None, sample: Block, k: int, seed: int) -> Fitted:
    points = sample.points
    origin, scale = frame_of(points)
    if (far := far_rows(points, k - 1)).any() and len(own := sample.take(far).distinct()) < k:
        # Each deserves a cluster of its own, and would blur the float32 fit of the rest.
        rest = _kmeans(spark, sample.take(~far), k - len(own), seed)
        assert isinstance(rest.clustering, Centres)
        return replace(rest, clustering=Centres.at(np.vstack([rest.clustering.centres, own.points]), origin, scale))
    start = sample.head(max(5_000, 8 * k)).distinct()
    if len(start) <= k:
        start = sample.distinct()
    if len(start) <= k:
        how = f"one cluster for each of the {len(start):,} distinct vectors"
        return Fitted(Centres.at(start.points, origin, scale), how, len(sample))
    small = start.head(max(1_000, _MLLIB_ROWS_PER_CLUSTER * k))
    centres, how = None, "MLlib k-means"
    if k > _MOST_SEEDED:
        centres, how = start.head(k).points, "k-means from sampled rows"
    elif spark is not None and k > 1 and len(small) * k * sample.dimension <= _MLLIB_WORK:
        centres = _mllib_centres(spark, small, k, seed)
    if centres is None:
        how = "scikit-learn's k-means++"
        centres = kmeans_plusplus((start.points - origin) * scale, k, random_state=seed)[0] / scale + origin
    centres = Sample(points, sample.cosine).improve(centres)
    return Fitted(Centres.at(centres, origin, scale), f"{how}, repaired on {len(sample):,} rows", len(sample))


def _mllib_centres(spark: SparkSession, sample: Block, k: int, seed: int) -> np.ndarray | None:
    """None where the session has no MLlib, as over Spark Connect before 4.0 and on some managed compute."""
    origin, scale = frame_of(sample.points)
    # Centred, since MLlib measures by norms and products. Unit rows keep the order of cosine distances.
    centred = Block((sample.points - origin) * scale, sample.keys)
    try:
        from pyspark.ml.clustering import KMeans

        estimator = KMeans(k=k, seed=seed, solver="block", initSteps=1, maxIter=1)
        centres = np.array(estimator.fit(_features(MemoryTable(spark, centred))).clusterCenters())
    except Exception:  # each platform refuses in its own way; the report records which fit was used
        return None
    return centres / scale + origin if len(centres) == k else None


def _spark_estimator(spark: SparkSession, estimator: Any, sample: Block, how: str) -> Fitted:
    try:
        estimator = estimator.setParams(featuresCol="features", predictionCol="prediction")
        model = estimator.fit(_features(MemoryTable(spark, sample.bare())))
    except Exception as error:
        raise InputError(f"The clusterer {how} failed: {first_line(error)}") from None
    names = [str(code) for code in range(estimators.own_count(estimator) or 0)]
    if not names:
        raise InputError(f"The clusterer {how} has no parameter k. Use a pyspark.ml.clustering estimator.")
    return Fitted(FromColumn(f"predicted_{hashing.salt(id(model), model.uid)}", names), how, len(sample), model)


def _features(table: Table, others: T.StructType | None = None) -> DataFrame:
    """The table's points as an ML vector column, `features`; with `others`, its key, vector and columns too."""
    from pyspark.ml.functions import array_to_vector

    doubles = T.ArrayType(T.DoubleType())
    schema = T.StructType([T.StructField("features", doubles)])
    if others is not None:
        schema = T.StructType([*schema, T.StructField("key", T.LongType()), T.StructField("vector", doubles), *others])
    frame = table.emit(partial(_with_columns, schema.names), schema)
    return frame.withColumn("features", array_to_vector(F.col("features")))


def _with_columns(names: list[str], blocks: Iterator[Block]) -> Batches:
    for block in blocks:
        made = {"features": list_array(block.points.astype(np.float64)), **block.columns}
        if "key" in names:
            made |= {"key": pa.array(block.keys.view(np.int64)), "vector": list_array(block.vectors.astype(np.float64))}
        yield pa.RecordBatch.from_arrays([made[name] for name in names], names)
