"""Spark as one implementation of a table: each scan is one job, whose summaries are merged on the executors."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import groupby
from operator import add
from typing import Any

import pyarrow as pa
from pyspark import TaskContext, cloudpickle
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from repeval_spark import limits
from repeval_spark.engine import Exchange, Fold, MemoryTable, Message, Part, Parts, Step, Table, files, scan
from repeval_spark.engine.decode import Decoder, side_column, side_of
from repeval_spark.errors import InputError
from repeval_spark.kernels import hashing
from repeval_spark.kernels.block import Block, block_rows
from repeval_spark.metrics.health import Census
from repeval_spark.options.settings import Settings
from repeval_spark.spark import wire
from repeval_spark.spark.arrow_tables import spark_schema
from repeval_spark.spark.direct import Reader, reader_for
from repeval_spark.spark.file_stamps import FileStamps
from repeval_spark.spark.frames import SourceFrame
from repeval_spark.spark.vectors import dimension_of
from repeval_spark.spark.wire import Batches

Task = Callable[[Iterator[Block]], Batches]

_PEEK_ROWS = 200
_LEAST_SHARED_ROWS = 2_000
_ROWS_PER_MERGER = 20_000_000
_MOST_TASKS = 2_000
_DRIVER_TASKS = 32  # whose summaries the driver merges itself
_DRIVER_MERGES = 2**28  # numbers in a table, up to which a stage of mergers costs more than it spares the driver


@dataclass(frozen=True, eq=False)
class SparkTable:
    frame: DataFrame
    origin: DataFrame  # `frame` with no copy kept
    decoder: Decoder
    rows: int
    fields: Mapping[str, T.DataType]  # of the blocks' columns
    fingerprints: set[int] | None = None  # of every scan so far, for a source that is not pinned
    guessed: bool = False
    steps: tuple[Step, ...] = ()
    which: int = 0  # the side
    resized: int | None = None  # by a step
    base: SparkTable | None = None
    reader: Reader = field(default_factory=Reader)
    stamps: tuple[FileStamps, ...] = ()

    @property
    def dimension(self) -> int:
        return self.resized or self.decoder.dimensions[self.which]

    @property
    def root(self) -> SparkTable:
        return self.base or self

    @property
    def number_bytes(self) -> int:
        """The most that one number of a decoded vector takes."""
        kinds = [each.dataType.simpleString() for each in self.origin.schema if each.name.endswith("vector")]
        return 8 if any("double" in kind or "float64" in kind for kind in kinds) else 4

    def scan(self, parts: Parts) -> dict[Any, Any]:
        parts = {name: replace(part, steps=self.steps + part.steps) for name, part in parts.items()}
        found: dict[Any, Any] = {}
        for job in _within_limits(parts):
            watching = {} if self.fingerprints is None else {_fingerprint: Fold(_fingerprint)}
            found |= replace(self, steps=())._scanned({**job, **watching})
            self.require_same_files()
            if self.fingerprints is not None:
                self.fingerprints.add(found.pop(_fingerprint, 0) % 2**64)
                if len(self.fingerprints) > 1:
                    raise source_changed()
        return found

    def require_same_files(self) -> None:
        """Raise `InputError` if a Parquet file of the source has been written since it was opened."""
        for each in self.stamps:
            each.require_unchanged(self.frame.sparkSession)

    def _scanned(self, parts: Parts) -> dict[Any, Any]:
        listed, mergers = list(parts.values()), min(-(-self.rows // _ROWS_PER_MERGER), 64) or 1
        exchanges = [part for part in listed if isinstance(part, Exchange)]
        # Text can outweigh the vectors, and only the rows that a scan brings back are ever shown.
        unread = [] if any(part.shows for part in exchanges) else ["show"]
        least = max([0, *(part.least_rows for part in listed if isinstance(part, Fold))])
        most = 2 ** (self.rows // least).bit_length() if least > _LEAST_SHARED_ROWS else 0
        task, width = partial(_map_task, listed, mergers), sum(self.decoder.dimensions)
        senders = min(most or _DRIVER_TASKS, _DRIVER_TASKS)
        # Each task sends a whole summary of a fold, but only its own share of an exchange's rows.
        sent = sum(part.size * (senders if isinstance(part, Fold) else 1) for part in listed)
        few_rows = self.rows * width <= _DRIVER_MERGES and width <= 1_024
        if all(part.light for part in exchanges) and few_rows and sent <= limits.RESULT_BYTES:
            return scan.merged(parts, wire.collected(self.emit(task, wire.SCHEMA, unread, senders)))
        tasks = min(max([mergers, *(part.groups for part in exchanges)]), _MOST_TASKS)
        # Mergers need no closure of a fold, which may hold all the centroids.
        merging = [replace(part, steps=()) if isinstance(part, Exchange) else None for part in listed]
        frame = wire.routed(self.emit(task, wire.SCHEMA, unread, most), tasks)
        frame = frame.mapInArrow(partial(_reduce_task, merging), wire.SCHEMA)
        if mergers > 1:
            frame = wire.routed(frame, 1).mapInArrow(partial(_merge_task, merging), wire.SCHEMA)
        return scan.totals(list(parts), wire.collected(frame))

    def emit(self, task: Task, schema: Any, unread: Sequence[str] = (), most_tasks: int = 0) -> DataFrame:
        """The DataFrame of what `task` makes of each partition's blocks."""
        frame = self.frame if self.reader.frame is None else self.reader.frame
        run = partial(_run_on_batches, task, self.reader.stored, self.decoder, self.steps, self.stamps)
        return (frame.coalesce(most_tasks) if most_tasks else frame).drop(*unread).mapInArrow(run, schema)

    def mapped(self, step: Step, dimension: int | None = None) -> SparkTable:
        changed = {"resized": dimension, "guessed": False} if dimension else {}
        return replace(self, steps=(*self.steps, step), base=self.root, **changed)  # type: ignore[arg-type]

    def side(self, which: int) -> SparkTable:
        fields = {name: kind for name, kind in self.fields.items() if name != "cluster"}
        fields |= {"cluster": T.StringType()} if side_column("cluster", which) in self.origin.columns else {}
        return replace(self.mapped(partial(side_of, which)), which=which, fields=fields)

    def afresh(self) -> SparkTable:
        """For use after the run, when any copy is gone."""
        return replace(self, frame=self.origin, base=None)

    def distinct(self, column: str, most: int) -> list[str] | None:
        column = side_column(column, self.which) if column == "cluster" else column
        values = self.frame.select(column).dropna().distinct().coalesce(1).limit(most + 1).collect()
        return sorted(row[0] for row in values) if len(values) <= most else None

    def non_null(self, column: str) -> int:
        return self.frame.select(column).dropna().count()

    def loaded(self) -> MemoryTable:
        """The table in the driver's memory. Many wide sides come in several jobs, to stay under Spark's limit."""
        jobs = 1 + self.rows * sum(self.decoder.dimensions) * self.number_bytes // limits.RESULT_BYTES
        frames = (self.emit(partial(_send_blocks, job, jobs), wire.SCHEMA) for job in range(jobs))
        blocks = [message.content for frame in frames for message in wire.collected(frame)]
        self.require_same_files()
        if not blocks:
            raise source_changed()
        rejected = [block.rejected for block in blocks if block.rejected is not None]
        whole = Block.concat(blocks).ordered("sample")
        return MemoryTable(replace(whole, rejected=pa.concat_tables(rejected) if rejected else None))


