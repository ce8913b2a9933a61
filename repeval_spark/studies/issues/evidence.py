"""The first stage of a search for issues: from each row's nearest neighbours to its scores and its near copies."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyspark.sql import types as T

from repeval_spark.engine.decode import list_array
from repeval_spark.kernels import label_votes
from repeval_spark.kernels.block import Block
from repeval_spark.kernels.cells import Cells
from repeval_spark.kernels.clusterings import text_codes
from repeval_spark.kernels.label_votes import FoldedProbe
from repeval_spark.kernels.matches import Matches
from repeval_spark.kernels.near_copies import COPY_HASH, WIDEST, with_copy_hash
from repeval_spark.kernels.outliers import Spacing, mean_distances
from repeval_spark.spark.frames import SourceFrame
from repeval_spark.spark.wire import Batches

REFERENCE_COLUMNS = ("label", "class", "id_hash", COPY_HASH)
_CARRIED: dict[str, T.DataType] = {
    "show": T.StringType(),
    "label": T.StringType(),
    "id_hash": T.LongType(),
    "row_key": T.LongType(),
    "copies": T.LongType(),
    "shares_id": T.BooleanType(),
    "region": T.IntegerType(),
    "norm": T.DoubleType(),
}
_MEASURED: dict[str, T.DataType] = {
    "key": T.LongType(),
    COPY_HASH: T.LongType(),
    "near_keys": T.ArrayType(T.LongType()),  # of the near copies with a smaller key, nearest first
    "near_distances": T.ArrayType(T.DoubleType()),
    "spacing": T.DoubleType(),  # NaN if the row has only copies around it
    "suggested": T.LongType(),  # a class; -1 if the label was not checked
    "label_score": T.DoubleType(),
}
QUERY_COLUMNS = ("id", *_CARRIED, COPY_HASH, "class", "several_labels", "likely", "odds")
_CLEAR_GAP = 2.5  # how many duplicate distances away a row's other neighbours must be


@dataclass(frozen=True, eq=False)
class LabelCheck:
    """What the check of labels learnt from the labelled sample."""

    classes: Sequence[str]
    sizes: np.ndarray
    probe: FoldedProbe | None


def as_references(classes: Sequence[str], block: Block) -> Block:
    """The block with the columns that are needed of a neighbour. `classes` is empty if labels are not checked."""
    block = with_copy_hash(block)
    if not classes:
        return block
    return block.changed(columns=block.columns | {"class": pa.array(text_codes(block.columns["label"], classes))})


def as_queries(labels: LabelCheck | None, regions: Cells, block: Block) -> Block:
    """The block with the columns that are needed of a row that is judged. A region's rows are deduplicated together."""
    block = as_references(labels.classes if labels else (), block)
    added = {"region": pa.array(regions.of(block.points)), "norm": pa.array(block.norms)}
    if labels and labels.probe:
        likely, odds = labels.probe.opinions(block, block.columns["class"].to_numpy().clip(0))
        added |= {"likely": list_array(likely), "odds": list_array(odds)}
    return block.changed(columns=block.columns | added)


@dataclass(frozen=True, eq=False)
class Evidence:
    """Turns the rows' neighbours into one row of evidence for each."""

    near: float  # the duplicate distance
    guarded: bool  # whether that distance came from the data, and so may be too wide for the densest places
    spacing: Spacing | None
    class_sizes: np.ndarray | None  # None if labels are not checked

    def __call__(self, found: Matches) -> Batches:
        rows, is_copy = found.asking, found.squared <= self.near**2
        others = found.where(~is_copy)
        spacing = mean_distances(others.query, np.sqrt(others.squared), len(rows))
        is_copy &= found.keys < rows.keys[found.query]
        if self.guarded:
            is_copy &= found.squared <= self._local_limits(rows, spacing)[found.query] ** 2
        copies = found.where(is_copy)
        offsets = np.searchsorted(copies.query, np.arange(len(rows) + 1)).astype(np.int32)
        suggested, label_score = self._label_scores(others)
        measured = {
            "key": _signed(rows.keys),
            COPY_HASH: rows.columns[COPY_HASH].to_numpy().view(np.int64),
            "near_keys": pa.ListArray.from_arrays(offsets, _signed(copies.keys)),
            "near_distances": pa.ListArray.from_arrays(offsets, np.sqrt(copies.squared)),
            "spacing": spacing,
            "suggested": suggested,
            "label_score": label_score,
        }
        carried = {name: rows.columns.get(name, pa.nulls(len(rows), pa.string())) for name in ("id", *_CARRIED)}
        yield pa.RecordBatch.from_pydict(carried | measured)

    def _local_limits(self, rows: Block, spacing: np.ndarray) -> np.ndarray:
        """How near each row's copies must be. The table's distance is too wide where distinct rows lie densely."""
        # Short vectors are all near each other, whatever their directions.
        limits = np.full(len(rows), np.inf) if rows.cosine else WIDEST * rows.columns["norm"].to_numpy()
        return np.where(spacing < _CLEAR_GAP * self.near, 0.0, limits)

    def _label_scores(self, others: Matches) -> tuple[np.ndarray, np.ndarray]:
        """Each row's likeliest other class and its score. Rows with its own id do not vote."""
        rows = others.asking
        if self.class_sizes is None or self.spacing is None:
            return np.full(len(rows), -1), np.zeros(len(rows))
        own, theirs = rows.columns["class"].to_numpy(), others.columns["class"].to_numpy()
        strangers = rows.columns["id_hash"].to_numpy()[others.query] != others.columns["id_hash"].to_numpy()
        voting = (theirs >= 0) & strangers & (others.ranks < label_votes.VOTERS)
        shares = label_votes.vote_shares(others.query[voting], np.sqrt(others.squared[voting]), self.spacing.usual)
        opinions = [(others.query[voting], theirs[voting], shares)]
        if "odds" in rows.columns:
            classes, odds = (rows.columns[name].flatten().to_numpy() for name in ("likely", "odds"))
            opinions.append((np.arange(len(rows)).repeat(len(odds) // len(rows)), classes, odds))
        suggested, scores = label_votes.suspicion(own, opinions, self.class_sizes)
        # A thing with several labels has a row for each, and its neighbours can agree with only one of them.
        checked = (own >= 0) & ~rows.columns["several_labels"].to_numpy(zero_copy_only=False)
        return np.where(checked, suggested, -1), np.where(checked, scores, 0.0)


def evidence_fields(rows: SourceFrame) -> dict[str, T.DataType]:
    """The columns of the evidence."""
    return {"id": rows.type_of("id"), **_CARRIED, **_MEASURED}


def _signed(keys: np.ndarray) -> np.ndarray:
    """Keys as signed numbers in the same order, since Spark has no unsigned ones."""
    return (keys ^ np.uint64(2**63)).view(np.int64)
