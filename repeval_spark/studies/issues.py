"""`rs.find_issues`: the rows to fix."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from repeval_spark import limits, progress
from repeval_spark.engine import Labels, Steps, Subject, Summary, Table, measure, with_label
from repeval_spark.engine.decode import list_array
from repeval_spark.engine.searching import nearest_rows
from repeval_spark.errors import InputError
from repeval_spark.kernels import issues
from repeval_spark.kernels.block import Block
from repeval_spark.kernels.clusterings import text_codes
from repeval_spark.kernels.health import Fault
from repeval_spark.kernels.issues import FoldedProbe, Scale
from repeval_spark.kernels.matches import Matches
from repeval_spark.options.dataset import Dataset, as_dataset
from repeval_spark.options.issues import IssueSettings
from repeval_spark.options.settings import Settings
from repeval_spark.spark.columns import with_plain_text
from repeval_spark.spark.failures import explained
from repeval_spark.spark.frames import SourceFrame, read_rows
from repeval_spark.spark.join import Task, join
from repeval_spark.spark.join_plan import Side
from repeval_spark.spark.markers import without_markers
from repeval_spark.spark.snapshot import session_for
from repeval_spark.spark.table import emit
from repeval_spark.spark.wire import Batches
from repeval_spark.studies.neighbors import open_side

_SCALE_QUERIES = 1_000
_LEAST_ROWS = 12
_FAULTS = {
    Fault.NULL: "the vector is null",
    Fault.NON_FINITE: "the vector has a NaN, infinite or null element, or is text that is no array",
    Fault.WRONG_LENGTH: "the vector has {} numbers, unlike the others",
    Fault.ZERO: "the vector is all zeros",
}


@dataclass(frozen=True, eq=False)
class Judge:
    """Turns queries' neighbours into the rows of the result."""

    kinds: Sequence[str]
    every_row: bool
    scale: Scale
    classes: Sequence[str]
    names: Sequence[str]  # of the result's columns

    def rows(
        self, asking: Block | pa.Table, kind: str, scores: np.ndarray, flagged: np.ndarray, **told: Any
    ) -> pa.RecordBatch:
        columns = (
            asking.columns
            if isinstance(asking, Block)
            else {name: asking[name].combine_chunks() for name in asking.column_names}
        )
        made = {
            **columns,
            "kind": pa.repeat(kind, len(scores)),
            "score": pa.array(scores),
            "flagged": pa.array(flagged),
        }
        made |= {
            "suggested_label": pa.nulls(len(scores), pa.string()),
            "duplicate_of": pa.nulls(len(scores), columns["id"].type),
        }
        made |= {
            name: value if isinstance(value, pa.Array) else pa.array(value, pa.string()) for name, value in told.items()
        }
        return pa.RecordBatch.from_arrays([made[name] for name in self.names], self.names)

    def __call__(self, found: Matches) -> Batches:
        found = found.where(found.keys != found.asking.keys[found.query])
        for kind in self.kinds:
            yield from getattr(self, kind)(found)

    def suspect_label(self, found: Matches) -> Batches:
        own, theirs = (each["class"].to_numpy() for each in (found.asking.columns, found.columns))
        voting = (theirs >= 0) & (found.ranks < issues.VOTERS)
        shares = issues.vote_shares(found.query[voting], np.sqrt(found.squared[voting]), self.scale)
        opinions = [(found.query[voting], theirs[voting], shares)]
        if "odds" in found.asking.columns:
            classes, odds = (found.asking.columns[name].flatten().to_numpy() for name in ("likely", "odds"))
            opinions.append((np.arange(len(own)).repeat(len(odds) // len(own)), classes, odds))
        suggested, scores = issues.suspicion(own, opinions)
        kept = np.flatnonzero((own >= 0) & (self.every_row | (scores > issues.SUSPECT)))
        names = [[self.classes[code] for code in each[kept]] for each in (own, suggested)]
        detail = [f"labelled {one[:80]}, but most like {other[:80]}" for one, other in zip(*names, strict=True)]
        yield self.rows(
            found.asking.take(kept),
            "suspect_label",
            scores[kept],
            scores[kept] > issues.SUSPECT,
            suggested_label=names[1],
            detail=detail,
        )

    def near_duplicate(self, found: Matches) -> Batches:
        pairs = found.where(found.earliest(self.scale.near**2))
        distances = pairs.squared / 2 if found.asking.cosine else np.sqrt(pairs.squared)
        detail = [f"at a distance of {each:.3g}" if each else "the same vector" for each in distances.tolist()]
        scores = 1 - np.sqrt(pairs.squared) / (self.scale.near or 1)
        yield self.rows(
            found.asking.take(pairs.query),
            "near_duplicate",
            scores,
            scores > -1,
            duplicate_of=pairs.columns["id"],
            detail=detail,
        )

    def outlier(self, found: Matches) -> Batches:
        near, rows = found.ranks < issues.OUTLIER_NEIGHBORS, len(found.asking)
        means = np.bincount(found.query[near], np.sqrt(found.squared[near]), rows) / np.bincount(
            found.query[near], minlength=rows
        ).clip(1)
        scores = (means - self.scale.usual) / self.scale.spread
        kept = np.flatnonzero(self.every_row | (scores > self.scale.outlying))
        detail = [
            f"{each:.3g} times as far from its ten nearest as is usual"
            for each in (means[kept] / (self.scale.usual or 1)).tolist()
        ]
        yield self.rows(
            found.asking.take(kept), "outlier", scores[kept], scores[kept] > self.scale.outlying, detail=detail
        )

    def unusable(self, blocks: Iterator[Block]) -> Batches:
        for bad in (block.rejected for block in blocks if block.rejected is not None):
            detail = [
                _FAULTS[fault].format(length)
                for fault, length in zip(bad["fault"].to_pylist(), bad["length"].to_pylist(), strict=True)
            ]
            yield self.rows(bad, "unusable", np.ones(len(bad)), np.ones(len(bad), bool), detail=detail)


@explained()
def find_issues(data: Dataset | Any, **settings: Any) -> DataFrame:
    """The rows to fix, as a Spark DataFrame: id, kind, score, suggested_label, duplicate_of and detail.

    `kinds` chooses among suspect_label, near_duplicate, outlier and unusable. `duplicate_distance` says how near a
    duplicate is, and `every_row` also gives the rows that were not flagged. `distance`, `recall`, `seed`, `task` and
    `reader` are as in `evaluate`. The search runs each time the result is read.
    """
    own, shared = IssueSettings.split(settings)
    return issues_of(read_for_issues(as_dataset(data)), own, shared)


def read_for_issues(dataset: Dataset) -> SourceFrame:
    rows = read_rows(session_for(dataset), dataset)
    if not rows.has("id") or not rows.has("vector"):
        raise InputError("Finding issues needs an id to name each row by, and an embedding. Set them on the Dataset.")
    return rows


def issues_of(rows: SourceFrame, own: IssueSettings, settings: Settings) -> DataFrame:
    if settings.dot:
        raise InputError("Issues are found by euclidean or cosine distance, not dot. Choose one of them.")
    settings, rows = replace(settings, max_invalid=1), without_markers(rows, False)
    side, opened = open_side(rows, "rows", settings)
    kinds = [kind for kind in own.kinds or IssueSettings.KINDS if kind != "unusable"]
    if kinds and side.rows < _LEAST_ROWS:
        raise InputError(
            f"Only {side.rows} rows have a usable vector; judging them by their neighbours needs {_LEAST_ROWS}."
        )
    scale = Summary.of(partial(_scale, side, own.duplicate_distance), doing="measures how far apart rows lie")
    subject = Subject([], table=side.table, roles=rows.roles(), settings=settings, scale=scale)
    measure([subject], ["labels"])
    classes = _classes(subject["labels"], "suspect_label" in (own.kinds or ())) if "suspect_label" in kinds else []
    kinds = [kind for kind in kinds if classes or kind != "suspect_label"]
    sparse = bool(classes) and 2 * side.sample.columns["label"].null_count > len(side.sample)
    measure([subject], ["scale"] * bool(kinds) + ["labelled_sample"] * bool(classes))

    fields = {
        "id": rows.type_of("id"),
        "kind": T.StringType(),
        "score": T.DoubleType(),
        "suggested_label": T.StringType(),
    }
    fields |= {"duplicate_of": rows.type_of("id"), "detail": T.StringType()}
    fields |= ({"flagged": T.BooleanType()} if own.every_row else {}) | (
        {"show": T.StringType()} if rows.has("show") else {}
    )
    schema = T.StructType([T.StructField(*each) for each in fields.items()])
    judge = Judge(kinds, own.every_row, subject.get("scale"), classes, list(fields))
    frames = [emit(rows.spark, opened, judge.unusable, schema)] * ("unusable" in (own.kinds or IssueSettings.KINDS))
    searches = [(side, [kind for kind in kinds if not sparse or kind != "suspect_label"])]
    if sparse:  # most of a row's neighbours would have no vote, so the labelled rows are searched on their own
        table = side.table.mapped(with_label)
        searches.append((Side(table, table.non_null("label"), subject["labelled_sample"]), ["suspect_label"]))
    for searched, chosen in (each for each in searches if each[1]):
        frames.append(_searched(rows, searched, replace(judge, kinds=chosen), subject, schema))
    found = reduce(type(frames[0]).union, frames)
    label_type = rows.type_of("label") if classes else T.StringType()
    return with_plain_text(found.withColumn("suggested_label", F.col("suggested_label").cast(label_type)))


def _searched(rows: SourceFrame, side: Side, judge: Judge, subject: Subject, schema: T.StructType) -> DataFrame:
    asking = stored = side
    if "suspect_label" in judge.kinds:
        asking = stored = replace(side, table=side.table.mapped(partial(_with_class, judge.classes)))
        sample = subject["labelled_sample"]
        if len(judge.classes) <= limits.CLASSES:
            progress.step("Fitting the probes")
            probe = FoldedProbe.fitted(sample, text_codes(sample.columns["label"], judge.classes), len(judge.classes))
            asking = replace(side, table=stored.table.mapped(partial(_with_opinions, probe)))
    k = min(issues.VOTERS if "suspect_label" in judge.kinds else issues.OUTLIER_NEIGHBORS, side.rows - 1) + 1
    near = judge.scale.near**2 if "near_duplicate" in judge.kinds else None
    task = Task(k, judge, schema, ("id", "show", "class", "likely", "odds"), ("id", "class"), near=near)
    return join(rows.spark, asking, stored, subject["settings"].recall, task)


def _classes(labels: Labels, required: bool) -> Sequence[str]:
    """Empty where no label can be suspect."""
    classes = [] if labels.continuous or len(labels.values or ()) < 2 else labels.values or []
    if required and not classes:
        raise InputError("suspect_label needs a label with 2 to 20,000 classes. Set label, or leave it out of kinds.")
    return classes


def _scale(side: Side, duplicate_distance: float | None, table: Table) -> Steps[Scale]:
    queries = side.sample.distinct().head(_SCALE_QUERIES)
    found, _ = yield from nearest_rows(table, queries, min(issues.VOTERS + 1, side.rows), False)
    scale = Scale.of(side.sample, np.sqrt(found.squared[:, 1:]))
    if duplicate_distance is None:
        return scale
    return replace(scale, near=np.sqrt(2 * duplicate_distance) if queries.cosine else duplicate_distance)


def _with_class(classes: Sequence[str], block: Block) -> Block:
    return replace(block, columns=block.columns | {"class": pa.array(text_codes(block.columns["label"], classes))})


def _with_opinions(probe: FoldedProbe, block: Block) -> Block:
    likely, odds = probe.opinions(block, block.columns["class"].to_numpy().clip(0))
    return replace(block, columns=block.columns | {"likely": list_array(likely), "odds": list_array(odds)})