def open_table(
    rows: SourceFrame, census: Census, settings: Settings, guess: bool = True, reader: Reader | None = None
) -> Table:
    """`rows` must have keys. A small table is read here, once. Of a large one, the first rows `guess` the dimension."""
    small, reader = census.rows <= limits.DRIVER_ROWS, reader or reader_for(rows, census.rows, settings)
    guess &= not small
    dimensions = tuple(
        _dimension(rows.frame, side_column("vector", at), data.embedding_name, _PEEK_ROWS if guess else None)
        for at, data in enumerate(rows.datasets)
    )
    texts = {role: F.col(role).cast("string") for role in rows.origin.columns if role.endswith(("label", "cluster"))}
    for name in (name for name in rows.origin.columns if name.startswith("slice_")):
        texts[name] = F.coalesce(F.col(name).cast("string"), F.lit("null"))
    rows = rows.derived(lambda frame: frame.withColumns(texts) if texts else frame)
    reader = reader if reader.frame is None or not texts else replace(reader, frame=reader.frame.withColumns(texts))
    fields = {
        each.name: each.dataType
        for each in rows.origin.schema
        if each.name.startswith(("id", "time", "label", "cluster", "slice_", "show"))
    }
    decoder = Decoder(dimensions, settings.cosine, settings.seed, not census.unique_ids)
    table = SparkTable(
        rows.frame,
        rows.origin,
        decoder,
        census.rows,
        fields,
        None if rows.pinned else set(),
        guess,
        reader=reader,
        stamps=rows.stamps,
    )
    return table.loaded() if small else table


