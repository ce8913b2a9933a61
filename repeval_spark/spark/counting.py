"""Counting rows by cluster and label in Spark SQL, for any number of either."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from repeval_spark import limits
from repeval_spark.engine import MOST_LABELS, Labels, Message, Slicing, Table, too_many_slices
from repeval_spark.errors import TooFewRows
from repeval_spark.kernels.arrays import members
from repeval_spark.kernels.block import NOISE, Block
from repeval_spark.kernels.counts import Counts, histogram, top_clusters
from repeval_spark.spark import wire
from repeval_spark.spark.frames import SourceFrame
from repeval_spark.spark.table import emit
from repeval_spark.spark.wire import Batches

_CLUSTER, _LABEL, _CELL, _UNASSIGNED = range(4)

Scoped = dict[str | None, Counts]  # by slice key; None for all rows


def count_table_in_spark(
    spark: SparkSession, table: Table, names: Sequence[str] | None, slicings: Sequence[Slicing], singletons: bool
) -> Scoped:
    """Without `names` for its cluster codes, the table's cluster column is counted as it stands."""
    schema = ", ".join(f"{name} string" for name in ["cluster", "label", *(each.column for each in slicings)])
    return count_in_spark(
        emit(spark, table, partial(_pairs, names, slicings), schema), [each.title for each in slicings], singletons
    )


def without_vectors(rows: SourceFrame, singletons: bool) -> tuple[Scoped, Labels]:
    """The counts, and the labels where there is anything to remark on."""
    for at, title in enumerate(rows.slices):
        if rows.frame.select(f"slice_{at}").distinct().limit(limits.SLICES + 1).count() > limits.SLICES:
            raise too_many_slices(title)
    counts = count_in_spark(rows.frame, rows.slices, singletons)
    if counts[None].rows == counts[None].unassigned:
        raise TooFewRows("No row has both a cluster and a label. Check the table, and any where filter or join.")
    classes = counts[None].labels.total()
    if classes > (MOST_LABELS if isinstance(rows.type_of("label"), T.StringType) else 1):
        return counts, Labels()
    values = _counted_rows(rows.frame, singletons).select(F.col("label").cast("string")).distinct()
    return counts, Labels(sorted(row[0] for row in values.collect()))


def count_in_spark(frame: DataFrame, titles: Sequence[str], singletons: bool) -> Scoped:
    """From columns cluster, label and slice_0, slice_1, ..., in one job, for any number of clusters and labels.

    With `singletons`, a row whose cluster is null is a cluster of its own. Otherwise it is left out.
    """
    frame = _counted_rows(frame, singletons)
    keys = [
        F.concat(F.lit(f"{title}="), F.coalesce(F.col(f"slice_{at}").cast("string"), F.lit("null")))
        for at, title in enumerate(titles)
    ]
    scope = F.explode(F.array(F.lit(""), *keys)) if keys else F.lit("")
    cells = frame.select(scope.alias("scope"), "cluster", "label").groupBy("scope", "cluster", "label").count()
    # Each cell goes three ways: to its cluster, to its label, and to the histogram of cell sizes.
    side, size = F.col("side"), F.col("count")
    assigned, unassigned = (F.array(*map(F.lit, each)) for each in ((_CLUSTER, _LABEL, _CELL), (_UNASSIGNED, _LABEL)))
    ways = cells.withColumn("side", F.explode(F.when(F.col("cluster").isNull(), unassigned).otherwise(assigned)))
    groups = {"cluster": F.when(side == _CLUSTER, F.col("cluster")), "label": F.when(side == _LABEL, F.col("label"))}
    margins = (
        ways.where((side != _CELL) | (size > 1))
        .withColumns({**groups, "cell": F.when(side == _CELL, size)})
        .groupBy("scope", "side", "cluster", "label", "cell")
        .agg(F.sum(size).alias("size"), F.max(size).alias("top"))
        .select("scope", "side", F.col("cluster").cast("string"), "size", "top")
    )
    partial_counts = margins.mapInArrow(_summarise_margins, wire.SCHEMA)
    merged = wire.routed(partial_counts, 1).mapInArrow(_merge_counts, wire.SCHEMA)
    return {None: Counts(), **{scope or None: counts for _, _, (scope, counts) in wire.collected(merged)}}


def _counted_rows(frame: DataFrame, singletons: bool) -> DataFrame:
    return frame.dropna(subset=["label"] if singletons else ["cluster", "label"])


def _pairs(names: Sequence[str] | None, slicings: Sequence[Slicing], blocks: Iterator[Block]) -> Batches:
    texts, others = pa.array(names or [], pa.string()), ["label", *(slicing.column for slicing in slicings)]
    for block in blocks:
        if names is None:
            clusters = block.columns["cluster"]
        else:
            clusters = texts.take(pa.array(block.clusters(), mask=block.clusters() == NOISE))
        yield pa.RecordBatch.from_arrays([clusters, *(block.columns[name] for name in others)], ["cluster", *others])


def _summarise_margins(batches: Batches) -> Batches:
    totals: dict[str, Counts] = {}
    waiting: list[pa.RecordBatch] = []

    def flush() -> None:
        margins = pa.Table.from_batches(waiting).combine_chunks()
        waiting.clear()
        scopes = margins["scope"].chunk(0).dictionary_encode()
        for code, rows in members(scopes.indices.to_numpy()):
            scope = scopes.dictionary[code].as_py()
            totals[scope] = totals.get(scope, Counts()) + _counts_of(margins.take(rows), named=not scope)

    for batch in batches:
        waiting.append(batch)
        if len(waiting) >= 100:
            flush()
    if waiting:
        flush()
    return wire.packed(Message(0, 0, each) for each in totals.items())


def _counts_of(margins: pa.Table, named: bool) -> Counts:
    sides, sizes, tops = (margins[name].to_numpy() for name in ("side", "size", "top"))
    cells = Counter(
        {int(top): int(size // top) for size, top in zip(sizes[sides == _CELL], tops[sides == _CELL], strict=True)}
    )
    clusters = margins.filter(sides == _CLUSTER).select(["cluster", "size", "top"])
    largest: list[Any] = []
    if named and len(clusters):
        best = pc.select_k_unstable(
            clusters, limits.REPORTED_CLUSTERS, [("size", "descending"), ("cluster", "ascending")]
        )
        largest = top_clusters(list(zip(*(column.to_pylist() for column in clusters.take(best).columns), strict=True)))
    majority = int(tops[sides == _CLUSTER].sum())
    assigned = Counts(histogram(sizes[sides == _CLUSTER]), histogram(sizes[sides == _LABEL]), cells, majority, largest)
    return assigned + Counts.singletons(int(sizes[sides == _UNASSIGNED].sum()))


def _merge_counts(batches: Batches) -> Batches:
    totals: dict[str, Counts] = {}
    for _, _, (scope, counts) in wire.unpacked(batches):
        totals[scope] = totals.get(scope, Counts()) + counts
    return wire.packed(Message(0, 0, each) for each in totals.items())
