"""Each row's cluster and squared silhouette, as a DataFrame."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from repeval_spark.data.columns import with_plain_text
from repeval_spark.data.table import SparkTable, Table
from repeval_spark.data.wire import Batches
from repeval_spark.kernels import silhouettes
from repeval_spark.kernels.block import NOISE, Block
from repeval_spark.kernels.moments import GroupMoments
from repeval_spark.metrics.internal import Partition


def assignments(table: Table, which: int, partition: Partition, cluster_type: T.DataType) -> DataFrame:
    """For a coded table, after its run: any copy is gone by now, so a source that is not pinned is checked again."""
    if isinstance(table, SparkTable):
        table = replace(table, frame=table.origin)
        if table.fingerprints is not None:
            table.scan({})
    kept = ["id", "time"] if "time" in table.fields else ["id"]
    fields = {name: table.fields.get(name, T.LongType()) for name in kept} | {
        "cluster": T.StringType(),
        "silhouette_squared": T.DoubleType(),
    }
    schema = T.StructType([T.StructField(*each) for each in fields.items()])
    frame = table.emit(partial(_rows, which, partition.names, partition.moments, kept), schema)
    return with_plain_text(frame.withColumn("cluster", F.col("cluster").cast(cluster_type)))


def _rows(which: int, names: Sequence[str], moments: GroupMoments, kept: list[str], blocks: Iterator[Block]) -> Batches:
    texts = pa.array(names, pa.string())
    for block in blocks:
        codes = block.clusters(which)
        noise, scores = codes == NOISE, np.zeros(len(block))
        scores[~noise] = silhouettes.row_scores(block.points[~noise], codes[~noise], moments)[:, silhouettes.SQUARED]
        made = [texts.take(pa.array(codes, mask=noise)), pa.array(scores, mask=noise | (len(moments.filled) < 2))]
        columns = {"id": pa.array(block.keys.view(np.int64)), **block.columns}  # with no id, the row's key stands in
        yield pa.RecordBatch.from_arrays(
            [*(columns[name] for name in kept), *made], [*kept, "cluster", "silhouette_squared"]
        )