def emit(spark: SparkSession, table: Table, task: Task, schema: Any, shared: bool = False) -> DataFrame:
    """`SparkTable.emit` for either kind of table. If `shared`, rows in memory are dealt to several tasks."""
    if isinstance(table, SparkTable):
        return table.emit(task, schema)
    assert isinstance(table, MemoryTable)
    pieces = table.block.pieces(max(_LEAST_SHARED_ROWS, -(-table.rows // 4)) if shared else max(table.rows, 1))
    return wire.spread(spark, list(map(MemoryTable, pieces)), partial(_run_in_memory, task), schema)


def fields_of(table: Table) -> dict[str, T.DataType]:
    if isinstance(table, SparkTable):
        return dict(table.fields)
    assert isinstance(table, MemoryTable)
    schema = pa.schema({name: column.type for name, column in table.block.columns.items()})
    return {each.name: each.dataType for each in spark_schema(schema)}


def source_changed() -> InputError:
    return InputError(
        "The source changed while it was being read, so its figures would mix two states. It cannot be pinned to a "
        "Delta version, or its filter is random. Set scratch for a private copy, or audit a table of these rows."
    )


def _dimension(frame: DataFrame, column: str, name: str, peek: int | None) -> int:
    """The most common vector length, among all rows or the first `peek`; 1 if no row has a vector."""
    lengths = frame.select(dimension_of(frame, column).alias("length")).where(F.col("length") > 0)
    if peek:
        seen = Counter(row[0] for row in lengths.take(peek))
    else:
        seen = Counter({row[0]: row[1] for row in lengths.groupBy("length").count().collect()})
    dimension = max(seen, key=lambda length: (seen[length], length), default=1)
    if dimension > limits.DIMENSIONS and peek:
        return _dimension(frame, column, name, None)
    if dimension > limits.DIMENSIONS:
        raise InputError(
            f"The vectors in {name!r} have {dimension:,} dimensions; the limit is {limits.DIMENSIONS:,}. "
            "Reduce them first, for example with PCA or a random projection."
        )
    return dimension


def _map_task(parts: Sequence[Part], mergers: int, blocks: Iterator[Block]) -> Batches:
    task = TaskContext.get()
    return wire.packed(scan.mapped(parts, blocks, task.partitionId() % mergers if task else 0))


def _reduce_task(parts: Sequence[Part | None], batches: Batches) -> Batches:
    return wire.packed(scan.reduced(parts, wire.unpacked(batches)))


def _merge_task(parts: Sequence[Part | None], batches: Batches) -> Batches:
    def merged() -> Iterator[Message]:
        for part, messages in groupby(wire.unpacked(batches), key=lambda message: message.part):
            if isinstance(parts[part], Exchange):
                yield from messages
            else:
                yield Message(0, part, reduce(add, (message.content for message in messages)))

    return wire.packed(merged())


def _within_limits(parts: Parts) -> list[Parts]:
    """The parts of a scan in as many jobs as keep each one's plan, and its results, under Spark's limits."""
    items = list(parts.items())
    results_fit = sum(part.size for _, part in items) <= limits.RESULT_BYTES
    if len(items) < 2 or (results_fit and len(cloudpickle.dumps(list(parts.values()))) <= limits.PLAN_BYTES):
        return [parts]
    middle = len(items) // 2
    return _within_limits(dict(items[:middle])) + _within_limits(dict(items[middle:]))


def _run_on_batches(
    task: Task,
    stored: files.Stored | None,
    decoder: Decoder,
    steps: tuple[Step, ...],
    stamps: tuple[FileStamps, ...],
    batches: Batches,
) -> Batches:
    batches = files.with_vectors(stored, block_rows(max(decoder.dimensions)), batches) if stored else batches
    yield from task(scan.through(steps, block) for block in decoder.blocks(batches))
    context = TaskContext.get()
    if context and context.partitionId() == 0:  # one task is enough to look at every file
        for each in stamps:
            each.require_unchanged_in_task()


def _run_in_memory(task: Task, table: MemoryTable, _: int) -> Batches:
    return task(table.blocks())


def _send_blocks(job: int, jobs: int, blocks: Iterator[Block]) -> Batches:
    """One job's share of the usable rows. The first job also sends the rejected rows."""

    def share(block: Block) -> Block:
        # Taking rows copies them out of their Arrow batch, all of which a slice would otherwise pickle.
        rows = block.take(hashing.deal(block.keys, jobs, "load") == job)
        return replace(rows, rejected=None if job else block.rejected)

    return wire.packed(Message(0, 0, share(block)) for block in blocks)


def _fingerprint(block: Block) -> int:
    return int(hashing.mix(block.keys + sum(map(hashing.content_hash, (block.vectors, *block.others)))).sum())
