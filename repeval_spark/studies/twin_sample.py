"""The four steps of twin-sample validation, for one pair of samples."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from repeval_spark.clustering import fitting
from repeval_spark.clustering.fitting import Fitted
from repeval_spark.engine import MemoryTable, Message, Subject, Table
from repeval_spark.engine.decode import list_array
from repeval_spark.errors import TooFewRows
from repeval_spark.kernels.arrays import members, squared_norms
from repeval_spark.kernels.block import Block
from repeval_spark.kernels.counts import count_table
from repeval_spark.kernels.health import id_text
from repeval_spark.kernels.matches import Matches
from repeval_spark.kernels.neighbors import Neighbors
from repeval_spark.kernels.threads import side_by_side
from repeval_spark.metrics.twin import Agreement, Training
from repeval_spark.options.settings import Settings
from repeval_spark.results import Result, exact, share
from repeval_spark.spark import join_plan, wire
from repeval_spark.spark.join import Task, join, join_here
from repeval_spark.spark.join_plan import Side
from repeval_spark.spark.mllib import SparkPlatform

SEEDS = 5
_RECALL_QUERIES = 1_000


@dataclass(frozen=True, eq=False)
class Period:
    """One window, or one half. It is clustered once, though it may serve as a twin and then as training rows."""

    side: Side
    k: int | None
    settings: Settings
    platform: SparkPlatform
    seeds: int = SEEDS
    title: str = ""

    @staticmethod
    def of(open_with: Callable[[bool], Table], title: str, like: Subject, settings: Settings) -> Period:
        def wanted(table: Table) -> int:
            return max(settings.twin_rows, fitting.fit_rows(settings, like.get("k"), table.dimension))

        side = join_plan.surveyed(open_with, like["roles"], settings, wanted)
        return Period(side, like.get("k"), settings, like["platform"], title=title)

    @property
    def whole(self) -> bool:
        return len(self.side.sample) == self.side.rows

    def require(self, rows: int, what: str) -> None:
        if self.side.rows < rows:
            raise TooFewRows(f"{self.title} has {self.side.rows} usable rows; {what} needs {rows}.")

    def holding(self, block: Block, seeds: int) -> Period:
        """A period of other rows, with the same settings."""
        return replace(self, side=Side(MemoryTable(block), len(block), block), seeds=seeds, title="")

    @cached_property
    def fits(self) -> list[Fitted]:
        repeats = range(fitting.repeats(self.settings, self.seeds))
        if self.settings.clusterer == "mllib" and self.title and self.k:  # the references take the built-in k-means
            side = self.side
            return [
                fitting.fit_in_mllib(self.platform, side.table, side.sample, self.k, self.settings, each)
                for each in repeats[:2]
            ]
        return side_by_side(
            partial(fitting.fit, self.platform, self.side.sample, self.k, self.settings),
            repeats,
            self.settings.fits_side_by_side(self.side.sample.dimension),
        )

    @cached_property
    def training_fits(self) -> list[Fitted]:
        given = (
            fitting.from_column(self.side.table, frozenset({"partition"}))
            if "cluster" in self.side.sample.columns
            else None
        )
        return [given] if given else self.fits

    @cached_property
    def as_twin(self) -> Block:
        """The joined rows, with their own clusters: S."""
        return fitting.coded_block(self.side.sample.head(self.settings.twin_rows), self.fits, self.platform)

    @cached_property
    def as_training(self) -> Side:
        sample = fitting.coded_block(self.side.sample, self.training_fits, self.platform)
        if len(sample) == self.side.rows:
            return Side(MemoryTable(sample), self.side.rows, sample)
        return Side(fitting.coded(self.side.table, self.training_fits, self.platform), self.side.rows, sample)

    def training(self, predicted: Block) -> Training:
        """Fitted clusters are numbered apart from the report's, so their names begin with T."""
        names, rows = self.training_fits[0].clustering.names, self.as_training.sample.assigned()
        hints, successors = [""] * len(names), [predicted.keys[:0]] * (len(names) + 1)
        if "cluster" not in rows.columns:
            names = [f"T{name}" for name in names]
            for code, places in members(rows.clusters()):
                hints[code] = _hint(rows.take(places[:500]))
        for code, places in members(predicted.clusters()):
            successors[code] = predicted.keys[places]
        return Training(names, np.bincount(rows.clusters(), minlength=len(names)), self.whole, hints, successors)


@dataclass(frozen=True, eq=False)
class Match:
    agreement: Agreement
    predicted: Block  # the twin rows, with their nearest training rows' clusters: P
    recall: Result


def match(training: Period, twin: Period) -> Match:
    """One join serves every seed."""
    own = twin.as_twin
    codes, recall = _nearest_clusters(training.platform, own.bare(), training.as_training, training.settings.recall)
    tables = []
    for seed, fitted in enumerate(twin.fits):
        other = min(seed, codes.shape[1] - 1)  # a cluster column has no seeds
        shape = len(fitted.clustering.names), len(training.training_fits[other].clustering.names)
        tables.append(count_table(own.clusters(seed), codes[:, other], shape))
    return Match(Agreement(tables), replace(own, codes=codes), recall)


def _nearest_clusters(
    platform: SparkPlatform, queries: Block, references: Side, recall: float
) -> tuple[np.ndarray, Result]:
    table, cheap = references.table, join_plan.is_cheap(len(queries), references.rows, queries.dimension)
    if cheap and isinstance(table, MemoryTable):
        return Neighbors.of(queries, table.block, 1).codes[:, 0], exact(1, len(queries), "exact search")
    stored, asking = (
        replace(references, table=table.mapped(_with_codes)),
        Side(MemoryTable(queries), len(queries), queries),
    )
    task = Task(1, _sent, wire.SCHEMA, (), ("codes",))
    if isinstance(table, MemoryTable):
        found = join_here(asking, stored, recall, replace(task, finish=lambda matches: iter([matches])))
    else:
        found = [each.content for each in wire.collected(join(platform.spark, asking, stored, recall, task))]
    matches = Matches.merged(found, 1)
    back = np.argsort(np.argsort(queries.keys))
    codes, distances = (
        matches.columns["codes"].flatten().to_numpy().reshape(len(queries), -1)[back],
        matches.squared[back],
    )
    if cheap or recall == 1:
        return codes, exact(1, len(queries), "exact search")
    # The join tuned itself on the first queries, so measure on the last.
    last = np.arange(len(queries))[-_RECALL_QUERIES:]
    gaps = join_plan.exact_search(queries.take(last), table, 1).squared[:, 0]
    hits = distances[last] <= gaps * (1 + 1e-9)
    return codes, share(int(hits.sum()), len(last), len(queries))


def _with_codes(block: Block) -> Block:
    assert block.codes is not None
    return replace(block, columns={"codes": list_array(block.codes.astype(np.int64))})


def _sent(found: Matches) -> wire.Batches:
    return wire.packed([Message(0, 0, found)])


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
