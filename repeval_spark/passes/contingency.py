"""Counting rows by cluster and label: inside the scoring pass if the table of counts is small, else in Spark SQL."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from scipy import sparse

from repeval_spark import limits
from repeval_spark.data import wire
from repeval_spark.data.scan import Fold, Part
from repeval_spark.data.table import Table
from repeval_spark.data.wire import Batches, Message
from repeval_spark.kernels.arrays import members
from repeval_spark.kernels.block import NOISE, Block
from repeval_spark.kernels.clusterings import text_codes
from repeval_spark.kernels.counts import Counts, count_table, histogram, top_clusters
from repeval_spark.passes.slices import Slicing

MOST_LABELS = 20_000  # past this, the labels are never listed on the driver
_MOST_CELLS = 4_000_000
_CLUSTER, _LABEL, _CELL = range(3)

Scoped = dict[str | None, Counts]  # by slice key; None for all rows


@dataclass(frozen=True, eq=False)
class Contingency:
    """For one clustering: its share of the scoring pass, then its counts."""

    table: Table  # coded
    which: int
    names: Sequence[str] | None  # None: too many to list, so the cluster column is counted as it stands
    labels: Sequence[str] | None
    slicings: Sequence[Slicing]

    def parts(self) -> dict[Hashable, Part]:
        groups = 1 + sum(len(slicing.values) for slicing in self.slicings)
        if self.names is None or self.labels is None:
            return {}
        if min(groups * len(self.names) * len(self.labels), self.table.rows) > _MOST_CELLS:
            return {}
        return {"cells": Fold(partial(_cells, self.which, len(self.names), self.labels, self.slicings))}

    def counts(self, found: Mapping[Hashable, Any]) -> Scoped:
        if "cells" not in found or self.names is None:
            schema = ", ".join(
                f"{name} string" for name in ["cluster", "label", *(each.column for each in self.slicings)]
            )
            pairs = self.table.emit(partial(_pairs, self.which, self.names, self.slicings), schema)
            return count_in_spark(pairs, [slicing.title for slicing in self.slicings])
        cells, step = found["cells"], len(self.names)
        keys = [key for slicing in self.slicings for key in slicing.keys]
        slices: Scoped = {key: Counts.of(cells[step * (at + 1) : step * (at + 2)]) for at, key in enumerate(keys)}
        return {None: Counts.of(cells[:step], self.names), **slices}


def count_in_spark(frame: DataFrame, titles: Sequence[str] = ()) -> Scoped:
    """From columns cluster, label and slice_0, slice_1, ..., in one job, for any number of clusters and labels."""
    frame = frame.dropna(subset=["cluster", "label"])
    keys = [
        F.concat(F.lit(f"{title}="), F.coalesce(F.col(f"slice_{at}").cast("string"), F.lit("null")))
        for at, title in enumerate(titles)
    ]
    scope = F.explode(F.array(F.lit(""), *keys)) if keys else F.lit("")
    cells = frame.select(scope.alias("scope"), "cluster", "label").groupBy("scope", "cluster", "label").count()
    # Each cell goes three ways: to its cluster, to its label, and to the histogram of cell sizes.
    side, size = F.col("side"), F.col("count")
    ways = cells.withColumn("side", F.explode(F.array(*map(F.lit, (_CLUSTER, _LABEL, _CELL)))))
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


def _cells(which: int, clusters: int, labels: Sequence[str], slicings: Sequence[Slicing], block: Block) -> Any:
    """The count table of all rows, and under it that of each slice."""
    block = block.assigned(which)
    codes, columns = block.clusters(which), text_codes(block.columns["label"], labels)
    tables = [count_table(codes, columns, (clusters, len(labels)))]
    for slicing in slicings:
        shape = (clusters * len(slicing.values), len(labels))
        tables.append(count_table(slicing.codes(block.columns) * clusters + codes, columns, shape))
    return sparse.vstack(tables, format="csr")


def _pairs(which: int, names: Sequence[str] | None, slicings: Sequence[Slicing], blocks: Iterator[Block]) -> Batches:
    texts, others = pa.array(names or [], pa.string()), ["label", *(slicing.column for slicing in slicings)]
    for block in blocks:
        if names is None:
            clusters = block.columns["cluster"]
        else:
            clusters = texts.take(pa.array(block.clusters(which), mask=block.clusters(which) == NOISE))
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
    return Counts(histogram(sizes[sides == _CLUSTER]), histogram(sizes[sides == _LABEL]), cells, majority, largest)


def _merge_counts(batches: Batches) -> Batches:
    totals: dict[str, Counts] = {}
    for _, _, (scope, counts) in wire.unpacked(batches):
        totals[scope] = totals.get(scope, Counts()) + counts
    return wire.packed(Message(0, 0, each) for each in totals.items())
