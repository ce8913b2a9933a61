"""A table of blocks, on Spark or in memory. Passes are written once, against either."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from repeval_spark import limits
from repeval_spark.data import wire
from repeval_spark.data.census import Census
from repeval_spark.data.decode import Decoder
from repeval_spark.data.rows import Rows
from repeval_spark.data.scan import Fold, Parts, scan_blocks, scan_frame
from repeval_spark.data.vectors import dimension_of
from repeval_spark.data.wire import Batches, Message
from repeval_spark.errors import InputError
from repeval_spark.kernels import hashing
from repeval_spark.kernels.block import Block, block_rows

Step = Callable[[Block], Block]
Task = Callable[[Iterator[Block]], Batches]

_PEEK_ROWS = 200
_VECTORS = ("vector", "partner", "key")


@dataclass(frozen=True, eq=False)
class MemoryTable:
    """A table small enough for the driver, a sample, or a baseline's random vectors."""

    spark: SparkSession
    block: Block
    fields: Mapping[str, T.DataType] = field(default_factory=dict)  # the types of the block's columns

    @property
    def rows(self) -> int:
        return len(self.block)

    @property
    def dimension(self) -> int:
        return self.block.dimension

    def scan(self, parts: Parts) -> dict[Hashable, Any]:
        return scan_blocks(self.block.pieces(block_rows(self.dimension)), parts)

    def emit(self, task: Task, schema: Any) -> DataFrame:
        return wire.spread(self.spark, [self.block], partial(_run_on_block, task), schema)

    def mapped(self, step: Step) -> MemoryTable:
        return replace(self, block=step(self.block))

    def non_null(self, column: str) -> int:
        return len(self.block) - self.block.columns[column].null_count

    def distinct(self, column: str, most: int) -> list[str] | None:
        rejected = [] if self.block.rejected is None else self.block.rejected[column].chunks
        values = pc.unique(pa.chunked_array([self.block.columns[column], *rejected])).drop_null()
        return sorted(values.to_pylist()) if len(values) <= most else None


@dataclass(frozen=True, eq=False)
class SparkTable:
    frame: DataFrame
    origin: DataFrame  # `frame` with no copy kept
    decoder: Decoder
    rows: int  # an upper bound on the usable rows
    fields: Mapping[str, T.DataType]
    fingerprints: set[int] | None = None  # of every scan so far, for a source that is not pinned
    steps: tuple[Step, ...] = ()

    @property
    def spark(self) -> SparkSession:
        return self.frame.sparkSession

    @property
    def dimension(self) -> int:
        return self.decoder.dimension

    def scan(self, parts: Parts) -> dict[Hashable, Any]:
        """Read the table once for all `parts`."""
        if self.fingerprints is None:
            return scan_frame(self.emit, self.rows, parts)
        found = scan_frame(self.emit, self.rows, {**parts, _fingerprint: Fold(_fingerprint)})
        self.fingerprints.add(found.pop(_fingerprint, 0) % 2**64)
        if len(self.fingerprints) > 1:
            raise source_changed()
        return found

    def emit(self, task: Task, schema: Any) -> DataFrame:
        """The DataFrame of what `task` makes of each partition's blocks."""
        return self.frame.mapInArrow(partial(_run_on_batches, task, self.decoder, self.steps), schema)

    def mapped(self, step: Step) -> SparkTable:
        return replace(self, steps=(*self.steps, step))

    def narrowed(self, step: Step, rows: int) -> SparkTable:
        """Like `mapped`, for a step that drops rows."""
        return replace(self.mapped(step), rows=rows, fingerprints=None if self.fingerprints is None else set())

    def distinct(self, column: str, most: int) -> list[str] | None:
        """A text column's sorted values, nulls aside; None if there are more than `most`."""
        values = self.frame.select(column).dropna().distinct().coalesce(1).limit(most + 1).collect()
        return sorted(row[0] for row in values) if len(values) <= most else None

    def non_null(self, column: str) -> int:
        return self.frame.select(column).dropna().count()

    def loaded(self) -> MemoryTable:
        blocks = [message.content for message in wire.collected(self.emit(_send_blocks, wire.SCHEMA))]
        if not blocks:
            raise source_changed()
        rejected = [block.rejected for block in blocks if block.rejected is not None]
        whole = Block.concat(blocks).ordered("sample")
        return MemoryTable(
            self.spark, replace(whole, rejected=pa.concat_tables(rejected) if rejected else None), self.fields
        )


