"""What clustering and counting ask of Spark, for tables on Spark or in memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from repeval_spark.engine import MemoryTable, Slicing, Table
from repeval_spark.engine.decode import Decoder, list_array
from repeval_spark.kernels.block import Block
from repeval_spark.kernels.counts import Counts
from repeval_spark.options import estimators
from repeval_spark.spark import counting
from repeval_spark.spark.columns import struct_of
from repeval_spark.spark.locations import quoted
from repeval_spark.spark.table import SparkTable, emit, fields_of
from repeval_spark.spark.wire import Batches

_ROW = "repeval_row"


@dataclass(frozen=True)
class SparkPlatform:
    spark: SparkSession

    def kmeans(self, table: Table, origin: np.ndarray, k: int, seed: int) -> np.ndarray:
        from pyspark.ml.clustering import KMeans

        estimator = KMeans(k=k, seed=seed, solver="block", maxIter=300)
        return (
            np.array(estimator.fit(self._features(table.mapped(partial(_centred, origin)))).clusterCenters()) + origin
        )

    def fit(self, estimator: Any, sample: Block) -> Any:
        return estimator.fit(
            self._features(MemoryTable(sample.bare())).withColumnRenamed("features", _input(estimator))
        )

    def predicting(self, table: Table, models: dict[str, Any], raw: bool) -> Table:
        fields = fields_of(table)

        def predicted(source: Table) -> DataFrame:
            frame = self._features(source, struct_of(fields), raw)
            # In one struct, so that no column of a model's can clash with these.
            frame = frame.select(F.struct(*frame.columns).alias(_ROW))
            for column, model in models.items():
                frame = model.transform(frame.withColumn(_input(model), F.col(_ROW)["features"]))
                prediction = F.col(quoted(estimators.stages(model)[-1].getPredictionCol())).cast("string")
                frame = frame.select(F.col(_ROW).withField(column, prediction).alias(_ROW))
            return frame.select(f"{_ROW}.*").drop("features")

        # The rows have been checked and keyed, so the decoder must leave their keys alone.
        cosine = table.decoder.cosine if isinstance(table, SparkTable) else table.block.cosine  # type: ignore[attr-defined]
        frame, decoder = predicted(table), Decoder((table.dimension,), cosine, None)
        made = SparkTable(frame, frame, decoder, table.rows, fields | dict.fromkeys(models, T.StringType()))
        if isinstance(table, SparkTable):
            return replace(
                made, origin=predicted(table.afresh()), fingerprints=table.fingerprints and set(), stamps=table.stamps
            )
        return made.loaded()

    def count(
        self, table: Table, names: Sequence[str] | None, slicings: Sequence[Slicing], singletons: bool
    ) -> dict[str | None, Counts]:
        return counting.count_table_in_spark(self.spark, table, names, slicings, singletons)

    def _features(self, table: Table, others: T.StructType | None = None, raw: bool = False) -> DataFrame:
        """The table's points as an ML vector column, `features`; with `others`, its key, vector and columns too."""
        from pyspark.ml.functions import array_to_vector

        doubles = T.ArrayType(T.DoubleType())
        schema = T.StructType([T.StructField("features", doubles)])
        if others is not None:
            schema = T.StructType(
                [*schema, T.StructField("key", T.LongType()), T.StructField("vector", doubles), *others]
            )
        frame = emit(self.spark, table, partial(_with_columns, schema.names, raw), schema)
        return frame.withColumn("features", array_to_vector(F.col("features")))


def _input(estimator: Any) -> str:
    """The column that an estimator, a model or a pipeline's first stage reads."""
    first = estimators.stages(estimator)[0]
    return first.getFeaturesCol() if first.hasParam("featuresCol") else first.getInputCol()


def _centred(origin: np.ndarray, block: Block) -> Block:
    return Block(block.points - origin, block.keys)


def _with_columns(names: list[str], raw: bool, blocks: Iterator[Block]) -> Batches:
    for block in blocks:
        made = {"features": list_array((block.vectors if raw else block.points).astype(np.float64)), **block.columns}
        if "key" in names:
            made |= {"key": pa.array(block.keys.view(np.int64)), "vector": list_array(block.vectors.astype(np.float64))}
        yield pa.RecordBatch.from_arrays([made[name] for name in names], names)
