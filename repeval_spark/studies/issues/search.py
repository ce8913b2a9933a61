"""Planning the searches behind `find_issues` and `deduplicate`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any
from uuid import uuid4

import numpy as np
from pyspark.sql import DataFrame

from repeval_spark import limits, progress
from repeval_spark.engine import MOST_LABELS, Labels, Subject, Summary, measure, with_label
from repeval_spark.kernels.block import Block
from repeval_spark.kernels.cells import Cells
from repeval_spark.kernels.clusterings import text_codes
from repeval_spark.kernels.kmeans import KMeansSolver
from repeval_spark.kernels.label_votes import VOTERS, FoldedProbe
from repeval_spark.kernels.near_copies import thinned
from repeval_spark.kernels.outliers import Lengths
from repeval_spark.metrics.health import Census
from repeval_spark.options.issues import IssueSettings
from repeval_spark.options.settings import Settings
from repeval_spark.spark.columns import struct_of, with_plain_text
from repeval_spark.spark.frames import SourceFrame
from repeval_spark.spark.identical_rows import collapsed
from repeval_spark.spark.join import Task, join
from repeval_spark.spark.join_plan import Side
from repeval_spark.spark.session import as_view, is_connect
from repeval_spark.spark.table import emit
from repeval_spark.studies.issues.evidence import (
    QUERY_COLUMNS,
    REFERENCE_COLUMNS,
    Evidence,
    LabelCheck,
    as_queries,
    as_references,
    evidence_fields,
)
from repeval_spark.studies.issues.findings import Findings, findings_without_search
from repeval_spark.studies.issues.kinds import DUPLICATE_KINDS, working_fields
from repeval_spark.studies.issues.scale import LEAST_ROWS, Scale, by_direction, measure_scale
from repeval_spark.studies.neighbors import open_keyed

_REGION_ROWS = 300_000  # the rows that one task remembers while it decides which to keep
_MOST_TASKS = 2_000
_TOO_FEW = f"the table has fewer than {LEAST_ROWS} distinct vectors to judge a row by"
_NO_DISTANCE = (
    "Only equal vectors count as duplicates, since no distance tells copies from other rows in this table. "
    "To allow more, set duplicate_distance."
)
_SHARED_IDS = (
    "Some ids are repeated. Where an id's rows differ in vector or label, none of them counts as a duplicate of "
    "another id's row, since dropping that id would lose the rest. To check those rows too, name all the id's columns."
)
_MOSTLY_SHARED_IDS = (
    "most rows share their id with other, different rows, which dropping that id would lose; name all the id's columns"
)
_NO_LABELS = "no usable row has a label"


@dataclass(frozen=True, eq=False)
class Issues:
    """What a search will find when its frame is read."""

    frame: DataFrame  # with the working columns; it may hold kinds that were not asked for
    not_checked: dict[str, str]  # the reason, for each kind that was asked for and cannot be checked
    remarks: list[str]

    def log_warnings(self) -> None:
        """A DataFrame cannot say what was not checked, so the log does."""
        for kind, reason in self.not_checked.items():
            progress.log.warning("%s was not checked, since %s.", kind, reason)
        for remark in self.remarks:
            progress.log.warning(remark)


def search_for_issues(
    rows: SourceFrame, census: Census, own: IssueSettings, kinds: set[str], settings: Settings, live: bool = False
) -> Issues:
    """Measure the sample, and plan the search of `rows` for these `kinds`.

    A small table is read once, here. With `live`, it is read again with the result, as a large one is.
    """
    settings = replace(settings, max_invalid=1)
    at_most = max(census.rows, limits.DRIVER_ROWS + 1) if live else census.rows
    side, opened = open_keyed(collapsed(rows, census), Census(at_most, duplicate_ids=0), "rows", settings)
    side = replace(side, table=opened) if live else side
    plan, fields = _Plan(rows, side, own, settings), working_fields(rows)
    if "unusable" in kinds or ("repeated_id" in kinds and census.current_duplicates):
        plan.frames.append(emit(rows.spark, opened, partial(findings_without_search, list(fields)), struct_of(fields)))
    if by_neighbors := kinds - {"unusable", "repeated_id"}:
        plan.add_searches(by_neighbors)
    if "near_duplicate" in kinds and not plan.across_ids:
        plan.not_checked["near_duplicate"] = _MOSTLY_SHARED_IDS
    elif "near_duplicate" in kinds and census.current_duplicates and (plan.sharing or len(side.sample) < side.rows):
        plan.remarks.append(_SHARED_IDS)
    frames = plan.frames or [rows.spark.createDataFrame([], struct_of(fields))]
    if len(frames) > 2 and is_connect(rows.spark):
        # Each search of a small table carries its rows twice, and more than one could pass the limit of a plan.
        frames = [as_view(frame, uuid4().hex) for frame in frames]
    return Issues(with_plain_text(reduce(type(frames[0]).union, frames)), plan.not_checked, plan.remarks)


class _Plan:
    """The searches of one table, as they are put together."""

    def __init__(self, rows: SourceFrame, side: Side, own: IssueSettings, settings: Settings) -> None:
        self.rows, self.side, self.own, self.settings = rows, side, own, settings
        self.frames: list[DataFrame] = []
        self.not_checked: dict[str, str] = {}
        self.remarks: list[str] = []
        self.sharing = side.sample.columns["shares_id"].true_count  # sampled rows whose id also names other rows
        # Where an id usually has several rows, one that has a single row is still a thing of its own.
        self.across_ids = 2 * self.sharing <= len(side.sample)
        self._subject = Subject([], True, table=side.table, roles=rows.roles(), settings=settings, usable=side.rows)

    def add_searches(self, kinds: set[str]) -> None:
        """One search serves every kind, unless a kind needs other rows or another distance."""
        scale = self._scale(self.side, self.own.duplicate_distance)
        if scale.spacing is None:
            self.not_checked |= dict.fromkeys(kinds & {"suspect_label", "outlier"}, _TOO_FEW)
        if "label_conflict" in kinds and not self._labelled():
            self.not_checked["label_conflict"] = _NO_LABELS
        labels = self._label_check(scale) if "suspect_label" in kinds - self.not_checked.keys() else None
        kinds = kinds - self.not_checked.keys()

        if "outlier" in kinds and (lengths := Lengths.if_uneven(scale.things.sample)):
            directions = by_direction(self.side)
            if (angles := self._scale(directions, None)).spacing:
                self._add(directions, angles, {"outlier"}, None, lengths)
                kinds.remove("outlier")
        if labels and 2 * self._labelled() < self.side.rows:
            # Most of a row's neighbours would have no vote, so the labelled rows are searched on their own.
            labelled = Side(self.side.table.mapped(with_label), self._labelled(), self._summary("labelled_sample"))
            things = replace(labelled, sample=thinned(labelled.sample, scale.near.distance))
            self._add(labelled, replace(scale, things=things), {"suspect_label"}, labels)
            kinds.remove("suspect_label")
        if kinds:
            self._add(self.side, scale, kinds, labels if "suspect_label" in kinds else None)
        if kinds & DUPLICATE_KINDS and not scale.near.safe:
            self.remarks.append(_NO_DISTANCE)

    def _summary(self, name: str) -> Any:
        measure([self._subject], [name])
        return self._subject.get(name)

    def _labelled(self) -> int:
        """About how many usable rows have a label. They are counted only if the sample has hardly any."""
        sample = self.side.sample
        in_sample = len(sample) - sample.columns["label"].null_count
        if in_sample >= LEAST_ROWS or len(sample) == self.side.rows:
            return round(in_sample * self.side.rows / len(sample))
        return self._summary("labelled") or 0

    def _scale(self, side: Side, given_distance: float | None) -> Scale:
        summary = Summary.of(partial(measure_scale, side, given_distance), doing="measures how far apart rows lie")
        subject = Subject([], table=side.table, roles=self.rows.roles(), settings=self.settings, scale=summary)
        measure([subject], ["scale"])
        return subject["scale"]

    def _label_check(self, scale: Scale) -> LabelCheck | None:
        """What the labels are judged by. If they cannot be judged, the reason goes into `not_checked`."""
        labels: Labels = self._summary("labels")
        if labels.continuous:
            reason = "the label is a continuous quantity; if its values are classes, set task to classification"
        elif labels.values is None:
            reason = f"the label has more than {MOST_LABELS:,} classes"
        elif not self._labelled():
            reason = _NO_LABELS
        elif self.side.sample.columns["several_labels"].false_count == 0:
            reason = "every id has its vector under several labels, and its neighbours can agree with only one"
        elif len(labels.values) < 2:
            reason = "the label has only one class"
        else:
            sample = thinned(self._summary("labelled_sample"), scale.near.distance)
            if sample.columns["several_labels"].true_count:
                self.remarks.append("The labels of an id that has one vector under several labels were not checked.")
            codes, probe = text_codes(sample.columns["label"], labels.values), None
            if len(labels.values) <= limits.CLASSES:
                progress.step("Fitting the probes")
                probe = FoldedProbe.fitted(sample, codes, len(labels.values))
            return LabelCheck(labels.values, np.bincount(codes, minlength=len(labels.values)).clip(1), probe)
        self.not_checked["suspect_label"] = reason
        return None

    def _add(
        self, side: Side, scale: Scale, kinds: set[str], labels: LabelCheck | None, lengths: Lengths | None = None
    ) -> None:
        """Add one neighbour join, and the findings of these kinds that it gives."""
        near, deduplicating = scale.near.distance, bool(kinds & DUPLICATE_KINDS)
        regions = _regions(scale.things.sample, side.rows // _REGION_ROWS + 1 if deduplicating else 1)
        classes: Sequence[str] = labels.classes if labels else ()
        evidence = Evidence(near, self.own.duplicate_distance is None, scale.spacing, labels.sizes if labels else None)
        task = Task(
            VOTERS + 1, evidence, struct_of(evidence_fields(self.rows)), QUERY_COLUMNS, REFERENCE_COLUMNS, near=near
        )
        queries = replace(side, table=side.table.mapped(partial(as_queries, labels, regions)), thinned=scale.things)
        references = replace(queries, table=side.table.mapped(partial(as_references, classes)))
        found = join(self.rows.spark, queries, references, self.settings.recall, task)
        if deduplicating:
            tasks = min(2 * len(regions.centres), _MOST_TASKS)
            found = found.repartition(tasks, "region").sortWithinPartitions("region", "key")
        fields = working_fields(self.rows)
        findings = Findings(
            frozenset(kinds),
            list(fields),
            self.own.every_row,
            side.sample.cosine,
            near,
            scale.spacing,
            lengths,
            classes,
            self.across_ids,
        )
        self.frames.append(found.mapInArrow(findings, struct_of(fields)))


def _regions(sample: Block, count: int) -> Cells:
    """Compact regions, so that few near pairs lie across a border. Both rows of such a pair are kept."""
    centres = sample.head(min(count, limits.rows_within(limits.CLOSURE_BYTES // 2, sample.dimension))).points
    return Cells(KMeansSolver(sample.points).iterate(centres, 8) if len(centres) > 1 else centres)
