"""The four steps of twin-sample validation, for one pair of samples."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
from pyspark.sql import types as T

from repeval_spark import estimators
from repeval_spark.data.decode import list_array
from repeval_spark.data.table import MemoryTable, Table
from repeval_spark.errors import TooFewRows
from repeval_spark.kernels.arrays import members, squared_norms
from repeval_spark.kernels.block import Block
from repeval_spark.kernels.counts import count_table
from repeval_spark.kernels.health import id_text
from repeval_spark.kernels.search import Neighbors
from repeval_spark.metrics.twin import Agreement, Training
from repeval_spark.passes import fitting, join_plan, partitions
from repeval_spark.passes.fitting import Fitted
from repeval_spark.passes.join import Tag, join
from repeval_spark.passes.join_plan import Side
from repeval_spark.passes.survey import survey
from repeval_spark.results import Result, exact, share
from repeval_spark.runs.audit import given_clustering
from repeval_spark.settings import Settings

SEEDS = 5
_RECALL_QUERIES = 1_000


@dataclass(frozen=True, eq=False)
class Period:
    """One window, or one half. It is clustered once, though it may serve as a twin and then as training rows."""

    side: Side
    k: int | None
    settings: Settings
    seeds: int = SEEDS

    @staticmethod
    def of(table: Table, title: str, embedding: str, k: int | None, settings: Settings) -> Period:
        fitted = fitting.fit_rows(settings, k, table.dimension)
        wanted = max(settings.twin_rows, fitted, join_plan.sample_rows(table.rows, table.dimension))
        first = survey(table, embedding, settings.max_invalid, wanted)
        least = max(2 * (k or estimators.own_count(settings.estimator) or 1) + 2, 10)
        if first.health.usable < least:
            raise TooFewRows(
                f"{title} has {first.health.usable} usable rows; twin-sample validation needs {least} at this k."
            )
        return Period(Side(first.table, first.health.usable, first.sample), k, settings)

    def holding(self, block: Block, seeds: int) -> Period:
        """A period of other rows, with the same settings."""
        return Period(Side(self._in_memory(block), len(block), block), self.k, self.settings, seeds)

    @cached_property
    def fits(self) -> list[Fitted]:
        spark, repeats = self.side.table.spark, fitting.repeats(self.settings, self.seeds)
        return [fitting.fit(spark, self.side.sample, self.k, self.settings, repeat) for repeat in range(repeats)]

    @cached_property
    def training_fits(self) -> list[Fitted]:
        given = given_clustering(self.side.table, True) if "cluster" in self.side.sample.columns else None
        return [given] if given else self.fits

    @cached_property
    def as_twin(self) -> Block:
        """The joined rows, with their own clusters: S."""
        return self._coded_block(self.side.sample.head(self.settings.twin_rows), self.fits)

    @cached_property
    def as_training(self) -> Side:
        fits, sample = self.training_fits, self._coded_block(self.side.sample, self.training_fits)
        if len(sample) == self.side.rows:
            return Side(self._in_memory(sample), self.side.rows, sample)
        return Side(partitions.coded(fitting.predicting(self.side.table, fits), fits), self.side.rows, sample)

    @property
    def training(self) -> Training:
        names, rows = self.training_fits[0].clustering.names, self.as_training.sample.assigned()
        hints = [""] * len(names)
        if "cluster" not in rows.columns:
            for code, places in members(rows.clusters()):
                hints[code] = _hint(rows.take(places[:500]))
        return Training(
            names, np.bincount(rows.clusters(), minlength=len(names)), len(self.side.sample) == self.side.rows, hints
        )

    def _in_memory(self, block: Block) -> MemoryTable:
        fields = {name: kind for name, kind in self.side.table.fields.items() if name in block.columns}
        return MemoryTable(self.side.table.spark, block, fields)

    def _coded_block(self, block: Block, fits: list[Fitted]) -> Block:
        table = partitions.coded(fitting.predicting(self._in_memory(block), fits), fits)
        assert isinstance(table, MemoryTable)
        return table.block


@dataclass(frozen=True, eq=False)
class Match:
    agreement: Agreement
    predicted: Block  # the twin rows, with their nearest training rows' clusters: P
    recall: Result


def match(training: Period, twin: Period) -> Match:
    """One join serves every seed."""
    own = twin.as_twin
    codes, recall = _nearest_clusters(own.bare(), training.as_training, training.settings.recall)
    tables = []
    for seed, fitted in enumerate(twin.fits):
        other = min(seed, codes.shape[1] - 1)  # a cluster column has no seeds
        shape = len(fitted.clustering.names), len(training.training_fits[other].clustering.names)
        tables.append(count_table(own.clusters(seed), codes[:, other], shape))
    return Match(Agreement(tables), replace(own, codes=codes), recall)


def _nearest_clusters(queries: Block, references: Side, recall: float) -> tuple[np.ndarray, Result]:
    table, cheap = references.table, join_plan.is_cheap(len(queries), references.rows, queries.dimension)
    if cheap and isinstance(table, MemoryTable):
        return Neighbors.of(queries, table.block, 1).codes[:, 0], exact(1, len(queries), "exact search")
    asking = Side(MemoryTable(table.spark, queries), len(queries), queries)
    tags = Tag(_key_tag, T.LongType()), Tag(_codes_tag, T.ArrayType(T.LongType()))
    rows = join(asking, references, 1, recall, *tags).select("query_id", "neighbor_id", "distance").collect()
    rows.sort(key=lambda row: row[0])
    back = np.argsort(np.argsort(queries.keys.view(np.int64)))
    codes, distances = np.array([row[1] for row in rows])[back], np.array([row[2] for row in rows])[back]
    if cheap or recall == 1:
        return codes, exact(1, len(queries), "exact search")
    # The join tuned itself on the first queries, so measure on the last.
    last = np.arange(len(queries))[-_RECALL_QUERIES:]
    gaps = join_plan.exact_search(queries.take(last), table, 1).gaps[:, 0]
    found = distances[last] <= (gaps / 2 if queries.cosine else np.sqrt(gaps)) * (1 + 1e-9)
    return codes, share(int(found.sum()), len(last), len(queries))


def _key_tag(block: Block) -> pa.Array:
    return pa.array(block.keys.view(np.int64))


def _codes_tag(block: Block) -> pa.Array:
    assert block.codes is not None
    return list_array(block.codes.astype(np.int64))


def _hint(rows: Block) -> str:
    """A fitted cluster's number means nothing to a reader: add its usual label and its most central id."""
    parts = []
    if "label" in rows.columns:
        labels = Counter(rows.columns["label"].drop_null().to_pylist())
        parts += [f"mostly {label}" for label, times in labels.most_common(1) if 2 * times > labels.total()]
    if "id" in rows.columns:
        central = int(squared_norms(rows.points - rows.points.mean(axis=0, dtype=np.float64)).argmin())
        parts.append(f"around id {id_text(rows.columns['id'][central].as_py())}")
    return f" ({', '.join(parts)})" if parts else ""