Table = MemoryTable | SparkTable


def open_table(rows: Rows, census: Census, cosine: bool, seed: int, content_of: str = "vector") -> Table:
    """`rows` must have keys. A small table is read here, once."""
    small = census.rows <= limits.DRIVER_ROWS
    name, paired = rows.dataset.embedding_name, rows.has("partner")
    decoder = Decoder(
        measure_dimension(rows.frame, "vector", name, None if small or paired else _PEEK_ROWS),
        cosine,
        seed,
        None if census.unique_ids else content_of,
        measure_dimension(rows.frame, "partner", "other side's embedding") if paired else 0,
    )
    texts = {role: F.col(role).cast("string") for role in rows.origin.columns if role in ("label", "cluster")}
    texts |= {
        f"slice_{at}": F.coalesce(F.col(f"slice_{at}").cast("string"), F.lit("null")) for at in range(len(rows.slices))
    }
    rows = rows.derived(lambda frame: frame.withColumns(texts) if texts else frame)
    fields = {each.name: each.dataType for each in rows.origin.schema if each.name not in _VECTORS}
    table = SparkTable(rows.frame, rows.origin, decoder, census.rows, fields, None if rows.pinned else set())
    return table.loaded() if small else table


def measure_dimension(frame: DataFrame, column: str, name: str, peek: int | None = None) -> int:
    """The most common vector length, among all rows or the first `peek`; 1 if no row has a vector."""
    lengths = frame.select(dimension_of(frame, column).alias("length")).where(F.col("length") > 0)
    if peek:
        seen = Counter(row[0] for row in lengths.take(peek))
    else:
        seen = Counter({row[0]: row[1] for row in lengths.groupBy("length").count().collect()})
    dimension = max(seen, key=lambda length: (seen[length], length), default=1)
    if dimension > limits.DIMENSIONS and peek:
        return measure_dimension(frame, column, name)
    if dimension > limits.DIMENSIONS:
        raise InputError(
            f"The vectors in {name!r} have {dimension:,} dimensions; the limit is {limits.DIMENSIONS:,}. "
            "Reduce them first, for example with PCA or a random projection."
        )
    return dimension


def subset(table: Table, step: Step, rows: int) -> Table:
    """The rows that `step` keeps of each block, of which there are at most `rows`."""
    return table.mapped(step) if isinstance(table, MemoryTable) else table.narrowed(step, rows)


def source_changed() -> InputError:
    return InputError(
        "The source changed while it was being read, so its figures would mix two states. It cannot be pinned to a "
        "Delta version, or its filter is random. Set scratch for a private copy, or audit a table of these rows."
    )


def _run_on_batches(task: Task, decoder: Decoder, steps: tuple[Step, ...], batches: Batches) -> Batches:
    blocks = decoder.blocks(batches)
    for step in steps:
        blocks = map(step, blocks)
    return task(blocks)


def _run_on_block(task: Task, block: Block, _: int) -> Batches:
    return task(block.pieces(block_rows(block.dimension)))


def _send_blocks(blocks: Iterator[Block]) -> Batches:
    # Taking every row copies a block out of its Arrow batch, all of which a slice would otherwise pickle.
    whole = (replace(block.take(np.arange(len(block))), rejected=block.rejected) for block in blocks)
    return wire.packed(Message(0, 0, block) for block in whole)


def _fingerprint(block: Block) -> int:
    return int(hashing.mix(block.keys + hashing.content_hash(block.vectors)).sum())
