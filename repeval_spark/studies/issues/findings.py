"""The second stage of a search for issues: from each row's evidence to the rows of the result."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa

from repeval_spark.kernels.arrays import runs, spans
from repeval_spark.kernels.block import Block
from repeval_spark.kernels.duplicates import Deduplicator, Pair, Row
from repeval_spark.kernels.health import Fault, id_text
from repeval_spark.kernels.label_votes import SUSPECT
from repeval_spark.kernels.near_copies import COPY_HASH
from repeval_spark.kernels.outliers import Lengths, Spacing
from repeval_spark.spark.wire import Batches
from repeval_spark.studies.issues.kinds import DUPLICATE_KINDS, IDENTICAL, SAME_ID_DUPLICATE

_FAULTS = {
    Fault.NULL: "the vector is null",
    Fault.NON_FINITE: "the vector has a NaN, infinite or null element, or is text that is no array",
    Fault.WRONG_LENGTH: "the vector has {} numbers, unlike the others",
    Fault.ZERO: "the vector is all zeros",
}
_SHOWN = ("id", "show", "row_key")
_BATCH_ROWS = 10_000


@dataclass(frozen=True, eq=False)
class Findings:
    """Turns evidence into findings. For duplicates, the evidence must come sorted by region and then by key."""

    kinds: frozenset[str]
    names: Sequence[str]  # of the result's columns
    every_row: bool
    cosine: bool
    near: float
    spacing: Spacing | None
    lengths: Lengths | None  # if the distances are between unit vectors only because the lengths are uneven
    classes: Sequence[str]
    across_ids: bool  # whether any row may be a duplicate of a row with another id

    def __call__(self, batches: Batches) -> Batches:
        pieces = ((region, batch[rows]) for batch in batches for region, rows in runs(batch["region"].to_numpy()))
        for _, region in groupby(pieces, key=lambda piece: piece[0]):
            deduplicator = Deduplicator()
            for _, evidence in region:
                if "suspect_label" in self.kinds:
                    yield self._suspect_labels(evidence)
                if "outlier" in self.kinds:
                    yield self._outliers(evidence)
                if self.kinds & DUPLICATE_KINDS:
                    yield from self._duplicates(deduplicator, evidence)
            yield from self._conflicts(list(deduplicator.conflicts()), evidence["id"].type)

    def _suspect_labels(self, evidence: pa.RecordBatch) -> pa.RecordBatch:
        checked, scores = evidence["suggested"].to_numpy() >= 0, evidence["label_score"].to_numpy()
        rows = np.flatnonzero(checked & (self.every_row | (scores > SUSPECT)))
        listed = evidence.take(rows)
        suggested = [self.classes[code] for code in listed["suggested"].to_pylist()]
        detail = [
            f"labelled {own[:80]}, but most like {other[:80]}"
            for own, other in zip(listed["label"].to_pylist(), suggested, strict=True)
        ]
        return _result(self.names, listed, "suspect_label", scores[rows], detail, scores[rows] > SUSPECT, suggested)

    def _outliers(self, evidence: pa.RecordBatch) -> pa.RecordBatch:
        assert self.spacing is not None
        distances, norms = evidence["spacing"].to_numpy(), evidence["norm"].to_numpy()
        scores, too_long = self.spacing.scores(distances), np.zeros(len(norms), bool)
        if self.lengths:
            too_long = norms > self.lengths.limit
            scores[norms == 0] = np.nan  # it has no direction
            scores[too_long] = np.fmax(
                scores[too_long], self.spacing.limit + np.log(norms[too_long] / self.lengths.limit)
            )
        flagged = scores > self.spacing.limit
        rows = np.flatnonzero(flagged | (self.every_row & ~np.isnan(scores)))
        how = ", by direction" if self.lengths else ""
        detail = [
            f"{norms[row] / self.lengths.usual:,.0f} times as long as is usual"
            if self.lengths and too_long[row]
            else f"{distances[row] / self.spacing.usual:.3g} times as far from its ten nearest as is usual{how}"
            for row in rows
        ]
        return _result(self.names, evidence.take(rows), "outlier", scores[rows], detail, flagged[rows])

    def _duplicates(self, deduplicator: Deduplicator, evidence: pa.RecordBatch) -> Batches:
        def values(*names: str) -> Iterator[tuple[Any, ...]]:
            return zip(*(evidence[name].to_pylist() for name in names), strict=True)

        facts = values("key", COPY_HASH, "label", "id_hash", "shares_id", "copies", "label_score")
        repeats: dict[str, list[Pair]] = {"near_duplicate": [], SAME_ID_DUPLICATE: []}
        for own, shown, near in zip(facts, values(*_SHOWN), values("near_keys", "near_distances"), strict=True):
            row = Row(*own, shown)  # type: ignore[call-arg]
            row.shares_id |= not self.across_ids
            if pair := deduplicator.add(row, *near):
                repeats[SAME_ID_DUPLICATE if pair.row.shares_id else "near_duplicate"].append(pair)
        for kind, pairs in repeats.items():
            scores = [1 - pair.distance / (self.near or 1) for pair in pairs]
            yield self._of_pairs(pairs, evidence["id"].type, kind, scores, [self._how_near(pair) for pair in pairs])

    def _conflicts(self, conflicts: list[Pair], id_type: pa.DataType) -> Batches:
        for part in spans(len(conflicts), _BATCH_ROWS):
            pairs, detail, suggested = conflicts[part], [], []
            for pair in pairs:
                own, other = pair.row, pair.kept
                detail.append(
                    f"labelled {str(own.label)[:80]} in {_rows(own.support)}, but {str(other.label)[:80]} in "
                    f"{_rows(other.support)} such as id {id_text(other.shown[0])} ({self._how_near(pair)})"
                )
                # In a tie that the neighbours do not break, nothing says which label is right.
                tied = (own.support, own.label_score) == (other.support, other.label_score)
                suggested.append(None if tied else other.label)
            scores = [pair.kept.support / (pair.kept.support + pair.row.support) for pair in pairs]
            yield self._of_pairs(pairs, id_type, "label_conflict", scores, detail, suggested)

    def _how_near(self, pair: Pair) -> str:
        distance = pair.distance**2 / 2 if self.cosine else pair.distance
        return f"at a distance of {distance:.3g}" if distance else "the same vector"

    def _of_pairs(
        self,
        pairs: Sequence[Pair],
        id_type: pa.DataType,
        kind: str,
        scores: Sequence[float],
        detail: Sequence[str],
        suggested: Sequence[str | None] | None = None,
    ) -> pa.RecordBatch:
        types = id_type, pa.string(), pa.int64()
        rows = {name: pa.array([pair.row.shown[at] for pair in pairs], types[at]) for at, name in enumerate(_SHOWN)}
        rows["id_hash"] = pa.array([pair.row.id_hash for pair in pairs], pa.int64())
        originals = pa.array([pair.kept.shown[0] for pair in pairs], id_type)
        return _result(self.names, pa.RecordBatch.from_pydict(rows), kind, scores, detail, None, suggested, originals)


def findings_without_search(names: Sequence[str], blocks: Iterator[Block]) -> Batches:
    """The unusable rows, the repeated ids, and the rows that stand for identical ones."""
    for block in blocks:
        usable = pa.RecordBatch.from_pydict(block.columns)
        repeated = usable.filter(usable["copies"].to_numpy() > 1)
        yield _result(names, repeated, IDENTICAL, np.ones(len(repeated)), [""] * len(repeated))
        yield _repeated_ids(names, usable)
        for rejected in block.rejected.to_batches() if block.rejected is not None else ():
            yield _repeated_ids(names, rejected)
            rejected = rejected.take(np.arange(len(rejected)).repeat(rejected["copies"].to_numpy()))
            faults = zip(rejected["fault"].to_pylist(), rejected["length"].to_pylist(), strict=True)
            detail = [_FAULTS[fault].format(length) for fault, length in faults]
            yield _result(names, rejected, "unusable", np.ones(len(rejected)), detail)


def _repeated_ids(names: Sequence[str], rows: pa.RecordBatch) -> pa.RecordBatch:
    rows = rows.filter(rows["id_rows"].is_valid())
    counts = rows["id_rows"].to_pylist()
    detail = [
        f"{count:,} rows have this id, {'and differ in vector or label' if differ else 'with one vector and label'}"
        for count, differ in zip(counts, rows["shares_id"].to_pylist(), strict=True)
    ]
    return _result(names, rows, "repeated_id", counts, detail)


def _result(
    names: Sequence[str],
    rows: pa.RecordBatch,
    kind: str,
    scores: Sequence[float] | np.ndarray,
    detail: Sequence[str],
    flagged: np.ndarray | None = None,
    suggested: Sequence[str | None] | None = None,
    originals: pa.Array | None = None,
) -> pa.RecordBatch:
    """One finding for each of `rows`, which supply the columns that name it."""
    count = len(rows)
    made = {
        "kind": pa.array([kind] * count, pa.string()),
        "score": pa.array(scores, pa.float64()),
        "suggested_label": pa.array(suggested or [None] * count, pa.string()),
        "duplicate_of": pa.nulls(count, rows["id"].type) if originals is None else originals,
        "detail": pa.array(detail, pa.string()),
        "flagged": pa.array(np.ones(count, bool) if flagged is None else flagged),
    }
    return pa.RecordBatch.from_pydict({name: made[name] if name in made else rows[name] for name in names})


def _rows(count: int) -> str:
    return "1 row" if count == 1 else f"{count:,} rows"
