"""The first pass: check every vector, and gather whatever else needs no clusters."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from repeval_spark import limits
from repeval_spark.data.scan import Exchange, Fold, Part, Parts
from repeval_spark.data.table import MemoryTable, SparkTable, Table, measure_dimension, source_changed
from repeval_spark.errors import InputError, TooFewRows
from repeval_spark.kernels.arrays import runs
from repeval_spark.kernels.block import Block
from repeval_spark.kernels.hashing import content_hash
from repeval_spark.kernels.health import Defects, Directions, Fault, Health, Tally
from repeval_spark.kernels.moments import Comoments
from repeval_spark.passes import samples
from repeval_spark.passes.slices import Slicing

_HASHES_PER_TASK = 8_000_000


@dataclass(frozen=True, eq=False)
class Survey:
    table: Table  # in memory if the sample turned out to hold every usable row
    health: Health
    pool: Block | None  # the table's first rows in sample order; every smaller sample is a head of it
    found: dict[Hashable, Any]

    @property
    def sample(self) -> Block:
        assert self.pool is not None, "no sample was asked for"
        return self.pool


def survey(table: Table, name: str, max_invalid: float, pool_rows: int = 0, extra: Parts | None = None) -> Survey:
    """Refuse a table with too many corrupt vectors. `extra` parts share the scan."""
    parts: dict[Hashable, Part] = {"tally": Fold(partial(_tally, None), True), "defects": Fold(Defects.of, True)}
    wanted = min(pool_rows, limits.sample_rows(table.dimension))
    if wanted and isinstance(table, SparkTable):
        parts["pool"] = samples.sampler(wanted, table.rows, table.dimension)
    found = table.scan(parts | dict(extra or {}))
    if "tally" not in found:
        raise source_changed()
    health, defects = found["tally"].group(0), found["defects"]
    if isinstance(table, SparkTable) and max(defects.lengths.values(), default=0) >= max(health.usable, 1):
        # The dimension was taken from the first rows, and they may have been the odd ones.
        dimension = measure_dimension(table.frame, "vector", name)
        if dimension != table.dimension:
            again = replace(table, decoder=replace(table.decoder, dimension=dimension))
            return survey(again.narrowed(_unchanged, table.rows), name, max_invalid, pool_rows, extra)
    _refuse_corrupt(health, defects, table.dimension, name, max_invalid)
    pool = None
    if wanted and health.usable:
        pool = samples.sample_from(table, found.pop("pool", None), wanted, health.usable)
        if len(pool) == health.usable and isinstance(table, SparkTable):
            table = MemoryTable(table.spark, pool, table.fields)
    return Survey(table, health, pool, found)


def summary_parts(needs: frozenset[str], rows: int, slicings: Sequence[Slicing]) -> dict[Hashable, Part]:
    """The parts behind the summaries in `needs` that can ride on the first pass."""
    groups = -(-rows // _HASHES_PER_TASK) or 1
    available: dict[Hashable, Part] = {
        "scatter": Fold(_scatter),
        "bearing": Fold(_bearing),
        "distinct": Exchange(_hashes, partial(_deal_hashes, groups), _count_distinct, groups),
    }
    parts = {name: part for name, part in available.items() if name in needs}
    return parts | {slicing: Fold(partial(_tally, slicing), True) for slicing in slicings if "health" in needs}


def label_counts(block: Block) -> Counter[str]:
    """Only for a label with a bounded number of values."""
    counts = block.columns["label"].drop_null().value_counts()
    return Counter(dict(zip(counts.field(0).to_pylist(), counts.field(1).to_pylist(), strict=True)))


def non_null(column: str, block: Block) -> int:
    return len(block) - block.columns[column].null_count


def _unchanged(block: Block) -> Block:
    return block


def _tally(slicing: Slicing | None, block: Block) -> Tally:
    if slicing:
        return Tally.of(block, slicing.codes(block.columns), slicing.codes(block.rejected), len(slicing.values))
    rejected = 0 if block.rejected is None else len(block.rejected)
    return Tally.of(block, np.zeros(len(block), np.intp), np.zeros(rejected, np.intp), 1)


def _scatter(block: Block) -> Comoments:
    return Comoments.of(block.vectors)


def _bearing(block: Block) -> Directions:
    return Directions.of(block.vectors, np.zeros(len(block), np.intp), 1)


def _hashes(block: Block) -> np.ndarray:
    return content_hash(block.vectors)


def _sorted_distinct(pieces: list[np.ndarray]) -> np.ndarray:
    hashes = np.sort(np.concatenate(pieces))
    return hashes[np.append(True, hashes[1:] != hashes[:-1])]


def _deal_hashes(groups: int, pieces: list[np.ndarray]) -> Iterator[tuple[int, np.ndarray]]:
    hashes = _sorted_distinct(pieces)
    ranges = (hashes >> np.uint64(40)).astype(np.int64) * groups >> 24
    return ((group, hashes[part]) for group, part in runs(ranges))


def _count_distinct(pieces: list[np.ndarray]) -> int:
    return len(_sorted_distinct(pieces))


def _refuse_corrupt(health: Health, defects: Defects, dimension: int, name: str, max_invalid: float) -> None:
    present = health.rows - health.faults[Fault.NULL]
    if health.corrupt <= max_invalid * present:
        return
    if health.corrupt == defects.lengths[0] == present:
        raise TooFewRows(f"Every vector in {name!r} is null or empty. Check the column, and any vector_format.")
    lengths = ", ".join(f"{length} in {rows:,}" for length, rows in sorted(defects.lengths.most_common(5)))
    kinds = {
        Fault.NON_FINITE: "have a NaN, infinite or null element, or are text that is cut short or no array",
        Fault.WRONG_LENGTH: f"do not have the usual length {dimension} (lengths seen: {lengths} rows)",
        Fault.ZERO: "are all zeros, and so have no direction for cosine distance",
    }
    causes = "; ".join(f"{health.faults[fault]:,} {text}" for fault, text in kinds.items() if health.faults[fault])
    examples = f" Example ids: {', '.join(defects.examples)}." if defects.examples else ""
    raise InputError(
        f"{health.corrupt:,} of {present:,} vectors in {name!r} are corrupt, more than max_invalid ({max_invalid:g}) "
        f"allows: {causes}.{examples} Repair them, filter them out with where, or raise max_invalid to leave them out."
    )
