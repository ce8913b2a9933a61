"""Each row's cluster and squared silhouette, as a DataFrame."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from repeval_spark.clustering.refining import Measured
from repeval_spark.engine import Table
from repeval_spark.kernels import silhouettes
from repeval_spark.kernels.block import NOISE, Block
from repeval_spark.kernels.moments import GroupMoments
from repeval_spark.spark.columns import struct_of, with_plain_text
from repeval_spark.spark.frames import SourceFrame
from repeval_spark.spark.table import SparkTable, emit
from repeval_spark.spark.wire import Batches


def assignments(rows: SourceFrame, table: Table, measured: Measured, cluster_type: T.DataType) -> DataFrame:
    """For a clustered table. Any copy is gone after its run, so a source that is not pinned is checked again."""
    if isinstance(table, SparkTable):
        table = table.afresh()
        table.require_same_files()
        if table.fingerprints is not None:
            table.scan({})
    kept = ["id", "time"] if rows.has("time") else ["id"]
    fields = {name: rows.type_of(name) if rows.has(name) else T.LongType() for name in kept} | {
        "cluster": T.StringType(),
        "silhouette_squared": T.DoubleType(),
    }
    schema = struct_of(fields)
    frame = emit(rows.spark, table, partial(_rows, measured.fitted.clustering.names, measured.moments, kept), schema)
    return with_plain_text(frame.withColumn("cluster", F.col("cluster").cast(cluster_type)))


def _rows(names: Sequence[str], moments: GroupMoments, kept: list[str], blocks: Iterator[Block]) -> Batches:
    texts = pa.array(names, pa.string())
    for block in blocks:
        codes = block.clusters()
        noise, scores = codes == NOISE, np.zeros(len(block))
        scores[~noise] = silhouettes.row_scores(block.points[~noise], codes[~noise], moments)[:, silhouettes.SQUARED]
        made = [texts.take(pa.array(codes, mask=noise)), pa.array(scores, mask=noise | (len(moments.filled) < 2))]
        columns = {"id": pa.array(block.keys.view(np.int64)), **block.columns}  # with no id, the row's key stands in
        yield pa.RecordBatch.from_arrays(
            [*(columns[name] for name in kept), *made], [*kept, "cluster", "silhouette_squared"]
        )
